"""Turn the `index`, `axis` and `mode` arguments of the indirect ops into a lookup."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from adjoint_kernels.arguments import Operand, choice, index_operand, one_axis
from adjoint_kernels.primitives.geometry import Along, Mode, Rows, Shape

_MODES = ("raise", "wrap", "clip", "drop")


def mode_argument(value: Any) -> Mode:
    mode: Mode = choice("mode", value, _MODES)
    return mode


def index_parts(index: Any) -> tuple[Operand, ...]:
    """One array of integers, or those of a tuple."""
    if not isinstance(index, tuple):
        return (index_operand("index", index),)
    if all(isinstance(part, int | np.integer) for part in index):
        raise TypeError(
            f"index is the tuple {index!r}, which could mean places on one axis or one place on several; "
            "pass a list for the first, or a tuple of arrays for the second"
        )
    return tuple(index_operand(f"index[{place}]", part) for place, part in enumerate(index))


def broadcast(shapes: Sequence[Shape]) -> Shape | None:
    """The shape that they all broadcast to, if there is one."""
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    sizes = [[size for size in column if size != 1] or [1] for column in columns]
    return tuple(each[0] for each in sizes) if all(each.count(each[0]) == len(each) for each in sizes) else None


def index_shape(parts: Sequence[Operand]) -> Shape:
    shapes = [part.shape for part in parts]
    shape = broadcast(shapes)
    if shape is None:
        raise ValueError(f"the arrays of index have shapes {', '.join(map(str, shapes))}, which do not broadcast")
    return shape


def indexed_axes(axis: Any, count: int, rank: int, name: str) -> Shape:
    """`count` consecutive axes of the array `name`, from `axis` on."""
    first = one_axis(axis, rank)
    if first + count > rank:
        raise ValueError(f"index has {count} arrays, but {name} has only {rank - first} axes from axis {first} on")
    return tuple(range(first, first + count))


def rows(table: Operand, parts: Sequence[Operand], axis: Any, mode: Any) -> Rows:
    axes = indexed_axes(axis, len(parts), table.ndim, table.name)
    return Rows(table.shape, axes, index_shape(parts), tuple(part.dtype for part in parts), mode_argument(mode))


def along(table: Operand, index: Operand, axis: Any, mode: Any) -> Along:
    if axis is None:
        if index.ndim != 1 or table.ndim == 0:
            raise ValueError(
                f"axis=None needs a flat index and at least one axis in {table.name}, "
                f"but their shapes are {index.shape} and {table.shape}"
            )
        flat = (1,) * (table.ndim - 1) + index.shape
        return Along(table.shape, tuple(range(table.ndim)), flat, index.dtype, mode_argument(mode))
    chosen = one_axis(axis, table.ndim)
    shape = None
    if index.ndim == table.ndim:
        shape = broadcast([index.shape, (*table.shape[:chosen], 1, *table.shape[chosen + 1 :])])
    if shape is None:
        raise ValueError(
            f"index has shape {index.shape}, but must have the rank of {table.name}, "
            f"and broadcast against its shape {table.shape} on all axes but {chosen}"
        )
    # An axis of size 1 adds nothing to a row-major position, so the table broadcasts by indexing that axis too.
    axes = tuple(a for a in range(table.ndim) if a == chosen or shape[a] != table.shape[a])
    return Along(table.shape, axes, shape, index.dtype, mode_argument(mode))
