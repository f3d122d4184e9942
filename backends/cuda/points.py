"""The geometry of a sampling: the table's axes, the grid of points, the batches, and the boxes that blocks take."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from adjoint_kernels.backends.cuda import moves
from adjoint_kernels.backends.cuda.arguments import Fields
from adjoint_kernels.backends.cuda.catalogue import THREADS, WARP
from adjoint_kernels.backends.cuda.lines import Placed, enclosing_power
from adjoint_kernels.backends.cuda.program import SECTOR, Program, count_of, cover, extents, power_of_two, walk
from adjoint_kernels.plugin import Border, Layout, Loop, Sampling, Shape, Spec, Stretch

MOST_AXES = 3  # of the table that are sampled at once, and of the grid

_BOX_BYTES = 2**14  # of a block's results. What they read, even if turned or bent, mostly fits a patch of 46 KB.
_LEAST_STAGED = 4 * THREADS  # results of a block. For fewer, a patch saves less than it takes to find its bounds.
_PLANES, _CHANNELS = 4, 16  # in a block's group. Planes share their weights, and channels their sectors.


class TableAxis(NamedTuple):
    size: int
    stride: int
    row: int = 0
    in_points: int = 0
    derivative: int = 0
    stretch: Stretch = Stretch(1, 1)

    def fields(self, border: Border) -> Fields:
        *own, (_, _, lead, scale, divisor, shift) = self
        stretch = {"lead": lead, "scale": scale, "divisor": divisor, "inverse": 1 / divisor, "shift": shift}
        return {**dict(zip(self._fields, own, strict=False)), **stretch, "period": border.period(self.size) or 1}


class Geometry(NamedTuple):
    placing: str
    table: Placed
    values: Placed
    points: Placed | None
    axes: Sequence[TableAxis]
    """Innermost first."""
    grid: Sequence[Loop]
    """Innermost first, through the values and the points."""
    batches: Sequence[Loop]
    """Outermost first, through the table and the values. The last are the channels."""
    last_column: int = 0

    @property
    def is_interleaved(self) -> bool:
        """Whether a point's channels are neighbours among the values."""
        size, (_, stride) = self.batches[-1]
        return size > 1 and all(abs(stride) < abs(each.strides[0]) for each in self.grid if each.size > 1)

    def _box(self, points: int, lanes: int) -> list[int]:
        """First a warp's results must be neighbours, and then the box as near a cube as can be.

        It spans no more axes than the table has, unless it must: any others of the grid are likely a batch.
        """
        box = [1] * len(self.grid)
        while math.prod(box) < points and (short := [n for n, axis in enumerate(self.grid) if box[n] < axis.size]):
            is_narrow = short[0] == 0 and box[0] * lanes < WARP
            box[0 if is_narrow else min(short, key=lambda n: (n >= len(self.axes), box[n]))] *= 2
        return box

    def boxes(self, itemsize: int) -> "Boxes":
        channels, results = self.batches[-1].size, _BOX_BYTES // itemsize
        if self.is_interleaved:
            group = min(channels, _CHANNELS)
            lanes = min(group, SECTOR)
        else:
            group, lanes = min(channels, _PLANES), 1
        box = self._box(power_of_two(results / group, 1, results), lanes)
        spanned = math.prod(box) * group
        if lanes == 1 and spanned < THREADS:  # a few points of many planes
            group = lanes = min(enclosing_power(channels), THREADS // math.prod(box))
        reaches = (axis.size for axis in self.axes)
        is_staged = (
            spanned >= _LEAST_STAGED and math.prod(box) * lanes >= THREADS and all(0 < n < 2**30 for n in reaches)
        )
        return Boxes(group, lanes, box, 0 if not is_staged else 1 if lanes >= SECTOR else SECTOR)

    def threads(self, boxes: "Boxes") -> int:
        across = math.prod(cover(axis.size, side) for axis, side in zip(self.grid, boxes.sides, strict=True))
        return count_of(self.batches[:-1]) * cover(self.batches[-1].size, boxes.group) * across * THREADS

    def fields(self, spline: Fields, border: Border, boxes: "Boxes") -> Fields:
        *planes, (channels, channel_strides) = self.batches
        arrays = {"table": self.table, "points": self.points, "values": self.values}
        grid = [
            {"size": size, "stride": stride, "in_points": in_points, "box": side, "boxes": cover(size, side)}
            for (size, (stride, in_points)), side in zip(self.grid, boxes.sides, strict=True)
        ]
        return {
            **{name: each and each.values for name, each in arrays.items()},
            **{f"{name}_dtype": each and each.layout.dtype.name for name, each in arrays.items()},
            "placing": self.placing,
            "rank": len(self.axes),
            "grid_rank": len(grid),
            "spline": spline,
            "axes": [axis.fields(border) for axis in self.axes],
            "grid": grid,
            "last_column": self.last_column,
            "group": boxes.group,
            "lanes": boxes.lanes,
            "elements": math.prod(boxes.sides) * boxes.lanes,
            "unit": boxes.unit,
            "channels": channels,
            "groups": cover(channels, boxes.group),
            "channel_strides": channel_strides,
            "planes": walk(planes),
        }


class Boxes(NamedTuple):
    group: int
    lanes: int
    sides: Sequence[int]
    unit: int = 0


def _batches(table: Layout, values: Layout, axes: dict[int, int]) -> list[Loop]:
    """`axes` leads from the table's to the values'."""
    pairs = sorted(axes.items(), key=lambda pair: -abs(values.strides[pair[1]]))
    strides = [table.strides[own] for own, _ in pairs], [values.strides[other] for _, other in pairs]
    return extents(tuple(table.shape[own] for own, _ in pairs), *strides)


def _dense(program: Program, array: Placed) -> Placed:
    layout = Layout.dense(Spec(*array.layout[:2]))
    return Placed(moves.dense(program, *array, tuple(range(len(layout.shape)))), layout)


def _listed_grid(sampling: Sampling, values: Layout, points: Layout) -> list[Loop]:
    """The two innermost axes stay apart, since they say which points are neighbours."""
    strides = zip((values.strides[axis] for axis in sampling.grid_axes), points.strides[1:], strict=True)
    axes = [axis for axis in map(Loop, sampling.grid, strides) if axis.size > 1]
    outer = extents(tuple(axis.size for axis in axes[:-2]), *([axis.strides[n] for axis in axes[:-2]] for n in (0, 1)))
    return [axis for axis in (*outer, *axes[-2:]) if axis.size > 1][::-1]


def at_points(program: Program, sampling: Sampling, table: Placed, points: Placed, values: Placed) -> Geometry:
    """There is at least one point. The values' axes of the grid can be merged, unless they are an operand's."""
    if sampling.is_matrix:
        step = points.layout.strides[1]
        strides = ((values.layout.strides[axis], column * step) for column, axis in enumerate(sampling.grid_axes))
        grid, last_column = list(map(Loop, sampling.grid, strides))[::-1], len(sampling.grid) * step
    else:
        if len(_listed_grid(sampling, values.layout, points.layout)) > MOST_AXES:
            points = _dense(program, points)
        if len(_listed_grid(sampling, values.layout, points.layout)) > MOST_AXES:
            values = _dense(program, values)
        grid, last_column = _listed_grid(sampling, values.layout, points.layout), 0
    shape, _, steps = table.layout
    axes = [
        TableAxis(shape[axis], steps[axis], row, row * points.layout.strides[0], sampling.slopes.count(row))
        for row, axis in enumerate(sampling.axes)
    ]
    axes.sort(key=lambda axis: abs(axis.stride))
    placing, batches = (
        "points_by_matrix" if sampling.is_matrix else "points_listed",
        _batches(table.layout, values.layout, sampling.batch_axes),
    )
    return Geometry(placing, table, values, points, axes, grid, batches, last_column)


def stretched(table: Placed, values: Placed, stretches: dict[int, Stretch]) -> Geometry:
    """With no stretches, each batch is one point."""
    order: Shape = values.layout.order[::-1]
    inner_first = [axis for axis in order if axis in stretches]
    axes = [TableAxis(stretches[n].size, table.layout.strides[n], stretch=stretches[n]) for n in inner_first]
    grid = [Loop(stretches[n].outputs, (values.layout.strides[n], 0)) for n in inner_first]
    batches = _batches(table.layout, values.layout, {axis: axis for axis in order if axis not in stretches})
    return Geometry(
        "points_stretched", table, values, None, axes or [TableAxis(1, 0)], grid or [Loop(1, (0, 0))], batches
    )
