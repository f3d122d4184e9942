"""Correlations, means, and the filters of edges."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import one_axis, operand
from adjoint_kernels.arrays.kinds import cast, dtype_of, namespace
from adjoint_kernels.dropin.ndimage.arguments import (
    each_axis,
    filling,
    filtered_axes,
    image,
    in_axis_order,
    mirrored,
    shaped_window,
)
from adjoint_kernels.dropin.ndimage.binary import generate_binary_structure
from adjoint_kernels.dropin.ndimage.filters import Filter, Image
from adjoint_kernels.dropin.ndimage.output import Output
from adjoint_kernels.dropin.ndimage.passes import Pass, in_passes, summed, weighted
from adjoint_kernels.dropin.tracing import traceable
from adjoint_kernels.primitives.geometry import Array

_MOST_CROSS_AXES = 3  # of a Laplacian in one pass, whose tile has a halo along each
_SLOPE, _CURVE = np.array([-1.0, 0.0, 1.0]), np.array([1.0, -2.0, 1.0])


def _weights(weights: Any, flips: bool) -> Array:
    """As those of a correlation, which SciPy conjugates."""
    given = operand("weights", weights, "buifc")
    array = given.array.conj() if given.dtype.kind == "c" and not flips else given.array
    array = cast(array, dtypes.FLOAT64) if given.dtype.kind in "biu" else array
    return namespace(array).flip(array, tuple(range(given.ndim))) if flips else array


def _correlated(build: Callable[..., Filter], input: Any, weights: Any, output: Any, *options: Any) -> Array:
    x, weights = image(input, takes_complex=True), image(weights, takes_complex=True, name="weights")
    return Output(output, x, dtype_of(weights).kind == "c").filtered(build, weights, *options)


def along_axis(image: Image, weights: Any, flips: bool, axis: Any, mode: Any, cval: Any, origin: Any) -> Filter:
    weights = _weights(weights, flips)
    filling(image.source, mode, cval)  # SciPy finds fault with these first
    if weights.ndim != 1 or not len(weights):
        raise RuntimeError(f"weights has shape {tuple(weights.shape)}, but must have one axis, and a weight on it")
    (origin,) = mirrored([origin], weights.shape) if flips else [origin]
    return in_passes(image, [Pass(one_axis(axis, image.rank), weights, mode, origin)], cval)


def over_window(image: Image, weights: Any, flips: bool, mode: Any, cval: Any, origin: Any, axes: Any) -> Filter:
    weights, named = _weights(weights, flips), filtered_axes(axes, image.rank)
    if flips and weights.ndim == len(named):
        origins = in_axis_order(each_axis("origin", origin, len(named)), named, image.rank)
        origin, named = mirrored(origins, weights.shape), tuple(sorted(named))
    window = shaped_window("weights", tuple(weights.shape), origin, named, image.rank)
    border = filling(image.source, mode, cval)
    return weighted(weights, image.dtype, border, window, skips_zeros=True, is_stepwise=image.is_stepwise)


def _uniform_along(image: Image, size: Any, axis: Any, mode: Any, cval: Any, origin: Any) -> Filter:
    along = Pass(one_axis(axis, image.rank), operator.index(size), mode, origin)
    if size < 1:
        raise RuntimeError(f"size must be at least 1, not {size}")
    return in_passes(image, [along], cval)


def _uniform(image: Image, size: Any, mode: Any, cval: Any, origin: Any, axes: Any) -> Filter:
    named = filtered_axes(axes, image.rank)
    sizes, modes, origins = map(each_axis, ("size", "mode", "origin"), (size, mode, origin), [len(named)] * 3)
    return in_passes(image, [each for each in map(Pass, named, map(int, sizes), modes, origins) if each.size > 1], cval)


def edges(image: Image, centre: int, axis: Any, mode: Any, cval: Any) -> Filter:
    """The other axes are smoothed by weights of 1, `centre` and 1."""
    along, modes = one_axis(axis, image.rank), each_axis("mode", mode, image.rank)
    others = [Pass(other, np.array([1.0, centre, 1.0]), modes[other]) for other in range(image.rank) if other != along]
    return in_passes(image, [Pass(along, _SLOPE, modes[along]), *others], cval)


def _laplacian(image: Image, mode: Any, cval: Any, axes: Any) -> Filter:
    named = filtered_axes(axes, image.rank)
    modes = each_axis("mode", mode, len(named))
    if dtypes.is_float(image.dtype) and 0 < len(named) <= _MOST_CROSS_AXES and len(set(modes)) == 1:
        cross = generate_binary_structure(len(named), 1).astype(float)
        cross[(1,) * len(named)] = -2 * len(named)
        return over_window(image, cross, False, modes[0], cval, 0, named)
    return summed(
        [in_passes(image, [Pass(axis, _CURVE, own)], cval) for axis, own in zip(named, modes, strict=True)], image.dtype
    )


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
    return _correlated(along_axis, input, weights, output, False, axis, mode, cval, origin)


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
    return _correlated(along_axis, input, weights, output, True, axis, mode, cval, origin)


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
    return _correlated(over_window, input, weights, output, False, mode, cval, origin, axes)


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
    return _correlated(over_window, input, weights, output, True, mode, cval, origin, axes)


@traceable
def uniform_filter1d(
    input: Array, size: int, axis: int = -1, output: Any = None, mode: str = "reflect", cval: Any = 0.0, origin: int = 0
) -> Array:
    """The mean of each window along one axis."""
    return Output(output, image(input, takes_complex=True)).filtered(_uniform_along, size, axis, mode, cval, origin)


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
    return Output(output, image(input, takes_complex=True)).filtered(_uniform, size, mode, cval, origin, axes)


@traceable
def prewitt(input: Array, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0) -> Array:
    """The central difference along `axis`, summed over three values along each other axis."""
    return Output(output, image(input, takes_complex=True)).filtered(edges, 1, axis, mode, cval)


@traceable
def sobel(input: Array, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0) -> Array:
    """The central difference along `axis`, with weights of 1, 2 and 1 along each other axis."""
    return Output(output, image(input, takes_complex=True)).filtered(edges, 2, axis, mode, cval)


@traceable
def laplace(input: Array, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None) -> Array:
    """The sum of the second differences along the axes."""
    return Output(output, image(input, takes_complex=True)).filtered(_laplacian, mode, cval, axes)
