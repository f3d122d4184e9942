"""TA-Lib's moving windows, which take one float64 series with no gaps."""

import talib

from asv_benchmarks.tools.peers import Entries, Entry
from asv_benchmarks.work import Job, Moving, Work

FUNCTIONS = {"max": talib.MAX, "sum": talib.SUM, "std": talib.STDDEV}


def entries(work: Work, job: Job) -> Entries:
    if isinstance(work, Moving) and len(work.shape) == 1 and work.dtype == "float64":
        move, (x,), length = FUNCTIONS[work.reducer], job.operands, work.length
        yield Entry("TA-Lib", lambda: move(x, length), lambda y: y[length - 1 :])
