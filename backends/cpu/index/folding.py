"""Sorts a scatter's axes by role, and makes of them the rows, slots and columns that the kernels know."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from adjoint_kernels.backends.cpu.index import problem
from adjoint_kernels.backends.cpu.index.problem import MODES, Axis, IndexPart, View, row_axes
from adjoint_kernels.backends.cpu.planning import dtype_member
from adjoint_kernels.plugin import Layout, Lookup, Loop, Shape, dtypes, merged_loops

_RESULT = -1  # among the kernel's arrays
_FEW_POSITIONS, _FEW_SLOTS = 8, 16  # a plane with fewer is too brief to take alone, so planes become the columns


class Roles(NamedTuple):
    """What a kernel's arrays are to a lookup. Any that is not named here has the table's shape, as the last does."""

    lookup: Lookup
    arrays: Sequence[Layout]
    first_index: int
    looked_up: Sequence[int]
    """The places of those that have the shape of what is looked up. The first is the updates."""

    @property
    def indices(self) -> range:
        return range(self.first_index, self.first_index + len(self.lookup.limits))

    def is_table(self, place: int) -> bool:
        return place not in self.looked_up and not 0 <= place - self.first_index < len(self.lookup.indices)

    def strides(self, place: int) -> Shape:
        """Along each axis of what is looked up."""
        lookup, strides = self.lookup, self.arrays[place].strides
        return (
            strides if place in self.looked_up else (lookup.carried if self.is_table(place) else lookup.spread)(strides)
        )

    def shares_index(self, loop: Loop) -> bool:
        return not any(loop.strides[self.first_index : self.indices.stop])


def _size(loops: Sequence[Loop]) -> int:
    return math.prod([size for size, _ in loops])


class Folded:
    """The updates have the axes `positions`, the result has `named`, and both have the others.

    A row of updates runs through the planes, the positions and the lanes; a slot through the planes, `named` and the
    lanes. The index is the same all along the columns. Each loop has a stride for each operand, then for each result.
    """

    def __init__(
        self,
        roles: Roles,
        planes: list[Loop],
        positions: list[Loop],
        named: list[Loop],
        lanes: list[Loop],
        columns: Loop,
    ) -> None:
        self.roles, self.arrays, self.indices = roles, roles.arrays, roles.indices
        self.planes, self.positions, self.named, self.lanes, self.columns = planes, positions, named, lanes, columns
        self.plane_count, self.lane_count = _size(planes), _size(lanes)
        self.plane_rows, self.plane_slots = _size(positions) * self.lane_count, _size(named) * self.lane_count
        # Nobody sees how the slots of a tuple of indices are numbered, so that follows the result's memory.
        self.slot_order = list(range(len(named)))
        if len(self.indices) > 1:
            self.slot_order.sort(key=lambda part: -abs(named[part].strides[_RESULT]))

    def with_columns(self) -> "Folded":
        """If it has none, the plane axis that is innermost in the result is made the columns, however far apart."""
        shared = [loop for loop in self.planes if self.roles.shares_index(loop)]
        if self.columns.size > 1 or not shared:
            return self
        planes, columns = self.planes.copy(), min(reversed(shared), key=lambda loop: abs(loop.strides[_RESULT]))
        planes.remove(columns)
        return Folded(self.roles, planes, self.positions, self.named, self.lanes, columns)

    def view(self, place: int, stored_as: dtypes.DType | None = None) -> View:
        own = map(self.named.__getitem__, self.slot_order) if self.roles.is_table(place) else self.positions
        dtype = self.arrays[place].dtype if stored_as is None else stored_as
        rows = row_axes([*self.planes, *own, *self.lanes], place)
        return View(place, dtype_member(dtype), rows, self.columns.strides[place])

    def lookup(self) -> problem.Lookup:
        """Its offsets count slots."""
        lookup, lanes, rows = self.roles.lookup, self.lane_count, self.plane_count * self.plane_rows
        limits, strides, stride = lookup.limits, {}, lanes
        for part in reversed(self.slot_order if len(limits) > 1 else [0]):
            strides[part], stride = stride, stride * limits[part]
        parts = [
            IndexPart(self.view(place), limits[part], View(rows=[Axis(limits[part], strides[part])]))
            for part, place in enumerate(self.indices)
        ]
        folded = problem.Lookup(rows, parts, MODES[lookup.mode], ranged=getattr(lookup, "ranged", False))
        if self.plane_count == lanes == 1:
            return folded
        origins = [Loop(self.plane_count, (stride,)), Loop(_size(self.positions), (0,)), Loop(lanes, (1,))]
        return folded._replace(origins=View(rows=row_axes(origins, 0)))


def fold(roles: Roles) -> Folded:
    """Rows follow the updates' memory as far as they can: the positions must stay in row-major order."""
    lookup, arrays, _, (updates, *_) = roles
    spanned, are_tables = lookup.spanned, list(map(roles.is_table, range(len(arrays))))
    loops = list(map(Loop, lookup.shape, zip(*map(roles.strides, range(len(arrays))), strict=True)))
    named = [
        Loop(
            lookup.table[axis],
            tuple([x.strides[axis] if is_table else 0 for x, is_table in zip(arrays, are_tables, strict=True)]),
        )
        for axis in lookup.axes
    ]
    positions, others = (
        [loops[axis] for axis in spanned],
        [loop for axis, loop in enumerate(loops) if axis not in spanned],
    )
    columns = Loop(1, (0,) * len(arrays))
    if not others:
        return Folded(roles, [], positions, named, [], columns)

    # Where the updates are broadcast, the result's layout decides.
    others.sort(key=lambda x: (-abs(x.strides[updates] or x.strides[_RESULT]), -abs(x.strides[_RESULT])))
    others = merged_loops(others)
    may_be_columns = others and roles.shares_index(others[-1])
    if may_be_columns and others[-1].strides[updates] == others[-1].strides[_RESULT] == 1:
        return Folded(roles, others[:-1], positions, named, [], others[-1])
    is_tiny = _size(positions) < _FEW_POSITIONS and _size(named) <= _FEW_SLOTS
    finest = {
        place: min([abs(strides[place]) for size, strides in own if size > 1 and strides[place]], default=0)
        for place, own in ((updates, positions), (_RESULT, named))
    }

    def is_inner(loop: Loop) -> bool:
        for place, stride in finest.items():
            if stride and loop.strides[place]:
                return abs(loop.strides[place]) < stride
        return True

    if may_be_columns and (is_tiny or is_inner(others[-1])):
        columns = others.pop()
    outer = len(others)
    while outer and columns.size == 1 and is_inner(others[outer - 1]):
        outer -= 1
    return Folded(roles, others[:outer], positions, named, others[outer:], columns)
