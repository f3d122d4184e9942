"""xarray's `rolling`, in any number of dimensions. A dataset rolls each of its arrays."""

import math
from typing import Any

import numpy as np
from xarray import DataArray

import adjoint_kernels as K
from adjoint_kernels.patching.routes import Arguments, Condition, Route
from adjoint_kernels.patching.seams import Attribute
from adjoint_kernels.patching.tables.arrays import FLOATS
from adjoint_kernels.patching.tables.sizes import worthwhile
from adjoint_kernels.patching.tables.xarray.arrays import (
    Array,
    has_float64_medians,
    is_finite,
    is_plain,
    shows_empty_variances,
    uses,
    warn_of_empty_variance,
)

_STATISTICS = ("sum", "mean", "var", "std", "min", "max", "median")
_WIDE_INTEGERS = frozenset(map(np.dtype, ("int32", "int64")))


def _statistic(call: Arguments) -> str:
    return "mean" if call.rolling_agg_func else str(call.array_agg_func.__name__)


def _engine(call: Arguments) -> str:
    """What xarray would run this by."""
    x, is_along_one = call.self.obj.data, call.self.ndim == 1
    suits_numbagg = _statistic(call) in ("sum", "mean") or call.kwargs.get("ddof") == 1
    if is_along_one and suits_numbagg and x.dtype.kind != "b" and uses("numbagg", x):
        return "numbagg"
    return "bottleneck" if is_along_one and uses("bottleneck", x) else "numpy"


def _reduced(rolling: Any, x: Array, reducer: str, **options: Any) -> Array:
    padding = [
        (size // 2, (size - 1) // 2) if is_centred else (size - 1, 0)
        for size, is_centred in zip(rolling.window, rolling.center, strict=True)
    ]
    return K.reduce_window(
        x, reducer, rolling.window, 1, padding, axis=rolling.obj.get_axis_num(rolling.dim), **options
    )


def _labelled(values: Array, like: DataArray, keep_attrs: bool) -> DataArray:
    return DataArray(values, like.coords, like.dims, like.name, like.attrs if keep_attrs else None)


def _counted(call: Arguments) -> DataArray:
    is_present = call.self.obj.notnull(keep_attrs=call.keep_attrs)
    return _labelled(_reduced(call.self, is_present.data, "sum"), is_present, call.keep_attrs)


def _rolled(call: Arguments) -> DataArray:
    x, statistic = call.self.obj.data, _statistic(call)
    is_widened = x.dtype not in FLOATS or (
        statistic == "median" and _engine(call) == "numpy" and has_float64_medians(x)
    )
    options = {"min_count": call.self.min_periods, "ddof": call.kwargs.get("ddof", 0)}
    found = _reduced(call.self, x.astype(np.float64) if is_widened else x, f"nan{statistic}", **options)
    may_warn = statistic in ("var", "std") and _engine(call) == "numpy" and shows_empty_variances(x)
    if may_warn and _reduced(call.self, x, "count").min() <= options["ddof"]:
        warn_of_empty_variance()
    return _labelled(found, call.self.obj, call.keep_attrs)


def _has_known_dtype(call: Arguments) -> bool:
    """The engines differ in what they make of the others."""
    dtype = call.self.obj.dtype
    if dtype.kind == "b":
        return _statistic(call) in ("sum", "mean") and _engine(call) == "numpy"
    return dtype in FLOATS or dtype in _WIDE_INTEGERS


def _has_plain_options(call: Arguments) -> bool:
    options = call.kwargs.keys() - {"sliding_window_view_kwargs"}
    takes_ddof = _statistic(call) in ("var", "std") and _engine(call) != "bottleneck"
    return not options or (options == {"ddof"} and takes_ddof and type(call.kwargs["ddof"]) is int)


def _fits(call: Arguments) -> bool:
    rolling = call.self
    sizes = zip(rolling.dim, rolling.window, strict=True)
    is_short = all(size <= rolling.obj.sizes[dim] for dim, size in sizes)
    return is_short and rolling.min_periods <= math.prod(rolling.window)


def _is_finite(call: Arguments) -> bool:
    """Bottleneck's running sums never recover from an infinity, and a Dask array cannot be searched for one."""
    x = call.self.obj.data
    return is_finite(x) and (isinstance(x, np.ndarray) or _engine(call) == "numpy")


def _ns_per_value(call: Arguments) -> float:
    """NumPy reads each window whole, and xarray takes a millisecond to prepare that."""
    is_by_numpy = _engine(call) == "numpy"
    return 3 * math.prod(call.self.window) + 1e6 / max(call.self.obj.size, 1) if is_by_numpy else 3


_PLAIN = Condition("an unusual array", lambda call: is_plain(call.self.obj.data))
_FITS = Condition("a window longer than the array, or than min_periods allows", _fits)

ROUTES = [
    Route(
        "xarray.rolling",
        Attribute("xarray.computation.rolling", "DataArrayRolling._array_reduce"),
        "self, array_agg_func, bottleneck_move_func, numbagg_move_func, rolling_agg_func, keep_attrs, fillna, **kwargs",
        [
            Condition("another statistic", lambda call: _statistic(call) in _STATISTICS),
            worthwhile("self.obj", _ns_per_value),
            _PLAIN,
            Condition("another dtype", _has_known_dtype),
            Condition("other options", _has_plain_options),
            _FITS,
            Condition("infinite values, or Bottleneck on Dask", _is_finite),
        ],
        _rolled,
    ),
    Route(
        "xarray.rolling.count",
        Attribute("xarray.computation.rolling", "DataArrayRolling._counts"),
        "self, keep_attrs",
        [worthwhile("self.obj", 20), _PLAIN, _FITS],
        _counted,
    ),
]
