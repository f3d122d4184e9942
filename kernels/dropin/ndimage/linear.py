"""Correlations, means, and the filters of edges."""

import operator
from typing import Any

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import one_axis, operand
from adjoint_kernels.arrays.kinds import cast, dtype_of, namespace
from adjoint_kernels.dropin.ndimage.arguments import (
    bordered,
    each_axis,
    filtered_axes,
    image,
    in_axis_order,
    mirrored,
    shaped_window,
)
from adjoint_kernels.dropin.ndimage.output import Output
from adjoint_kernels.dropin.ndimage.passes import Pass, filtered, halos_of, in_passes, total, weighted
from adjoint_kernels.dropin.tracing import traceable
from adjoint_kernels.primitives.geometry import Array

_SLOPE, _CURVE = np.array([-1.0, 0.0, 1.0]), np.array([1.0, -2.0, 1.0])


def _weights(weights: Any, conjugates: bool, flips: bool) -> Array:
    given = operand("weights", weights, "buifc")
    array = given.array.conj() if conjugates and given.dtype.kind == "c" else given.array
    array = cast(array, dtypes.FLOAT64) if given.dtype.kind in "biu" else array
    return namespace(array).flip(array, tuple(range(given.ndim))) if flips else array


def _along(input: Any, weights: Array, axis: Any, output: Any, mode: Any, cval: Any, origin: Any) -> Array:
    x = image(input, takes_complex=True)
    bordered(x[(slice(0),) * x.ndim], mode, cval)  # SciPy finds fault with these first
    if weights.ndim != 1 or not len(weights):
        raise RuntimeError(f"weights has shape {tuple(weights.shape)}, but must have one axis, and a weight on it")
    result = Output(output, x, dtype_of(weights).kind == "c")
    return filtered(result, [Pass(one_axis(axis, x.ndim), weights, mode, origin)], cval)


@traceable
def correlate1d(
    input: Array,
    weights: Array,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Array:
    """The weighted sum of each window along one axis."""
    return _along(input, _weights(weights, True, False), axis, output, mode, cval, origin)


@traceable
def convolve1d(
    input: Array,
    weights: Array,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Array:
    """`correlate1d` with the weights reversed."""
    flipped = _weights(weights, False, True)
    return _along(input, flipped, axis, output, mode, cval, *(mirrored([origin], flipped.shape) or [origin]))


def _over(input: Any, weights: Any, output: Any, mode: Any, cval: Any, origin: Any, axes: Any, flips: bool) -> Array:
    x, weights = image(input, takes_complex=True), _weights(weights, not flips, flips)
    named, result = filtered_axes(axes, x), Output(output, x, dtype_of(weights).kind == "c")
    if flips and weights.ndim == len(named):
        origins = in_axis_order(each_axis("origin", origin, len(named)), named, x.ndim)
        origin, named = mirrored(origins, weights.shape), tuple(sorted(named))
    window = shaped_window("weights", tuple(weights.shape), origin, named, x.ndim)
    halos = dict(zip(window["axis"], map(max, window["padding"]), strict=True))
    return result.filtered(lambda x: weighted(x, weights, result.dtype, mode, cval, window, skips_zeros=True), halos)


@traceable
def correlate(
    input: Array,
    weights: Array,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The weighted sum of each window."""
    return _over(input, weights, output, mode, cval, origin, axes, flips=False)


@traceable
def convolve(
    input: Array,
    weights: Array,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """`correlate` with the weights reversed."""
    return _over(input, weights, output, mode, cval, origin, axes, flips=True)


@traceable
def uniform_filter1d(
    input: Array, size: int, axis: int = -1, output: Any = None, mode: str = "reflect", cval: Any = 0.0, origin: int = 0
) -> Array:
    """The mean of each window along one axis."""
    x = image(input, takes_complex=True)
    along, result = Pass(one_axis(axis, x.ndim), operator.index(size), mode, origin), Output(output, x)
    if size < 1:
        raise RuntimeError(f"size must be at least 1, not {size}")
    return filtered(result, [along], cval)


@traceable
def uniform_filter(
    input: Array,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The mean of each window."""
    x = image(input, takes_complex=True)
    named, result = filtered_axes(axes, x), Output(output, x)
    sizes, modes, origins = map(each_axis, ("size", "mode", "origin"), (size, mode, origin), [len(named)] * 3)
    passes = [each for each in map(Pass, named, map(int, sizes), modes, origins) if each.size > 1]
    return filtered(result, passes, cval)


def _edges(input: Any, smoothing: Array, axis: Any, output: Any, mode: Any, cval: Any) -> Array:
    x = image(input, takes_complex=True)
    along, result, modes = one_axis(axis, x.ndim), Output(output, x), each_axis("mode", mode, x.ndim)
    others = [Pass(other, smoothing, modes[other]) for other in range(x.ndim) if other != along]
    return filtered(result, [Pass(along, _SLOPE, modes[along]), *others], cval)


@traceable
def prewitt(input: Array, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0) -> Array:
    """The central difference along `axis`, summed over three values along each other axis."""
    return _edges(input, np.ones(3), axis, output, mode, cval)


@traceable
def sobel(input: Array, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0) -> Array:
    """The central difference along `axis`, with weights of 1, 2 and 1 along each other axis."""
    return _edges(input, abs(_CURVE), axis, output, mode, cval)


@traceable
def laplace(input: Array, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None) -> Array:
    """The sum of the second differences along the axes."""
    x = image(input, takes_complex=True)
    named, result = filtered_axes(axes, x), Output(output, x)
    passes = [Pass(axis, _CURVE, own) for axis, own in zip(named, each_axis("mode", mode, len(named)), strict=True)]
    return result.filtered(
        lambda x: total((in_passes(x, [each], result.dtype, cval) for each in passes), x), halos_of(passes)
    )
