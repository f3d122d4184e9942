"""`reduce_ranges`."""

from typing import Any, SupportsIndex

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import Operand, index_operand, one_axis
from adjoint_kernels.arrays.kinds import NUMPY, Resident, kind_of
from adjoint_kernels.op import Call, op
from adjoint_kernels.ops.integer_means import exactly
from adjoint_kernels.ops.ranges.bounds import Ranges, flattened
from adjoint_kernels.ops.statistics import Quantile, statistic_arguments, statistic_dtype, terms_argument
from adjoint_kernels.primitives.geometry import Array
from adjoint_kernels.primitives.ranges import Bounds, RangeReduce


@op
def reduce_ranges(
    x: Any,
    reducer: str | Quantile,
    ranges: Ranges,
    *,
    axis: SupportsIndex = 0,
    dtype: Any = None,
    out: Array | None = None,
    min_count: SupportsIndex | None = None,
    ddof: float = 0,
) -> Call:
    """One result for each of the `ranges` of `x` along `axis`, by any named reducer of windows or a `Quantile`.

    The time hardly depends on the ranges' lengths. An empty range gives what an empty window does, and one of fewer
    than `min_count` terms gives NaN. The arg reducers give positions along `axis`.

    >>> reduce_ranges([3.0, 1.0, np.nan, 5.0], "nanmean", Ranges([0, 0, 2], [1, 3, 3]))
    array([ 3.,  2., nan])
    """
    named, statistic = statistic_arguments(reducer, "series", min_count, ddof)
    terms, data, source, statistic = terms_argument("x", x, named, statistic)
    along = one_axis(axis, data.ndim)
    bounds, arrays = _bounds(ranges, data, along)
    result = statistic_dtype(named, statistic, data, dtype, min_count)
    converts_first = named.result in ("same", "bool") or result.kind == "c"
    source = result if converts_first else source
    running = named if dtypes.is_float(result if converts_first else data.dtype) else named.plain
    reduction = RangeReduce(
        data.shape, along, bounds, running.runs_as or running.name, source, result, statistic=statistic
    )
    if named.result == "positions":
        return Call(reduction._replace(dtype=source, returns="positions"), (data, *arrays), out)
    return Call(exactly(reduction, bounds.length), (*terms, *arrays), out)


def _bounds(ranges: Any, data: Operand, axis: int) -> tuple[Bounds, list[Operand]]:
    if not isinstance(ranges, Ranges):
        raise TypeError(
            f"ranges must come from Ranges(starts, ends) or rolling_ranges, and not be a {type(ranges).__name__}"
        )
    (starts, ends, order), (end, is_exact) = flattened(ranges)
    length = data.shape[axis]
    if end > length or (is_exact and end != length):
        made = f"were made for {end} rows" if is_exact else f"end at {end}"
        raise ValueError(f"ranges {made}, but {data.name} has {length} along axis {axis}: its shape is {data.shape}")
    kind = kind_of(data.array)
    follows = isinstance(kind, Resident) and kind is not NUMPY  # to another device
    given = {"starts": starts, "ends": ends, "order": order}.items()
    arrays = [
        index_operand(f"the ranges' {name}", each)._replace(literal=follows) for name, each in given if each is not None
    ]
    return Bounds(length, arrays[0].shape[0], arrays[0].dtype, ends is not None, order is not None), arrays
