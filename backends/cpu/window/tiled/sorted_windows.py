"""Plans quantiles of few terms, with a sorted window in each lane."""

import numpy as np

from adjoint_kernels.backends.cpu.window.tiled import ranked_tiles
from adjoint_kernels.backends.cpu.window.tiled.sliding import Route, SlidingJob
from adjoint_kernels.plugin import Plan, dtypes

MOST_TAPS = 1024

_COMPARED = {np.dtype(a): np.dtype(b) for a, b in zip("?BbhH", "BBhhH", strict=True)}


def lane_dtype(job: SlidingJob) -> dtypes.DType | None:
    """What a quantile can be found in with a window in each lane. Only floats can mark a term as missing."""
    window, source = job.window, job.window.source
    if window.returns != "values" or job.taps > MOST_TAPS:
        return None
    if dtypes.is_float(source):
        return dtypes.working(dtypes.promote(source, window.dtype))
    is_exact = window.statistic.reads_one_term and source in _COMPARED
    is_plain = window.constant_count is not None and not window.statistic.min_count
    if is_exact and is_plain and window.dtype in (source, dtypes.FLOAT32, dtypes.FLOAT64):
        return _COMPARED[source]
    if source.itemsize == 8 or window.dtype == dtypes.BOOL:
        return None
    return dtypes.FLOAT32 if is_exact else dtypes.FLOAT64


def accepts(job: SlidingJob) -> bool:
    return lane_dtype(job) is not None


def route(job: SlidingJob) -> Route:
    working = np.dtype(lane_dtype(job))
    cycles = 3 if dtypes.is_float(working) else 2
    return job.in_columns(working, job.taps**2, job.changes * (job.taps * cycles + 4) + 20)


def suits(job: SlidingJob) -> bool:
    return route(job).tiles.work <= ranked_tiles.route(job).tiles.work


def plan(job: SlidingJob) -> Plan:
    return job.plan(route(job), job.compiled.sorted_windows)
