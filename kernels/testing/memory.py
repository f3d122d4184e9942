"""Arrays of chosen strides, each in a block of its own whose every other byte is watched."""

import math
from typing import NamedTuple

import numpy as np

from adjoint_kernels.arrays.kinds import Resident
from adjoint_kernels.primitives.geometry import Array, Shape

GUARD_BYTES = 1024


class Placement(NamedTuple):
    """How an array lies in memory: its axes from the outermost, and the step along each, where 0 broadcasts."""

    order: Shape
    steps: Shape
    margin: int = 0
    """Unused elements at the end of every axis."""

    def room(self, shape: Shape) -> Shape:
        return tuple(max(shape[axis] * abs(self.steps[axis]), 1) + self.margin for axis in self.order)

    def view(self, elements: Array, shape: Shape) -> Array:
        """Where the array is among `elements`. An axis that broadcasts is left with one entry."""
        block = elements.reshape(self.room(shape)).transpose(tuple(map(self.order.index, range(len(shape)))))
        stepped = block[(*(slice(None, None, step or 1) for step in self.steps), ...)]
        return stepped[(*(slice(n if step else min(n, 1)) for n, step in zip(shape, self.steps, strict=True)), ...)]

    def held(self, values: Array) -> Array:
        """The values that an array so placed can hold: the first along each axis that broadcasts."""
        return values[(*(slice(None if step else 1) for step in self.steps), ...)]


def in_order(order: Shape) -> Placement:
    return Placement(order, (1,) * len(order))


class Block:
    """`array` is on the device, amid bytes of `filler`, and `shift` elements off its usual alignment."""

    def __init__(self, values: Array, placement: Placement, kind: Resident, filler: int, shift: int) -> None:
        self._placement, self._kind, self._shape, self._dtype = placement, kind, values.shape, values.dtype
        self._start = GUARD_BYTES + shift * values.itemsize
        self._stop = self._start + math.prod(placement.room(values.shape)) * values.itemsize
        self._before = np.full(self._stop + GUARD_BYTES, filler, np.uint8)
        self._view(self._before)[...] = placement.held(values)
        self._bytes = kind.xp.asarray(self._before.copy())
        view = self._view(self._bytes)
        self.array = view if view.shape == values.shape else kind.xp.broadcast_to(view, values.shape)

    def _view(self, block: Array) -> Array:
        return self._placement.view(block[self._start : self._stop].view(self._dtype), self._shape)

    def values(self) -> Array:
        """A copy on the host of what the array holds now."""
        return self._view(self._kind.to_host(self._bytes)).copy()

    def changed(self) -> bool:
        return not np.array_equal(self._kind.to_host(self._bytes), self._before)

    def changed_outside(self) -> bool:
        now = self._kind.to_host(self._bytes).copy()
        self._view(now)[...] = self._view(self._before)
        return not np.array_equal(now, self._before)
