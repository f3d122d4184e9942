"""Gaussian blurs and their derivatives."""

import numbers
import operator
from typing import Any

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import one_axis
from adjoint_kernels.dropin.ndimage.arguments import each_axis, filtered_axes, image
from adjoint_kernels.dropin.ndimage.filters import Filter, Image, converted
from adjoint_kernels.dropin.ndimage.output import Output
from adjoint_kernels.dropin.ndimage.passes import Pass, in_passes, summed
from adjoint_kernels.dropin.torch_scatter.arrays import root
from adjoint_kernels.dropin.tracing import traceable
from adjoint_kernels.primitives.geometry import Array, Shape

_HIGHEST_ORDER = 150  # Hermite polynomials soon overflow beyond it
_WIDEST_RADIUS = 2**21  # whose weights take a few hundred megabytes to work out and to plan for
_LEAST_SIGMA = 1e-15  # below it, SciPy leaves an axis alone


def _pass(axis: int, sigma: Any, order: Any, mode: Any, truncate: Any, radius: Any) -> Pass:
    radius = int(truncate * float(sigma) + 0.5) if radius is None else radius
    if not isinstance(radius, numbers.Integral) or not 0 <= int(radius) <= _WIDEST_RADIUS:
        raise ValueError(
            f"radius (by default truncate * sigma) must be an integer from 0 to {_WIDEST_RADIUS}, not {radius!r}"
        )
    if not 0 <= order <= _HIGHEST_ORDER:
        raise ValueError(f"order must be from 0 to {_HIGHEST_ORDER}, not {order}")
    return Pass(axis, _bell(float(sigma), operator.index(order), int(radius)), mode, differentiates=order > 0)


def _bell(sigma: float, order: int, radius: int) -> Array:
    """A Gaussian's derivative of that order, as the weights of a correlation."""
    steps = np.arange(-radius, radius + 1) * (1 / sigma)
    bell = np.exp(-(steps**2) / 2)
    bell /= bell.sum()
    return (
        bell * np.polynomial.hermite_e.hermeval(steps, [0] * order + [1]) * np.power(sigma, -order) if order else bell
    )


def _blur_along(
    image: Image, sigma: Any, axis: Any, order: Any, mode: Any, cval: Any, truncate: Any, radius: Any
) -> Filter:
    return in_passes(image, [_pass(one_axis(axis, image.rank), sigma, order, mode, truncate, radius)], cval)


def _blur(
    image: Image, sigma: Any, order: Any, mode: Any, cval: Any, axes: Any, truncate: Any = 4.0, radius: Any = None
) -> Filter:
    named = filtered_axes(axes, image.rank)
    names, values = ("sigma", "order", "mode", "radius"), (sigma, order, mode, radius)
    settings = zip(named, *map(each_axis, names, values, [len(named)] * 4), strict=True)
    return in_passes(
        image, [_pass(axis, s, n, m, truncate, r) for axis, s, n, m, r in settings if s > _LEAST_SIGMA], cval
    )


def _derivatives(
    image: Image, named: Shape, sigma: Any, order: int, mode: Any, cval: Any, options: Any
) -> list[Filter]:
    """A blur's derivative of that order, along each of the named axes."""
    return [
        _blur(image, sigma, [order * (other == axis) for other in range(image.rank)], own, cval, None, **dict(options))
        for axis, own in zip(named, each_axis("mode", mode, len(named)), strict=True)
    ]


def _laplacian(image: Image, sigma: Any, mode: Any, cval: Any, axes: Any, options: Any) -> Filter:
    named, every = filtered_axes(axes, image.rank), range(image.rank)
    sigmas = dict(zip(named if len(named) < image.rank else every, each_axis("sigma", sigma, len(named)), strict=True))
    return summed(
        _derivatives(image, named, [sigmas.get(axis, 0) for axis in every], 2, mode, cval, options), image.dtype
    )


def _gradient_magnitude(image: Image, sigma: Any, mode: Any, cval: Any, axes: Any, options: Any) -> Filter:
    slopes = _derivatives(image, filtered_axes(axes, image.rank), sigma, 1, mode, cval, options)
    squares = summed(slopes, image.dtype, lambda slope: slope * slope)
    floating = dtypes.promote(image.dtype, dtypes.FLOAT32)
    return squares._replace(run=lambda x: root(converted(squares.run(x), floating))) if slopes else squares


@traceable
def gaussian_filter1d(
    input: Array,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
) -> Array:
    """A Gaussian blur along one axis, or its derivative of that `order`."""
    return Output(output, image(input, takes_complex=True)).filtered(
        _blur_along, sigma, axis, order, mode, cval, truncate, radius
    )


@traceable
def gaussian_filter(
    input: Array,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Array:
    """A Gaussian blur, or its derivative of that `order` along each axis."""
    return Output(output, image(input, takes_complex=True)).filtered(
        _blur, sigma, order, mode, cval, axes, truncate, radius
    )


@traceable
def gaussian_laplace(
    input: Array,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    axes: Any = None,
    **kwargs: Any,
) -> Array:
    """The sum of a Gaussian blur's second derivatives along the axes."""
    return Output(output, image(input, takes_complex=True)).filtered(
        _laplacian, sigma, mode, cval, axes, tuple(kwargs.items())
    )


@traceable
def gaussian_gradient_magnitude(
    input: Array,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    axes: Any = None,
    **kwargs: Any,
) -> Array:
    """The length of a Gaussian blur's gradient."""
    return Output(output, image(input, takes_complex=True)).filtered(
        _gradient_magnitude, sigma, mode, cval, axes, tuple(kwargs.items())
    )
