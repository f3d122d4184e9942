"""Shows, on any number of cores, whether the large workloads are cut well for many.

Each runs as it would for one thread and for many, but with its tasks taken in turn and timed one by one.
"""

import argparse
import sys
from typing import NamedTuple

import numpy as np

import adjoint_kernels as K
from adjoint_kernels.pyx import runtime
from asv_benchmarks.work import Job
from asv_benchmarks.workloads import FAMILIES

LARGE_SECONDS, LEAST_TASKS, MOST_GROWTH = 1e-3, 32, 1.5
# Scatters into two large tables. One thread reads their updates in order, which many cannot, so their work grows more.
IN_ORDER, MOST_GROWTH_IN_ORDER = ("index/atom-forces", "index/pillar-max"), 2.5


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

    @property
    def parallelism(self) -> float:
        """The speed-up on unlimited cores, where each launch takes as long as its longest task."""
        return self.work / sum(max(times) for times in self.launches if times)


def timed_tasks(job: Job, threads: int, repeats: int = 7) -> Tasks:
    """Each task's least time, since noise only adds."""
    K.set_num_threads(threads)
    logs: list[list[list[float]]] = [[] for _ in range(repeats)]
    try:
        for log in logs:
            runtime.log_tasks(log)
            job.run()
    finally:
        runtime.log_tasks(None)
    return Tasks([np.min(times, axis=0).tolist() for times in zip(*logs, strict=True)])


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=16)
    threads, failed = parser.parse_args().threads, False
    print("| Workload | Work on one thread | Tasks | Parallelism | Growth in work |\n|---|--:|--:|--:|--:|")
    for family, members in FAMILIES.items():
        for name, work in members.items():
            job = Job(work, np.asarray)
            alone, shared = timed_tasks(job, 1), timed_tasks(job, threads)
            if alone.work > LARGE_SECONDS:
                growth = shared.work / alone.work
                least, most = (
                    (threads, MOST_GROWTH_IN_ORDER) if f"{family}/{name}" in IN_ORDER else (LEAST_TASKS, MOST_GROWTH)
                )
                failed |= shared.number < least or growth > most
                figures = f"{alone.work * 1e3:.1f} ms | {shared.number} | {shared.parallelism:.0f} | {growth:.2f}x"
                print(f"| {family}/{name} | {figures} |", flush=True)
    return failed


if __name__ == "__main__":
    sys.exit(main())
