"""Morphology of grey values."""

from typing import Any, NamedTuple

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import on_host
from adjoint_kernels.arrays.kinds import cast, dtype_of
from adjoint_kernels.dropin.ndimage.arguments import Output, each_axis, filtered_axes, image, mirrored
from adjoint_kernels.dropin.ndimage.ranks import extreme
from adjoint_kernels.dropin.tracing import traceable
from adjoint_kernels.primitives.geometry import Array


class _Element(NamedTuple):
    size: Any
    footprint: Any
    structure: Any
    mode: Any
    cval: Any
    origin: Any
    axes: Any

    def _reduced(self, x: Array, reducer: str, output: Any) -> Array:
        if self.size is None and self.footprint is None and self.structure is None:
            raise ValueError("one of size, footprint and structure must be given")
        return extreme(x, reducer, *self[:3], output, *self[3:])

    def eroded(self, x: Array, output: Any = None) -> Array:
        return self._reduced(x, "min", output)

    def dilated(self, x: Array, output: Any = None) -> Array:
        x, given = image(x), {"footprint": self.footprint, "structure": self.structure}
        count = len(filtered_axes(self.axes, x))
        flipped = {name: np.flip(on_host(name, array)) for name, array in given.items() if array is not None}
        sizes = (
            next(iter(flipped.values())).shape
            if flipped
            else each_axis("size", 1 if self.size is None else self.size, count)
        )
        origin = mirrored(each_axis("origin", self.origin, count), sizes) if len(sizes) == count else self.origin
        return self._replace(origin=origin, **flipped)._reduced(x, "max", output)


def _difference(larger: Array, smaller: Array, output: Any) -> Array:
    is_binary = dtype_of(larger) == dtype_of(smaller) == dtypes.BOOL
    result = Output(output, larger)
    if is_binary:
        return result.filled(larger ^ smaller)
    wide = dtypes.promote(dtype_of(larger), result.dtype)
    return result.filled(cast(larger, wide) - cast(smaller, wide))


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
    element = _Element(size, footprint, structure, mode, cval, origin, axes)
    return element.eroded(input, output)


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
    element = _Element(size, footprint, structure, mode, cval, origin, axes)
    return element.dilated(input, output)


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
    element = _Element(size, footprint, structure, mode, cval, origin, axes)
    return element.dilated(element.eroded(input), output)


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
    element = _Element(size, footprint, structure, mode, cval, origin, axes)
    return element.eroded(element.dilated(input), output)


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
    element = _Element(size, footprint, structure, mode, cval, origin, axes)
    return _difference(element.dilated(input), element.eroded(input), output)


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
    element = _Element(size, footprint, structure, mode, cval, origin, axes)
    return _difference(x := image(input), element.dilated(element.eroded(x)), output)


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
    element = _Element(size, footprint, structure, mode, cval, origin, axes)
    return _difference(element.eroded(element.dilated(x := image(input))), x, output)
