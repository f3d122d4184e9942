"""Bottleneck's reductions. Of a NumPy array, a single result is a number, as Bottleneck's is."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import array_argument, one_axis
from adjoint_kernels.arrays.kinds import cast, dtype_of
from adjoint_kernels.dropin.bottleneck.tuned import COMPILED_DTYPES, is_tuned, reduce_lifted
from adjoint_kernels.dropin.originals import BOTTLENECK
from adjoint_kernels.dropin.tracing import traceable
from adjoint_kernels.ops.dense.axes import reduce
from adjoint_kernels.primitives.geometry import Array


def _reduction(function: Callable[..., Array]) -> Callable[..., Any]:
    """Checks the array and the axis, and unwraps a single result."""

    @functools.wraps(function)
    def checked(a: Any, axis: int | None = None, *args: Any, **kwargs: Any) -> Any:
        if axis is not None:
            axis = operator.index(axis)
        a = a if type(a) is np.ndarray else array_argument("a", a, "buifc")
        if type(a) is not np.ndarray:
            return function(a, axis, *args, **kwargs)
        is_compiled = a.dtype in COMPILED_DTYPES
        if not is_compiled and dtypes.kind(a.dtype) not in "buif":
            return BOTTLENECK.call(function.__name__, a, axis, *args, **kwargs)
        result = function(a, axis, *args, **kwargs)
        return result if result.ndim else result.item() if is_compiled else result[()]

    return traceable(checked)


def _with_terms(a: Array, axis: int | None) -> Array:
    if 0 in (a.shape if axis is None else (a.shape[one_axis(axis, a.ndim)],)):
        raise ValueError(f"a has shape {tuple(a.shape)}, so it has no values along axis {axis} to choose from")
    return a


def _position(a: Array, reducer: str, axis: int | None) -> Array:
    """Only NumPy's arrays are checked for a slice of NaN, since that would compute a lazy one. Others give -1."""
    positions = reduce(_with_terms(a, axis), reducer, axis)
    if type(a) is np.ndarray and (reduce(positions, "min") if positions.ndim else positions).item() < 0:
        raise ValueError("All-NaN slice encountered")
    return positions


def _sum_dtype(a: Array) -> Any:
    """Bottleneck's own loops do not widen."""
    return dtypes.INT32 if (a.dtype if type(a) is np.ndarray else dtype_of(a)) == dtypes.INT32 else None


def _nans(a: Array, reducer: str, logical: str, axis: int | None) -> Array:
    if not is_tuned(a):
        return reduce(a != a, logical, axis)
    return reduce_lifted(a, "is_nan", reducer, axis)


@_reduction
def nansum(a: Array, axis: int | None = None) -> Array:
    """The sum, in which NaN counts as 0."""
    return reduce(a, "nansum", axis, dtype=_sum_dtype(a))


@_reduction
def nanmean(a: Array, axis: int | None = None) -> Array:
    """The mean of the values that are not NaN."""
    return reduce(a, "nanmean", axis)


@_reduction
def nanstd(a: Array, axis: int | None = None, ddof: int = 0) -> Array:
    """The standard deviation of the values that are not NaN."""
    return reduce(a, "nanstd", axis, ddof=operator.index(ddof))


@_reduction
def nanvar(a: Array, axis: int | None = None, ddof: int = 0) -> Array:
    """The variance of the values that are not NaN."""
    return reduce(a, "nanvar", axis, ddof=operator.index(ddof))


@_reduction
def nanmin(a: Array, axis: int | None = None) -> Array:
    """The minimum of the values that are not NaN."""
    return reduce(_with_terms(a, axis), "nanmin", axis)


@_reduction
def nanmax(a: Array, axis: int | None = None) -> Array:
    """The maximum of the values that are not NaN."""
    return reduce(_with_terms(a, axis), "nanmax", axis)


@_reduction
def nanargmin(a: Array, axis: int | None = None) -> Array:
    """The position of the first minimum of the values that are not NaN."""
    return _position(a, "nanargmin", axis)


@_reduction
def nanargmax(a: Array, axis: int | None = None) -> Array:
    """The position of the first maximum of the values that are not NaN."""
    return _position(a, "nanargmax", axis)


@_reduction
def median(a: Array, axis: int | None = None) -> Array:
    """The median, which is NaN if any value is."""
    return reduce(a, "median", axis)


@_reduction
def nanmedian(a: Array, axis: int | None = None) -> Array:
    """The median of the values that are not NaN."""
    return reduce(a, "nanmedian", axis)


@_reduction
def ss(a: Array, axis: int | None = None) -> Array:
    """The sum of the squares."""
    if is_tuned(a):
        return reduce_lifted(a, "square", "sum", axis)
    dtype = _sum_dtype(a) or dtypes.for_sum(dtype_of(a))
    wide = cast(a, dtypes.working(dtype))
    return reduce(wide * wide, "sum", axis, dtype=dtype)


@_reduction
def anynan(a: Array, axis: int | None = None) -> Array:
    """Whether any value is NaN."""
    return _nans(a, "max", "any", axis)


@_reduction
def allnan(a: Array, axis: int | None = None) -> Array:
    """Whether every value is NaN."""
    return _nans(a, "min", "all", axis)
