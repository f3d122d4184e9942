"""Segment reductions: scatters with no target."""

from typing import Any, SupportsIndex

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import (
    Operand,
    PerAxis,
    operand,
    per_axis,
    reduced_dtype,
    reducer_argument,
    scalar,
    term_kinds,
)
from adjoint_kernels.arrays.kinds import constant, namespace
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dtypes import DType
from adjoint_kernels.op import Call, op
from adjoint_kernels.ops.indexing.lookups import index_parts, index_shape, indexed_axes, mode_argument
from adjoint_kernels.primitives import Scatter
from adjoint_kernels.primitives.composites import Wrapper
from adjoint_kernels.primitives.geometry import Array, Rows
from adjoint_kernels.reducers import REDUCERS


@op
def segment_sum(
    data: Array,
    index: Any,
    size: PerAxis,
    *,
    axis: SupportsIndex = 0,
    mode: str = "raise",
    dtype: Any = None,
    out: Array | None = None,
) -> Call:
    """The sum of the slices of `data` that `index` puts in each of `size` segments. The indices may be in any order.

    This is `scatter_add` into zeros, and the transpose of `gather`: `axis` is the result's, and from there on `data`
    has the shape of `index`. A scalar `data` stands for every term. A tuple `index` takes a tuple `size`.

    >>> segment_sum([10, 20, 30], [0, 2, 2], 3)
    array([10,  0, 50])
    """
    terms = operand("data", data, "buifc")
    lookup, parts = _segments(terms, index, size, axis, mode)
    return _reduce(terms, lookup, parts, "sum", reduced_dtype(REDUCERS["sum"], terms.dtype, dtype, "data"), None, out)


@op
def segment_reduce(
    data: Array,
    index: Any,
    size: PerAxis,
    reducer: str,
    *,
    axis: SupportsIndex = 0,
    mode: str = "raise",
    fill_value: Any = None,
    out: Array | None = None,
) -> Call:
    """`segment_sum` with any of the reducers sum, prod, mean, max, min, logsumexp, argmax and argmin.

    The arg reducers give row-major positions in `index`. An empty segment gives `fill_value`, which is by default
    the reducer's identity, NaN for a mean, and -1 for a position.

    >>> segment_reduce([1.0, 2.0, 6.0], [0, 2, 2], 3, "mean")
    array([ 1., nan,  4.])
    >>> segment_reduce([1.0, 2.0, 6.0], [0, 2, 2], 3, "argmax")
    array([ 0, -1,  2])
    """
    named = reducer_argument(reducer, "segments")
    terms = operand("data", data, term_kinds(named))
    lookup, parts = _segments(terms, index, size, axis, mode)
    if named.result == "positions":
        search = Scatter(lookup, named.runs_as, terms.dtype, terms.dtype, returns="positions")
        fill = -1 if fill_value is None else scalar("fill_value", fill_value, dtypes.INT64)
        return Call(search if fill == -1 else FilledPositions(search, fill), (*parts, terms), out)
    return _reduce(terms, lookup, parts, named.name, reduced_dtype(named, terms.dtype), fill_value, out)


class FilledPositions(Wrapper[Scatter]):
    """The positions that a scatter finds, with a `fill_value` in the place of -1."""

    algorithm = "positions, then a fill of the empty segments"

    def run(self, *operands: Array) -> Array:
        positions = apply(self.inner, *operands)
        return namespace(positions).where(positions < 0, constant(np.int64(self.argument), positions), positions)


def _segments(data: Operand, index: Any, size: Any, axis: Any, mode: Any) -> tuple[Rows, tuple[Operand, ...]]:
    """The lookup that would take an array like `data` from the result."""
    parts = index_parts(index)
    shape, sizes = index_shape(parts), per_axis("size", size, len(parts), least=0)
    whole = data.shape or shape
    axes = indexed_axes(axis, len(parts), max(len(whole) - len(shape), 0) + len(parts), "the result")
    first, end = axes[0], axes[0] + len(shape)
    if whole[first:end] != shape:
        raise ValueError(f"data has shape {data.shape}, but from axis {first} on it must have index's shape, {shape}")
    table = (*whole[:first], *sizes, *whole[end:])
    return Rows(table, axes, shape, tuple(part.dtype for part in parts), mode_argument(mode)), parts


def _reduce(
    data: Operand, lookup: Rows, parts: tuple[Operand, ...], reducer: str, dtype: DType, fill_value: Any, out: Any
) -> Call:
    fill = dtypes.identity(reducer, dtype) if fill_value is None else scalar("fill_value", fill_value, dtype)
    if dtype.kind != "c":
        return Call(Scatter(lookup, reducer, data.dtype, dtype, fill), (*parts, data), out)
    # Kernels see pairs of floats: real terms must become pairs, and a fill would go into both halves.
    source = data.dtype if data.dtype.kind == "c" else dtype
    if fill_value is None:
        return Call(Scatter(lookup, reducer, source, dtype, fill), (*parts, data), out)
    filled = operand("fill_value", fill, "c", weak=dtype)
    return Call(Scatter(lookup, reducer, dtype, dtype, None), (filled, *parts, data), out)
