"""The primitives on graphs. The rules at the top of this package hold for them too."""

import math
from typing import Literal, NamedTuple

from adjoint_kernels.dtypes import INT64, DType
from adjoint_kernels.primitives.geometry import Rows, Shape, Spec


class Edges(NamedTuple):
    """Edge `e` leads from row `source[e]` of one table to row `target[e]` of another. It is dropped if either end is.

    Each lookup has one flat index, on axis 0. The rows of both tables have the same shape. Its first `head_axes` axes
    number the heads, which each have their own weight or dot product; the others are a head's width.
    """

    source: Rows
    target: Rows
    head_axes: int = 0

    @property
    def shape(self) -> Shape:
        """That of one value for each edge and head."""
        return (*self.source.index_shape, *self.source.table[1 : 1 + self.head_axes])

    @property
    def head_width(self) -> int:
        return math.prod(self.source.table[1 + self.head_axes :])

    @property
    def indices(self) -> tuple[Spec, ...]:
        return (*self.source.indices, *self.target.indices)

    def reversed(self) -> "Edges":
        return Edges(self.target, self.source, self.head_axes)


class EdgeReduce(NamedTuple):
    """`result[t, h] = reducer(weights[e, h] * x[source[e], h] for each edge e with target[e] == t)`, or 0 for none.

    Operands: `x`, `edges.indices`, and the weights if `weighted`. `reducer` is sum, mean, max or min. A position is
    the number of an edge. The transpose of a sum is the sum over `edges.reversed()`.
    """

    edges: Edges
    reducer: str
    source: DType
    dtype: DType
    weighted: bool = False
    returns: Literal["values", "both"] = "values"

    @property
    def operands(self) -> tuple[Spec, ...]:
        weights = (Spec(self.edges.shape, self.dtype),) if self.weighted else ()
        return (Spec(self.edges.source.table, self.source), *self.edges.indices, *weights)

    @property
    def results(self) -> tuple[Spec, ...]:
        values = Spec(self.edges.target.table, self.dtype)
        return (values,) if self.returns == "values" else (values, Spec(values.shape, INT64))


class EdgeDots(NamedTuple):
    """`result[e, h] = sum(a[source[e], h] * b[target[e], h])`, or 0 where the edge is dropped.

    Operands: `a`, `edges.indices`, and `b`. `sources` holds the dtypes of the first and the last. `dtype` is floating
    if either of those is, and otherwise a 64-bit integer.
    """

    edges: Edges
    sources: tuple[DType, DType]
    dtype: DType

    @property
    def operands(self) -> tuple[Spec, ...]:
        source, target, _ = self.edges
        return (Spec(source.table, self.sources[0]), *self.edges.indices, Spec(target.table, self.sources[1]))

    @property
    def results(self) -> tuple[Spec, ...]:
        return (Spec(self.edges.shape, self.dtype),)


class SegmentSoftmax(NamedTuple):
    """The softmax, or its logarithm, among the terms that the lookup sends to each slot. `dtype` is floating.

    Operands: the terms, then the indices. A term that is dropped, or whose slot has only -inf, gives 0, or -inf with
    `log`. A slot that has a NaN or +inf gives NaN throughout.

    With `backward` it is the gradient. The first operand is then the forward result `y`, and the last a cotangent `g`.
    With sums over each slot, the result is `y * (g - sum(y * g))`, where `g` is not read if `y` is 0; or with `log`,
    `g - exp(y) * sum(g)`. It is 0 for a term that is dropped, and with `log` in a slot whose `y` are all -inf.
    """

    lookup: Rows
    source: DType
    dtype: DType
    log: bool = False
    backward: bool = False

    @property
    def operands(self) -> tuple[Spec, ...]:
        terms = Spec(self.lookup.shape, self.source)
        return (terms, *self.lookup.indices, *[terms] * self.backward)

    @property
    def results(self) -> tuple[Spec, ...]:
        return (Spec(self.lookup.shape, self.dtype),)
