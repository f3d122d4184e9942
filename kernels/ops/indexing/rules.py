"""The gradient rules of gathers, scatters and segment reductions."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.kinds import cast, constant, namespace, only, spec_of
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dispatch.gradients import Derivative
from adjoint_kernels.dtypes import BOOL, INT64
from adjoint_kernels.lazy import cached_property
from adjoint_kernels.primitives import Gather, Scatter
from adjoint_kernels.primitives.geometry import Along, Array, Lookup, Rows, Shape
from adjoint_kernels.reducers import REDUCERS


def read(lookup: Lookup, table: Array, *indices: Array) -> Array:
    return apply(Gather(lookup, spec_of(table).dtype), table, *indices)


def add_up(lookup: Lookup, terms: Array, *indices: Array) -> Array:
    """The transpose of `read`."""
    dtype = spec_of(terms).dtype
    return apply(Scatter(lookup, "sum", dtype, dtype), *indices, terms)


def widen(array: Array) -> Array:
    return cast(array, dtypes.working(spec_of(array).dtype))


class GatherDerivative(Derivative[Gather], of=Gather):
    @classmethod
    def ignores(cls, operation: Gather, places: Sequence[int]) -> Iterable[int]:
        return (0,)

    def gradient(self, place: int, cotangent: Array) -> Array:
        dtype = self.operation.dtype
        return apply(Scatter(self.operation.lookup, "sum", dtype, dtype), *self.given[1:], cotangent)

    def tangent(self, tangents: Sequence[Array]) -> Array:
        return apply(self.operation, tangents[0], *self.given[1:])


class ScatterDerivative(Derivative[Scatter], of=Scatter):
    """What the rules of all reducers share. Each gives the two gradients and the tangent."""

    @classmethod
    def specialised(cls, operation: Scatter) -> type[Derivative[Scatter]]:
        rules = {"linear": _Summed, "selection": _Selected, "product": _Multiplied, "softmax": _Softened}
        reducer = REDUCERS[operation.reducer]
        return _Replaced if reducer.combine == "replace" else rules[str(reducer.gradient)]

    @classmethod
    def ignores(cls, operation: Scatter, places: Sequence[int]) -> Iterable[int]:
        if REDUCERS[operation.reducer].gradient in ("product", "softmax"):
            return ()
        updates = len(operation.operands) - 1
        return (0, updates) if operation.fill is None else (updates,)

    def gradient(self, place: int, cotangent: Array) -> Array:
        return self.for_target(cotangent) if place == 0 else self.for_updates(cotangent)

    def tangent(self, tangents: Sequence[Array | None]) -> Array:
        return self.pushed(tangents[0], tangents[-1])

    def for_target(self, cotangent: Array) -> Array:
        raise NotImplementedError

    def for_updates(self, cotangent: Array) -> Array:
        raise NotImplementedError

    def pushed(self, target: Array | None, updates: Array | None) -> Array:
        """A slot depends on its own target value alone, so that part of the derivative is its own transpose."""
        parts = [] if target is None else [self.for_target(target)]
        parts += [] if updates is None else [self.from_updates(updates)]
        return sum(parts[1:], parts[0])

    def from_updates(self, tangent: Array) -> Array:
        raise NotImplementedError

    @property
    def indices(self) -> Sequence[Array]:
        return self.given[self.operation.fill is None : -1]

    def read(self, table: Array) -> Array:
        return read(self.operation.lookup, table, *self.indices)

    def add_up(self, terms: Array) -> Array:
        return add_up(self.operation.lookup, terms, *self.indices)

    @cached_property
    def bare(self) -> tuple[Lookup, Shape]:
        """The lookup without the axes that every index treats alike, and ones for those that came after it."""
        lookup = self.operation.lookup
        if isinstance(lookup, Along):
            return lookup, ()
        after = (1,) * (len(lookup.table) - lookup.axes[-1] - 1)
        return lookup._replace(table=lookup.limits, axes=tuple(range(len(lookup.axes)))), after

    @cached_property
    def counts(self) -> Array:
        """How many updates each slot has. It broadcasts against the result."""
        lookup, after = self.bare
        ones = constant(np.ones((), BOOL), self.given[-1])
        return apply(Scatter(lookup, "sum", BOOL, INT64), *self.indices, ones).reshape(lookup.table + after)

    @cached_property
    def slots(self) -> Array:
        """A number for each update's slot, and 0 for one that is dropped. It broadcasts against the updates."""
        lookup, after = self.bare
        numbers = constant(np.arange(1, math.prod(lookup.table) + 1).reshape(lookup.table), self.given[-1])
        return read(lookup, numbers, *self.indices).reshape(lookup.shape + after)


