"""Interpolation and distances. `rotate` reaches `affine_transform`, so its matrix keeps SciPy's bits.

`spline_filter` is left alone, since a call that is passed on must find SciPy's own coefficients.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.ndimage import map_coordinates

from adjoint_kernels.patching.routes import Arguments, Condition, PassOn, Route
from adjoint_kernels.patching.seams import original_of
from adjoint_kernels.patching.tables.arrays import is_finite
from adjoint_kernels.patching.tables.scipy.common import (
    EXACT_IN_FLOAT64,
    KNOWN_BORDER,
    PLAIN_BOOLS,
    PLAIN_INPUT,
    PLAIN_OUTPUT,
    Array,
    dropin,
    each,
    has_output,
    holds,
    in_memory,
    result_dtype,
    rounds_alike,
    route,
)
from adjoint_kernels.patching.tables.sizes import worthwhile

_DOUBT = 2.0**-44  # of the largest value: how far a result in float64 may lie from SciPy's
_DOUBT_OF_PLACES = 2.0**-50  # times an axis' length, in the modes where SciPy moves the coordinates and so rounds them
_MOVING_MODES = "nearest", "grid-wrap"
_SHORTEST_SPLINE = 30  # SciPy's prefilter is only approximate along a shorter axis, in some modes


def _resampled(name: str, call: Arguments) -> Array:
    """SciPy is asked for the integer results that lie so near a half that rounding errors decide them."""
    dtype = result_dtype(call)
    if dtype.kind == "f" or call.order == 0:
        return dropin(name, **vars(call))
    if call.order == 3 and call.mode == "nearest" and name != "zoom":  # by 1e-7, far outside the input
        raise PassOn("a spline that SciPy approximates")
    if has_output(call) and getattr(call, "output_shape", ()) is None:
        call.output_shape = call.output.shape
    found = dropin(name, **vars(call) | {"output": np.float64})
    whole = np.rint(found)
    found -= whole
    largest = max(-float(call.input.min()), float(call.input.max()), abs(call.cval))
    doubt = max(_DOUBT, _DOUBT_OF_PLACES * max(call.input.shape) * (call.mode in _MOVING_MODES))
    doubtful = np.unravel_index(np.flatnonzero(np.abs(found, out=found) >= 0.5 - doubt * largest), found.shape)
    whole.clip(np.iinfo(dtype).min, np.iinfo(dtype).max, out=whole)
    if doubtful[0].size:
        points, how = _points(name, call, np.array(doubtful), found.shape), (call.order, call.mode, call.cval)
        whole[doubtful] = original_of(map_coordinates)(call.input, points, dtype, *how, call.prefilter)
    if not has_output(call):
        return whole.astype(dtype, order="C")
    if call.output.shape != whole.shape:
        raise PassOn("an output of the wrong shape")
    call.output[...] = whole
    return call.output


def _points(name: str, call: Arguments, places: Array, shape: tuple[int, ...]) -> Array:
    """Where those places of the result lie in the input, with each of SciPy's roundings. Each has a row per axis."""
    rank = call.input.ndim

    def column(values: Any) -> Array:
        return np.asarray(values, np.float64).reshape(-1, 1)

    if name == "map_coordinates":
        return np.asarray(call.coordinates)[(slice(None), *places)]
    if name == "shift":
        return places - column(call.shift)
    if name == "zoom":
        old, new = (column(lengths) - (not call.grid_mode) for lengths in (call.input.shape, shape))
        half = 0.5 * bool(call.grid_mode)
        return (places + half) * np.divide(old, new, out=np.ones_like(old), where=new != 0) - half
    matrix = np.asarray(call.matrix, np.float64)
    if matrix.ndim == 1:
        return (places + column(call.offset) / column(matrix)) * column(matrix)
    offset = matrix[:rank, rank] if matrix.shape[1] > rank else call.offset
    return sum((column(matrix[:rank, axis]) * row for axis, row in enumerate(places)), column(offset))


