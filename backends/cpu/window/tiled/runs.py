"""Plans a reduction over a footprint, as a few sweeps that each combine shifted copies of a tile."""

import math
from collections.abc import Sequence

from adjoint_kernels.backends.cpu.planning import Target
from adjoint_kernels.backends.cpu.window.problem import Job, working_dtype
from adjoint_kernels.backends.cpu.window.steps import Steps
from adjoint_kernels.backends.cpu.window.tiled.tiles import Tiles, dims_of
from adjoint_kernels.plugin import REDUCERS, Layout, Plan, Sliding, WindowReduce, refuse_vast

_MOST_DIRECT_TAPS = 9  # a box of so few takes one step
_LOADED_PER_CYCLE = 32  # bytes
_LOADS_PER_DOUBLING, _LOADS_PER_DIM = 3, 2  # of a box's side


def accepts(window: WindowReduce) -> bool:
    if window.counted or (window.statistic.min_count and not REDUCERS[window.reducer].is_moment):
        return False
    return bool(window.border or window.footprint) or all(
        isinstance(a, Sliding) and a.window <= 2 * a.size for a in window.axes
    )


def plan(window: WindowReduce, source: Layout, result: Layout, target: Target) -> Plan:
    if not window.footprint:
        refuse_vast(window.axes)
    reducer, working = REDUCERS[window.reducer], working_dtype(window)
    indexed = window.indexed if window.returns != "values" else ()
    tiles = Tiles(
        dims_of(window.axes, source, result, indexed), window.source, target, aligns=window.returns == "values"
    )
    state_bytes = working.itemsize * (2 if indexed else len(reducer.state))
    loads = _loads(window, [tiles.dims[d].axis.window for d in tiles.touched]) * state_bytes / _LOADED_PER_CYCLE

    def cycles() -> float:
        return tiles.loading() + loads * (math.prod(tiles.extents) + math.prod(tiles.tile)) / 2

    tiles.cut(target.machine.tile_bytes * window.source.itemsize // state_bytes, cycles)
    tiling = tiles.tiling(window.border, window.source, window.source)  # first, since it refuses a vast tile
    steps, table, pitches = Steps(reducer.selects), 0, tiles.pitches
    if window.footprint:
        along = max(tiles.touched, key=lambda d: tiles.dims[d].axis.window)  # the outermost of equals aligns loads
        steps.reduce(table, tiles.taps(window.mask), tiles.step(along))
    elif window.most_taps <= _MOST_DIRECT_TAPS:
        steps.add_taps(tiles.taps())
    else:
        for d in tiles.touched:
            table = steps.reduce(table, tiles.entries(d) * pitches[d], tiles.step(d))
    problem = Job(window, [], working, target).problem([], tasks=1)
    kernel = tiles.compiled.runs(tiling, problem, steps.in_buffers(tiles.size), window.most_taps)
    return tiles.driven(kernel, f" in {working.type.__name__} ({len(steps.steps)} sweeps)")


def _loads(window: WindowReduce, sides: Sequence[int]) -> float:
    """About how many there are for each output."""
    if window.footprint:
        return float(min(window.most_taps, 2 * math.prod(sides[:-1]) + sides[-1]))
    return sum(min(side, _LOADS_PER_DOUBLING * math.log2(side + 1)) + _LOADS_PER_DIM for side in sides)
