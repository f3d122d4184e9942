"""Bottleneck: `import adjoint_kernels.dropin.bottleneck as bn`. Any name that is not in `RUNS_HERE` goes to Bottleneck.

Each window ends at its own value. NaN is passed over, and a window of fewer than `min_count` values gives NaN.

>>> move_mean([1.0, 2.0, float("nan"), 6.0], window=2, min_count=1)
array([1. , 1.5, 2. , 6. ])
"""

import operator
from typing import Any

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import array_argument, one_axis
from adjoint_kernels.arrays.kinds import cast, constant, dtype_of, namespace
from adjoint_kernels.dropin.originals import BOTTLENECK
from adjoint_kernels.dropin.tracing import traceable
from adjoint_kernels.ops.windows.reductions import reduce_window
from adjoint_kernels.primitives.geometry import Array
from adjoint_kernels.pyx.runtime import standard_arithmetic

__all__ = [
    "move_argmax",
    "move_argmin",
    "move_max",
    "move_mean",
    "move_median",
    "move_min",
    "move_std",
    "move_sum",
    "move_var",
]
RUNS_HERE = tuple(__all__)
__all__ += BOTTLENECK.others(RUNS_HERE)
__getattr__ = BOTTLENECK.attribute


def _checked(a: Any, window: Any, min_count: Any, axis: Any) -> tuple[Array, int]:
    """The array, and the fewest values that a window needs."""
    a = a if type(a) is np.ndarray and a.dtype.kind == "f" else array_argument("a", a)
    window = operator.index(window)
    least = window if min_count is None else operator.index(min_count)
    if axis is None:
        raise ValueError("axis must be an integer: a moving window cannot run along a flattened array")
    length = a.shape[axis if type(axis) is int and 0 <= axis < a.ndim else one_axis(axis, a.ndim)]
    if not 1 <= window <= length:
        raise ValueError(f"window must be between 1 and the length of the axis, {length}, not {window}")
    if not 1 <= least <= window:
        raise ValueError(f"min_count must be between 1 and the window, {window}, not {least}")
    return a, least


def _moved(a: Any, reducer: str, window: Any, min_count: Any, axis: Any, ddof: Any = 0) -> Array:
    a, least = _checked(a, window, min_count, axis)
    dtype = a.dtype if type(a) is np.ndarray else dtype_of(a)
    wanted = None if dtypes.is_float(dtype) else dtypes.FLOAT64
    found = reduce_window(a, reducer, window, 1, "causal", axis=axis, dtype=wanted, min_count=least, ddof=ddof)
    return found if dtype.isnative or wanted else found.astype(dtype)


def _moved_position(a: Any, reducer: str, window: Any, min_count: Any, axis: Any) -> Array:
    """On the reversed series, the first of equal values is the last, and each window starts at its own value."""
    a, least = _checked(a, window, min_count, axis)
    xp, dtype, axis = namespace(a), dtype_of(a), one_axis(axis, a.ndim)
    result = dtype if dtypes.is_float(dtype) else dtypes.FLOAT64
    # These are NaN where a window has too few values.
    extremes = reduce_window(
        a, "nanmax", window, 1, "causal", axis=axis, dtype=None if result == dtype else result, min_count=least
    )
    with standard_arithmetic():
        terms = a
        if dtypes.is_float(dtype):  # a NaN becomes the value that loses to all others
            skipping, losing = (xp.fmin, np.inf) if reducer == "argmin" else (xp.fmax, -np.inf)
            terms = skipping(terms, constant(np.asarray(losing, dtype), a))
        winners = reduce_window(xp.flip(terms, (axis,)), reducer, window, 1, [(0, window - 1)], axis=axis)
        line = winners[tuple(slice(None if each == axis else 1) for each in range(a.ndim))]
        starts = np.arange(line.size).reshape(line.shape) if xp is np else xp.ones_like(line).cumsum(axis) - 1
        found = xp.flip(cast(winners - starts, result), (axis,))
        found = xp.where(extremes == extremes, found, constant(np.asarray(np.nan, result), a))
    return found.astype(a.dtype, copy=False) if type(a) is np.ndarray and result == dtype else found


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
    return _moved_position(a, "argmin", window, min_count, axis)


@traceable
def move_argmax(a: Array, window: int, min_count: int | None = None, axis: int = -1) -> Array:
    """How many steps ago each window's maximum was, as a float. Of equal values, the latest wins."""
    return _moved_position(a, "argmax", window, min_count, axis)
