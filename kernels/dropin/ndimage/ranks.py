"""The filters that pick one value of each window by its rank."""

import math
import operator
from typing import Any

from adjoint_kernels.arguments import one_axis
from adjoint_kernels.dropin.ndimage.arguments import (
    image,
    padding_of,
    shaped_window,
)
from adjoint_kernels.dropin.ndimage.output import Output
from adjoint_kernels.dropin.ndimage.windows import Window
from adjoint_kernels.dropin.tracing import traceable
from adjoint_kernels.primitives.geometry import Array


def _extreme(
    input: Any, reducer: str, size: Any, footprint: Any, output: Any, mode: Any, cval: Any, origin: Any, axes: Any
) -> Array:
    x = image(input)
    window, result = Window.of(x, size, footprint, None, mode, cval, origin, axes), Output(output, x)
    return result.filtered(lambda x: window.extreme(x, reducer, result.dtype), window.halos())


def _along(input: Any, reducer: str, size: Any, axis: Any, output: Any, mode: Any, cval: Any, origin: Any) -> Array:
    x = image(input)
    along = one_axis(axis, x.ndim)
    if operator.index(size) < 1:
        raise RuntimeError(f"size must be at least 1, not {size}")
    padding_of(size, origin)
    return _extreme(x, reducer, [size], None, output, [mode], cval, [origin], along)


def _ranked(
    input: Any, rank_of: Any, size: Any, footprint: Any, output: Any, mode: Any, cval: Any, origin: Any, axes: Any
) -> Array:
    x = image(input)
    window = Window.of(x, size, footprint, None, mode, cval, origin, axes)
    shaped_window("footprint", window.sizes, window.origins, window.axes, x.ndim)  # which finds fault with them
    rank = rank_of(window.terms)
    if not -window.terms <= rank < window.terms:
        raise RuntimeError(f"rank {rank} is out of range for a window of {window.terms} values")
    result = Output(output, x)
    return result.filtered(lambda x: window.ranked(x, rank % window.terms, result.dtype), window.halos())


@traceable
def maximum_filter1d(
    input: Array, size: int, axis: int = -1, output: Any = None, mode: str = "reflect", cval: Any = 0.0, origin: int = 0
) -> Array:
    """The maximum of each window along one axis."""
    return _along(input, "max", size, axis, output, mode, cval, origin)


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
    return _extreme(input, "max", size, footprint, output, mode, cval, origin, axes)


@traceable
def minimum_filter1d(
    input: Array, size: int, axis: int = -1, output: Any = None, mode: str = "reflect", cval: Any = 0.0, origin: int = 0
) -> Array:
    """The minimum of each window along one axis."""
    return _along(input, "min", size, axis, output, mode, cval, origin)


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
    return _extreme(input, "min", size, footprint, output, mode, cval, origin, axes)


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
    return _ranked(input, lambda _: operator.index(rank), size, footprint, output, mode, cval, origin, axes)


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
    return _ranked(input, lambda count: count // 2, size, footprint, output, mode, cval, origin, axes)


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
    if not -100 <= percentile <= 100:
        raise RuntimeError(f"percentile must be between -100 and 100, not {percentile}")
    share = percentile + 100 * (percentile < 0)
    return _ranked(
        input,
        lambda count: min(math.floor(count * share / 100), count - 1),
        size,
        footprint,
        output,
        mode,
        cval,
        origin,
        axes,
    )
