"""The steps that give a `Reducer` a border or a footprint."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from adjoint_kernels.arrays.kinds import namespace
from adjoint_kernels.dtypes import Scalar
from adjoint_kernels.ops.reducer.steps import Arrays, Monoid, Prepend, Spread, Step, Take, halving
from adjoint_kernels.primitives.borders import Border
from adjoint_kernels.primitives.geometry import Array, Shape, WindowAxis


def border_steps(axes: Sequence[Any], borders: Sequence[Border]) -> tuple[list[Step], tuple[WindowAxis, ...]]:
    """The steps that pad a tile, and its windows after them."""
    found: list[Step] = []
    padded = list(axes)
    for place, axis in enumerate(axes):
        if borders and not axis.full:
            sources, padded[place] = borders[0].sources(axis.reach, axis.size), axis.padded()
            found.append(Take(place, sources[sources >= 0]))
            found += [] if borders[0].copies else [Spread(place, sources >= 0, [each.value for each in borders])]
    return found, tuple(padded)


class Flatten(NamedTuple):
    """Makes these axes into one, in front. The inverse if `undoes`."""

    axes: Shape
    sizes: Shape
    undoes: bool = False

    def forward(self, x: Arrays) -> Arrays:
        xp, front = namespace(x[0]), tuple(range(len(self.axes)))
        if self.undoes:
            return tuple(xp.moveaxis(a.reshape((*self.sizes, *a.shape[1:])), front, self.axes) for a in x)
        moved = (xp.moveaxis(array, self.axes, front) for array in x)
        return tuple(array.reshape((math.prod(self.sizes), *array.shape[len(front) :])) for array in moved)

    def push(self, x: Arrays, tangent: Arrays) -> Arrays:
        return self.forward(tangent)

    def pull(self, x: Arrays, cotangent: Arrays) -> Arrays:
        return self._replace(undoes=not self.undoes).forward(cotangent)


def footprint_steps(
    axes: Sequence[Any], mask: Array, monoid: Monoid, identity: Sequence[Scalar], init: Sequence[Scalar] | None
) -> list[Step]:
    """The taps of all the windows are listed in order, so that each window is a span of that list."""
    touched = tuple(place for place, axis in enumerate(axes) if not axis.untouched)
    sizes, outputs = (tuple(getattr(axes[place], name) for place in touched) for name in ("size", "outputs"))
    taps, grid = np.nonzero(mask), np.indices(outputs).reshape(len(touched), -1, 1)
    sources: Array = 0
    is_real: Array = True
    for place, output in zip(touched, grid, strict=True):
        axis = axes[place]
        source, hole = np.divmod(output * axis.stride - axis.low + taps[place] * axis.dilation, axis.base_dilation)
        sources, is_real = sources * axis.size + source, is_real & (hole == 0) & (source >= 0) & (source < axis.size)
    counts = is_real.sum(1)
    present = counts > 0
    return [
        Flatten(touched, sizes),
        Take(0, sources[is_real]),
        *reversed(list(halving(monoid, 0, (np.cumsum(counts) - counts)[present], counts[present], 1))),
        *([Prepend(monoid, init)] if init else []),
        *([] if present.all() else [Spread(0, present, init or identity)]),
        Flatten(touched, outputs, undoes=True),
    ]
