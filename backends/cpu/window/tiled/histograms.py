"""Plans the quantiles of rectangles of bytes, by cumulative histograms."""

import math

import numpy as np

from adjoint_kernels.backends.cpu.window.tiled import sorted_windows
from adjoint_kernels.backends.cpu.window.tiled.sliding import Route, SlidingJob
from adjoint_kernels.backends.cpu.window.tiled.tiles import Tiles
from adjoint_kernels.plugin import Plan


def accepts(job: SlidingJob) -> bool:
    window = job.window
    if window.source != np.uint8 or window.dtype != np.uint8 or not window.statistic.reads_one_term:
        return False
    if window.footprint or window.returns != "values" or window.constant_count is None or job.taps >= 2**15:
        return False
    return len(job.touched) == 2 and all(axis.stride == axis.dilation == 1 for axis in job.touched)


def route(job: SlidingJob) -> Route:
    tiles = Tiles(job.dims, job.window.source, job.target, aligns=False)
    (dim, _), height, step = tiles.touched, job.touched[0].window, 20 if job.taps < 256 else 40

    def cycles() -> float:
        extents = tiles.extents
        columns = math.prod(extents) / extents[dim]
        spills = math.prod(extents[dim + 1 :]) * 512 > job.target.machine.table_bytes / 4
        updates = columns * (tiles.tile[dim] + height / 2) / 2 + math.prod(tiles.tile) / 2
        return tiles.loading() + step * updates * (1 + spills)

    tiles.units[tiles.row_dim] = 1
    tiles.cut(job.target.machine.first_cache_bytes, cycles)
    return Route(tiles, dim)


def suits(job: SlidingJob) -> bool:
    return not sorted_windows.accepts(job) or route(job).tiles.work <= sorted_windows.route(job).tiles.work


def plan(job: SlidingJob) -> Plan:
    return job.plan(route(job), job.compiled.histograms, job.touched[0].window)
