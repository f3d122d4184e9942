"""The steps that give a `Reducer` a border, a footprint or a `min_count`, and the one for an empty result."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from adjoint_kernels.arrays.kinds import constant, namespace, only, spec_of
from adjoint_kernels.dtypes import INT64, Scalar
from adjoint_kernels.ops.reducer.steps import Arrays, Monoid, Prepend, Spread, Step, Take, halving
from adjoint_kernels.ops.windows.counts import term_counts
from adjoint_kernels.primitives import WindowReduce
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


class Require(NamedTuple):
    """NaN in the place of each window that has fewer than `least` terms."""

    window: WindowReduce
    least: int

    def has_enough(self, x: Arrays) -> Array:
        return term_counts(self.window, x[0], INT64) >= self.least

    def forward(self, x: Arrays) -> Arrays:
        kept = self.has_enough(x)
        return tuple(namespace(a).where(kept, a, constant(np.asarray(np.nan, spec_of(a).dtype), a)) for a in x)

    def push(self, x: Arrays, tangent: Arrays) -> Arrays:
        kept = self.has_enough(x)
        return tuple(only(kept, array) for array in tangent)

    def pull(self, x: Arrays, cotangent: Arrays) -> Arrays:
        return self.push(x, cotangent)


class Nothing(NamedTuple):
    """An empty result, without a list of the windows along its other axes. Autograd can still trace it to `x`."""

    shape: Shape

    def forward(self, x: Arrays) -> Arrays:
        return tuple(array[:0].reshape(self.shape) for array in x)

    def push(self, x: Arrays, tangent: Arrays) -> Arrays:
        return self.forward(tangent)

    def pull(self, x: Arrays, cotangent: Arrays) -> Arrays:
        return tuple(namespace(array).zeros_like(array) for array in x)
