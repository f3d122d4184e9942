"""The filters that pick one value of each window by its rank."""

import math
import operator
from collections.abc import Callable
from typing import Any

from adjoint_kernels.arguments import one_axis
from adjoint_kernels.dropin.ndimage.arguments import image, padding_of
from adjoint_kernels.dropin.ndimage.filters import Filter, Image
from adjoint_kernels.dropin.ndimage.output import Output
from adjoint_kernels.dropin.ndimage.windows import Window, warn_of_both
from adjoint_kernels.dropin.tracing import traceable
from adjoint_kernels.primitives.geometry import Array


def _picked(
    build: Callable[..., Filter], input: Any, which: Any, size: Any, footprint: Any, output: Any, *options: Any
) -> Array:
    warn_of_both(size, footprint)
    return Output(output, image(input)).filtered(build, which, size, footprint, None, *options)


def _extreme(image: Image, reducer: str, *options: Any) -> Filter:
    window = Window.of(image.rank, *options)
    return Filter(window.extreme(reducer, image.source, image.dtype), window.halos())


def _extreme_along(image: Image, reducer: str, size: Any, axis: Any, mode: Any, cval: Any, origin: Any) -> Filter:
    along = one_axis(axis, image.rank)
    if operator.index(size) < 1:
        raise RuntimeError(f"size must be at least 1, not {size}")
    padding_of(size, origin)
    return _extreme(image, reducer, [size], None, None, [mode], cval, [origin], along)


def _ranked(image: Image, rank: Any, *options: Any) -> Filter:
    window = Window.of(image.rank, *options)
    _, terms = window.place, window.terms  # a fault in its shape comes first
    if not -terms <= operator.index(rank) < terms:
        raise RuntimeError(f"rank {rank} is out of range for a window of {terms} values")
    return Filter(window.ranked(operator.index(rank) % terms, image.source, image.dtype), window.halos())


def _at_percentile(image: Image, percentile: Any, *options: Any) -> Filter:
    if not -100 <= percentile <= 100:
        raise RuntimeError(f"percentile must be between -100 and 100, not {percentile}")
    share, terms = percentile + 100 * (percentile < 0), Window.of(image.rank, *options).terms
    return _ranked(image, min(math.floor(terms * share / 100), terms - 1), *options)


@traceable
def maximum_filter1d(
    input: Array, size: int, axis: int = -1, output: Any = None, mode: str = "reflect", cval: Any = 0.0, origin: int = 0
) -> Array:
    """The maximum of each window along one axis."""
    return Output(output, image(input)).filtered(_extreme_along, "max", size, axis, mode, cval, origin)


@traceable
def maximum_filter(
    input: Array,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The maximum of each window."""
    return _picked(_extreme, input, "max", size, footprint, output, mode, cval, origin, axes)


@traceable
def minimum_filter1d(
    input: Array, size: int, axis: int = -1, output: Any = None, mode: str = "reflect", cval: Any = 0.0, origin: int = 0
) -> Array:
    """The minimum of each window along one axis."""
    return Output(output, image(input)).filtered(_extreme_along, "min", size, axis, mode, cval, origin)


@traceable
def minimum_filter(
    input: Array,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The minimum of each window."""
    return _picked(_extreme, input, "min", size, footprint, output, mode, cval, origin, axes)


@traceable
def rank_filter(
    input: Array,
    rank: int,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The value of that rank in each window. A negative rank counts from the largest."""
    return _picked(_ranked, input, rank, size, footprint, output, mode, cval, origin, axes)


@traceable
def median_filter(
    input: Array,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The median of each window: for an even number of values, the upper of the middle two."""
    return _picked(_at_percentile, input, 50, size, footprint, output, mode, cval, origin, axes)


@traceable
def percentile_filter(
    input: Array,
    percentile: float,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The value at that percentile of each window. A negative one counts from 100."""
    return _picked(_at_percentile, input, percentile, size, footprint, output, mode, cval, origin, axes)
