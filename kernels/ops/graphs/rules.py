"""The gradient rules of `aggregate` and `edge_dot`.

A weighted sum along edges, dotted with one row for each target, is linear in the sources' rows, the weights and the
targets' rows. Its partial derivatives are the sum along the reversed edges, the edges' dots, and the sum itself.
"""

from collections.abc import Sequence

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.kinds import constant, spec_of
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dispatch.gradients import Multilinear
from adjoint_kernels.dtypes import BOOL, INT64, DType
from adjoint_kernels.ops.bags.rules import Bilinear, Weighted
from adjoint_kernels.ops.indexing.rules import count_terms, divided, widen
from adjoint_kernels.primitives.geometry import Array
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


class EdgeDerivative(Weighted[EdgeReduce], of=EdgeReduce):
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

    def per_edge(self, rows: Array) -> Array:
        """Each target's row, divided by the number of its edges that are not dropped."""
        source, target = (end._replace(table=end.limits) for end in self.operation.edges[:2])
        sources, targets = _ends(self.operation.edges, self.given)
        if source.mode == "drop":
            counting = EdgeReduce(Edges(source, target), "sum", BOOL, INT64)
            counts = apply(counting, constant(np.ones((), BOOL), rows), *sources, *targets)
        else:
            counts = count_terms(target, *targets)
        return divided(rows, counts.reshape(target.table + (1,) * (rows.ndim - 1)))


class EdgeDotsDerivative(Bilinear[EdgeDots], Multilinear[EdgeDots], of=EdgeDots):
    def gradient(self, place: int, cotangent: Array) -> Array:
        (edges, (first, second), _), (a, *_, b) = self.operation, self.given
        source, target = _ends(edges, self.given)
        if place == 0:
            return _sums(edges.reversed(), b, (*target, *source), [cotangent], first)
        return _sums(edges, a, (*source, *target), [cotangent], second)
