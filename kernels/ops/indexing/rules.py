"""The gradient rules of gathers, scatters and segment reductions."""

import math
from collections.abc import Iterable, Sequence
from typing import ClassVar

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.kinds import cast, constant, only, spec_of
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dispatch.gradients import Derivative, total
from adjoint_kernels.dtypes import BOOL, INT64
from adjoint_kernels.lazy import cached_property
from adjoint_kernels.ops.moments.rules import OfMoments
from adjoint_kernels.primitives import BagReduce, Gather, Scatter
from adjoint_kernels.primitives.geometry import Along, Array, Bags, Lookup, Rows, Shape
from adjoint_kernels.reducers import REDUCERS

_MANY_VALUES, _ROW_VALUES = 2**16, 32  # NumPy takes as long to start a row as to divide so many values


def read(lookup: Lookup, table: Array, *indices: Array) -> Array:
    return apply(Gather(lookup, spec_of(table).dtype), table, *indices)


def add_up(lookup: Lookup, terms: Array, *indices: Array) -> Array:
    """The transpose of `read`."""
    dtype = spec_of(terms).dtype
    return apply(Scatter(lookup, "sum", dtype, dtype), *indices, terms)


def widen(array: Array) -> Array:
    return cast(array, dtypes.working(spec_of(array).dtype))


def divided(values: Array, counts: Array) -> Array:
    """Floats divided by integers that broadcast against them, or by 1 in the place of 0."""
    shape, dtype = spec_of(values)
    divisors = cast(counts + (counts == 0), dtype)
    is_by_row = len(shape) > 1 and counts.shape == (shape[0], *[1] * (len(shape) - 1))
    if (
        type(values) is not np.ndarray
        or not is_by_row
        or values.size + _ROW_VALUES * len(values) < _MANY_VALUES
        or not values.size
    ):
        return values / divisors
    # As bags of one weighted row each, for the sake of the kernel's threads and pooled memory.
    count, width = len(values), values.size // len(values)
    scaling = BagReduce(Bags(count, width, count, (count, 1), INT64, None, "raise"), "sum", dtype, dtype, True)
    return apply(
        scaling, values.reshape(count, width), np.arange(count)[:, None], 1 / divisors.reshape(count, 1)
    ).reshape(shape)


def _bare(lookup: Lookup) -> tuple[Lookup, Shape]:
    """The lookup without the axes that every index treats alike, and ones for those that came after it."""
    if isinstance(lookup, Along):
        return lookup, ()
    after = (1,) * (len(lookup.table) - lookup.axes[-1] - 1)
    return lookup._replace(table=lookup.limits, axes=tuple(range(len(lookup.axes)))), after


def count_terms(lookup: Lookup, *indices: Array) -> Array:
    """How many terms the lookup sends to each slot. It broadcasts against the table."""
    bare, after = _bare(lookup)
    if isinstance(lookup, Rows) and (lookup.grouped or lookup.ranged):
        starts = indices[-1].clip(None, *lookup.index_shape) if lookup.ranged else indices[-1]
        counts = cast(starts[1:] - starts[:-1], INT64)
    else:
        counts = apply(Scatter(bare, "sum", BOOL, INT64), *indices, constant(np.ones((), BOOL), indices[0]))
    return counts.reshape(bare.table + after)


def terms_of(segments: Scatter, operands: Sequence[Array]) -> Array:
    """The same for a scatter with no target, where a NaN that is passed over is no term."""
    reducer, lookup = REDUCERS[segments.reducer], segments.lookup
    indices, (first, *others) = operands[: -reducer.arrays], operands[-reducer.arrays :]
    if not reducer.skips_nan:
        return count_terms(lookup, *indices)
    if others:
        return apply(Scatter(lookup, "sum", BOOL, INT64), *indices, (first == first) & (others[0] == others[0]))
    return apply(Scatter(lookup, "count", segments.source, INT64), *operands)


def _kind_of_gradient(scatter: Scatter) -> str:
    reducer = REDUCERS[scatter.reducer]
    if reducer.gradient == "quantile" and scatter.statistic.reads_one_term:
        return "selection"
    if reducer.gradient == "linear" and reducer.skips_nan:
        return "linear, but for NaN"
    return "replacement" if reducer.combine == "replace" else str(reducer.gradient)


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

    by_kind: ClassVar[dict[str, type["ScatterDerivative"]]] = {}

    def __init_subclass__(cls, kind: str) -> None:
        super().__init_subclass__()
        ScatterDerivative.by_kind[kind] = cls

    @classmethod
    def specialised(cls, operation: Scatter) -> type[Derivative[Scatter]]:
        if REDUCERS[operation.reducer].is_moment:
            return OfMoments
        return cls.by_kind[_kind_of_gradient(operation)] if REDUCERS[operation.reducer].gradient else cls

    @classmethod
    def ignores(cls, operation: Scatter, places: Sequence[int]) -> Iterable[int]:
        if _kind_of_gradient(operation) not in ("linear", "replacement", "selection"):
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
        return total(parts)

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
        return _bare(self.operation.lookup)

    @cached_property
    def counts(self) -> Array:
        """How many updates each slot has. It broadcasts against the result."""
        return count_terms(self.operation.lookup, *self.indices)

    @cached_property
    def terms(self) -> Array:
        return terms_of(self.operation, self.given)

    @cached_property
    def slots(self) -> Array:
        """A number for each update's slot, and 0 for one that is dropped. It broadcasts against the updates."""
        lookup, after = self.bare
        numbers = constant(np.arange(1, math.prod(lookup.table) + 1).reshape(lookup.table), self.given[-1])
        return read(lookup, numbers, *self.indices).reshape(lookup.shape + after)


class _Summed(ScatterDerivative, kind="linear"):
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
        return divided(widen(cotangent), self.counts + 1 if self.operation.include_self else self.counts)


class _Replaced(_Summed, kind="replacement"):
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


class Selected(ScatterDerivative, kind="selection"):
    """A result that is one of its terms is a lookup of the positions that the forward pass found."""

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
