"""Cuts the windows of a `Reducer` into tiles, so that its steps need little memory."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from adjoint_kernels.ops.reducer.steps import Arrays, Step
from adjoint_kernels.primitives.geometry import Array, Sliding, WindowAxis

MOST_INPUTS = 2**15  # of a tile, unless its windows are too long for that

Tape: TypeAlias = list[tuple[Step, Arrays]]  # each step, with what went into it
Slices: TypeAlias = tuple[slice, ...]


def part_of(arrays: Sequence[Array], slices: Slices) -> Arrays:
    return tuple(array[slices] for array in arrays) if slices else tuple(arrays)


class Tile(NamedTuple):
    steps: list[Step]
    inputs: Slices = ()
    outputs: Slices = ()

    def tape(self, operands: Sequence[Array], keeps: bool = True) -> tuple[Tape, Arrays]:
        """With the results."""
        entries, x = [], part_of(operands, self.inputs)
        for step in self.steps:
            entries += [(step, x)] * keeps
            x = step.forward(x)
        return entries, x


def tile_sizes(axes: Sequence[WindowAxis], listed_taps: int) -> list[int]:
    """Halves outer axes first, while neighbouring tiles share at most half of their inputs.

    A footprint's taps are all listed, so its tiles share no work, and are cut by the length of that list.
    """
    sizes = [axis.outputs for axis in axes]

    def is_too_large(axis: Sliding, size: int) -> bool:
        if listed_taps:
            return size > 1 and math.prod(sizes) * listed_taps > 4 * MOST_INPUTS
        inputs = math.prod(each.most_inputs(size) for each, size in zip(axes, sizes, strict=True))
        return size // 2 * axis.stride >= axis.span and inputs > MOST_INPUTS

    for place, axis in sorted(enumerate(axes), key=lambda each: not each[1].untouched):
        while isinstance(axis, Sliding) and is_too_large(axis, sizes[place]):
            sizes[place] = -(-sizes[place] // 2)
    return sizes


def _part(axis: WindowAxis, outputs: range, has_border: bool) -> tuple[WindowAxis, range]:
    """A part that reaches a border keeps the whole axis, which may be copied from anywhere."""
    if has_border and isinstance(axis, Sliding):
        whole = axis._replace(outputs=len(outputs), low=axis.low - outputs.start * axis.stride)
        if not whole.full:
            return whole, range(axis.size)
    return axis.part(outputs)


def cut(
    axes: Sequence[WindowAxis],
    sizes: Sequence[int],
    steps_of: Callable[[tuple[WindowAxis, ...]], list[Step]],
    has_border: bool,
) -> list[Tile]:
    if all(size == axis.outputs for axis, size in zip(axes, sizes, strict=True)):
        return [Tile(steps_of(tuple(axes)))]
    along = []
    for axis, size in zip(axes, sizes, strict=True):
        ranges = (range(first, min(first + size, axis.outputs)) for first in range(0, axis.outputs, size))
        along.append([(*_part(axis, outputs, has_border), outputs) for outputs in ranges])
    tiles = []
    for pieces in itertools.product(*along):
        parts, *sides = zip(*pieces, strict=True)
        inputs, outputs = (tuple(slice(each.start, each.stop) for each in side) for side in sides)
        tiles.append(Tile(steps_of(parts), inputs, outputs))
    return tiles
