"""Plans any quantile, with each window as a set of ranks within a sorted tile."""

import math

from adjoint_kernels.backends.cpu.window.tiled.sliding import Route, SlidingJob
from adjoint_kernels.backends.cpu.window.tiled.tiles import Tiles
from adjoint_kernels.plugin import Plan, dtypes


def route(job: SlidingJob) -> Route:
    source = job.window.source
    working = dtypes.FLOAT64 if dtypes.is_float(source) else source if source == dtypes.UINT64 else dtypes.INT64
    tiles = Tiles(job.dims, working, job.target, aligns=False)

    def changes(d: int) -> float:
        axis = tiles.dims[d].axis
        return job.taps * (min(axis.stride * axis.dilation / axis.window, 1) + 1 / axis.outputs)

    dim = min(reversed(tiles.touched or [tiles.row_dim]), key=changes)
    step, sort = 5 * changes(dim) + 30, 12 + 6 * min(source.itemsize, 3)

    def cycles() -> float:
        outputs, size = math.prod(tiles.tile), math.prod(tiles.extents)
        return 3000 + size * sort + outputs * (step + (3 * job.taps + size / 100) / tiles.tile[dim])

    tiles.units[tiles.row_dim] = 1
    tiles.cut(job.target.machine.first_cache_bytes, cycles)
    return Route(tiles, dim)


def plan(job: SlidingJob) -> Plan:
    return job.plan(route(job), job.compiled.ranked_tiles)
