"""Times and durations as users hold them, turned into numbers of one unit."""

import datetime
import functools
import math
import numbers
import sys
from fractions import Fraction
from typing import Any

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import on_host
from adjoint_kernels.arrays.conversion import of_any_dtype, unlabelled
from adjoint_kernels.arrays.kinds import NUMPY, kind_of
from adjoint_kernels.primitives.geometry import Array

_SECOND = 10**18
_ATTOSECONDS = {
    **{unit: seconds * _SECOND for unit, seconds in {"W": 604800, "D": 86400, "h": 3600, "m": 60, "s": 1}.items()},
    **{unit: _SECOND // 1000**power for power, unit in enumerate(("ms", "us", "ns", "ps", "fs", "as"), 1)},
}
_MONTHS = {"Y": 12, "M": 1}
_OBJECTS = {
    "datetime64": {datetime.datetime, datetime.date, type(None)},
    "timedelta64": {datetime.timedelta, type(None)},
}


def times_argument(value: Any) -> Array:
    """A flat NumPy array of dates, durations or real numbers. Times with a zone become UTC."""
    times = value if type(value) is np.ndarray else _on_host(unlabelled(value))
    if times.dtype == object:
        classes = set(map(type, times.ravel()))
        times = times.astype(next((name for name, held in _OBJECTS.items() if classes <= held), object))
    if times.dtype.kind not in "Mm" and dtypes.kind(times.dtype) not in "uif":
        raise TypeError(
            f"times has dtype {times.dtype}, but must be datetime64, timedelta64, integer or floating; "
            "convert text or objects first, as with pandas.to_datetime"
        )
    if times.ndim != 1:
        raise ValueError(f"times has shape {times.shape}, but must be flat, with one entry for each row")
    return times if times.dtype.isnative else times.astype(times.dtype.newbyteorder())


def _on_host(times: Any) -> Array:
    times = kind_of(times).resident(times, "times") if kind_of(times) is not NUMPY else times
    if getattr(getattr(times, "dtype", None), "tz", None) is not None:  # pandas would give objects
        return np.asarray(times, times.dtype.base)
    return of_any_dtype("times", times) if kind_of(times) is NUMPY else on_host("times", times)


def ticks_of(times: Array) -> Array:
    """As int64 or float64, with the same differences."""
    if times.dtype.kind in "Mm":
        return times.view(np.int64)
    if times.dtype == dtypes.UINT64:
        return times.view(np.int64) ^ np.iinfo(np.int64).min
    return times.astype(np.float64 if dtypes.is_float(times.dtype) else np.int64, copy=False)


def in_one_unit(times: Array, window: Any) -> tuple[Array, Any]:
    """The times, and the window as a number of their ticks: exactly, and inf for None."""
    if window is None or times.dtype.kind not in "Mm":
        return times, math.inf if window is None else _number(window)
    count, own = _duration(window)
    unit, ticks = _conversion(times.dtype, own)
    return times.astype(unit, copy=False), ticks * count


def _number(window: Any) -> Any:
    number = window.item() if getattr(window, "ndim", None) == 0 and window.dtype.kind != "m" else window
    if not isinstance(number, numbers.Real) or isinstance(number, bool | np.timedelta64):
        raise TypeError(f"window must be a number or None, since times are numbers, not {window!r}")
    return math.inf if _not_negative(number, window) > sys.float_info.max else number


def _duration(window: Any) -> tuple[int, dtypes.DType]:
    """Its count, and the dtype that has its unit."""
    duration = window.to_timedelta64() if hasattr(window, "to_timedelta64") else window  # which keeps nanoseconds
    if isinstance(duration, datetime.timedelta):
        microseconds = duration // datetime.timedelta(microseconds=1)  # NumPy's own count would wrap at 64 bits
        return _not_negative(microseconds, window), np.dtype("timedelta64[us]")
    if not isinstance(duration, np.timedelta64) or np.datetime_data(duration.dtype)[0] == "generic":
        raise TypeError(
            f"window must be a duration or None, since times have a unit, not {window!r}; "
            'pass np.timedelta64(7, "D"), datetime.timedelta(days=7) or pandas.Timedelta("7D")'
        )
    return _not_negative(int.from_bytes(duration.data, sys.byteorder, signed=True), window), duration.dtype


def _not_negative(count: Any, window: Any) -> Any:
    if not count >= 0:  # nor NaN, nor NaT, which is the lowest integer
        raise ValueError(f"window must be at least 0, not {window}")
    return count


@functools.lru_cache(maxsize=64)
def _conversion(times: dtypes.DType, window: dtypes.DType) -> tuple[dtypes.DType, Fraction | int]:
    """The dtype to count the times in, and how many of its ticks one of the window's makes."""
    (unit, count), (own_unit, own_count) = np.datetime_data(times), np.datetime_data(window)
    if unit == "generic":  # there are none, or all are missing
        return times, 1
    if unit in _MONTHS and own_unit not in _MONTHS and times.kind == "M":
        return _conversion(np.dtype("datetime64[D]"), window)
    lengths = _MONTHS if unit in _MONTHS else _ATTOSECONDS
    if own_unit not in lengths:
        raise ValueError(f"window is {window} and times are {times}, but months and years have no fixed length")
    ticks = Fraction(own_count * lengths[own_unit], count * lengths[unit])
    return times, ticks.numerator if ticks.denominator == 1 else ticks
