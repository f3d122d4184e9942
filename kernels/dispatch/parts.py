"""Compute a result part by part, for an `out` that a kernel cannot write, so that no temporary has its size."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from adjoint_kernels.primitives import Correlate, Gather, Matmul, Primitive, WindowReduce
from adjoint_kernels.primitives.geometry import Array, Rows, Sliding, on_axis, replaced

Box: TypeAlias = tuple[Any, ...]  # a subscript
Part: TypeAlias = tuple[Primitive, Sequence[Array]]

_LEAST_PART, _MOST_PARTS = 2**16, 16  # a part's elements repay its call; more parts would only take longer to plan


def parts_of(primitive: Primitive, operands: Sequence[Array], order: Sequence[int]) -> Iterator[tuple[Part, Box]]:
    """Each with its place in the results, whose axes nest in `order`. None if it is small or cannot be cut."""
    shape = primitive.results[0].shape
    count = min(math.prod(shape) // _LEAST_PART, _MOST_PARTS)
    axes = [axis for axis in order if _part(primitive, operands, axis, range(1))] if count > 1 else []
    axis = max(axes, key=lambda axis: min(shape[axis], count), default=None)
    if axis is None or shape[axis] == 1:
        return
    step = -(-shape[axis] // count)
    for start in range(0, shape[axis], step):
        outputs = range(start, min(start + step, shape[axis]))
        yield _part(primitive, operands, axis, outputs), _box(axis, outputs)  # type: ignore[misc]


def _box(axis: int, outputs: range) -> Box:
    return on_axis(axis, slice(outputs.start, outputs.stop))


def _only(axes: tuple[Any, ...], axis: int, outputs: range) -> tuple[Any, ...]:
    return replaced(axes, axis, axes[axis].only(outputs))


def _part(primitive: Primitive, operands: Sequence[Array], axis: int, outputs: range) -> Part | None:
    """What gives these outputs along an axis of the results."""
    first, *others = operands
    match primitive:
        case WindowReduce(axes=axes, counted=counted) if not primitive.statistic.q_axis:
            if isinstance(axes[axis], Sliding) and isinstance((counted or axes)[axis], Sliding):
                counted = counted and _only(counted, axis, outputs)
                return primitive._replace(axes=_only(axes, axis, outputs), counted=counted), operands
        case Correlate(axes=axes, weights=weights):
            if axes[axis].window > 1 or all(each.aligned(each.shape, len(axes), 1)[axis] == 1 for each in weights):
                return primitive._replace(axes=_only(axes, axis, outputs)), operands
        case Gather(lookup=Rows(grouped=False) as rows) if axis in rows.spanned:
            along = axis - rows.axes[0]
            lookup = rows._replace(index_shape=replaced(rows.index_shape, along, len(outputs)))
            own = [(x - outputs.start).clip(0) if rows.ranged else x[_box(along, outputs)] for x in others]
            return primitive._replace(lookup=lookup), [first, *own]
        case Matmul(rows=rows) if axis < len(rows):
            return primitive._replace(rows=replaced(rows, axis, len(outputs))), [first[_box(axis, outputs)], *others]
    return None
