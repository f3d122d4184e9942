"""Folds the axes of any lookup into the one problem that the index kernels solve (see pyx/index/problem.hpp)."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from adjoint_kernels.backends.cpu.planning import dtype_code
from adjoint_kernels.plugin import Array, Layout, Lookup, Rows, Shape, dtypes


class View(NamedTuple):
    """One of a kernel's arrays as a matrix, or with no `place`, a matrix full of the bits of `constant`."""

    place: int
    dtype: int
    rows: tuple[tuple[int, int], ...] = ((1, 0),)
    """The extent and the stride of each axis that a row's number runs through, innermost first."""
    step: int = 0
    constant: int = 0


ABSENT = View(-1, dtype_code(dtypes.INT64))


class Problem(NamedTuple):
    positions: int
    slots: int
    width: int
    parts: tuple[View, ...]
    limits: Shape
    mode: int
    guarded: bool
    source: View
    result: View
    winners: View = ABSENT
    background: View = ABSENT
    weights: View = ABSENT
    offsets: View = ABSENT
    planes: int = 1
    repeats: int = 1
    bags: int = 0
    lanes: bool = False
    reducer: int = 0
    seeded: bool = False
    neutral: bool = False
    in_place: bool = False
    ramp: int = 0
    """If not 0, the kernel takes `ramp` of this after its results."""


@functools.lru_cache(maxsize=8)
def ramp(period: int) -> Array:
    """Counts up to `period` again and again, for long enough that most tiles of it are read where they lie."""
    return np.tile(np.arange(period, dtype=np.int64), -(-8192 // period))


def matrix(place: int, dtype: dtypes.DType, rows: Sequence[tuple[int, int]], step: int = 0) -> View:
    """The view whose rows run through the axes `rows`, each an extent and a stride, outermost first."""
    merged: list[tuple[int, int]] = []
    for extent, stride in reversed(rows):
        if extent <= 1:
            continue
        if merged and stride == merged[-1][0] * merged[-1][1]:
            merged[-1] = (merged[-1][0] * extent, merged[-1][1])
        else:
            merged.append((extent, stride))
    return View(place, dtype_code(dtype), tuple(merged) or ABSENT.rows, step)


class Axis(NamedTuple):
    """An axis, with its stride in each of a kernel's arrays, or 0 in those that lack it."""

    extent: int
    strides: Shape


def _size(axes: Sequence[Axis]) -> int:
    return math.prod(axis.extent for axis in axes)


class Folded(NamedTuple):
    """A lookup's axes by role. The table has `slots`, what is looked up has `positions`, and both have the rest."""

    arrays: tuple[Layout, ...]
    indices: Shape
    """The places of the index's parts among the arrays, in the order of `limits`."""
    limits: Shape
    slots: tuple[Axis, ...]
    positions: tuple[Axis, ...]
    planes: tuple[Axis, ...]
    columns: Axis
    flat: bool = False
    """The index has one more part, which is the place along the last axis of the positions."""

    @property
    def slot_count(self) -> int:
        return _size(self.slots)

    @property
    def position_count(self) -> int:
        return _size(self.positions)

    def varies(self, axis: Axis) -> bool:
        """Whether the index changes along the axis."""
        return any(axis.strides[place] for place in self.indices)

    def with_columns(self, axis: Axis) -> "Folded":
        """One of the planes' axes made the columns."""
        place = self.planes.index(axis)
        return self._replace(planes=self.planes[:place] + self.planes[place + 1 :], columns=axis)

    def flattened(self, axis: Axis) -> "Folded":
        """One of the planes' axes made part of the lookup, so that each element is a slot of its own."""
        return self.with_columns(axis)._replace(
            limits=(*self.limits, axis.extent),
            slots=(*self.slots, axis),
            positions=(*self.positions, axis),
            columns=self.columns,
            flat=True,
        )

    def view(self, place: int, own: Sequence[Axis]) -> View:
        rows = [(axis.extent, axis.strides[place]) for axis in (*self.planes, *own)]
        return matrix(place, self.arrays[place].dtype, rows, self.columns.strides[place])

    def problem(self, mode: int, guarded: bool, source: View, result: View) -> Problem:
        repeats = 1
        for axis in self.planes:
            if self.varies(axis) or axis.extent == 0:
                break
            repeats *= axis.extent
        parts = tuple(self.view(place, self.positions) for place in self.indices)
        period = self.limits[-1] if self.flat else 0
        if period:
            laps = (_size(self.planes) * self.position_count, 0)
            parts += (matrix(len(self.arrays), dtypes.INT64, [laps, (len(ramp(period)), 1)]),)
        sizes = (self.position_count, self.slot_count, self.columns.extent)
        return Problem(*sizes, parts, self.limits, mode, guarded, source, result)._replace(
            planes=_size(self.planes), repeats=repeats, lanes=self.varies(self.columns), ramp=period
        )


def fold(lookup: Lookup, arrays: tuple[Layout, ...], indices: Shape, looked_up: int) -> Folded:
    """Sort the axes by role, with no columns yet. All arrays but `indices` and `looked_up` have the table's shape.

    The planes' axes follow the memory order of what is looked up, and are merged where every array allows it.
    """
    tables = [place for place in range(len(arrays)) if place not in (*indices, looked_up)]

    def axis(extent: int, in_table: int | None, in_lookup: int | None, in_index: int | None) -> Axis:
        numbers = {**dict.fromkeys(tables, in_table), **dict.fromkeys(indices, in_index), looked_up: in_lookup}
        strides = (0 if (n := numbers[place]) is None else array.strides[n] for place, array in enumerate(arrays))
        return Axis(extent, tuple(strides))

    slots = [axis(lookup.table[a], a, None, None) for a in lookup.axes]
    others = [a for a in range(len(lookup.table)) if a not in lookup.axes and lookup.table[a] != 1]
    shape, limits = lookup.shape, lookup.limits
    if isinstance(lookup, Rows):
        first, gained = lookup.axes[0], len(shape) - len(lookup.table)
        positions = [axis(n, None, first + a, a) for a, n in enumerate(lookup.index_shape)]
        planes = [axis(lookup.table[a], a, a if a < first else a + gained, None) for a in others]
        planes = [each for each in planes if each.extent]  # there is still an index to check
        # Nobody sees how slots are numbered, so follow the table's memory.
        order = sorted(range(len(slots)), key=lambda part: -abs(slots[part].strides[tables[-1]]))
        slots, indices, limits = (
            [slots[p] for p in order],
            tuple(indices[p] for p in order),
            tuple(limits[p] for p in order),
        )
    else:
        positions = [axis(shape[a], None, a, a) for a in lookup.axes]
        planes = [axis(shape[a], a, a, a) for a in others]
    planes.sort(
        key=lambda each: (-abs(each.strides[looked_up] or each.strides[tables[-1]]), -abs(each.strides[tables[-1]]))
    )
    merged: list[Axis] = []
    for inner in planes:
        if merged and merged[-1].strides == tuple(stride * inner.extent for stride in inner.strides):
            inner = Axis(merged.pop().extent * inner.extent, inner.strides)
        merged.append(inner)
    return Folded(arrays, indices, limits, tuple(slots), tuple(positions), tuple(merged), Axis(1, (0,) * len(arrays)))