class _Summed(ScatterDerivative):
    """Sums and means are linear."""

    def for_target(self, cotangent: Array) -> Array:
        return self.shared(cotangent) if self.operation.include_self else only(self.counts == 0, cotangent)

    def for_updates(self, cotangent: Array) -> Array:
        return self.read(self.shared(cotangent))

    def pushed(self, target: Array | None, updates: Array | None) -> Array:
        scatter = self.operation._replace(returns="values")
        if updates is None:
            return self.for_target(target)
        if scatter.fill is not None:
            return apply(scatter._replace(fill=0), *self.indices, updates)
        start = constant(np.zeros((), dtypes.FLOAT32), updates) if target is None else target
        return apply(scatter, start, *self.indices, updates)

    def shared(self, cotangent: Array) -> Array:
        """What each of a slot's terms gets."""
        if not REDUCERS[self.operation.reducer].divides:
            return cotangent
        counts = cast(self.counts, wide := dtypes.working(self.operation.dtype))
        return cast(cotangent, wide) / (counts + (1 if self.operation.include_self else counts == 0))


class _Replaced(_Summed):
    """A replacement is linear too. Only the last update of a slot counts, and mostly there is just one."""

    def for_target(self, cotangent: Array) -> Array:
        zeros = constant(np.zeros((), self.operation.dtype), cotangent)
        return apply(self.operation._replace(returns="values"), cotangent, *self.indices, zeros)

    def for_updates(self, cotangent: Array) -> Array:
        lookup, after = self.bare
        count = math.prod(lookup.shape)
        if type(cotangent) is np.ndarray:  # other kinds cannot branch on values, or would wait for a GPU
            marks = apply(Scatter(lookup, "replace", BOOL, BOOL, False), *self.indices, np.asarray(True))
            if np.count_nonzero(marks) == count:
                return self.read(cotangent)
        numbers = constant(np.arange(count).reshape(lookup.shape), cotangent)
        last = apply(Scatter(lookup, "replace", INT64, INT64), *self.indices, numbers)
        return only((read(lookup, last, *self.indices) == numbers).reshape(lookup.shape + after), self.read(cotangent))


class _Selected(ScatterDerivative):
    """A maximum or minimum is a lookup of the positions that the forward pass found."""

    @classmethod
    def recording(cls, operation: Scatter) -> Scatter:
        return operation._replace(returns="both")

    @cached_property
    def winners(self) -> tuple[Along, Array]:
        """The lookup that takes the result from the updates, and its index."""
        lookup = self.operation.lookup
        if isinstance(lookup, Along):
            return Along(lookup.shape, lookup.axes, lookup.table, INT64, "skip", trusted=True), self.outputs[1]
        before, after = lookup.table[: lookup.axes[0]], lookup.table[lookup.axes[-1] + 1 :]
        updates, result = ((*before, math.prod(shape), *after) for shape in (lookup.index_shape, lookup.limits))
        return Along(updates, lookup.axes[:1], result, INT64, "skip", trusted=True), self.outputs[1].reshape(result)

    def for_target(self, cotangent: Array) -> Array:
        return only(self.outputs[1] < 0, cotangent)

    def for_updates(self, cotangent: Array) -> Array:
        lookup, dtype = self.operation.lookup, self.operation.dtype
        if isinstance(lookup, Rows) and (count := math.prod(lookup.index_shape)) <= 2 * math.prod(lookup.limits):
            # Most updates win somewhere, and reading whole rows is faster than writing single values.
            own = constant(np.arange(count).reshape(lookup.index_shape + self.bare[1]), cotangent)
            return only(self.read(self.outputs[1]) == own, self.read(cotangent))
        winners, positions = self.winners  # no update wins twice
        spread = apply(Scatter(winners, "replace", dtype, dtype), positions, cotangent.reshape(winners.shape))
        return spread.reshape(lookup.shape)

    def from_updates(self, tangent: Array) -> Array:
        winners, positions = self.winners
        return read(winners, tangent.reshape(winners.table), positions).reshape(self.operation.lookup.table)


class _Multiplied(ScatterDerivative):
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


class _Softened(ScatterDerivative):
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
