"""Bottleneck's moving windows and reductions."""

import bottleneck

from asv_benchmarks.tools.peers import Entries, Entry
from asv_benchmarks.work import Job, Moving, Rolling, Summary, Work


def entries(work: Work, job: Job) -> Entries:
    if isinstance(work, Moving):
        move, (x,), length = getattr(bottleneck, f"move_{work.reducer}"), job.operands, work.length
        yield Entry("Bottleneck", lambda: move(x, length, axis=0), lambda y: y[length - 1 :])
    elif isinstance(work, Rolling) and work.reducer != "rank":  # its ranks have another scale
        move, (x,), length = getattr(bottleneck, f"move_{work.reducer.removeprefix('nan')}"), job.operands, work.length
        yield Entry("Bottleneck", lambda: move(x, length, length // 2, axis=0))
    elif isinstance(work, Summary):
        yield Entry("Bottleneck", lambda: getattr(bottleneck, work.reducer)(job.operands[0], 0))
