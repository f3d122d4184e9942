"""Morphology of grey values."""

import functools
from collections.abc import Callable
from typing import Any

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.kinds import dtype_of
from adjoint_kernels.dropin.ndimage.arguments import (
    image,
    limits_of,
    within_range,
)
from adjoint_kernels.dropin.ndimage.output import Output, converted
from adjoint_kernels.dropin.ndimage.windows import Window
from adjoint_kernels.dropin.tracing import traceable
from adjoint_kernels.dtypes import DType
from adjoint_kernels.primitives.geometry import Array

_Operator = Callable[[Window, Array, DType], Array]  # for a result of that dtype
_MOST_PASSES = 2


def _itself(window: Window, x: Array, dtype: DType) -> Array:
    return x


def _erosion(window: Window, x: Array, dtype: DType) -> Array:
    return window.extreme(x, "min", dtype)


def _dilation(window: Window, x: Array, dtype: DType) -> Array:
    return window.mirrored().extreme(x, "max", dtype)


def _in_turn(first: _Operator, second: _Operator, window: Window, x: Array, dtype: DType) -> Array:
    """Heights may take the first result out of the image's range, and the second brings it back."""
    between = window.roomy(dtype_of(x))
    if dtypes.is_float(dtype) and not window.is_flat:
        between = dtypes.promote(between, dtype)
    return second(window, converted(first(window, x, between), between), dtype)


_opening = functools.partial(_in_turn, _erosion, _dilation)
_closing = functools.partial(_in_turn, _dilation, _erosion)


class _Morphology:
    def __init__(
        self,
        input: Any,
        size: Any,
        footprint: Any,
        structure: Any,
        output: Any,
        mode: Any,
        cval: Any,
        origin: Any,
        axes: Any,
    ) -> None:
        if size is None and footprint is None and structure is None:
            raise ValueError("one of size, footprint and structure must be given")
        x = image(input)
        self.window, self.result = Window.of(x, size, footprint, structure, mode, cval, origin, axes), Output(output, x)

    def of(self, operator: _Operator) -> Array:
        return self.result.filtered(
            lambda x: operator(self.window, x, self.result.dtype), self.window.halos(_MOST_PASSES)
        )

    def difference(self, larger: _Operator, smaller: _Operator) -> Array:
        """With heights, an integer result saturates."""

        def subtracted(window: Window, x: Array, dtype: DType) -> Array:
            own = dtype_of(x)
            if own == dtypes.BOOL and window.is_flat:
                return converted(larger(window, x, own), own) ^ converted(smaller(window, x, own), own)
            saturates = not (window.is_flat or dtypes.is_float(own) or dtypes.is_float(dtype))
            wide = window.roomy(own) if saturates else dtypes.promote(own, dtype)
            found = converted(larger(window, x, wide), wide) - converted(smaller(window, x, wide), wide)
            return found.clip(*(within_range(limit, wide) for limit in limits_of(dtype))) if saturates else found

        return self.of(subtracted)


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
    morphology = _Morphology(input, size, footprint, structure, output, mode, cval, origin, axes)
    return morphology.of(_erosion)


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
    morphology = _Morphology(input, size, footprint, structure, output, mode, cval, origin, axes)
    return morphology.of(_dilation)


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
    morphology = _Morphology(input, size, footprint, structure, output, mode, cval, origin, axes)
    return morphology.of(_opening)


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
    morphology = _Morphology(input, size, footprint, structure, output, mode, cval, origin, axes)
    return morphology.of(_closing)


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
    morphology = _Morphology(input, size, footprint, structure, output, mode, cval, origin, axes)
    return morphology.difference(_dilation, _erosion)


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
    morphology = _Morphology(input, size, footprint, structure, output, mode, cval, origin, axes)
    return morphology.difference(_itself, _opening)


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
    morphology = _Morphology(input, size, footprint, structure, output, mode, cval, origin, axes)
    return morphology.difference(_closing, _itself)
