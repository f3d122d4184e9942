"""Plans a reduction over a footprint, as a few sweeps that each combine shifted copies of a tile."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from adjoint_kernels.backends.cpu.planning import Target, ceil_div
from adjoint_kernels.backends.cpu.window.problem import Job, working_dtype
from adjoint_kernels.backends.cpu.window.tiled.tiles import Tiles, dims_of
from adjoint_kernels.plugin import REDUCERS, Array, Layout, Plan, Sliding, WindowReduce, refuse_vast

MOST_PIECES = 5  # of a run; beyond that, a table of shorter runs comes first
_PARTS = 4  # into which a long run is cut
_TABLE_LOADS = 3  # what making a table costs
_MOST_DIRECT_TAPS = 9  # a box of so few takes one step
_LOADED_PER_CYCLE = 32  # bytes
_LOADS_PER_DOUBLING, _LOADS_PER_DIM = 3, 2  # of a box's side
MOST_TERMS = 256  # of a step, for the accuracy of float32

Term = tuple[int, int]  # a table, and a shift


class Shifted(NamedTuple):
    """This and `Step` are the structs of pyx/window/tiled/kernels.hpp."""

    buffer: int
    shift: int


class Step(NamedTuple):
    buffer: int
    length: int
    terms: list[Shifted]


class Steps:
    """Table 0 is the tile, and step number n makes table n + 1."""

    def __init__(self, may_overlap: bool) -> None:
        self.may_overlap = may_overlap
        self.steps: list[list[Term]] = []

    def add(self, terms: list[Term]) -> int:
        while len(terms) > MOST_TERMS:
            terms = [(self.add(terms[i : i + MOST_TERMS]), 0) for i in range(0, len(terms), MOST_TERMS)]
        self.steps.append(terms)
        return len(self.steps)

    def reduce(self, table: int, taps: Array, step: int) -> int:
        """The table that combines `table` at these offsets, of which those `step` apart form runs."""
        taps = taps[np.lexsort((taps, taps % step))]
        firsts = np.flatnonzero(np.diff(taps, prepend=taps[0]) != step)
        starts, lengths = taps[firsts], np.diff(firsts, append=len(taps))
        tables, terms = {1: table}, []
        for length in np.unique(lengths).tolist():
            own, pieces = starts[lengths == length].tolist(), self._pieces(tables, length, step)
            if (len(own) - 1) * (len(pieces) - 1) > _TABLE_LOADS:  # then a table saves more loads than it costs
                tables[length] = self.add(pieces)
                pieces = [(tables[length], 0)]
            terms += [(piece, start + shift) for start in own for piece, shift in pieces]
        return self.add(terms)

    def _pieces(self, tables: dict[int, int], length: int, step: int) -> list[Term]:
        """A run as shifts of the tables of shorter ones."""
        if length > MOST_PIECES * max(n for n in tables if n <= length):
            part = ceil_div(length, _PARTS) if self.may_overlap else length // _PARTS
            if part not in tables:
                tables[part] = self.add(self._pieces(tables, part, step))
        pieces, done = [], 0
        while done < length:
            part = max(n for n in tables if n <= (length if self.may_overlap else length - done))
            pieces.append((tables[part], min(done, length - part) * step))
            done += part
        return pieces

    def in_buffers(self, size: int) -> list[Step]:
        """A table takes the buffer of one that no later step reads."""
        last_read = {table: number for number, terms in enumerate(self.steps) for table, _ in terms}
        buffers, lengths, free, found = [0], [size], list[int](), []
        for number, terms in enumerate(self.steps):
            buffers.append(free.pop() if free else max(buffers) + 1)
            lengths.append(min(lengths[table] - shift for table, shift in terms))
            found.append(Step(buffers[-1], lengths[-1], [Shifted(buffers[table], shift) for table, shift in terms]))
            free += [buffers[table] for table in dict(terms) if last_read[table] == number]
        return found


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
        along = next(d for d in reversed(tiles.touched) if tiles.dims[d].axis.window > 1)
        steps.reduce(table, tiles.taps(window.mask), tiles.step(along))
    elif window.most_taps <= _MOST_DIRECT_TAPS:
        steps.add([(table, tap) for tap in tiles.taps().tolist()])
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
