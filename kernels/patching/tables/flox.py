"""xarray's `groupby` and `resample`, which it hands to flox if that is installed.

A NumPy array is reduced in one call. For a Dask array flox still plans the graph, and each chunk is reduced here.
"""

import functools
from typing import Any

import numpy as np
import pandas as pd
from flox.xrdtypes import NA

import adjoint_kernels as K
from adjoint_kernels.patching.routes import Arguments, Condition, PassOn, Route
from adjoint_kernels.patching.seams import Attribute
from adjoint_kernels.patching.tables.arrays import FLOATS, is_finite
from adjoint_kernels.patching.tables.sizes import worthwhile

_SLAB_BYTES = 2**22
_STATISTICS = ("sum", "mean", "var", "std", "min", "max", "median", "quantile")
_OF_FLOATS = {*_STATISTICS, *(f"nan{name}" for name in (*_STATISTICS, "first", "last")), "count"}
_OF_INTEGERS = {"sum", "mean"}
_OF_CHUNKS = {"nanlen": "count", **{f"nan{name}": f"nan{name}" for name in ("sum", "min", "max", "median", "quantile")}}


def _segments(x: Any, codes: Any, size: int, name: str, options: dict[str, Any], **others: Any) -> Any:
    """Over the last axes, which `codes` labels. A code of -1 is in no group."""
    axis, ddof = x.ndim - codes.ndim, options.get("ddof", 0)
    reduced = functools.partial(K.segment_reduce, index=codes, size=size, axis=axis, mode="drop", ddof=ddof, **others)
    if not name.endswith("quantile"):
        return reduced(data=x, reducer=name)
    # flox's are float64. Widening a slab at a time spares a copy of twice the array's size.
    quantile = K.Quantile(options["q"], skip_nan=name.startswith("nan"))
    slabs = np.array_split(x, min(len(x), x.nbytes // _SLAB_BYTES + 1)) if axis else [x]
    found = [reduced(data=slab.astype(np.float64, copy=False), reducer=quantile) for slab in slabs]
    return np.concatenate(found, np.ndim(options["q"]))


def _is_missing(fill_value: Any) -> bool:
    return bool(fill_value == NA or np.isnan(fill_value))


def _grouped(call: Arguments) -> Any:
    (codes,), (groups,) = call.by, call.expected_groups
    x, least = call.array, call.min_count
    codes = np.broadcast_to(codes, x.shape[-codes.ndim :])
    if call.fill_value is None:
        if least or not np.bincount(codes.ravel() + 1, minlength=len(groups) + 1)[1:].all():
            raise PassOn("an empty group, with nothing to fill it")
    elif x.dtype in FLOATS and call.func != "count" and _is_missing(call.fill_value) and least != 0:
        least = least or 1
    else:
        raise PassOn("another fill_value")
    return _segments(x, codes, len(groups), call.func, call.finalize_kwargs or {}, min_count=least or None), groups


def _of_chunk(call: Arguments) -> Any:
    """flox fills the groups of only NaN afterwards, by their counts."""
    name = _OF_CHUNKS[call.func]
    return _segments(call.array, call.group_idx, call.size, name, call.kwargs, fill_value=call.fill_value)


def _is_known(call: Arguments) -> bool:
    dtype, options = call.array.dtype, (call.finalize_kwargs or {}).keys()
    is_counted = dtype.kind in "bi" and dtype.isnative and call.func in _OF_INTEGERS
    taken = {"q"} if call.func.endswith("quantile") else {"ddof"} if call.func.endswith(("var", "std")) else set()
    return (is_counted or (dtype in FLOATS and call.func in _OF_FLOATS)) and options <= taken


def _is_coded(call: Arguments) -> bool:
    """As xarray gives one grouper: by integer codes from -1 up, over all of the axes that they label."""
    if len(call.by) != 1 or not isinstance(call.expected_groups, tuple) or np.any(call.isbin):
        return False
    (codes,), (groups,) = call.by, call.expected_groups
    is_counting = isinstance(groups, pd.RangeIndex) and (groups.start, groups.step) == (0, 1)
    is_integer = type(codes) is np.ndarray and codes.dtype.kind == "i"
    return is_counting and is_integer and call.axis == tuple(range(-codes.ndim, 0))


def _has_default_options(call: Arguments) -> bool:
    return call.dtype is None and call.engine is None and call.method is None and call.reindex is None


def _keeps_precision(call: Arguments) -> bool:
    """flox casts the result to `dtype`, which for a sum says how precisely to add."""
    return call.dtype is not None and (call.func != "nansum" or call.dtype == call.array.dtype)


_PLAIN = Condition("no NumPy array", lambda call: type(call.array) is np.ndarray and call.array.size)
_FINITE = Condition("infinite values", lambda call: is_finite(call.array, but_for_nan=True))

ROUTES = [
    Route(
        "xarray.groupby",
        Attribute("flox.core", "groupby_reduce"),
        "array, *by, func, expected_groups, sort, isbin, axis, fill_value, dtype, min_count, method, engine, reindex, "
        "finalize_kwargs",
        [
            worthwhile("array", 10),
            _PLAIN,
            Condition("another statistic or dtype", lambda call: isinstance(call.func, str) and _is_known(call)),
            Condition("several groupers, or axes left out of one", _is_coded),
            Condition("other options", _has_default_options),
            _FINITE,
        ],
        _grouped,
    ),
    Route(
        "xarray.groupby.chunk",
        Attribute("flox.aggregations", "generic_aggregate"),
        "group_idx, array, *, engine, func, axis, size, fill_value, dtype, **kwargs",
        [
            worthwhile("array", 2),
            _PLAIN,
            Condition(
                "another statistic or dtype", lambda call: call.func in _OF_CHUNKS and call.array.dtype in FLOATS
            ),
            Condition("another dtype or axis", lambda call: call.axis == -1 and _keeps_precision(call)),
            _FINITE,
        ],
        _of_chunk,
    ),
]
