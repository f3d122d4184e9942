"""The filters that pick one value of each window, and morphology."""

import math
from typing import Any

import numpy as np

from adjoint_kernels.patching.routes import Arguments, Condition
from adjoint_kernels.patching.tables.scipy.common import (
    EXACT_IN_FLOAT64,
    FILTER,
    PLAIN_AXES,
    PLAIN_INPUT,
    PLAIN_OUTPUT,
    WHOLE_OPTIONS,
    each,
    fills,
    has_output,
    holds,
    result_dtype,
    route,
    within_image,
)
from adjoint_kernels.patching.tables.sizes import worthwhile


def _has_no_nan(call: Arguments) -> bool:
    """SciPy's answer then depends on the order in which it compares."""
    return call.input.dtype.kind != "f" or not math.isnan(call.input.min())


def _keeps_values(call: Arguments) -> bool:
    source, dtype = call.input.dtype, result_dtype(call)
    return np.can_cast(source, dtype) and (not fills(call) or holds(source, call.cval))


def _window(call: Arguments) -> Any:
    given = call.footprint if call.footprint is not None else getattr(call, "structure", None)
    if given is not None:
        return np.shape(given)
    sizes = each(call.size)
    return (
        sizes if sizes is call.size else [call.size] * (call.input.ndim if call.axes is None else len(each(call.axes)))
    )


def _window_unless_box(call: Arguments) -> Any:
    """SciPy takes the extremes of a box line by line, which is right at any size."""
    is_box = getattr(call, "structure", None) is None and (call.footprint is None or np.all(call.footprint))
    return [1] * len(_window(call)) if is_box else _window(call)


def _has_harmless_heights(call: Arguments) -> bool:
    """SciPy adds them in the image's dtype, where they wrap."""
    if call.structure is None:
        return True
    x, heights = call.input, np.asarray(call.structure, np.float64)
    tallest, cval = abs(heights).max(), float(call.cval) if fills(call) else float(x.item(0))
    if x.dtype.kind == "f":
        return holds(x.dtype, tallest) and math.isfinite(tallest)
    ends = min(float(x.min()), cval) - tallest, max(float(x.max()), cval) + tallest
    return x.dtype.kind != "b" and not (heights % 1).any() and all(holds(x.dtype, end) for end in ends)


def _is_plain_rank(call: Arguments) -> bool:
    """SciPy refuses a mode for each axis, and on a line it reads a footprint's zeros too, in a dtype of its own."""
    if not isinstance(call.mode, str):
        return False
    if (x := call.input).ndim > 1:
        return True
    is_short_box = (call.footprint is None or np.all(call.footprint)) and _window(call)[0] <= len(x)
    return bool(is_short_box and result_dtype(call) == x.dtype and holds(x.dtype, call.cval))


def _is_plain_binary(call: Arguments) -> bool:
    """SciPy's later iterations read a mask as bytes, and the output as their input."""
    has_bools = (call.mask is None or np.asarray(call.mask).dtype == bool) and (
        not has_output(call) or call.output.dtype == bool
    )
    is_apart = not (has_output(call) and call.mask is not None and np.may_share_memory(call.mask, call.output))
    return (
        isinstance(call.border_value, int)
        and call.border_value in (0, 1)
        and is_apart
        and (has_bools or call.iterations == 1)
    )


def _taps(call: Arguments) -> int:
    """Roughly, and quickly."""
    if call.footprint is not None:
        return getattr(call.footprint, "size", 9)
    size = call.size
    return math.prod(size) if isinstance(size, tuple | list) else int(size or 3) ** getattr(call.input, "ndim", 1)


_PICKS = (
    *FILTER,
    Condition("a cval or an output that changes values", _keeps_values),
    Condition("NaN", _has_no_nan),
    EXACT_IN_FLOAT64,
)
_ONE_WINDOW = Condition("both a size and a footprint", lambda call: call.size is None or call.footprint is None)
_OF_LINES = [worthwhile("input", 8, same_bits=True), *_PICKS]
_OF_EXTREMES = [
    worthwhile("input", lambda call: 16 if call.footprint is None else 4 + _taps(call) / 2, same_bits=True),
    _ONE_WINDOW,
    *_PICKS,
    PLAIN_AXES,
    within_image(_window_unless_box),
]
_OF_GREY = [*_OF_EXTREMES, Condition("heights that may wrap", _has_harmless_heights)]
_OF_RANKS = [
    worthwhile("input", lambda call: 8 * _taps(call) if getattr(call.input, "ndim", 1) > 1 else 30, same_bits=True),
    _ONE_WINDOW,
    *_PICKS,
    PLAIN_AXES,
    within_image(_window),
    Condition("options that SciPy's ranks treat apart", _is_plain_rank),
]
_OF_MASKS = [
    worthwhile("input", lambda call: 8 if call.iterations == 1 else 20, same_bits=True),
    PLAIN_INPUT,
    PLAIN_OUTPUT,
    WHOLE_OPTIONS,
    PLAIN_AXES,
    Condition("an unusual mask, output or border_value", _is_plain_binary),
]
_REST = "output, mode, cval, origin"
_BINARY = "input, structure, iterations, mask, output, border_value, origin, brute_force, axes"

ROUTES = [
    route("_filters", "minimum_filter1d", f"input, size, axis, {_REST}", _OF_LINES),
    route("_filters", "maximum_filter1d", f"input, size, axis, {_REST}", _OF_LINES),
    route("_filters", "minimum_filter", f"input, size, footprint, {_REST}, axes", _OF_EXTREMES),
    route("_filters", "maximum_filter", f"input, size, footprint, {_REST}, axes", _OF_EXTREMES),
    route("_filters", "median_filter", f"input, size, footprint, {_REST}, axes", _OF_RANKS),
    route("_filters", "rank_filter", f"input, rank, size, footprint, {_REST}, axes", _OF_RANKS),
    route("_filters", "percentile_filter", f"input, percentile, size, footprint, {_REST}, axes", _OF_RANKS),
    route("_morphology", "grey_erosion", f"input, size, footprint, structure, {_REST}, axes", _OF_GREY),
    route("_morphology", "grey_dilation", f"input, size, footprint, structure, {_REST}, axes", _OF_GREY),
    route("_morphology", "binary_erosion", _BINARY, _OF_MASKS),
    route("_morphology", "binary_dilation", _BINARY, _OF_MASKS),
]
