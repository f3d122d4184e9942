"""The gradient rules of `aggregate` and `edge_dot`.

A weighted sum along edges, dotted with one row for each target, is linear in the sources' rows, the weights and the
targets' rows. Its partial derivatives are the sum along the reversed edges, the edges' dots, and the sum itself.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.kinds import cast, constant, namespace, only, spec_of
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dispatch.gradients import Derivative
from adjoint_kernels.dtypes import BOOL, INT64, DType
from adjoint_kernels.lazy import cached_property
from adjoint_kernels.ops.bags.rules import bilinear, unread
from adjoint_kernels.ops.indexing.rules import add_up, count_terms, read, widen
from adjoint_kernels.primitives.geometry import Along, Array, Rows
from adjoint_kernels.primitives.graphs import EdgeDots, EdgeReduce, Edges
from adjoint_kernels.reducers import REDUCERS


def _ends(edges: Edges, operands: Sequence[Array]) -> tuple[Sequence[Array], Sequence[Array]]:
    """The arrays of the source's lookup, and those of the target's."""
    middle = 1 + len(edges.source.indices)
    return operands[1:middle], operands[middle : middle + len(edges.target.indices)]


def _sums(edges: Edges, x: Array, indices: Sequence[Array], weights: Sequence[Array], dtype: DType) -> Array:
    """`weights` has one array or none."""
    dtype = dtypes.promote(dtype, *(spec_of(each).dtype for each in weights))
    return apply(EdgeReduce(edges, "sum", spec_of(x).dtype, dtype, bool(weights)), x, *indices, *weights)


class EdgeDerivative(Derivative[EdgeReduce], of=EdgeReduce):
    @classmethod
    def specialised(cls, operation: EdgeReduce) -> type[Derivative[EdgeReduce]]:
        return {"linear": cls, "selection": _Selected}[str(REDUCERS[operation.reducer].gradient)]

    @classmethod
    def ignores(cls, operation: EdgeReduce, places: Sequence[int]) -> Iterable[int]:
        return unread(operation, places)

    def gradients(self, places: Sequence[int], cotangent: Array) -> Sequence[Array]:
        reduction, x = self.operation, self.given[0]
        edges, weights = reduction.edges, self.given[-1:] if reduction.weighted else ()
        source, target = _ends(edges, self.given)
        if REDUCERS[reduction.reducer].divides:
            cotangent = self.per_edge(widen(cotangent))
        dots = EdgeDots(edges, (reduction.source, spec_of(cotangent).dtype), reduction.dtype)
        return [
            apply(dots, x, *source, *target, cotangent)
            if place
            else _sums(edges.reversed(), cotangent, (*target, *source), weights, reduction.source)
            for place in places
        ]

    def tangent(self, tangents: Sequence[Array]) -> Array:
        return bilinear(self.operation, self.given, tangents)

    def per_edge(self, rows: Array) -> Array:
        """Each target's row, divided by the number of its edges that are not dropped."""
        source, target = (end._replace(table=end.limits) for end in self.operation.edges[:2])
        sources, targets = _ends(self.operation.edges, self.given)
        if source.mode == "drop":
            counting = EdgeReduce(Edges(source, target), "sum", BOOL, INT64)
            counts = apply(counting, constant(np.ones((), BOOL), rows), *sources, *targets)
        else:
            counts = count_terms(target, *targets)
        counts = cast(namespace(rows).where(counts > 0, counts, 1), spec_of(rows).dtype)
        return rows / counts.reshape(target.table + (1,) * (rows.ndim - 1))


class EdgeDotsDerivative(Derivative[EdgeDots], of=EdgeDots):
    @classmethod
    def ignores(cls, operation: EdgeDots, places: Sequence[int]) -> Iterable[int]:
        return places if len(places) == 1 else ()

    def gradient(self, place: int, cotangent: Array) -> Array:
        (edges, (first, second), _), (a, *_, b) = self.operation, self.given
        source, target = _ends(edges, self.given)
        if place == 0:
            return _sums(edges.reversed(), b, (*target, *source), [cotangent], first)
        return _sums(edges, a, (*source, *target), [cotangent], second)

    def tangent(self, tangents: Sequence[Array]) -> Array:
        return bilinear(self.operation, self.given, tangents)


class _Selected(Derivative[EdgeReduce]):
    """Each value of a maximum or minimum is one element of `x`, times one weight."""

    @classmethod
    def recording(cls, operation: EdgeReduce) -> EdgeReduce:
        return operation._replace(returns="both")

    @classmethod
    def ignores(cls, operation: EdgeReduce, places: Sequence[int]) -> Iterable[int]:
        return unread(operation, places)

    @cached_property
    def in_x(self) -> tuple[Along, Array]:
        """The lookup of each winner in `x`, and its index. A target with no edge has none, and needs a mask."""
        source, target, _ = self.operation.edges
        winners = Rows(source.index_shape, (0,), target.table, (INT64,), "skip", trusted=True)
        mode = source.mode if source.mode in ("wrap", "clip") and source.table[0] else "drop"
        lookup = Along(source.table, (0,), target.table, source.index_dtypes[0], mode)
        return lookup, read(winners, self.given[1], self.outputs[1])

    @cached_property
    def in_weights(self) -> tuple[Along, Array]:
        """The lookup of each winner's weight, and its index. Both have an axis for heads and one for width."""
        edges = self.operation.edges
        table = (edges.shape[0], math.prod(edges.shape[1:]), 1)
        shape = (edges.target.table[0], table[1], edges.head_width)
        return Along(table, (0, 2), shape, INT64, "skip", trusted=True), self.outputs[1].reshape(shape)

    def winning(self, weights: Array) -> Array:
        lookup, positions = self.in_weights
        return widen(read(lookup, weights.reshape(lookup.table), positions)).reshape(self.operation.edges.target.table)

    def times_weights(self, values: Array) -> Array:
        return widen(values) * self.winning(self.operands[-1]) if self.operation.weighted else values

    def times_x(self, values: Array) -> Array:
        lookup, sources = self.in_x
        return widen(values) * widen(read(lookup, self.given[0], sources))

    def gradient(self, place: int, cotangent: Array) -> Array:
        if place == 0:
            lookup, sources = self.in_x
            return add_up(lookup, only(self.outputs[1] >= 0, self.times_weights(cotangent)), sources)
        lookup, positions = self.in_weights
        return add_up(lookup, self.times_x(cotangent).reshape(lookup.shape), positions).reshape(
            self.operation.edges.shape
        )

    def tangent(self, tangents: Sequence[Array | None]) -> Array:
        lookup, sources = self.in_x
        parts = [] if tangents[0] is None else [self.times_weights(read(lookup, tangents[0], sources))]
        parts += [] if tangents[-1] is None else [self.times_x(self.winning(tangents[-1]))]
        return only(self.outputs[1] >= 0, sum(parts[1:], parts[0]))
