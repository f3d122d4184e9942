"""The gradient rules of embedding bags.

A weighted bag sum, dotted with one row per bag, is linear in each of the table, the weights and those rows. Its
three partial derivatives are `BagScatter`, `BagDots` and `BagReduce`, so each one's gradients are the other two.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.indices import resolve_index
from adjoint_kernels.arrays.kinds import cast, constant, namespace, spec_of
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dispatch.gradients import Derivative, Differentiated, by_linearity, total
from adjoint_kernels.dtypes import BOOL, INT64, DType
from adjoint_kernels.lazy import cached_property
from adjoint_kernels.ops.indexing.rules import add_up, divided, read, widen
from adjoint_kernels.primitives import BagDots, BagReduce, BagScatter
from adjoint_kernels.primitives.geometry import Along, Array, Bags, Rows
from adjoint_kernels.primitives.graphs import EdgeReduce, Edges
from adjoint_kernels.reducers import REDUCERS

OfRows = TypeVar("OfRows", bound=BagReduce | EdgeReduce)


def per_member(bags: Bags, rows: Array, *indices: Array) -> Array:
    """Each bag's row, divided by the number of its indices that are not dropped."""
    if bags.mode == "drop":
        ones = constant(np.ones((), BOOL), rows)
        return divided(rows, apply(BagReduce(bags._replace(width=1), "sum", BOOL, INT64), ones, *indices))
    if bags.offsets_dtype is None:
        return rows / max(bags.index_shape[1], 1)
    starts, end = cast(indices[-1], INT64), constant(np.full(1, bags.members), rows)
    return divided(rows, (namespace(rows).concatenate([starts[1:], end])[: bags.bags] - starts)[:, None])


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


class Bilinear(Derivative[Differentiated]):
    """For an operation that is linear in each operand that has a tangent."""

    def tangent(self, tangents: Sequence[Array]) -> Array:
        operation: Any = self.operation
        if sum(tangent is not None for tangent in tangents) > 1:
            operation = operation._replace(dtype=dtypes.working(operation.dtype))
        return by_linearity([operation] * len(tangents), self.given, tangents)


class Weighted(Bilinear[OfRows]):
    """What the rules of bags and of edges share."""

    @classmethod
    def specialised(cls, operation: OfRows) -> type[Derivative[Any]]:
        return {"linear": cls, "selection": Extremes}[str(REDUCERS[operation.reducer].gradient)]

    @classmethod
    def ignores(cls, operation: OfRows, places: Sequence[int]) -> Iterable[int]:
        """The gradient of the table reads only the weights, and the reverse."""
        weights = len(operation.operands) - 1 if operation.weighted else None
        return [own for own, other in ((0, weights), (weights, 0)) if own is not None and other not in places]


class BagDerivative(Weighted[BagReduce], of=BagReduce):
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


class BagScatterDerivative(Bilinear[BagScatter], of=BagScatter):
    def gradient(self, place: int, cotangent: Array) -> Array:
        bags, (rows, *members) = self.operation.bags, self.given
        if place == 0:
            return _bag_sums(bags, cotangent, members, self.operation.source)
        return _dots(bags, cotangent, members[:-1], rows)


class BagDotsDerivative(Bilinear[BagDots], of=BagDots):
    def gradient(self, place: int, cotangent: Array) -> Array:
        bags, (table, *indices, rows) = self.operation.bags, self.given
        if place == 0:
            return _spread(bags, rows, [*indices, cotangent], self.operation.sources[0])
        return _bag_sums(bags, table, [*indices, cotangent], self.operation.dtype)


class Extremes(Weighted[BagReduce | EdgeReduce]):
    """Each value of a maximum or minimum is one element of the table, times one weight."""

    @classmethod
    def recording(cls, operation: BagReduce | EdgeReduce) -> BagReduce | EdgeReduce:
        return operation._replace(returns="both")

    @cached_property
    def edges(self) -> Edges:
        """A bag's members are edges that lead to it."""
        if isinstance(self.operation, EdgeReduce):
            return self.operation.edges
        bags = self.operation.bags
        members = bags.lookup._replace(index_shape=(bags.members,))
        return Edges(members, members._replace(table=(bags.bags, bags.width)))

    @cached_property
    def in_table(self) -> tuple[Along, Array]:
        """The lookup of each winner in the table, and its index."""
        source, target, _ = self.edges
        rows = self.given[1].reshape(source.index_shape)
        if source.mode in ("wrap", "clip"):
            rows = resolve_index(rows, source.table[0], source.mode)
        # There is one for each value of the result, so they are kept narrow. An edge that is dropped never wins.
        dtype = dtypes.for_index(source.table[0])
        # Where there is no winner its position is -1, which wraps to this row that is dropped.
        rows = namespace(rows).concatenate([cast(rows, dtype), constant(np.full(1, -1, dtype), rows)])
        winners = read(Rows(spec_of(rows).shape, (0,), target.table, (INT64,), "wrap"), rows, self.outputs[1])
        return Along(source.table, (0,), target.table, dtype, "drop"), winners

    @cached_property
    def in_weights(self) -> tuple[Along, Array]:
        """The lookup of each winner's weight, and its index. Both have an axis for heads and one for width."""
        table = (self.edges.shape[0], math.prod(self.edges.shape[1:]), 1)
        shape = (self.edges.target.table[0], table[1], self.edges.head_width)
        return Along(table, (0, 2), shape, INT64, "skip", trusted=True), self.outputs[1].reshape(shape)

    def winning(self, weights: Array) -> Array:
        lookup, positions = self.in_weights
        return widen(read(lookup, weights.reshape(lookup.table), positions)).reshape(self.edges.target.table)

    def times_weights(self, values: Array) -> Array:
        return widen(values) * self.winning(self.operands[-1]) if self.operation.weighted else values

    def times_table(self, values: Array) -> Array:
        lookup, rows = self.in_table
        return widen(values) * widen(read(lookup, self.given[0], rows))

    def gradient(self, place: int, cotangent: Array) -> Array:
        if place == 0:
            lookup, rows = self.in_table
            return add_up(lookup, self.times_weights(cotangent), rows)
        lookup, positions = self.in_weights
        gradient = add_up(lookup, self.times_table(cotangent).reshape(lookup.shape), positions)
        return gradient.reshape(self.operation.operands[-1].shape)

    def tangent(self, tangents: Sequence[Array | None]) -> Array:
        lookup, rows = self.in_table
        parts = [] if tangents[0] is None else [self.times_weights(read(lookup, tangents[0], rows))]
        parts += [] if tangents[-1] is None else [self.times_table(self.winning(tangents[-1]))]
        return total(parts)
