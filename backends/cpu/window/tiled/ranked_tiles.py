"""Plans any quantile, with each window as a set of ranks within a sorted tile."""

import functools
import math

from adjoint_kernels.backends.cpu.planning import Kernel, widest_dtype
from adjoint_kernels.backends.cpu.window.tiled.sliding import Route, SlidingJob
from adjoint_kernels.backends.cpu.window.tiled.tiles import Tiles
from adjoint_kernels.plugin import Plan

# In cycles.
_TILE_START = 3000
_SORT_OF_ENTRY, _SORT_OF_DIGIT = 12, 6
_FLIP, _CHANGE, _SEARCH = 3, 5, 30  # to set a tap's bit; to replace a tap; to find a rank among the bits
_CLEARED_PER_CYCLE = 100  # bits

_MOST_DIGITS = 3  # of the radix sort, which has one for each byte of a narrow value


def on_sorted_tiles(job: SlidingJob, start: float, change: float, output: float) -> Route:
    """For a kernel that takes so many cycles for each tap of a line's first window, to replace a tap, and to answer."""
    source = job.window.source
    tiles = Tiles(job.dims, widest_dtype(source), job.target, aligns=False)

    def changes(d: int) -> float:
        return job.taps * (tiles.dims[d].renewed + 1 / tiles.dims[d].axis.outputs)

    slid = [d for d in tiles.touched if tiles.dims[d].axis.window > 1]
    dim = min(reversed(slid or [tiles.row_dim]), key=changes)
    step, sort = change * changes(dim) + output, _SORT_OF_ENTRY + _SORT_OF_DIGIT * min(source.itemsize, _MOST_DIGITS)

    def cycles() -> float:
        outputs, size = math.prod(tiles.tile), math.prod(tiles.extents)
        walks = outputs * (step + (start * job.taps + size / _CLEARED_PER_CYCLE) / tiles.tile[dim])
        return _TILE_START + size * sort + job.layers * walks

    tiles.units[tiles.row_dim] = 1
    tiles.cut(job.target.machine.first_cache_bytes, cycles)
    return Route(tiles, dim)


@functools.lru_cache(maxsize=1)
def route(job: SlidingJob) -> Route:
    return on_sorted_tiles(job, _FLIP, _CHANGE, _SEARCH)


def _plan(job: SlidingJob) -> Plan:
    return job.plan(route(job), job.compiled.ranked_tiles)


KERNEL = Kernel("bit sets of ranks", _plan)
