"""`Footprint`: a window of any shape."""

import hashlib
from typing import Any, NoReturn

import numpy as np

from adjoint_kernels.arguments import on_host
from adjoint_kernels.primitives.geometry import Array, Shape, packed_bits, unpacked_bits
from adjoint_kernels.primitives.heights import Heights


class Footprint:
    """A window that has a tap at each nonzero entry of `mask`, which has one axis for each of the op's `axis`.

    It is immutable and hashable, and goes wherever a `window` does. `heights`, of the mask's shape, is added to each
    term of a maximum or a minimum.

    >>> reduce_window([1, 9, 2, 3, 4], "max", Footprint([1, 0, 1]))
    array([2, 9, 4])
    >>> reduce_window([1, 9, 2, 3, 4], "max", Footprint([1, 0, 1], heights=[0.5, 0, -2]))
    array([1.5, 9.5, 2.5])
    """

    __slots__ = ("_call_parts", "bits", "shape", "tap_heights")
    shape: Shape
    bits: str
    tap_heights: Heights | None
    _call_parts: tuple[Shape, str]  # short, whatever the size of the mask

    def __init__(self, mask: Array, heights: Array | None = None) -> None:
        taps = np.asarray(on_host("mask", mask) != 0)
        if not taps.any():
            raise ValueError(f"a footprint needs a tap, but its mask of shape {taps.shape} has no nonzero entry")
        bits, of_taps = packed_bits(taps), None if heights is None else _heights_argument(heights, taps)
        spelling = f"{bits} {of_taps.digits} {of_taps.dtype.type}" if of_taps else bits
        digest = hashlib.blake2b(spelling.encode(), digest_size=16).hexdigest()
        for name, value in zip(self.__slots__, ((taps.shape, digest), bits, taps.shape, of_taps), strict=True):
            object.__setattr__(self, name, value)

    @property
    def mask(self) -> Array:
        """As a read-only array of bool."""
        return unpacked_bits(self.bits, self.shape)

    @property
    def heights(self) -> Array | None:
        """As a new array, with 0 where there is no tap."""
        if self.tap_heights is None:
            return None
        heights = np.zeros(self.shape, self.tap_heights.dtype)
        heights[self.mask] = self.tap_heights.values
        return heights

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Footprint) and self._call_parts == other._call_parts

    def __hash__(self) -> int:
        return hash(self._call_parts)

    def __repr__(self) -> str:
        heights = f", heights of {self.tap_heights.dtype}" if self.tap_heights else ""
        return f"Footprint(shape={self.shape}, taps={self.mask.sum()}{heights})"

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a footprint is immutable")

    def __reduce__(self) -> tuple[Any, ...]:
        """Version 2 of the format. Version 1 has the mask alone."""
        return Footprint, (self.mask.copy(), self.heights)


def _heights_argument(value: Array, taps: Array) -> Heights:
    heights = on_host("heights", value)
    if heights.shape != taps.shape:
        raise ValueError(f"heights has shape {heights.shape}, but must have the mask's, {taps.shape}")
    if np.isnan(heights[taps]).any():
        raise ValueError("heights holds a NaN at a tap; leave that tap out of the mask")
    return Heights.of(heights[taps])
