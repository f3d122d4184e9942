"""The gradient rules of embedding bags.

A weighted bag sum, dotted with one row per bag, is linear in each of the table, the weights and those rows. Its
three partial derivatives are `BagScatter`, `BagDots` and `BagReduce`, so each one's gradients are the other two.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.kinds import cast, constant, namespace, only, spec_of
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dispatch.gradients import Derivative
from adjoint_kernels.dtypes import BOOL, INT64, DType
from adjoint_kernels.lazy import cached_property
from adjoint_kernels.ops.indexing.rules import add_up, read, widen
from adjoint_kernels.primitives import BagDots, BagReduce, BagScatter, OnBags, OnEdges
from adjoint_kernels.primitives.geometry import Array, Bags, Rows
from adjoint_kernels.primitives.graphs import EdgeReduce
from adjoint_kernels.reducers import REDUCERS


def per_member(bags: Bags, rows: Array, *indices: Array) -> Array:
    """Each bag's row, divided by the number of its indices that are not dropped."""
    if bags.offsets_dtype is None and bags.mode != "drop":
        return rows / max(bags.index_shape[1], 1)
    ones = constant(np.ones((), BOOL), rows)
    counts = apply(BagReduce(bags._replace(width=1), "sum", BOOL, INT64), ones, *indices)
    return rows / cast(namespace(rows).where(counts > 0, counts, 1), spec_of(rows).dtype)


def _dots(bags: Bags, table: Array, indices: Sequence[Array], rows: Array) -> Array:
    sources = spec_of(table).dtype, spec_of(rows).dtype
    return apply(BagDots(bags, sources, dtypes.working(dtypes.promote(*sources))), table, *indices, rows)


def _bag_sums(bags: Bags, table: Array, members: Sequence[Array], dtype: DType) -> Array:
    """`members` is the indices, and any weights."""
    weighted = len(members) > len(bags.indices)
    return apply(BagReduce(bags, "sum", spec_of(table).dtype, dtype, weighted), table, *members)


def _spread(bags: Bags, rows: Array, members: Sequence[Array], dtype: DType) -> Array:
    weighted = len(members) > len(bags.indices)
    source = dtypes.promote(spec_of(rows).dtype, spec_of(members[-1] if weighted else rows).dtype)
    return apply(BagScatter(bags, source, dtype, weighted), rows, *members)


def bilinear(operation: OnBags | OnEdges, given: Sequence[Array], tangents: Sequence[Array]) -> Array:
    """The tangent of an operation that is linear in each operand that has one."""
    moved = [place for place, tangent in enumerate(tangents) if tangent is not None]
    if len(moved) > 1:
        operation = operation._replace(dtype=dtypes.working(operation.dtype))
    first, *others = (apply(operation, *given[:place], tangents[place], *given[place + 1 :]) for place in moved)
    return sum(others, first)


def unread(reduction: BagReduce | EdgeReduce, places: Sequence[int]) -> list[int]:
    """The gradient of the table reads only the weights, and the reverse."""
    weights = len(reduction.operands) - 1 if reduction.weighted else None
    return [own for own, other in ((0, weights), (weights, 0)) if own is not None and other not in places]


class BagDerivative(Derivative[BagReduce], of=BagReduce):
    @classmethod
    def specialised(cls, operation: BagReduce) -> type[Derivative[BagReduce]]:
        return {"linear": cls, "selection": _Selected}[str(REDUCERS[operation.reducer].gradient)]

    @classmethod
    def ignores(cls, operation: BagReduce, places: Sequence[int]) -> Iterable[int]:
        return unread(operation, places)

    def gradients(self, places: Sequence[int], cotangent: Array) -> Sequence[Array]:
        reduction, (table, *members) = self.operation, self.given
        bags = reduction.bags
        indices = members[: len(bags.indices)]
        if REDUCERS[reduction.reducer].divides:
            cotangent = per_member(bags, widen(cotangent), *indices)
        return [
            _dots(bags, table, indices, cotangent) if place else _spread(bags, cotangent, members, reduction.source)
            for place in places
        ]

    def tangent(self, tangents: Sequence[Array]) -> Array:
        return bilinear(self.operation, self.given, tangents)


class BagScatterDerivative(Derivative[BagScatter], of=BagScatter):
    def gradient(self, place: int, cotangent: Array) -> Array:
        bags, (rows, *members) = self.operation.bags, self.given
        if place == 0:
            return _bag_sums(bags, cotangent, members, self.operation.source)
        return _dots(bags, cotangent, members[:-1], rows)

    def tangent(self, tangents: Sequence[Array]) -> Array:
        return bilinear(self.operation, self.given, tangents)


class BagDotsDerivative(Derivative[BagDots], of=BagDots):
    def gradient(self, place: int, cotangent: Array) -> Array:
        bags, (table, *indices, rows) = self.operation.bags, self.given
        if place == 0:
            return _spread(bags, rows, [*indices, cotangent], self.operation.sources[0])
        return _bag_sums(bags, table, [*indices, cotangent], self.operation.dtype)

    def tangent(self, tangents: Sequence[Array]) -> Array:
        return bilinear(self.operation, self.given, tangents)


class _Selected(Derivative[BagReduce]):
    """Each value of a maximum or minimum is one element of the table, times one weight."""

    @classmethod
    def recording(cls, operation: BagReduce) -> BagReduce:
        return operation._replace(returns="both")

    @classmethod
    def ignores(cls, operation: BagReduce, places: Sequence[int]) -> Iterable[int]:
        return unread(operation, places)

    @cached_property
    def in_index(self) -> Rows:
        """The lookup of each winner in a flat index, by the positions."""
        bags = self.operation.bags
        return Rows((bags.members,), (0,), (bags.bags, bags.width), (INT64,), "skip", trusted=True)

    @cached_property
    def in_table(self) -> tuple[Rows, tuple[Array, Array]]:
        """The lookup of each winner in the table, and its indices. An empty bag has none, and needs a mask."""
        bags = self.operation.bags
        mode = bags.mode if bags.mode in ("wrap", "clip") and bags.size else "drop"
        lookup = Rows((bags.size, bags.width), (0, 1), (bags.bags, bags.width), (bags.index_dtype, INT64), mode)
        return lookup, (self.winning(self.given[1]), constant(np.arange(bags.width), self.given[0]))

    def winning(self, members: Array) -> Array:
        return read(self.in_index, members.reshape(self.in_index.table), self.outputs[1])

    def times_weights(self, values: Array) -> Array:
        return widen(values) * widen(self.winning(self.operands[-1])) if self.operation.weighted else values

    def times_table(self, values: Array) -> Array:
        lookup, places = self.in_table
        return widen(values) * widen(read(lookup, self.given[0], *places))

    def gradient(self, place: int, cotangent: Array) -> Array:
        positions = self.outputs[1]
        if place > 0:
            return add_up(self.in_index, self.times_table(cotangent), positions).reshape(self.given[1].shape)
        lookup, places = self.in_table
        return add_up(lookup, only(positions >= 0, self.times_weights(cotangent)), *places)

    def tangent(self, tangents: Sequence[Array | None]) -> Array:
        lookup, places = self.in_table
        parts = [] if tangents[0] is None else [self.times_weights(read(lookup, tangents[0], *places))]
        parts += [] if tangents[-1] is None else [self.times_table(self.winning(tangents[-1]))]
        return only(self.outputs[1] >= 0, sum(parts[1:], parts[0]))
