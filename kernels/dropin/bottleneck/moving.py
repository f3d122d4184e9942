"""Bottleneck's moving windows, and `push`.

Each window ends at its own value. NaN is passed over, and a window of fewer than `min_count` values gives NaN.
"""

import operator
from typing import Any

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import array_argument, one_axis
from adjoint_kernels.arrays.kinds import cast, constant, dtype_of, namespace
from adjoint_kernels.dropin.bottleneck.tuned import ages, is_tuned, signed_ranks
from adjoint_kernels.dropin.tracing import traceable
from adjoint_kernels.ops.scans.cumulative import scan
from adjoint_kernels.ops.windows.reductions import reduce_window
from adjoint_kernels.primitives.geometry import Array
from adjoint_kernels.pyx.runtime import standard_arithmetic
from adjoint_kernels.reducers import REDUCERS


def _series(a: Any, axis: Any) -> tuple[Array, int]:
    """The array, and the length of its axis."""
    a = a if type(a) is np.ndarray and a.dtype.kind in "fi" else array_argument("a", a)
    if axis is None:
        raise ValueError("axis must be an integer: a moving window cannot run along a flattened array")
    return a, a.shape[axis if type(axis) is int and -a.ndim <= axis < a.ndim else one_axis(axis, a.ndim)]


def _checked(a: Any, window: Any, min_count: Any, axis: Any) -> tuple[Array, int]:
    """The array, and the fewest values that a window needs."""
    window = operator.index(window)
    least = window if min_count is None else operator.index(min_count)
    a, length = _series(a, axis)
    if not 1 <= window <= length:
        raise ValueError(f"window must be between 1 and the length of the axis, {length}, not {window}")
    if not 1 <= least <= window:
        raise ValueError(f"min_count must be between 1 and the window, {window}, not {least}")
    return a, least


def _as_given(found: Array, a: Array) -> Array:
    """Floats keep their dtype, and its byte order."""
    dtype = a.dtype if type(a) is np.ndarray else dtype_of(a)
    return cast(found, dtype if dtypes.is_float(dtype) else dtypes.FLOAT64)


def _moved(a: Any, reducer: str, window: Any, min_count: Any, axis: Any, ddof: Any = 0) -> Array:
    a, least = _checked(a, window, min_count, axis)
    dtype = a.dtype if type(a) is np.ndarray else dtype_of(a)
    wanted = None if dtypes.is_float(dtype) else dtypes.FLOAT64
    if type(a) is np.ndarray and window == 1 and not REDUCERS[reducer].is_moment:
        return a.astype(wanted or dtype)
    if type(a) is np.ndarray and wanted and REDUCERS[reducer].selects:  # the op would cast it too, but more slowly
        a = a.astype(wanted)
    found = reduce_window(a, reducer, window, 1, "causal", axis=axis, dtype=wanted, min_count=least, ddof=ddof)
    return found if dtype.isnative or wanted else found.astype(dtype)


def _ages(a: Any, reducer: str, window: Any, min_count: Any, axis: Any) -> Array:
    """On the reversed series, the first of equal values is the last, and each window starts at its own value."""
    a, least = _checked(a, window, min_count, axis)
    if is_tuned(a):
        return ages(a, reducer, operator.index(window), least, axis)
    xp, axis, dtype = namespace(a), one_axis(axis, a.ndim), dtype_of(a)
    terms = xp.where(a == a, a, constant(np.asarray(dtypes.identity(reducer, dtype), dtype), a))  # NaN loses to all
    winners = reduce_window(xp.flip(terms, (axis,)), f"arg{reducer}", window, 1, [(0, window - 1)], axis=axis)
    starts = xp.ones_like(winners[tuple(slice(None if each == axis else 1) for each in range(a.ndim))]).cumsum(axis) - 1
    with standard_arithmetic():
        found = xp.flip(_as_given(winners - starts, a), (axis,))
        has_enough = reduce_window(a, "count", window, 1, "causal", axis=axis) >= least
        return _as_given(xp.where(has_enough, found, constant(np.asarray(np.nan, dtype_of(found)), a)), a)


@traceable
def move_sum(a: Array, window: int, min_count: int | None = None, axis: int = -1) -> Array:
    """The sum of each window."""
    return _moved(a, "nansum", window, min_count, axis)


@traceable
def move_mean(a: Array, window: int, min_count: int | None = None, axis: int = -1) -> Array:
    """The mean of each window."""
    return _moved(a, "nanmean", window, min_count, axis)


@traceable
def move_std(a: Array, window: int, min_count: int | None = None, axis: int = -1, ddof: int = 0) -> Array:
    """The standard deviation of each window."""
    return _moved(a, "nanstd", window, min_count, axis, operator.index(ddof))


@traceable
def move_var(a: Array, window: int, min_count: int | None = None, axis: int = -1, ddof: int = 0) -> Array:
    """The variance of each window."""
    return _moved(a, "nanvar", window, min_count, axis, operator.index(ddof))


@traceable
def move_min(a: Array, window: int, min_count: int | None = None, axis: int = -1) -> Array:
    """The minimum of each window."""
    return _moved(a, "nanmin", window, min_count, axis)


@traceable
def move_max(a: Array, window: int, min_count: int | None = None, axis: int = -1) -> Array:
    """The maximum of each window."""
    return _moved(a, "nanmax", window, min_count, axis)


@traceable
def move_median(a: Array, window: int, min_count: int | None = None, axis: int = -1) -> Array:
    """The median of each window."""
    return _moved(a, "nanmedian", window, min_count, axis)


@traceable
def move_argmin(a: Array, window: int, min_count: int | None = None, axis: int = -1) -> Array:
    """How many steps ago each window's minimum was, as a float. Of equal values, the latest wins."""
    return _ages(a, "min", window, min_count, axis)


@traceable
def move_argmax(a: Array, window: int, min_count: int | None = None, axis: int = -1) -> Array:
    """How many steps ago each window's maximum was, as a float. Of equal values, the latest wins."""
    return _ages(a, "max", window, min_count, axis)


@traceable
def move_rank(a: Array, window: int, min_count: int | None = None, axis: int = -1) -> Array:
    """The rank of each window's last value, scaled to run from -1 for the lowest to 1 for the highest."""
    a, least = _checked(a, window, min_count, axis)
    if is_tuned(a):
        return signed_ranks(a, window, least, axis)
    ranks = reduce_window(a, "rank", window, 1, "causal", axis=axis, min_count=least)
    counts = cast(reduce_window(a, "count", window, 1, "causal", axis=axis), dtype_of(ranks))
    with standard_arithmetic():
        return _as_given((2 * ranks - 1 - counts) / (counts - 1).clip(1, None), a)


@traceable
def push(a: Array, n: int | None = None, axis: int = -1) -> Array:
    """Fill each NaN with the latest value before it, if that lies no more than `n` steps back."""
    if n is not None and operator.index(n) < 0:
        raise ValueError(f"n must be None or at least 0, not {n}")
    a, length = _series(a, axis)
    dtype = a.dtype if type(a) is np.ndarray else dtype_of(a)
    if not dtypes.is_float(dtype) or n == 0:
        found = a.copy("K") if type(a) is np.ndarray else reduce_window(a, "max", 1, axis=axis)
    elif n is None or n >= length - 1:
        found = scan(a, "nanlast", axis)
    else:
        found = reduce_window(a, "nanlast", operator.index(n) + 1, 1, "causal", axis=axis)
    return found if dtype.isnative else found.astype(dtype)
