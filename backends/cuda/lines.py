"""The lines along one axis of some arrays, and the tiles of them that blocks take."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from adjoint_kernels.backends.cuda.arguments import Fields, Pointer
from adjoint_kernels.backends.cuda.catalogue import THREADS, WARP
from adjoint_kernels.backends.cuda.program import SECTOR, Program, cover, extents, walk
from adjoint_kernels.plugin import Layout, Shape, Spec


class Placed(NamedTuple):
    """An operand, a result or an array in scratch memory."""

    values: Pointer
    layout: Layout


def operands_of(program: Program) -> list[Placed]:
    return [Placed(Pointer(place), layout) for place, layout in enumerate(program.task.operands)]


def result_of(program: Program) -> Placed:
    return Placed(program.result(), program.task.results[0])


def scratch_array(program: Program, spec: Spec, order: Shape) -> Placed:
    layout = Layout.dense(spec, order)
    return Placed(program.scratch(layout.size, spec.dtype.itemsize), layout)


def enclosing_power(count: int) -> int:
    """The least power of two that is no less. Sizes that a variant is compiled for are rounded so, to have few."""
    return 1 << (max(count, 1) - 1).bit_length()


class Lines(NamedTuple):
    """Along `axis` of one to three arrays of one shape. Their results are dense, with the axes nested in `order`."""

    layouts: Sequence[Layout]
    axis: int
    order: Shape

    @property
    def steps(self) -> int:
        return self.layouts[0].shape[self.axis]

    @property
    def number(self) -> int:
        return math.prod(size for axis, size in enumerate(self.layouts[0].shape) if axis != self.axis)

    @property
    def inner(self) -> int:
        """How many lie side by side in the results."""
        return math.prod(self.layouts[0].shape[axis] for axis in self.order[self.order.index(self.axis) + 1 :])

    @property
    def fields(self) -> Fields:
        strides, others = [each.strides for each in self.layouts], [axis for axis in self.order if axis != self.axis]
        starts = walk(extents(self.layouts[0].shape, *strides, order=others))
        steps = {"steps": self.steps, "strides": [each[self.axis] for each in strides]}
        return {**steps, "count": self.number, "inner": self.inner, "walk": starts}


class Strips(NamedTuple):
    side: int
    lanes: int
    run: int
    width: int
    across: int
    tiles: int

    @staticmethod
    def of(lines: Lines, run: int, most_width: int = THREADS) -> "Strips":
        """As many lanes as a line has runs for, and then as many lines as there are threads for."""
        side = min(lines.inner, WARP)
        wanted = max(cover(lines.steps, run), min(lines.steps, cover(SECTOR, side)))
        lanes = min(enclosing_power(wanted), THREADS // side)
        room = min(THREADS // lanes, most_width)
        side = room if lines.inner > side else side
        width = room // side * side
        return Strips(side, lanes, run, width, cover(lines.number, width), cover(lines.steps, lanes * run))

    @property
    def blocks(self) -> int:
        return self.across * self.tiles
