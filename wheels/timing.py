"""Run by a target's Python: prints each workload's name, and its best time in seconds."""

import timeit

from asv_benchmarks.work import Job
from asv_benchmarks.workloads import FAMILIES

_REPEATS = 7

for family, workloads in FAMILIES.items():
    for name, work in workloads.items():
        print(f"{family}/{name}", min(timeit.repeat(Job(work).run, number=1, repeat=_REPEATS)))
