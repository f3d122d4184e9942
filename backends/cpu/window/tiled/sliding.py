"""What the planners of moving statistics and quantiles share: windows that slide along one dim of a tile."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from adjoint_kernels.backends.cpu.planning import REDUCER_MEMBERS, Target, ceil_div, first_layer, quantiles_of, round_up
from adjoint_kernels.backends.cpu.window.tiled.records import Slide, Statistic
from adjoint_kernels.backends.cpu.window.tiled.tiles import Dim, Tiles, dims_of
from adjoint_kernels.plugin import REDUCERS, Layout, Plan, Sliding, WindowReduce, dtypes, refuse_vast

# A dilated dim is taken in strands if its window is so long, and each strand has so many taps in all its windows.
_SHORTEST_STRANDED, _LEAST_STRAND_TAPS = 3, 512
_LEAST_FILL = 2 / 3  # of a vector by the later dims. With less, rows are transposed into the lanes.
_COLUMN_CYCLES = 40  # to start on a block of transposed rows


class Route(NamedTuple):
    """How a kernel would go through a job. The work of its tiles tells which kernel is faster."""

    tiles: Tiles
    dim: int
    segments: int = 0


def _trimmed(axis: Sliding) -> Sliding:
    """Without the taps that no window can find an input for."""
    if axis.window <= axis.size:
        return axis
    first = max(ceil_div(axis.low - (axis.outputs - 1) * axis.stride, axis.dilation), 0)
    last = min(((axis.size - 1) * axis.base_dilation + axis.low) // axis.dilation, axis.window - 1)
    if last < first:
        return Sliding(axis.size, axis.outputs, low=axis.outputs)
    return axis._replace(window=last - first + 1, low=axis.low - first * axis.dilation)


class SlidingJob:
    def __init__(
        self, window: WindowReduce, source: Layout, result: Layout, target: Target, second: Layout | None = None
    ) -> None:
        self.window, self.reducer, self.target = window, REDUCERS[window.reducer], target
        self.source, self.result, self.compiled = source, result, target.compiled("window")
        self.second, self.layers = second, len(window.statistic.qs)
        result = first_layer(result, window.statistic)
        axes: Any = window.axes
        axes = [Sliding(axis.size, axis.size) if axis.untouched else axis for axis in axes]
        axes = axes if window.border or window.footprint else list(map(_trimmed, axes))
        if not window.footprint:
            refuse_vast(axes)
        self.taps = window.most_taps if window.footprint else math.prod([axis.window for axis in axes])
        indexed = window.indexed if window.returns != "values" else ()
        self.dims = self._in_strands(dims_of(axes, source, result, indexed, second.strides if second else ()))
        self.touched = [dim for dim in self.dims if not dim.axis.untouched]

    def _in_strands(self, dims: list[Dim]) -> list[Dim]:
        """Kernels slide along the first dim that is touched, or along the one with the longest window."""
        touched = [dim for dim in dims if not dim.axis.untouched]
        slid = touched and (touched[0], max(touched, key=lambda dim: dim.axis.window))

        def gains(dim: Dim) -> bool:
            shares = dim.axis.window >= _SHORTEST_STRANDED and 1 < dim.gap < dim.axis.outputs
            return shares and dim in slid and self.result.size * self.taps >= _LEAST_STRAND_TAPS * dim.gap

        return [dim.in_strands() if gains(dim) else dim for dim in dims]

    def in_columns(self, working: dtypes.DType, start: float, step: float, block: int = 1) -> Route:
        """For a kernel with a window in each lane, that takes so many cycles to start, and then for each output.

        It takes a column's outputs `block` at a time.
        """
        tiles = Tiles(self.dims, working, self.target)
        dim, lanes = (tiles.touched or [tiles.row_dim])[0], tiles.lanes
        transposes = len(tiles.touched) <= 1 and math.prod(tiles.tile[dim + 1 :]) < _LEAST_FILL * lanes
        if transposes:
            tiles.units[dim - 1], tiles.aligns = lanes, False
        is_segmented = transposes and math.prod(tiles.tile[:dim]) < lanes
        tiles.units[dim] = max(tiles.units[dim], block * lanes if is_segmented and block > 1 else block)

        def in_segments() -> tuple[float, int]:
            lines, outputs, extents = math.prod(tiles.tile[:dim]), tiles.tile[dim], tiles.extents
            inner, halo = math.prod(extents[dim + 1 :]), extents[dim] - outputs
            if not transposes:
                return lines * ceil_div(inner, lanes) * (start + round_up(outputs, block) * step), 0
            fixed, each = start + halo * lanes / 2 + _COLUMN_CYCLES, step + lanes
            counts = {1, min(lanes // math.gcd(lines, lanes), outputs), min(max(lanes // lines, 1), outputs)}
            lengths = {n: round_up(ceil_div(outputs, n), block) for n in counts}
            return min((ceil_div(lines * n, lanes) * inner * (fixed + lengths[n] * each), n) for n in counts)

        tiles.cut(
            self.target.machine.tile_bytes // self.layers,
            lambda: (self.reducer.arrays + self.layers) * tiles.loading() + in_segments()[0],
        )
        return Route(tiles, dim, in_segments()[1])

    def plan(self, route: Route, make: Callable[..., object], *options: object) -> Plan:
        window, (tiles, dim, segments) = self.window, route
        tiling = tiles.tiling(window.border, window.source, window.dtype)
        taps = tiles.taps(window.mask if window.footprint else None)
        pitch = tiles.pitches[dim]
        is_tap = np.zeros(tiles.size + pitch, bool)  # so a place before the first reads the spare end
        is_tap[taps] = True
        leaving, entering = taps[~is_tap[taps - pitch]], taps[~is_tap[taps + pitch]] + pitch
        slide = Slide(dim, taps.data, leaving.data, entering.data, segments)
        kernel = make(tiling, slide, *options, self._statistic())
        details, strands = f" in {tiles.working.type.__name__}", tiles.dims[dim].strands
        return tiles.driven(
            kernel, details + " of transposed rows" * bool(segments) + f", in {strands} strands" * (strands > 1)
        )

    def _statistic(self) -> Statistic:
        window, statistic = self.window, self.window.statistic
        return Statistic(
            reducer=REDUCER_MEMBERS[self.reducer.plain.name if self.reducer.ranks else window.reducer],
            is_signed=self.reducer.is_signed,
            min_count=statistic.min_count,
            ddof=statistic.ddof,
            quantiles=quantiles_of(statistic),
            layer_stride=self.result.strides[0] if statistic.q_axis else 0,
            has_values=window.returns != "positions",
            has_positions=window.returns != "values",
        )
