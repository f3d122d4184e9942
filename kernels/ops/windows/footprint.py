"""`Footprint`: a window of any shape."""

import hashlib
from typing import Any, NoReturn

import numpy as np

from adjoint_kernels.arguments import on_host
from adjoint_kernels.primitives.geometry import Array, Shape, packed_bits, unpacked_bits


class Footprint:
    """A window that has a tap at each nonzero entry of `mask`, which has one axis for each of the op's `axis`.

    It is immutable and hashable, and goes wherever a `window` does.

    >>> reduce_window([1, 9, 2, 3, 4], "max", Footprint([1, 0, 1]))
    array([2, 9, 4])
    """

    __slots__ = ("_call_parts", "bits", "shape")
    shape: Shape
    bits: str
    _call_parts: tuple[Shape, str]  # short, whatever the size of the mask

    def __init__(self, mask: Array) -> None:
        taps = np.asarray(on_host("mask", mask) != 0)
        if not taps.any():
            raise ValueError(f"a footprint needs a tap, but its mask of shape {taps.shape} has no nonzero entry")
        bits = packed_bits(taps)
        digest = hashlib.blake2b(bits.encode(), digest_size=16).hexdigest()
        for name, value in (("shape", taps.shape), ("bits", bits), ("_call_parts", (taps.shape, digest))):
            object.__setattr__(self, name, value)

    @property
    def mask(self) -> Array:
        """As a read-only array of bool."""
        return unpacked_bits(self.bits, self.shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Footprint) and self._call_parts == other._call_parts

    def __hash__(self) -> int:
        return hash(self._call_parts)

    def __repr__(self) -> str:
        return f"Footprint(shape={self.shape}, taps={self.mask.sum()})"

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a footprint is immutable")

    def __reduce__(self) -> tuple[Any, ...]:
        return Footprint, (self.mask.copy(),)
