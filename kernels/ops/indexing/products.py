"""The gradient rules of scattered products, and of the logsumexp of segments."""

import math

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.kinds import namespace, only, spec_of
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dtypes import INT64
from adjoint_kernels.lazy import cached_property
from adjoint_kernels.ops.indexing.rules import ScatterDerivative, add_up, read, widen
from adjoint_kernels.primitives import Scatter
from adjoint_kernels.primitives.geometry import Along, Array, Rows


class _Multiplied(ScatterDerivative, kind="product"):
    """A term's derivative is the product of the others, found without dividing by a term that may be 0 or infinite."""

    def for_target(self, cotangent: Array) -> Array:
        scatter = self.operation
        if not scatter.include_self:
            return only(self.counts == 0, widen(cotangent))
        products = Scatter(scatter.lookup, "prod", scatter.source, dtypes.working(scatter.dtype), 1)
        return widen(cotangent) * apply(products, *self.indices, self.given[-1])

    def for_updates(self, cotangent: Array) -> Array:
        return widen(self.read(cotangent)) * self.others

    def from_updates(self, tangent: Array) -> Array:
        return self.add_up(widen(tangent) * self.others)

    @cached_property
    def others(self) -> Array:
        lookup, xp = self.operation.lookup, namespace(self.given[-1])
        terms = xp.where(self.slots > 0, widen(self.operands[-1]), 1)
        count = math.prod(self.slots.shape)
        if isinstance(lookup, Along):
            shape, longest = (1, count, 1), math.prod(lookup.shape[axis] for axis in lookup.axes)
        else:
            before, after = lookup.table[: lookup.axes[0]], lookup.table[lookup.axes[-1] + 1 :]
            shape, longest = (math.prod(before), count, math.prod(after)), count
        if xp is np:  # other kinds cannot branch on values, and the further doublings multiply by 1
            longest = int(self.counts.max(initial=0))
        others = _products_of_others(terms.reshape(shape), self.slots.reshape((count,)), longest).reshape(lookup.shape)
        return others * widen(self.read(self.operands[0])) if self.operation.include_self else others


def _products_of_others(terms: Array, slots: Array, longest: int) -> Array:
    """Along axis 1, the product of the other terms of the same slot, of which there are fewer than `longest`.

    Sorted by slot, it is the product of those before and of those after, and both are scans by doubling.
    """
    xp = namespace(terms)
    order = xp.argsort(slots)
    sorting = Rows(tuple(terms.shape), (1,), tuple(slots.shape), (INT64,), "clip")
    terms, slots = read(sorting, terms, order), slots[order][:, None]

    def neighbours(earlier: Array, later: Array, distance: int) -> tuple[Array, Array]:
        same, ones = slots[distance:] == slots[:-distance], xp.ones_like(terms[:, :distance])
        return (
            xp.concatenate([ones, xp.where(same, earlier[:, :-distance], 1)], axis=1),
            xp.concatenate([xp.where(same, later[:, distance:], 1), ones], axis=1),
        )

    before, after = neighbours(terms, terms, 1)
    for doubling in range(max(longest - 2, 0).bit_length()):
        earlier, later = neighbours(before, after, 2**doubling)
        before, after = before * earlier, after * later
    return add_up(sorting, before * after, order)


class _Softened(ScatterDerivative, kind="softmax"):
    """A logsumexp, which only segments offer, weighs its terms by their softmax."""

    def for_updates(self, cotangent: Array) -> Array:
        live, weights = self.softmax
        return only(live, widen(self.read(cotangent)) * weights)

    def from_updates(self, tangent: Array) -> Array:
        live, weights = self.softmax
        return self.add_up(only(live, widen(tangent) * weights))

    @cached_property
    def softmax(self) -> tuple[Array, Array]:
        """Which terms count, and their weights. These start from the maxima: the result is rounded too coarsely."""
        terms = widen(self.operands[-1])
        xp, wide = namespace(terms), spec_of(terms).dtype
        live = (self.slots > 0) & (terms != -math.inf)
        top = self.read(apply(Scatter(self.operation.lookup, "max", wide, wide), *self.indices, terms))
        powers = only(live, xp.exp(only(live & ~(xp.isinf(terms) & (terms == top)), terms - top)))
        return live, powers / xp.where(live, self.read(self.add_up(powers)), 1)
