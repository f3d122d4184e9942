"""Plans moving statistics and quantiles, whose windows slide along one dim of a tile."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from adjoint_kernels.backends.cpu.planning import REDUCER_MEMBERS, Target, ceil_div
from adjoint_kernels.backends.cpu.window.problem import working_dtype
from adjoint_kernels.backends.cpu.window.tiled.tiles import Tiles, dims_of, trimmed
from adjoint_kernels.plugin import REDUCERS, Layout, Plan, Sliding, WindowReduce, dtypes
from adjoint_kernels.pyx import runtime

SQUARE_SIDES = (3, 5, 7)
MOST_SORTED_TAPS = 1024

_COMPARED = {np.dtype(a): np.dtype(b) for a, b in zip("?BbhH", "BBhhH", strict=True)}


def accepts_moving(window: WindowReduce) -> bool:
    reducer = REDUCERS[window.reducer]
    if not (reducer.skips_nan or reducer.combine == "variance"):
        return False
    if window.footprint or window.init is not None or window.returns != "values" or len(window.touched) != 1:
        return False
    axis = window.axes[window.touched[0]]
    return isinstance(axis, Sliding) and axis.stride == axis.dilation == axis.base_dilation == 1


class Sliders:
    """A task whose windows slide, and the plans that the kernels would make for it."""

    def __init__(self, window: WindowReduce, source: Layout, result: Layout, target: Target) -> None:
        self.window, self.reducer, self.target = window, REDUCERS[window.reducer], target
        axes: Any = window.axes
        axes = [Sliding(axis.size, axis.size) if axis.untouched else axis for axis in axes]
        axes = axes if window.border or window.footprint else list(map(trimmed, axes))
        self.dims = dims_of(axes, source, result, window.indexed if window.returns != "values" else ())
        self.touched = [dim.axis for dim in self.dims if not dim.axis.untouched]
        self.taps = window.most_taps if window.footprint else math.prod([axis.window for axis in self.touched])

    def _statistic(self) -> tuple[Any, ...]:
        (min_count, ddof, q, method), returns = self.window.statistic, self.window.returns
        quantile = q, runtime.Interpolation[method]
        return (
            REDUCER_MEMBERS[self.window.reducer],
            min_count,
            ddof,
            *quantile,
            returns != "positions",
            returns != "values",
        )

    def _kernel(self, tiles: Tiles, make: Callable[..., object], dim: int, segments: int, *options: Any) -> Plan:
        window = self.window
        tiling = tiles.tiling(window.border, window.source, window.dtype)
        taps = np.sort(tiles.taps(window.mask if window.footprint else None))
        later = taps + tiles.pitches[dim]
        leaving, entering = (np.setdiff1d(a, b, assume_unique=True) for a, b in ((taps, later), (later, taps)))
        slide = dim, taps.tolist(), leaving.tolist(), entering.tolist(), segments
        kernel = make(tiling, slide, *options, self._statistic())
        return tiles.driven(kernel, f" in {tiles.working.type.__name__}" + " of transposed rows" * bool(segments))

    def _in_columns(
        self, working: dtypes.DType, start: float, step: float, make: Callable[..., object], *options: Any
    ) -> tuple[Tiles, Callable[[], Plan]]:
        """For a kernel that takes so many cycles to start a column, and then for each output."""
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
        return tiles, lambda: self._kernel(tiles, make, dim, in_segments()[1], *options)

    def suits_moving(self) -> bool:
        if self.reducer.combine == "variance" or self.window.statistic.min_count:
            return True
        return self.reducer.divides and 2 < self.taps <= 256

    def moving(self) -> Plan:
        working = working_dtype(self.window) if self.taps <= 2**24 else dtypes.FLOAT64
        cycles = 4 * len(self.reducer.state)
        make = self.target.compiled("window").moving
        return self._in_columns(working, cycles * self.taps, 3 * cycles, make, self.taps)[1]()

    def lane_dtype(self) -> dtypes.DType | None:
        """What a quantile can be found in with a window in each lane. Only floats can mark a term as missing."""
        window, source = self.window, self.window.source
        if self.reducer.combine != "quantile" or window.returns != "values" or self.taps > MOST_SORTED_TAPS:
            return None
        if dtypes.is_float(source):
            return dtypes.working(dtypes.promote(source, window.dtype))
        is_exact = window.statistic.reads_one_term and source in _COMPARED
        is_plain = window.constant_count is not None and not window.statistic.min_count
        if is_exact and is_plain and window.dtype in (source, dtypes.FLOAT32, dtypes.FLOAT64):
            return _COMPARED[source]
        if source.itemsize == 8 or window.dtype == dtypes.BOOL:
            return None
        return dtypes.FLOAT32 if is_exact else dtypes.FLOAT64

    def accepts_square(self) -> bool:
        window, statistic = self.window, self.window.statistic
        if self.lane_dtype() is None or window.footprint or window.constant_count is None or self.reducer.skips_nan:
            return False
        sides = [axis.window for axis in self.touched]
        if sides not in ([side, side] for side in SQUARE_SIDES) or statistic.min_count > self.taps:
            return False
        rows, columns = self.touched
        return statistic.q == 0.5 and rows.stride == rows.dilation == columns.stride == 1

    def square(self) -> Plan:
        make, side = self.target.compiled("window").square_median, self.touched[0].window
        return self._in_columns(np.dtype(self.lane_dtype()), side**3, side**3 / 2, make)[1]()

    def accepts_histograms(self) -> bool:
        window = self.window
        if window.source != np.uint8 or window.dtype != np.uint8 or not window.statistic.reads_one_term:
            return False
        if window.footprint or window.returns != "values" or window.constant_count is None or self.taps >= 2**15:
            return False
        return len(self.touched) == 2 and all(axis.stride == axis.dilation == 1 for axis in self.touched)

    def histograms(self) -> tuple[Tiles, Callable[[], Plan]]:
        tiles = Tiles(self.dims, self.window.source, self.target, aligns=False)
        (dim, _), height, step = tiles.touched, self.touched[0].window, 20 if self.taps < 256 else 40

        def cycles() -> float:
            extents = tiles.extents
            columns = math.prod(extents) / extents[dim]
            spills = math.prod(extents[dim + 1 :]) * 512 > self.target.machine.table_bytes / 4
            return tiles.loading() + step * (
                columns * (tiles.tile[dim] + height / 2) / 2 + math.prod(tiles.tile) / 2
            ) * (1 + spills)

        tiles.units[tiles.row_dim] = 1
        tiles.cut(self.target.machine.first_cache_bytes, cycles)
        return tiles, lambda: self._kernel(tiles, tiles.compiled.histograms, dim, 0, height)

    def suits_histograms(self) -> bool:
        return self.lane_dtype() is None or self.histograms()[0].work <= self.sorted_windows()[0].work

    @property
    def changes(self) -> int:
        """About how many taps a window gains with each step."""
        first = self.touched[0] if self.touched else Sliding(1, 1)
        return ceil_div(self.taps * min(first.stride * first.dilation, first.window), first.window)

    def sorted_windows(self) -> tuple[Tiles, Callable[[], Plan]]:
        make, working = self.target.compiled("window").sorted_windows, np.dtype(self.lane_dtype())
        cycles = 3 if dtypes.is_float(working) else 2
        return self._in_columns(working, self.taps**2, self.changes * (self.taps * cycles + 4) + 20, make)

    def suits_sorted_windows(self) -> bool:
        return self.sorted_windows()[0].work <= self.ranked_tiles()[0].work

    def ranked_tiles(self) -> tuple[Tiles, Callable[[], Plan]]:
        source = self.window.source
        working = dtypes.FLOAT64 if dtypes.is_float(source) else source if source == dtypes.UINT64 else dtypes.INT64
        tiles = Tiles(self.dims, working, self.target, aligns=False)

        def changes(d: int) -> float:
            axis = tiles.dims[d].axis
            return self.taps * (min(axis.stride * axis.dilation / axis.window, 1) + 1 / axis.outputs)

        dim = min(reversed(tiles.touched or [tiles.row_dim]), key=changes)
        step, sort = 5 * changes(dim) + 30, 12 + 6 * min(source.itemsize, 3)

        def cycles() -> float:
            outputs, size = math.prod(tiles.tile), math.prod(tiles.extents)
            return 3000 + size * sort + outputs * (step + (3 * self.taps + size / 100) / tiles.tile[dim])

        tiles.units[tiles.row_dim] = 1
        tiles.cut(self.target.machine.first_cache_bytes, cycles)
        return tiles, lambda: self._kernel(tiles, tiles.compiled.ranked_tiles, dim, 0)
