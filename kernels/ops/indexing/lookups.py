"""Turn the `index`, `axis` and `mode` arguments of the indirect ops into a lookup."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from adjoint_kernels.arguments import Operand, index_operand, one_axis, per_axis
from adjoint_kernels.ops.indexing.packed import PackedIndex, check_size, mode_argument, packed_mode, packed_operands
from adjoint_kernels.primitives.geometry import Along, Lookup, Mode, Rows, Shape, replaced


class Index(NamedTuple):
    """An argument that is an array of integers, a packed index, or a tuple of those."""

    parts: tuple[Operand, ...]
    mode: Mode
    packed: tuple[PackedIndex | None, ...]
    """For each part."""
    groups: tuple[Operand, ...] = ()
    """The order and the starts of a packed index that stands alone."""

    @property
    def operands(self) -> tuple[Operand, ...]:
        return (*self.parts, *self.groups)

    @property
    def shape(self) -> Shape:
        shapes = [part.shape for part in self.parts]
        shape = broadcast(shapes)
        if shape is None:
            raise ValueError(f"the arrays of index have shapes {', '.join(map(str, shapes))}, which do not broadcast")
        return shape

    def check_sizes(self, limits: Shape) -> None:
        for part, packed, limit in zip(self.parts, self.packed, limits, strict=True):
            if packed is not None:
                check_size(part.name, packed, limit)

    def rows(self, table: Shape, axes: Shape) -> Rows:
        lookup = Rows(table, axes, self.shape, tuple(x.dtype for x in self.parts), self.mode, grouped=bool(self.groups))
        self.check_sizes(lookup.limits)
        return lookup


def single_index(name: str, index: Any, mode: Any) -> Index:
    """One array of integers, or a packed index."""
    chosen = mode_argument(mode)
    if not isinstance(index, PackedIndex):
        return Index((index_operand(name, index),), chosen, (None,))
    values, *groups = packed_operands(name, index)
    return Index((values,), packed_mode(index), (index,), tuple(groups))


def index_argument(index: Any, mode: Any) -> Index:
    if not isinstance(index, tuple):
        return single_index("index", index, mode)
    if all(isinstance(part, int | np.integer) for part in index):
        raise TypeError(
            f"index is the tuple {index!r}, which could mean places on one axis or one place on several; "
            "pass a list for the first, or a tuple of arrays for the second"
        )
    parts = [single_index(f"index[{place}]", part, mode) for place, part in enumerate(index)]
    if len(parts) == 1:
        return parts[0]
    # What a packed index does not drop is in range, so it can take any mode of the others.
    modes = {part.mode for part in parts if not part.groups or part.mode == "drop"} or {"raise"}
    if len(modes) > 1:
        raise ValueError(f'index has a part that was packed with mode="drop", so mode must be "drop" too, not {mode!r}')
    return Index(tuple(part.parts[0] for part in parts), modes.pop(), tuple(part.packed[0] for part in parts))


def broadcast(shapes: Sequence[Shape]) -> Shape | None:
    """The shape that they all broadcast to, if there is one."""
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    sizes = [[size for size in column if size != 1] or [1] for column in columns]
    return tuple(each[0] for each in sizes) if all(each.count(each[0]) == len(each) for each in sizes) else None


def indexed_axes(axis: Any, count: int, rank: int, name: str) -> Shape:
    """`count` consecutive axes of the array `name`, from `axis` on."""
    first = one_axis(axis, rank)
    if first + count > rank:
        raise ValueError(f"index has {count} arrays, but {name} has only {rank - first} axes from axis {first} on")
    return tuple(range(first, first + count))


def rows(table: Operand, index: Any, axis: Any, mode: Any) -> tuple[Rows, tuple[Operand, ...]]:
    """The lookup, and its operands."""
    given = index_argument(index, mode)
    return given.rows(table.shape, indexed_axes(axis, len(given.parts), table.ndim, table.name)), given.operands


def segments(data: Operand, index: Any, size: Any, axis: Any, mode: Any) -> tuple[Rows, tuple[Operand, ...]]:
    """The lookup that would take an array like `data` from the result of its reduction, and its operands."""
    given = index_argument(index, mode)
    shape, sizes = given.shape, per_axis("size", size, len(given.parts), least=0)
    whole = data.shape or shape
    axes = indexed_axes(axis, len(sizes), max(len(whole) - len(shape), 0) + len(sizes), "the result")
    first, end = axes[0], axes[0] + len(shape)
    if whole[first:end] != shape:
        raise ValueError(f"data has shape {data.shape}, but from axis {first} on it must have index's shape, {shape}")
    return given.rows((*whole[:first], *sizes, *whole[end:]), axes), given.operands


def along(table: Operand, index: Any, axis: Any, mode: Any) -> tuple[Lookup, tuple[Operand, ...]]:
    """The lookup of single elements, and its operands. Only in a flat table can it use a packed index's groups."""
    given = single_index("index", index, mode)
    lookup = _along(table, given.parts[0], axis, given.mode)
    given.check_sizes(lookup.limits)
    return (
        (given.rows(table.shape, (0,)), given.operands) if given.groups and table.ndim == 1 else (lookup, given.parts)
    )


def _along(table: Operand, index: Operand, axis: Any, mode: Mode) -> Along:
    if axis is None:
        if index.ndim != 1 or table.ndim == 0:
            raise ValueError(
                f"axis=None needs a flat index and at least one axis in {table.name}, "
                f"but their shapes are {index.shape} and {table.shape}"
            )
        flat = (1,) * (table.ndim - 1) + index.shape
        return Along(table.shape, tuple(range(table.ndim)), flat, index.dtype, mode)
    chosen = one_axis(axis, table.ndim)
    shape = None
    if index.ndim == table.ndim:
        shape = broadcast([index.shape, replaced(table.shape, chosen, 1)])
    if shape is None:
        raise ValueError(
            f"index has shape {index.shape}, but must have the rank of {table.name}, "
            f"and broadcast against its shape {table.shape} on all axes but {chosen}"
        )
    # An axis of size 1 adds nothing to a row-major position, so the table broadcasts by indexing that axis too.
    axes = tuple(a for a in range(table.ndim) if a == chosen or shape[a] != table.shape[a])
    return Along(table.shape, axes, shape, index.dtype, mode)
