"""Plans the rank of each window's last term: by comparisons for short windows, and by a tree for long ones."""

import functools
import math

from adjoint_kernels.backends.cpu.planning import Kernel, ceil_div, ranking_dtype
from adjoint_kernels.backends.cpu.window.tiled.ranked_tiles import on_sorted_tiles
from adjoint_kernels.backends.cpu.window.tiled.sliding import Route, SlidingJob
from adjoint_kernels.backends.cpu.window.tiled.tiles import Tiles
from adjoint_kernels.plugin import Plan

# In cycles.
_COMPARE, _FINISH = 1.2, 10  # a vector of windows with one tap; and to turn its counts into ranks
_TREE_CHANGE, _TREE_ANSWER = 25, 25

_MOST_COMPARED = 2**22  # taps, whose counts float32 still holds


@functools.lru_cache(maxsize=1)
def _by_comparisons(job: SlidingJob) -> Route:
    tiles = Tiles(job.dims, ranking_dtype(job.window.source), job.target)
    dim = max(tiles.touched or [tiles.row_dim], key=lambda d: tiles.dims[d].axis.window)

    def cycles() -> float:
        span = tiles.tile[dim] * tiles.pitches[dim]
        vectors = math.prod(tiles.tile[:dim]) * ceil_div(span, tiles.lanes)
        return 2 * tiles.loading() + vectors * (job.taps * _COMPARE + _FINISH)

    tiles.cut(job.target.machine.first_cache_bytes, cycles)
    return Route(tiles, dim)


@functools.lru_cache(maxsize=1)
def _by_tree(job: SlidingJob) -> Route:
    return on_sorted_tiles(job, _TREE_CHANGE, _TREE_CHANGE, _TREE_ANSWER)


def _plan_comparisons(job: SlidingJob) -> Plan:
    return job.plan(_by_comparisons(job), job.compiled.compared_ranks)


def _plan_tree(job: SlidingJob) -> Plan:
    return job.plan(_by_tree(job), job.compiled.rank_tree)


KERNELS: tuple[Kernel[SlidingJob], ...] = (
    Kernel(
        "comparisons with each tap",
        _plan_comparisons,
        accepts=lambda job: job.taps <= _MOST_COMPARED,
        suits=lambda job: _by_comparisons(job).tiles.work <= _by_tree(job).tiles.work,
    ),
    Kernel("a tree of counts by rank", _plan_tree),
)
