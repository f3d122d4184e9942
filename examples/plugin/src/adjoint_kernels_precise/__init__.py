"""The `precise` backend: each floating sum, mean and matrix product is the exact value, rounded once."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from adjoint_kernels.plugin import (
    PANEL,
    Array,
    AxisReduce,
    Lookup,
    Matmul,
    Plan,
    Rows,
    Scatter,
    Task,
    check_indices,
    dtypes,
    resolve_index,
)
from adjoint_kernels_precise import _kernels

_FORMATS = {
    "float16": _kernels.Format(bits=11, least_exponent=-24),
    "bfloat16": _kernels.Format(bits=8, least_exponent=-133),
    "float32": _kernels.Format(bits=24, least_exponent=-149),
    "float64": _kernels.Format(bits=53, least_exponent=-1074),
}


class Precise:
    name, device, api_version = "precise", "cpu", 3

    def plan(self, task: Task) -> Plan | None:
        match primitive := task.primitive:
            case AxisReduce(reducer="sum" | "mean", source=source) if dtypes.is_float(source):
                run = functools.partial(_axis_reduce, primitive)
            case Scatter(reducer="sum" | "mean", source=source) if dtypes.is_float(source):
                run = functools.partial(_scatter, primitive, task.in_place)
            case Matmul():
                run = functools.partial(_matmul, primitive)
            case _:
                return None  # the built-in backend runs it
        return Plan("exact sums, rounded once", np.errstate(over="ignore")(run))  # too large a sum is just infinite


def _axis_reduce(reduction: AxisReduce, x: Array, result: Array) -> None:
    count = math.prod(x.shape[axis] for axis in reduction.axes)
    rows = np.moveaxis(x, reduction.axes, range(-len(reduction.axes), 0)).reshape(result.size, count)
    result[...] = _kernels.sum_rows(rows, reduction.reducer == "mean", _FORMATS[result.dtype.name]).reshape(
        result.shape
    )


def _matmul(product: Matmul, x: Array, weights: Array, *rest: Array) -> None:
    bias, result = rest[0] if product.biased else np.zeros(product.n), rest[-1]
    if product.packed:
        weights = weights.swapaxes(1, 2).reshape(len(weights) * PANEL, product.k)[: product.n]
    # An exact sum is the same in any order, so `k_slice` has nothing to change.
    sums = _kernels.matmul(x.reshape(math.prod(product.rows), product.k), weights, bias, _FORMATS[result.dtype.name])
    result[...] = sums.clip(*product.clamp).reshape(result.shape)


def _scatter(scatter: Scatter, in_place: bool, *arrays: Array) -> None:
    check_indices(scatter, arrays)  # first, so that a bad index leaves the result untouched
    *indices, updates, result = arrays[scatter.fill is None :]
    if not in_place:
        result[...] = arrays[0] if scatter.fill is None else scatter.fill
    if updates.size == 0 or result.size == 0:
        return
    table, slots, terms = _as_rows(scatter.lookup, result, indices, updates)
    named, row_shape = np.unique(slots), terms.shape[1:]
    places = np.unravel_index(named, table.shape[: table.ndim - len(row_shape)])
    if scatter.include_self:
        slots, terms = np.concatenate([slots, named]), np.concatenate([terms, table[places]])
    order = np.argsort(slots)
    grouped = terms[order].reshape(slots.size, math.prod(row_shape))
    edges = np.append(np.searchsorted(slots[order], named), slots.size)
    sums = _kernels.sum_groups(grouped, edges, scatter.reducer == "mean", _FORMATS[result.dtype.name])
    table[places] = sums.reshape(named.size, *row_shape)


def _as_rows(lookup: Lookup, result: Array, indices: Sequence[Array], updates: Array) -> tuple[Array, Array, Array]:
    """A view of the result with the slots' axes first, then the slot and the row of each update that is not dropped."""
    parts = [resolve_index(index, limit, lookup.mode) for index, limit in zip(indices, lookup.limits, strict=False)]
    if isinstance(lookup, Rows):
        first, rank = lookup.axes[0], len(lookup.index_shape)
        table = np.moveaxis(result, lookup.axes, range(len(parts)))
        slots = np.ravel_multi_index(tuple(parts), lookup.limits, mode="clip")
        updates = np.moveaxis(updates, range(first, first + rank), range(rank))
    else:  # each element is a slot, numbered by its place on the other axes and then by its index
        others = [axis for axis in range(result.ndim) if axis not in lookup.axes]
        table = np.atleast_1d(result.transpose((*others, *lookup.axes)))
        lines = [n if axis in others else 1 for axis, n in enumerate(result.shape)]
        slots = np.arange(math.prod(lines)).reshape(lines) * lookup.limits[0] + parts[0]
    kept = np.min(parts, axis=0) >= 0
    return table, slots[kept], updates[kept]
