"""`vmap`: one operation that does the work of a batch of them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from adjoint_kernels.adapters.operations import with_rank
from adjoint_kernels.ops.dense.batched import BatchedProduct
from adjoint_kernels.ops.dense.layer import OfTransposes
from adjoint_kernels.ops.dense.squeezed import Squeezed
from adjoint_kernels.ops.moments.rules import MomentSlopes
from adjoint_kernels.ops.windows.correlation import KeptWeights
from adjoint_kernels.ops.windows.quantiles import QuantileTerms
from adjoint_kernels.ops.windows.slopes import WindowSlopes
from adjoint_kernels.ops.windows.transposes import Transposed
from adjoint_kernels.primitives import (
    AxisReduce,
    Correlate,
    Gather,
    Matmul,
    RangeReduce,
    Scatter,
    WindowDots,
    WindowReduce,
)
from adjoint_kernels.primitives.composites import Operation, each_quantile
from adjoint_kernels.primitives.geometry import Along, Array, Lookup, Rows, Shape, Sliding
from adjoint_kernels.primitives.graphs import SegmentSoftmax
from adjoint_kernels.primitives.resampling import Deposit, Distances, Resize, Sample
from adjoint_kernels.primitives.scans import ExponentialMean, Recurrence, Scan


def in_front(
    operands: Sequence[Array], axes: Sequence[int | None], move: Callable[[Array, int, int], Array]
) -> tuple[list[Array], list[bool], int]:
    """The operands with their mapped axes first, which of them have one, and its size."""
    moved = [x if axis is None else move(x, axis, 0) for x, axis in zip(operands, axes, strict=True)]
    mapped = [axis is not None for axis in axes]
    return moved, mapped, int(moved[mapped.index(True)].shape[0])


def at_once(
    operation: Operation, operands: Sequence[Array], mapped: Sequence[bool], size: int
) -> tuple[Operation, list[Array], int] | None:
    """That operation, its operands and its results' mapped axis; or None if it takes a loop."""
    if isinstance(operation, OfTransposes):
        return at_once(operation.product, list(map(operation.turned, operands, range(2))), mapped, size)
    whole, axis = _widened(operation, mapped, size)
    if whole is None:
        return None
    axis += bool(each_quantile(operation))  # the axis of q stays first
    triples = zip(operands, operation.operands, mapped, strict=True)
    return whole, [with_rank(x, spec, 1) if is_mapped else x for x, spec, is_mapped in triples], axis


def _widened(operation: Any, mapped: Sequence[bool], size: int) -> tuple[Any, int]:
    match operation:
        case WindowReduce(axes=axes, counted=counted, indexed=indexed):
            batch = Sliding(size, size)
            counted = counted and (batch, *counted)
            return operation._replace(axes=(batch, *axes), counted=counted, indexed=_later(indexed)), 0
        case WindowSlopes(window=window):
            return operation._replace(window=_widened(window, mapped, size)[0]), 0
        case MomentSlopes(reduction=reduction) if whole := _widened(reduction, mapped, size)[0]:
            return operation._replace(reduction=whole), 0
        case QuantileTerms(inner=window):
            return QuantileTerms(_widened(window, mapped, size)[0]), 0
        case Correlate() if (operation.precise or operation.skips_zeros) and any(mapped[1:]):
            pass  # such weights cannot differ along an axis
        case Correlate(axes=axes, weights=weights) if len(weights) == 1 or not any(mapped[1:]):
            batched = [
                each._replace(axes=(0,) * is_mapped + _later(each.axes), shape=(size,) * is_mapped + each.shape)
                for each, is_mapped in zip(weights, mapped[1:], strict=True)
            ]
            return operation._replace(axes=(Sliding(size, size), *axes), weights=tuple(batched)), 0
        case KeptWeights(inner=correlation) if not any(mapped[1:]):
            return operation._replace(inner=_widened(correlation, mapped, size)[0]), 0
        case WindowDots(of=correlation):
            return WindowDots(_widened(correlation, (True, True), size)[0]), 0
        case Transposed(forward=forward) if whole := _widened(forward, mapped, size)[0]:
            return Transposed(whole), 0
        case RangeReduce(shape=shape, axis=axis) if not any(mapped[operation.arrays :]):
            return operation._replace(shape=(size, *shape), axis=axis + 1), 0
        case AxisReduce(shape=shape, axes=axes):
            return operation._replace(shape=(size, *shape), axes=_later(axes)), 0
        case Squeezed(inner=inner) if whole := _widened(inner, mapped, size)[0]:
            return operation._replace(inner=whole), 0
        case Matmul(rows=rows) if not any(mapped[1:]):
            return operation._replace(rows=(size, *rows)), 0
        case Matmul(rows=(_,), biased=False, packed=False) if operation.clamp == (-math.inf, math.inf):
            return BatchedProduct(operation, size), 0
        case Gather(lookup=Rows(grouped=False, ranged=False) as rows) if not mapped[0]:
            return operation._replace(lookup=rows._replace(index_shape=(size, *rows.index_shape))), rows.axes[0]
        case Gather(lookup=lookup) | Scatter(lookup=lookup):
            first = 0 if isinstance(operation, Scatter) and operation.fill is not None else 1
            if isinstance(lookup, Along) or not any(mapped[first : first + len(lookup.indices)]):
                return operation._replace(lookup=_on_tables(lookup, size)), 0
        case SegmentSoftmax(lookup=lookup) if not any(mapped[1:]):
            return operation._replace(lookup=_on_tables(lookup, size)), 0
        case Sample(sampling=sampling) | Deposit(sampling=sampling) if not mapped[1]:
            sampling = sampling._replace(table=(size, *sampling.table), axes=_later(sampling.axes))
            return operation._replace(sampling=sampling), 0
        case Resize(shape=shape, axes=axes) | Distances(shape=shape, axes=axes):
            return operation._replace(shape=(size, *shape), axes=_later(axes)), 0
        case Scan(series=series) | Recurrence(series=series) | ExponentialMean(series=series):
            if not (series.labels and mapped[len(operation.operands) - 1]):
                return operation._replace(series=series._replace(shape=(size, *series.shape), axis=series.axis + 1)), 0
    return None, 0


def _on_tables(lookup: Lookup, size: int) -> Any:
    """The lookup in each of `size` tables."""
    lookup = lookup._replace(table=(size, *lookup.table), axes=_later(lookup.axes))
    if isinstance(lookup, Rows):
        return lookup
    windows = lookup.windows and (Sliding(size, size), *lookup.windows)
    return lookup._replace(shape=(size, *lookup.shape), windows=windows)


def _later(axes: Shape) -> Shape:
    return tuple(axis + 1 for axis in axes)
