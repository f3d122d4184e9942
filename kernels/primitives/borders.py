"""Padding that is filled, so that its values are terms."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from adjoint_kernels.dtypes import Scalar
from adjoint_kernels.primitives.geometry import Integers, WindowAxis

PadMode: TypeAlias = Literal["constant", "edge", "reflect", "symmetric", "wrap"]


_VAST_TAPS = 2**21  # up to here, a window takes a second or two and a few hundred megabytes at most


def refuse_vast(axes: Sequence[WindowAxis], most_taps: int = _VAST_TAPS) -> None:
    """For code that fills in a whole window, if that would be mostly padding and dwarf the arrays.

    >>> refuse_vast([Sliding(50, 50, 10**8)])  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    MemoryError: a window of (100000000,) is too vast for an array of shape (50,), ...
    """
    sizes = [getattr(axis, "window", 1) for axis in axes]
    overhangs = any(size > 2 * max(axis.size, axis.outputs) for size, axis in zip(sizes, axes, strict=True))
    if overhangs and math.prod(sizes) > most_taps:
        shape = tuple(axis.size for axis in axes)
        raise MemoryError(
            f"a window of {tuple(sizes)} is too vast for an array of shape {shape}, since its padding must be filled "
            f"in: give it at most {most_taps} taps, or twice the array's size along each axis"
        )


class Border(NamedTuple):
    """A tap beyond either end of an axis reads what `np.pad` would put there. No axis then has base dilation.

    A copied value has the position of its source, and a constant has -1. Of equal taps, the first wins.
    """

    mode: PadMode
    value: Scalar = 0

    @property
    def copies(self) -> bool:
        return self.mode != "constant"

    def period(self, size: int) -> int:
        """The distance at which the values repeat along an axis of that size, or 0 if they do not."""
        return {"wrap": size, "symmetric": 2 * size, "reflect": max(2 * size - 2, 1)}.get(self.mode, 0)

    def sources(self, places: range, size: int) -> Integers:
        """The input that each of these places along an axis holds, or -1 for the constant.

        >>> Border("reflect").sources(range(-2, 5), 3)
        array([2, 1, 0, 1, 2, 1, 0])
        """
        if (length := places.stop - places.start) > 2**56:
            raise MemoryError(f"cannot allocate the border of an axis that is {length} long with its padding")
        at = np.arange(places.start, places.stop)
        match self.mode:
            case "constant":
                return np.where((at >= 0) & (at < size), at, -1)
            case "edge":
                return np.clip(at, 0, size - 1)
            case "wrap":
                return at % size
        period, repeats_edge = self.period(size), self.mode == "symmetric"
        return np.minimum(at % period, period - repeats_edge - at % period)
