"""The functions on bare arrays behind xarray's reductions, `coarsen`, `cumsum`, fills, and groups without flox."""

import functools
import math
import warnings
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

import adjoint_kernels as K
from adjoint_kernels.patching.routes import Arguments, Condition, PassOn, Route
from adjoint_kernels.patching.seams import Attribute
from adjoint_kernels.patching.tables.arrays import FLOATS
from adjoint_kernels.patching.tables.sizes import worthwhile
from adjoint_kernels.patching.tables.xarray.arrays import (
    Array,
    has_float64_medians,
    is_eager,
    is_finite,
    is_plain,
    shows_empty_variances,
    uses,
    warn_of_empty_variance,
)

_METHODS = ("linear", "lower", "higher", "nearest", "midpoint")


def _reduced(reducer: str, call: Arguments) -> Array:
    x, options = call.a, {name: value for name, value in vars(call).items() if name in ("ddof", "min_count") and value}
    dtype = np.float64 if reducer == "nanmedian" and has_float64_medians(x) else None
    found = K.reduce(x, reducer, call.axis, dtype=dtype, **options)
    if not is_eager(x) or uses("numbagg", x):
        return found
    if uses("bottleneck", x) and not isinstance(call.axis, tuple) and reducer != "nansum":
        return found if found.ndim else np.float64(found)
    if "ddof" in vars(call) and shows_empty_variances(x) and np.isnan(found).any():
        warn_of_empty_variance()
    return found


def _positions(reducer: str, call: Arguments) -> Array:
    found = K.reduce(call.a, reducer, call.axis)
    if found.min() < 0:
        raise PassOn("a slice of only NaN")
    return found


def _quantiles(call: Arguments) -> Array:
    x, method = call.values, call.kwargs["method"]
    is_by_numbagg = method == "linear" and uses("numbagg", x)
    dtype = np.float64 if method in ("linear", "midpoint") else None
    found = K.reduce(x, K.Quantile(call.kwargs["q"], method, skip_nan=True), call.axis, dtype=dtype)
    if not is_by_numbagg and np.isnan(found).any():
        warnings.warn("All-NaN slice encountered", RuntimeWarning, stacklevel=1)
    return found


def _filled(call: Arguments) -> Array:
    x, gap = call.array, call.n
    if gap is None or gap >= x.shape[call.axis]:
        return K.scan(x, "nanlast", call.axis)
    return K.reduce_window(x, "nanlast", gap + 1, padding="causal", axis=call.axis)


def _of_floats(argument: str, ns_per_value: float, is_taken: Any = is_plain) -> list[Condition]:
    def holds(call: Arguments) -> bool:
        return is_taken(x := getattr(call, argument)) and x.dtype in FLOATS

    return [worthwhile(argument, ns_per_value), Condition("an array that is not of plain floats", holds)]


def _has_plain_options(call: Arguments) -> bool:
    options = vars(call)
    is_whole = all(type(options.get(name) or 0) is int for name in ("ddof", "min_count"))
    return is_whole and options.get("dtype") is None and call.axis != ()


def _adds_alike_in_any_shape(call: Arguments) -> bool:
    """NumPy adds under 8 terms in order, so a slice's sums equal the whole's. Vectors regroup 4 adjacent ones."""
    x = call.a
    axes = normalize_axis_tuple(range(x.ndim) if call.axis is None else call.axis, x.ndim)
    if not is_eager(x) or not 4 <= math.prod(x.shape[axis] for axis in axes) < 8:
        return True
    return any(x.shape[axis] > 1 and x.strides[axis] == x.itemsize for axis in range(x.ndim) if axis not in axes)


def _nanop(name: str, parameters: str, conditions: list[Condition], translation: Any = _reduced) -> Route:
    seam, every = Attribute("xarray.computation.nanops", name), [*conditions, _PLAIN_OPTIONS, _FINITE]
    return Route(f"xarray.{name}", seam, f"a, axis, {parameters}", every, functools.partial(translation, name))


_PLAIN_OPTIONS = Condition("a dtype, or an unusual option", _has_plain_options)
_FINITE = Condition("infinite values", lambda call: is_finite(call.a))
_IN_ORDER = Condition("four to seven adjacent terms", _adds_alike_in_any_shape)
_ALONG_AN_AXIS = Condition("several axes", lambda call: not isinstance(call.axis, tuple))
_NOT_ALL_LAZY = Condition(
    "all of a Dask array", lambda call: is_eager(call.a) or (call.axis is not None and np.size(call.axis) < call.a.ndim)
)

ROUTES = [
    _nanop("nansum", "dtype, out, min_count", [*_of_floats("a", 3), _IN_ORDER]),
    _nanop("nanmean", "dtype, out", [*_of_floats("a", 2), _IN_ORDER]),
    *(_nanop(name, "dtype, out, ddof", _of_floats("a", 4)) for name in ("nanvar", "nanstd")),
    *(_nanop(name, "out", _of_floats("a", 0.5)) for name in ("nanmin", "nanmax")),
    _nanop("nanmedian", "out", [*_of_floats("a", 20), _NOT_ALL_LAZY]),
    *(
        _nanop(name, "", [*_of_floats("a", 2, is_eager), _ALONG_AN_AXIS], _positions)
        for name in ("nanargmin", "nanargmax")
    ),
    _nanop("nancumsum", "dtype, out", _of_floats("a", 5), lambda _, call: K.scan(call.a, "nansum", call.axis)),
    Route(
        "xarray.count",
        Attribute("xarray.core.duck_array_ops", "count"),
        "data, axis",
        [*_of_floats("data", 1), _PLAIN_OPTIONS],
        lambda call: K.reduce(call.data, "count", call.axis),
    ),
    Route(
        "xarray.nanquantile",
        Attribute("xarray.core.nputils", "nanquantile"),
        "values, axis, **kwargs",
        [
            *_of_floats("values", 20, is_eager),
            Condition("another method", lambda call: call.kwargs["method"] in _METHODS),
            Condition("infinite values", lambda call: is_finite(call.values)),
        ],
        _quantiles,
    ),
    Route(
        "xarray.fill",
        Attribute("xarray.core.duck_array_ops", "_push"),
        "array, n, axis",
        [
            *_of_floats("array", 3, is_eager),
            Condition("no engine", lambda call: uses("numbagg", call.array) or uses("bottleneck", call.array)),
        ],
        _filled,
    ),
]
