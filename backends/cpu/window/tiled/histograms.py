"""Plans the quantiles of rectangles of bytes, by cumulative histograms."""

import functools
import math

import numpy as np

from adjoint_kernels.backends.cpu.planning import Kernel
from adjoint_kernels.backends.cpu.window.tiled import sorted_windows
from adjoint_kernels.backends.cpu.window.tiled.sliding import Route, SlidingJob
from adjoint_kernels.backends.cpu.window.tiled.tiles import Tiles
from adjoint_kernels.plugin import Plan, Task, plan_each_quantile

_BINS = 256
_MOST_NARROW_TAPS, _MOST_TAPS = 2**8 - 1, 2**15 - 1  # that bins of one byte count, and of two
_UPDATE_CYCLES = 20  # of a histogram, for each byte of a bin
_CACHE_SHARE = 1 / 4  # with more of a core's cache than this in histograms, they take twice as long


def _accepts(job: SlidingJob) -> bool:
    window = job.window
    if window.source != np.uint8 or window.dtype != np.uint8 or not window.statistic.reads_one_term:
        return False
    if window.footprint or window.returns != "values" or window.constant_count is None or job.taps > _MOST_TAPS:
        return False
    return [dim.is_adjacent for dim in job.touched] == [True, True]


@functools.lru_cache(maxsize=1)
def _route(job: SlidingJob) -> Route:
    machine, tiles = job.target.machine, Tiles(job.dims, job.window.source, job.target, aligns=False)
    dim, height = tiles.touched[0], job.touched[0].axis.window
    step = _UPDATE_CYCLES * (1 if job.taps <= _MOST_NARROW_TAPS else 2)

    def cycles() -> float:
        extents = tiles.extents
        columns = math.prod(extents) / extents[dim]
        spills = math.prod(extents[dim + 1 :]) * 2 * _BINS > _CACHE_SHARE * machine.table_bytes
        updates = columns * (tiles.tile[dim] + height / 2) / 2 + math.prod(tiles.tile) / 2
        return tiles.loading() + step * updates * (1 + spills)

    tiles.units[tiles.row_dim] = 1
    tiles.cut(machine.first_cache_bytes, cycles)
    return Route(tiles, dim)


def _suits(job: SlidingJob) -> bool:
    return (
        not sorted_windows.accepts(job) or job.layers * _route(job).tiles.work <= sorted_windows.route(job).tiles.work
    )


def _plan(job: SlidingJob) -> Plan:
    """It orders no terms, so several q take a pass each."""

    def for_one(task: Task) -> Plan:
        one = SlidingJob(task.primitive, job.source, task.results[0], job.target)  # type: ignore[arg-type]
        return one.plan(_route(job), job.compiled.histograms, job.touched[0].axis.window)

    return plan_each_quantile(Task(job.window, (job.source,), (job.result,)), for_one)


KERNEL = Kernel("cumulative histograms", _plan, _accepts, _suits)
