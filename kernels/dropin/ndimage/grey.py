"""Morphology of grey values."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from adjoint_kernels import dtypes
from adjoint_kernels.dropin.ndimage.arguments import image, limits_of, within_range
from adjoint_kernels.dropin.ndimage.filters import Filter, Image, Step, converted, in_turn
from adjoint_kernels.dropin.ndimage.output import Output
from adjoint_kernels.dropin.ndimage.windows import Window, warn_of_both
from adjoint_kernels.dropin.tracing import traceable
from adjoint_kernels.dtypes import DType
from adjoint_kernels.primitives.geometry import Array

_Operator = Callable[[Window, DType, DType], Step]  # from an image of one dtype to a result of the other
_MOST_PASSES = 2


def _itself(window: Window, source: DType, dtype: DType) -> Step:
    return functools.partial(converted, dtype=dtype)


def _erosion(window: Window, source: DType, dtype: DType) -> Step:
    return window.extreme("min", source, dtype)


def _dilation(window: Window, source: DType, dtype: DType) -> Step:
    return window.mirrored().extreme("max", source, dtype)


def _both(first: _Operator, second: _Operator, window: Window, source: DType, dtype: DType) -> Step:
    """Heights may take the first result out of the image's range, and the second brings it back."""
    between = dtypes.promote(source, dtype) if dtypes.is_float(dtype) and not window.is_flat else window.roomy(source)
    return in_turn([first(window, source, between), second(window, between, dtype)])


def _difference(larger: _Operator, smaller: _Operator, window: Window, source: DType, dtype: DType) -> Step:
    """With heights, an integer result saturates."""
    saturates = not (window.is_flat or dtypes.is_float(source) or dtypes.is_float(dtype))
    is_binary = source == dtypes.BOOL and window.is_flat
    wide = window.roomy(source) if saturates or is_binary else dtypes.promote(source, dtype)
    high, low = larger(window, source, wide), smaller(window, source, wide)
    if saturates:
        least, most = (within_range(limit, wide) for limit in limits_of(dtype))
        return lambda x: (high(x) - low(x)).clip(least, most)
    subtract = operator.xor if wide == dtypes.BOOL else operator.sub
    return lambda x: subtract(high(x), low(x))


_opening = functools.partial(_both, _erosion, _dilation)
_closing = functools.partial(_both, _dilation, _erosion)
_OPERATORS: dict[str, _Operator] = {
    "erosion": _erosion,
    "dilation": _dilation,
    "opening": _opening,
    "closing": _closing,
    "gradient": functools.partial(_difference, _dilation, _erosion),
    "white tophat": functools.partial(_difference, _itself, _opening),
    "black tophat": functools.partial(_difference, _closing, _itself),
}


def _morphology(image: Image, name: str, *options: Any) -> Filter:
    window = Window.of(image.rank, *options)
    return Filter(_OPERATORS[name](window, image.source, image.dtype), window.halos(_MOST_PASSES))


def _applied(name: str, input: Any, size: Any, footprint: Any, structure: Any, output: Any, *options: Any) -> Array:
    if size is None and footprint is None and structure is None:
        raise ValueError("one of size, footprint and structure must be given")
    warn_of_both(size, footprint)
    return Output(output, image(input)).filtered(_morphology, name, size, footprint, structure, *options)


@traceable
def grey_erosion(
    input: Array,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The minimum of each window, less any `structure`."""
    return _applied("erosion", input, size, footprint, structure, output, mode, cval, origin, axes)


@traceable
def grey_dilation(
    input: Array,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The maximum of each mirrored window, plus any `structure`."""
    return _applied("dilation", input, size, footprint, structure, output, mode, cval, origin, axes)


@traceable
def grey_opening(
    input: Array,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """An erosion and then a dilation, which removes small bright details."""
    return _applied("opening", input, size, footprint, structure, output, mode, cval, origin, axes)


@traceable
def grey_closing(
    input: Array,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """A dilation and then an erosion, which fills small dark details."""
    return _applied("closing", input, size, footprint, structure, output, mode, cval, origin, axes)


@traceable
def morphological_gradient(
    input: Array,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The dilation less the erosion."""
    return _applied("gradient", input, size, footprint, structure, output, mode, cval, origin, axes)


@traceable
def white_tophat(
    input: Array,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """What an opening removes."""
    return _applied("white tophat", input, size, footprint, structure, output, mode, cval, origin, axes)


@traceable
def black_tophat(
    input: Array,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """What a closing fills."""
    return _applied("black tophat", input, size, footprint, structure, output, mode, cval, origin, axes)
