"""Shows, on any number of cores, whether the large workloads are cut well for many.

Each runs as it would for one thread and for many, but with its tasks taken in turn and timed one by one. One rule
holds for all: on many cores, the tasks must end as soon as two thirds of those cores could do one thread's work. They
need not end sooner than one core can copy the operands and results, since the cores share their memory.
"""

import argparse
import heapq
import sys
import timeit
from typing import NamedTuple

import numpy as np

import adjoint_kernels as K
from adjoint_kernels.pyx import runtime
from asv_benchmarks.work import Job
from asv_benchmarks.workloads import WORKLOADS

LARGE_SECONDS, LEAST_EFFICIENCY, REPEATS = 1e-3, 2 / 3, 7


class Tasks(NamedTuple):
    """The times of the tasks of each launch."""

    launches: list[list[float]]

    @property
    def work(self) -> float:
        return sum(map(sum, self.launches))

    @property
    def number(self) -> int:
        """In the launch that takes longest."""
        return len(max(self.launches, key=sum))

    def seconds_on(self, cores: int) -> float:
        """If each task goes to the first core that is free, and a launch ends with its last task."""
        ends = [0.0]
        for times in self.launches:
            ends = [max(ends)] * cores
            for seconds in times:
                heapq.heapreplace(ends, ends[0] + seconds)
        return max(ends)


def timed_tasks(job: Job, threads: int) -> Tasks:
    """Each task's least time, since noise only adds."""
    K.set_num_threads(threads)
    logs: list[list[list[float]]] = [[] for _ in range(REPEATS)]
    try:
        for log in logs:
            runtime.log_tasks(log)
            job.run()
    finally:
        runtime.log_tasks(None)
    return Tasks([np.min(times, axis=0).tolist() for times in zip(*logs, strict=True)])


def copying_seconds(job: Job) -> float:
    source, target = np.ones((2, job.bytes_moved() // 2), np.uint8)
    return min(timeit.repeat(lambda: np.copyto(target, source), number=1, repeat=REPEATS))


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=16)
    threads, failures = parser.parse_args().threads, []
    print(f"| Workload | Work on one thread | Tasks | Growth in work | Speed-up on {threads} |\n|---|--:|--:|--:|--:|")
    for name, work in WORKLOADS.items():
        job = Job(work, np.asarray)
        alone, shared = timed_tasks(job, 1), timed_tasks(job, threads)
        if alone.work > LARGE_SECONDS:
            seconds = shared.seconds_on(threads)
            if seconds > max(alone.work / (LEAST_EFFICIENCY * threads), copying_seconds(job)):
                failures.append(name)
            ratios = f"{shared.work / alone.work:.2f}x | {alone.work / seconds:.1f}x"
            print(f"| {name} | {alone.work * 1e3:.1f} ms | {shared.number} | {ratios} |", flush=True)
    print(f"Cut too coarsely, or at too high a cost: {', '.join(failures) or 'none'}")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
