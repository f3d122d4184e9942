"""Gaussian blurs and their derivatives."""

import functools
import numbers
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import one_axis
from adjoint_kernels.arrays.kinds import cast, dtype_of, kind_of
from adjoint_kernels.dropin.ndimage.arguments import (
    each_axis,
    filtered_axes,
    image,
)
from adjoint_kernels.dropin.ndimage.output import Output
from adjoint_kernels.dropin.ndimage.passes import Pass, filtered, halos_of, in_passes, total
from adjoint_kernels.dropin.torch_scatter.slots import root
from adjoint_kernels.dropin.tracing import traceable
from adjoint_kernels.dtypes import DType
from adjoint_kernels.primitives.geometry import Array, Shape

_HIGHEST_ORDER = 150  # Hermite polynomials soon overflow beyond it
_WIDEST_RADIUS = 2**21  # whose weights take a few hundred megabytes to work out and to plan for
_WIDEST_KEPT = 2**12
_LEAST_SIGMA = 1e-15  # below it, SciPy leaves an axis alone


def _pass(axis: int, sigma: Any, order: Any, mode: Any, truncate: Any, radius: Any) -> Pass:
    radius = int(truncate * float(sigma) + 0.5) if radius is None else radius
    if not isinstance(radius, numbers.Integral) or not 0 <= int(radius) <= _WIDEST_RADIUS:
        raise ValueError(
            f"radius (by default truncate * sigma) must be an integer from 0 to {_WIDEST_RADIUS}, not {radius!r}"
        )
    if not 0 <= order <= _HIGHEST_ORDER:
        raise ValueError(f"order must be from 0 to {_HIGHEST_ORDER}, not {order}")
    sample = _bell if int(radius) <= _WIDEST_KEPT else _bell.__wrapped__
    return Pass(axis, sample(float(sigma), operator.index(order), int(radius)), mode, differentiates=order > 0)


@functools.lru_cache(maxsize=64)
def _bell(sigma: float, order: int, radius: int) -> Array:
    """A Gaussian's derivative of that order, as the weights of a correlation."""
    steps = np.arange(-radius, radius + 1) * (1 / sigma)
    bell = np.exp(-(steps**2) / 2)
    bell /= bell.sum()
    return (
        bell * np.polynomial.hermite_e.hermeval(steps, [0] * order + [1]) * np.power(sigma, -order) if order else bell
    )


def _passes(axes: Shape, sigma: Any, order: Any, mode: Any, truncate: Any = 4.0, radius: Any = None) -> list[Pass]:
    names, values = ("sigma", "order", "mode", "radius"), (sigma, order, mode, radius)
    settings = zip(axes, *map(each_axis, names, values, [len(axes)] * 4), strict=True)
    return [_pass(axis, s, n, m, truncate, r) for axis, s, n, m, r in settings if s > _LEAST_SIGMA]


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
    x = image(input, takes_complex=True)
    return filtered(Output(output, x), [_pass(one_axis(axis, x.ndim), sigma, order, mode, truncate, radius)], cval)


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
    x = image(input, takes_complex=True)
    result = Output(output, x)
    return filtered(result, _passes(filtered_axes(axes, x), sigma, order, mode, truncate, radius), cval)


class _Derivatives:
    """A blur's derivative of one order, along each of some axes in turn."""

    def __init__(self, rank: int, named: Shape, sigma: Any, order: int, mode: Any, options: dict[str, Any]) -> None:
        every, modes = tuple(range(rank)), each_axis("mode", mode, len(named))
        self.filters = [
            _passes(every, sigma, [order * (other == axis) for other in every], own, **options)
            for axis, own in zip(named, modes, strict=True)
        ]
        self.halos = halos_of(each for passes in self.filters for each in passes)

    def of(self, x: Array, dtype: DType, cval: Any) -> Iterator[Array]:
        for passes in self.filters:
            found = in_passes(x, passes, dtype, cval)
            yield kind_of(found).owned(found, [x])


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
    x = image(input, takes_complex=True)
    named, result, every = filtered_axes(axes, x), Output(output, x), tuple(range(x.ndim))
    sigmas = dict(zip(named if len(named) < x.ndim else every, each_axis("sigma", sigma, len(named)), strict=True))
    curves = _Derivatives(x.ndim, named, [sigmas.get(axis, 0) for axis in every], 2, mode, kwargs)
    return result.filtered(lambda x: total(curves.of(x, result.dtype, cval), x), curves.halos)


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
    x = image(input, takes_complex=True)
    named, result = filtered_axes(axes, x), Output(output, x)
    slopes = _Derivatives(x.ndim, named, sigma, 1, mode, kwargs)

    def length(x: Array) -> Array:
        squares = total((slope * slope for slope in slopes.of(x, result.dtype, cval)), x)
        return root(cast(squares, dtypes.promote(dtype_of(squares), dtypes.FLOAT32))) if named else x

    return result.filtered(length, slopes.halos)
