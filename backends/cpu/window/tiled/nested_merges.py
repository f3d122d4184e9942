"""Plans quantiles along one axis, by merging networks that neighbouring windows share."""

import functools

import numpy as np

from adjoint_kernels.backends.cpu.planning import Kernel
from adjoint_kernels.backends.cpu.window.tiled import ranked_tiles, sorted_windows
from adjoint_kernels.backends.cpu.window.tiled.sliding import Route, SlidingJob
from adjoint_kernels.plugin import Plan, dtypes

_TAPS = range(2, 4096)  # with more, the sorted runs outgrow a core's cache
# In cycles, for a vector of outputs: for the square of the times that a block is halved, and to read an answer.
_SQUARED_LEVEL, _READ = 1.5, 16


def accepts(job: SlidingJob) -> bool:
    working = sorted_windows.lane_dtype(job)
    if working is None or not dtypes.is_float(working) or job.window.footprint or len(job.touched) != 1:
        return False
    return job.touched[0].is_adjacent and job.taps in _TAPS


@functools.lru_cache(maxsize=1)
def _route(job: SlidingJob) -> Route:
    levels = job.taps.bit_length() - 1
    step = job.layers * (_SQUARED_LEVEL * levels**2 + _READ)
    return job.in_columns(np.dtype(sorted_windows.lane_dtype(job)), job.taps, step, block=2**levels)


def _suits(job: SlidingJob) -> bool:
    rivals = (sorted_windows, ranked_tiles) if job.layers > 1 and sorted_windows.accepts(job) else (ranked_tiles,)
    return all(_route(job).tiles.work <= rival.route(job).tiles.work for rival in rivals)


def _plan(job: SlidingJob) -> Plan:
    return job.plan(_route(job), job.compiled.nested_merges)


KERNEL = Kernel("nested merges of shared terms", _plan, accepts, _suits)