def _has_known_order(call: Arguments) -> bool:
    return isinstance(call.order, int | np.integer) and call.order in (0, 1, 3) and isinstance(call.mode, str)


def _has_exact_prefilter(call: Arguments) -> bool:
    if call.order < 3 or not call.prefilter:
        return True
    is_short = min(call.input.shape) < _SHORTEST_SPLINE
    return call.mode != "grid-constant" and not (is_short and call.mode in ("reflect", "grid-mirror"))


def _converts_alike(call: Arguments) -> bool:
    dtype = result_dtype(call)
    if call.order and dtype.kind == "f":
        return True
    if call.order == 0:
        fits = np.can_cast(call.input.dtype, dtype) and holds(dtype, call.cval)
    else:
        fits = dtype.kind != "b" and np.isfinite(call.cval)
    return bool(fits) and rounds_alike(np.dtype("int32"))


def _has_finite_values(call: Arguments) -> bool:
    """SciPy spreads them through weights of 0, and along whole lines."""
    is_mixed = call.mode == "grid-constant" and not np.isfinite(call.cval)
    return call.order == 0 or (is_finite(call.input) and not is_mixed)


def _geometry(*names: str) -> Condition:
    def is_plain(call: Arguments) -> bool:
        arrays = [in_memory(each(getattr(call, name))) for name in names]
        return all(array is not None and array.dtype.kind != "b" and is_finite(array) for array in arrays)

    return Condition("unusual coordinates", is_plain)


def _ns_per_point(call: Arguments) -> float:
    return float(10 + 2 * (call.order + 1) ** getattr(call.input, "ndim", 1))


def _zoom_ns(call: Arguments) -> float:
    growth = call.zoom ** getattr(call.input, "ndim", 1) if isinstance(call.zoom, int | float) else 1
    return float(_ns_per_point(call) * growth)


def _resampling(name: str, own: str, conditions: Sequence[Condition], more: str = "") -> Route:
    size, *others = conditions
    parameters = f"input, {own}, output, order, mode, cval, prefilter{more}"
    return route("_interpolation", name, parameters, [size, *_RESAMPLING, *others], functools.partial(_resampled, name))


_RESAMPLING = (
    Condition("order 2, 4 or 5", _has_known_order),
    PLAIN_INPUT,
    PLAIN_BOOLS,
    PLAIN_OUTPUT,
    KNOWN_BORDER,
    Condition("in place", lambda call: call.output is not call.input),
    Condition("a spline that SciPy approximates", _has_exact_prefilter),
    Condition("values that SciPy converts in its own way", _converts_alike),
    Condition("NaN or infinities", _has_finite_values),
    EXACT_IN_FLOAT64,
)
_OF_POINTS = [worthwhile("coordinates", lambda call: _ns_per_point(call) / 2), _geometry("coordinates")]
_OF_MATRICES = [worthwhile("input", _ns_per_point), _geometry("matrix", "offset")]
_OF_SHIFTS = [worthwhile("input", _ns_per_point), _geometry("shift")]
_OF_ZOOMS = [
    worthwhile("input", _zoom_ns),
    _geometry("zoom"),
    Condition("a mode that SciPy warns of", lambda call: not (call.grid_mode and call.mode in ("constant", "wrap"))),
    Condition("nothing to zoom", lambda call: any(factor != 1 for factor in each(call.zoom))),
]
_OF_DISTANCES = [
    worthwhile("input", 40),
    PLAIN_INPUT,
    Condition("indices, or distances in place", lambda call: not call.return_indices and call.distances is None),
]

ROUTES = [
    _resampling("map_coordinates", "coordinates", _OF_POINTS),
    _resampling("affine_transform", "matrix, offset, output_shape", _OF_MATRICES),
    _resampling("shift", "shift", _OF_SHIFTS),
    _resampling("zoom", "zoom", _OF_ZOOMS, ", grid_mode"),
    route(
        "_morphology",
        "distance_transform_edt",
        "input, sampling, return_distances, return_indices, distances, indices",
        _OF_DISTANCES,
    ),
]
