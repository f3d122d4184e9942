"""Time the race's workloads on the cpu backend at several thread counts: `make cpu-threads`."""

import os
import timeit

from gpu_workloads import workloads

import adjoint_kernels as K


def run(counts, shrink):
    before = K.get_num_threads()
    print(f"{os.cpu_count()} cores. Each time is the best of three, in microseconds.")
    print(f"{'threads':36}", *(f"{count:9}" for count in counts))
    for workload in workloads(shrink):
        call, times = workload.ours, []
        for count in counts:
            K.set_num_threads(count)
            times.append(min(timeit.repeat(call, number=1, repeat=3)))
        print(f"{workload.name:36}", *(f"{seconds * 1e6:9.0f}" for seconds in times), flush=True)
    K.set_num_threads(before)


if __name__ == "__main__":
    run((1, 4, 16), shrink=2)
