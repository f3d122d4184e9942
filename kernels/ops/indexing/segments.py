"""Segment reductions: scatters with no target."""

from typing import Any, SupportsIndex

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import Operand, PerAxis, operand, reduced_dtype, scalar
from adjoint_kernels.arrays.kinds import constant, namespace
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dtypes import DType
from adjoint_kernels.op import Call, op
from adjoint_kernels.ops.indexing import products as _products  # noqa: F401  (importing a rule registers it)
from adjoint_kernels.ops.indexing.lookups import segments
from adjoint_kernels.ops.indexing.rules import count_terms
from adjoint_kernels.ops.indexing.statistics import AtLeast
from adjoint_kernels.ops.statistics import Quantile, statistic_arguments, statistic_dtype, terms_argument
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
    lookup, parts = segments(terms, index, size, axis, mode)
    return _reduce(terms, lookup, parts, "sum", reduced_dtype(REDUCERS["sum"], terms.dtype, dtype, "data"), None, out)


@op
def segment_reduce(
    data: Array,
    index: Any,
    size: PerAxis,
    reducer: str | Quantile,
    *,
    axis: SupportsIndex = 0,
    mode: str = "raise",
    fill_value: Any = None,
    out: Array | None = None,
    min_count: SupportsIndex | None = None,
    ddof: float = 0,
) -> Call:
    """`segment_sum` with any named reducer that `reduce_window` takes, or a `Quantile`.

    The arg reducers give row-major positions in `index`. An empty segment gives `fill_value`, which is by default
    the reducer's identity, NaN for a mean, a variance or a quantile, and -1 for a position. So does a segment of fewer
    than `min_count` terms, for which the default is NaN. A variance divides by its count less `ddof`.

    >>> segment_reduce([1.0, 2.0, 6.0], [0, 2, 2], 3, "mean")
    array([ 1., nan,  4.])
    >>> segment_reduce([1.0, 2.0, 6.0], [0, 2, 2], 3, "argmax")
    array([ 0, -1,  2])
    >>> segment_reduce([1.0, 2.0, 6.0, np.nan], [0, 1, 1, 1], 2, "nanvar", min_count=2, ddof=1)
    array([nan,  8.])
    """
    named, statistic = statistic_arguments(reducer, "segments", min_count, ddof)
    arrays, terms, source, statistic = terms_argument("data", data, named, statistic)
    lookup, parts = segments(terms, index, size, axis, mode)
    dtype = statistic_dtype(named, statistic, terms, None, min_count)
    named = named if dtypes.is_float(terms.dtype) else named.plain
    name = named.runs_as or named.name
    if named.result == "positions":
        search = Scatter(lookup, name, terms.dtype, terms.dtype, returns="positions")
        fill = -1 if fill_value is None else scalar("fill_value", fill_value, dtypes.INT64)
        return Call(search if fill == -1 else FilledPositions(search, fill), (*parts, terms), out)
    if statistic.min_count and fill_value is None:
        fill_value = np.nan
    scatter, operands, _ = _reduce(terms._replace(dtype=source), lookup, parts, name, dtype, fill_value, out)
    operands = (*operands[:-1], *arrays)
    assert isinstance(scatter, Scatter)
    scatter = scatter._replace(statistic=statistic._replace(min_count=0))
    if named.result == "bool":
        scatter = scatter._replace(source=dtype)
    if named.combine == "count" and abs(scatter.fill or 0) > 2**53:
        return Call(FilledPositions(scatter._replace(fill=-1), scatter.fill), operands, out)  # kernels count in float64
    needs_counts = statistic.min_count > (not named.skips_nan)  # an empty segment gets the fill anyway
    return Call(AtLeast(scatter, statistic.min_count) if needs_counts else scatter, operands, out)


class FilledPositions(Wrapper[Scatter]):
    """The positions or the counts that a scatter finds, with a `fill_value` for the segments that are empty."""

    algorithm = "positions, then a fill of the empty segments"

    def run(self, *operands: Array) -> Array:
        positions, skips_nan = apply(self.inner, *operands), REDUCERS[self.inner.reducer].skips_nan
        is_empty = count_terms(self.inner.lookup, *operands[:-1]) == 0 if skips_nan else positions < 0
        return namespace(positions).where(is_empty, constant(np.int64(self.argument), positions), positions)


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
