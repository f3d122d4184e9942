"""What the planners of moving statistics and quantiles share: windows that slide along one dim of a tile."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from adjoint_kernels.backends.cpu.planning import REDUCER_MEMBERS, Target, ceil_div
from adjoint_kernels.backends.cpu.window.tiled.tiles import Tiles, dims_of, trimmed
from adjoint_kernels.plugin import REDUCERS, Layout, Plan, Sliding, WindowReduce, dtypes
from adjoint_kernels.pyx import runtime


class Quantile(NamedTuple):
    """This and the next two are the structs that pyx/window/tiled/kernels.hpp takes."""

    q: float
    method: int


class Statistic(NamedTuple):
    reducer: int
    min_count: int
    ddof: float
    quantile: Quantile
    has_values: bool
    has_positions: bool


class Slide(NamedTuple):
    dim: int
    taps: list[int]
    leaving: list[int]
    entering: list[int]
    segments: int


class Route(NamedTuple):
    """How a kernel would go through a job. The work of its tiles tells which kernel is faster."""

    tiles: Tiles
    dim: int
    segments: int = 0


class SlidingJob:
    def __init__(self, window: WindowReduce, source: Layout, result: Layout, target: Target) -> None:
        self.window, self.reducer, self.target = window, REDUCERS[window.reducer], target
        self.compiled = target.compiled("window")
        axes: Any = window.axes
        axes = [Sliding(axis.size, axis.size) if axis.untouched else axis for axis in axes]
        axes = axes if window.border or window.footprint else list(map(trimmed, axes))
        self.dims = dims_of(axes, source, result, window.indexed if window.returns != "values" else ())
        self.touched = [dim.axis for dim in self.dims if not dim.axis.untouched]
        self.taps = window.most_taps if window.footprint else math.prod([axis.window for axis in self.touched])

    @property
    def changes(self) -> int:
        """About how many taps a window gains with each step."""
        first = self.touched[0] if self.touched else Sliding(1, 1)
        return ceil_div(self.taps * min(first.stride * first.dilation, first.window), first.window)

    def in_columns(self, working: dtypes.DType, start: float, step: float) -> Route:
        """For a kernel with a window in each lane, that takes so many cycles to start, and then for each output."""
        tiles = Tiles(self.dims, working, self.target)
        dim, lanes = (tiles.touched or [tiles.row_dim])[0], tiles.lanes
        transposes = len(tiles.touched) <= 1 and 3 * math.prod(tiles.tile[dim + 1 :]) < 2 * lanes
        if transposes:
            tiles.units[dim - 1], tiles.aligns = lanes, False

        def in_segments() -> tuple[float, int]:
            lines, outputs, extents = math.prod(tiles.tile[:dim]), tiles.tile[dim], tiles.extents
            inner, halo = math.prod(extents[dim + 1 :]), extents[dim] - outputs
            if not transposes:
                return lines * ceil_div(inner, lanes) * (start + outputs * step), 0
            fixed, each = start + halo * lanes / 2 + 40, step + lanes
            counts = {1, min(lanes // math.gcd(lines, lanes), outputs), min(max(lanes // lines, 1), outputs)}
            return min((ceil_div(lines * n, lanes) * inner * (fixed + ceil_div(outputs, n) * each), n) for n in counts)

        tiles.cut(self.target.machine.tile_bytes, lambda: 2 * tiles.loading() + in_segments()[0])
        return Route(tiles, dim, in_segments()[1])

    def plan(self, route: Route, make: Callable[..., object], *options: object) -> Plan:
        window, (tiles, dim, segments) = self.window, route
        tiling = tiles.tiling(window.border, window.source, window.dtype)
        taps = np.sort(tiles.taps(window.mask if window.footprint else None))
        later = taps + tiles.pitches[dim]
        leaving, entering = (np.setdiff1d(a, b, assume_unique=True) for a, b in ((taps, later), (later, taps)))
        slide = Slide(dim, taps.tolist(), leaving.tolist(), entering.tolist(), segments)
        kernel = make(tiling, slide, *options, self._statistic())
        return tiles.driven(kernel, f" in {tiles.working.type.__name__}" + " of transposed rows" * bool(segments))

    def _statistic(self) -> Statistic:
        window, statistic = self.window, self.window.statistic
        return Statistic(
            reducer=REDUCER_MEMBERS[window.reducer],
            min_count=statistic.min_count,
            ddof=statistic.ddof,
            quantile=Quantile(statistic.qs[0], runtime.Interpolation[statistic.method]),
            has_values=window.returns != "positions",
            has_positions=window.returns != "values",
        )
