"""`segment_softmax`, and its gradient rule."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import PerAxis, check_size, flag, operand
from adjoint_kernels.arrays.kinds import Resident, kind_of, namespace, only
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dispatch.gradients import Derivative
from adjoint_kernels.op import Call, op
from adjoint_kernels.ops.indexing.lookups import segments
from adjoint_kernels.ops.indexing.rules import add_up, read, widen
from adjoint_kernels.primitives import AxisReduce
from adjoint_kernels.primitives.geometry import Array
from adjoint_kernels.primitives.graphs import SegmentSoftmax


@op
def segment_softmax(
    data: Array,
    index: Any,
    size: PerAxis,
    *,
    axis: SupportsIndex = 0,
    log: bool = False,
    mode: str = "raise",
    out: Array | None = None,
) -> Call:
    """The softmax of `data` within each segment, or with `log` its logarithm. The arguments are those of `segment_sum`.

    A term that is dropped, or whose segment has only -inf, gives 0 (or -inf with `log`) and passes no gradient.

    >>> segment_softmax([0.0, 5.0, np.log(3)], [1, 0, 1], 2)
    array([0.25, 1.  , 0.75])
    """
    terms = operand("data", data)
    lookup, indices = segments(terms, index, size, axis, mode)
    check_size("the totals of the segments", lookup.table, dtypes.FLOAT64)
    softmax = SegmentSoftmax(lookup, terms.dtype, dtypes.for_mean(terms.dtype), flag("log", log))
    return Call(softmax, (terms, *indices), out)


class SoftmaxDerivative(Derivative[SegmentSoftmax], of=SegmentSoftmax):
    """Arrays that nothing traces take the fused gradient. Others take its formula, to differentiate it again."""

    def __init__(
        self, operation: SegmentSoftmax, operands: Sequence[Array], outputs: Sequence[Array] | None = None
    ) -> None:
        super().__init__(operation, operands, outputs)
        shape, dtype = operation.results[0]
        if not self.reads_result(operation):
            self.kept = apply(operation._replace(dtype=dtypes.working(dtype)), *operands)
        elif outputs is None:  # the result goes to a caller that is free to change it
            self.kept = apply(AxisReduce(shape, (), "sum", dtype, dtype), self.outputs[0])
        else:
            self.kept = outputs[0]

    @classmethod
    def reads_result(cls, operation: SegmentSoftmax) -> bool:
        """A half type's is too coarse, so it is computed again."""
        return operation.dtype == dtypes.working(operation.dtype)

    @classmethod
    def ignores(cls, operation: SegmentSoftmax, places: Sequence[int]) -> Iterable[int]:
        return (0,) if cls.reads_result(operation) else ()

    def gradient(self, place: int, cotangent: Array) -> Array:
        softmax, result, cotangent = self.operation, self.kept, widen(cotangent)
        if isinstance(kind_of(result), Resident):
            return apply(softmax._replace(source=result.dtype, backward=True), result, *self.given[1:], cotangent)
        if softmax.log:
            weights, live = self.weights()
            return only(live, cotangent - weights * self.of_own_segment(cotangent))
        return only(result != 0, result * (cotangent - self.of_own_segment(only(result != 0, result * cotangent))))

    def tangent(self, tangents: Sequence[Array]) -> Array:
        if not self.operation.log:  # its Jacobian is symmetric
            return self.gradient(0, tangents[0])
        (weights, live), tangent = self.weights(), widen(tangents[0])
        return only(live, tangent - self.of_own_segment(only(weights != 0, weights * tangent)))

    def weights(self) -> tuple[Array, Array]:
        """The softmax itself, given its logarithm, and which terms pass a gradient."""
        logs = self.kept
        weights = only(logs != -math.inf, namespace(logs).exp(logs))
        return weights, self.of_own_segment(weights) != 0

    def of_own_segment(self, terms: Array) -> Array:
        """For each term, the sum over its segment."""
        lookup, indices = self.operation.lookup, self.given[1:]
        return read(lookup, add_up(lookup, terms, *indices), *indices)
