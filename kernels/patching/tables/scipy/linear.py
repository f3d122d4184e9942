"""Weighted sums are taken in SciPy's own order, so that they have its very bits. Uniform filters of floats do not."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.ndimage import _filters

from adjoint_kernels.patching.routes import Arguments, Condition, PassOn
from adjoint_kernels.patching.tables.arrays import is_finite
from adjoint_kernels.patching.tables.scipy.common import (
    FILTER,
    PLAIN_AXES,
    Array,
    are_integers,
    each,
    fills,
    holds,
    in_memory,
    magnitude,
    result_dtype,
    rounds_alike,
    route,
    within_image,
)
from adjoint_kernels.patching.tables.sizes import worthwhile

if TYPE_CHECKING:
    from adjoint_kernels.dropin.ndimage.filters import Filter, Image

_LEAST_WEIGHT = 2.0**-52  # `correlate` skips one that is no larger
_LEAST_SIGMA = 1e-15
_FEW_WEIGHTS = 2**10  # a plan for stepwise sums takes microseconds for each weight
_LARGEST_SUM = 2**31  # C leaves it open what a larger one becomes, in an integer that cannot hold it
_gaussian_weights = _filters._gaussian_kernel1d


def _stepwise(call: Arguments, gain: float, build: Any, *options: Any) -> Array:
    """No sum is more than `gain` times as large as the input."""
    from adjoint_kernels.dropin.ndimage.output import Output

    if result_dtype(call).kind != "f":
        most = float(max(magnitude(call.input), abs(call.cval)))
        if not float(gain) * most < _LARGEST_SUM:  # NumPy's own floats would warn of 0 times an infinity
            raise PassOn("sums that may overflow")
    return Output(call.output, call.input).filtered(build, *options, is_stepwise=True)


def _correlate1d(call: Arguments) -> Array:
    from adjoint_kernels.dropin.ndimage.linear import along_axis

    options = call.weights, False, call.axis, call.mode, call.cval, call.origin
    return _stepwise(call, abs(call.weights).sum(), along_axis, *options)


def _correlate(flips: bool, call: Arguments) -> Array:
    from adjoint_kernels.dropin.ndimage.linear import over_window

    weights = np.where(abs(call.weights) > _LEAST_WEIGHT, call.weights, 0)
    options = weights, flips, call.mode, call.cval, call.origin, call.axes
    return _stepwise(call, abs(weights).sum(), over_window, *options)


def _edges(centre: int, call: Arguments) -> Array:
    from adjoint_kernels.dropin.ndimage.linear import edges

    if result_dtype(call) in (np.uint32, np.uint64):  # a negative slope wraps to a vast one
        raise PassOn("taken pass by pass")
    return _stepwise(call, 2 * (centre + 2) ** (call.input.ndim - 1), edges, centre, call.axis, call.mode, call.cval)


def _gaussian(call: Arguments) -> Array:
    """A derivative of integers is left to SciPy's passes, where the size of each one's sums is known."""
    if result_dtype(call).kind != "f" and any(each(call.order)):
        raise PassOn("taken pass by pass")
    options = call.sigma, call.order, call.mode, call.radius, call.axes, call.truncate, call.cval
    return _stepwise(call, 1, _blur, *options)


def _blur(image: "Image", *options: Any) -> "Filter":
    from adjoint_kernels.dropin.ndimage.arguments import each_axis, filtered_axes
    from adjoint_kernels.dropin.ndimage.passes import Pass, in_passes

    *of_axes, axes, truncate, cval = options
    named, passes = filtered_axes(axes, image.rank), []
    settings = [each_axis("an option", option, len(named)) for option in of_axes]
    for axis, sigma, order, mode, radius in zip(named, *settings, strict=True):
        if sigma > _LEAST_SIGMA:
            reach = int(truncate * float(sigma) + 0.5)
            reach = reach if radius is None else radius
            if reach < 0 or not are_integers(reach):
                raise PassOn("a bad radius")
            passes.append(Pass(axis, _gaussian_weights(sigma, order, reach)[::-1].astype(np.float64), mode))
    if not passes:
        raise PassOn("nothing to blur")
    return in_passes(image, passes, cval)


def _has_real_weights(call: Arguments) -> bool:
    """It leaves them an array of float64."""
    weights = in_memory(call.weights)
    call.weights = weights if weights is None else weights.astype(np.float64, copy=False)
    return weights is not None and bool(np.isfinite(call.weights).all())


def _has_same_bits(call: Arguments) -> bool:
    """Bool holds other bytes than 0 and 1, and float32 would round the constant."""
    dtype, is_rounded = result_dtype(call), call.input.dtype.char == "f" and fills(call)
    if dtype.kind == "f":
        return True
    return dtype.kind != "b" and not (is_rounded and not holds(np.dtype("int16"), call.cval)) and rounds_alike(dtype)


def _has_exact_means(call: Arguments) -> bool:
    """SciPy keeps a running sum, which never recovers from a value that is not finite."""
    x, dtype, cval = call.input, result_dtype(call), call.cval if fills(call) else 0
    if dtype.kind == "f":
        return bool(np.isfinite(cval) and is_finite(x))
    is_whole = x.dtype.kind != "f" and np.can_cast(x.dtype, dtype) and holds(x.dtype, cval) and dtype.kind != "b"
    return is_whole and max(magnitude(x), abs(cval)) <= 2**32


def _gaussian_ns(call: Arguments) -> float:
    sigma = call.sigma if isinstance(call.sigma, int | float) else 1
    return float(getattr(call.input, "ndim", 1) * (4 + 2 * sigma))


def _gaussian_taps(call: Arguments) -> float:
    """At most, along one axis."""
    return float(2 * max(call.truncate * max(each(call.sigma)), *(radius or 0 for radius in each(call.radius))))


def _repays_its_weights(count: Callable[[Arguments], float]) -> Condition:
    return Condition("more weights than values", lambda call: count(call) <= max(call.input.size, _FEW_WEIGHTS))


def _weights_ns(call: Arguments) -> float:
    return 3 + getattr(call.weights, "size", 3) / 2


_SUMS = (*FILTER, Condition("sums that SciPy converts in its own way", _has_same_bits))
_WEIGHTS = Condition("unusual weights", _has_real_weights), _repays_its_weights(lambda call: call.weights.size)
_OF_LINE = [worthwhile("input", _weights_ns, same_bits=True), *_SUMS, *_WEIGHTS]
_OF_WINDOW = [*_OF_LINE, PLAIN_AXES, within_image(lambda call: call.weights.shape)]
_OF_EDGES = [worthwhile("input", 8, same_bits=True), *_SUMS]
_OF_BLURS = [worthwhile("input", _gaussian_ns, same_bits=True), *_SUMS, _repays_its_weights(_gaussian_taps)]
_OF_MEANS = [*FILTER, Condition("means that SciPy's running sum spoils", _has_exact_means)]
_BORDER = "output, mode, cval"
_WINDOW = f"input, weights, {_BORDER}, origin, axes"
_route = partial(route, "_filters")

ROUTES = [
    _route("correlate1d", f"input, weights, axis, {_BORDER}, origin", _OF_LINE, _correlate1d),
    _route("correlate", _WINDOW, _OF_WINDOW, partial(_correlate, False)),
    _route("convolve", _WINDOW, _OF_WINDOW, partial(_correlate, True)),
    _route("prewitt", f"input, axis, {_BORDER}", _OF_EDGES, partial(_edges, 1)),
    _route("sobel", f"input, axis, {_BORDER}", _OF_EDGES, partial(_edges, 2)),
    _route("gaussian_filter", f"input, sigma, order, {_BORDER}, truncate, radius, axes", _OF_BLURS, _gaussian),
    _route("uniform_filter1d", f"input, size, axis, {_BORDER}, origin", [worthwhile("input", 4), *_OF_MEANS]),
    _route("uniform_filter", f"input, size, {_BORDER}, origin, axes", [worthwhile("input", 8), *_OF_MEANS]),
]
