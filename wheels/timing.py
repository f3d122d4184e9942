"""Run by a target's Python: prints each workload's name, and its best time in seconds."""

import timeit

from asv_benchmarks.work import Job
from asv_benchmarks.workloads import WORKLOADS

_REPEATS = 7

for name, work in WORKLOADS.items():
    print(name, min(timeit.repeat(Job(work).run, number=1, repeat=_REPEATS)))
