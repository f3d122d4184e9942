"""Plans quantiles of few terms, with a sorted window in each lane."""

import functools
import math

import numpy as np

from adjoint_kernels.backends.cpu.planning import Kernel
from adjoint_kernels.backends.cpu.window.tiled import ranked_tiles
from adjoint_kernels.backends.cpu.window.tiled.sliding import Route, SlidingJob
from adjoint_kernels.plugin import Plan, dtypes

MOST_TAPS = 1024  # beyond it, the sorted lists outgrow the first-level cache
# In cycles: for each term of a sweep, by whether it is a float; to start a sweep; to read a quantile off the lists.
_TERM, _SWEEP_START, _READ = {True: 3, False: 2}, 4, 20

_COMPARED = {np.dtype(a): np.dtype(b) for a, b in zip("?BbhH", "BBhhH", strict=True)}


def lane_dtype(job: SlidingJob) -> dtypes.DType | None:
    """What a quantile can be found in with a window in each lane. Only floats can mark a term as missing."""
    window, source = job.window, job.window.source
    if window.returns != "values":
        return None
    if dtypes.is_float(source):
        return dtypes.working(dtypes.promote(source, window.dtype))
    is_exact = window.statistic.reads_one_term and source in _COMPARED
    is_plain = window.constant_count is not None and not window.statistic.min_count
    if is_exact and is_plain and window.dtype in (source, dtypes.FLOAT32, dtypes.FLOAT64):
        return _COMPARED[source]
    if dtypes.outgrows_floats(source) or window.dtype == dtypes.BOOL:
        return None
    return dtypes.FLOAT32 if is_exact else dtypes.FLOAT64


def accepts(job: SlidingJob) -> bool:
    return job.taps <= MOST_TAPS and lane_dtype(job) is not None


@functools.lru_cache(maxsize=1)
def route(job: SlidingJob) -> Route:
    working = np.dtype(lane_dtype(job))
    changes = math.ceil(job.taps * job.touched[0].renewed) if job.touched else 1
    sweep = job.taps * _TERM[dtypes.is_float(working)] + _SWEEP_START
    return job.in_columns(working, job.taps**2, changes * sweep + job.layers * _READ)


def _suits(job: SlidingJob) -> bool:
    return route(job).tiles.work <= ranked_tiles.route(job).tiles.work


def _plan(job: SlidingJob) -> Plan:
    return job.plan(route(job), job.compiled.sorted_windows)


KERNEL = Kernel("a sorted window in each lane", _plan, accepts, _suits)
