"""`recurrence`, and its gradient rule."""

from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import operand, scalar
from adjoint_kernels.arrays.kinds import Resident, cast, kind_of
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dispatch.gradients import Derivative
from adjoint_kernels.lazy import cached_property
from adjoint_kernels.op import Call, op
from adjoint_kernels.ops.indexing.lookups import broadcast
from adjoint_kernels.ops.scans.series import Along, series_arguments
from adjoint_kernels.primitives.geometry import Array
from adjoint_kernels.primitives.scans import Recurrence


@op
def recurrence(
    x: Array,
    decay: Array | float,
    axis: SupportsIndex | None = None,
    *,
    reverse: bool = False,
    by: Any = None,
    out: Array | None = None,
) -> Call:
    """`y[i] = decay[i] * y[i - 1] + x[i]` along `axis`, from `y[0] = x[0]`. The other arguments are those of `scan`.

    `decay` is a Python number, or an array that broadcasts to `x` and has a gradient too. Integers give float64.

    >>> recurrence([1.0, 0.0, 4.0], 0.5)
    array([1.  , 0.5 , 4.25])
    >>> recurrence([1.0, 0.0, 4.0], [0.5, 0.25, 0.0], reverse=True)
    array([1.5, 1. , 4. ])
    """
    terms = operand("x", x)
    series, labels = series_arguments(terms.shape, axis, reverse, by)
    if type(decay) in (bool, int, float):
        constant = scalar("decay", decay, dtypes.FLOAT64).real
        return Call(Recurrence(series, (terms.dtype,), dtypes.for_mean(terms.dtype), constant), (terms, *labels), out)
    decays = operand("decay", decay)
    if broadcast([terms.shape, decays.shape]) != terms.shape:
        raise ValueError(f"decay has shape {decays.shape}, which does not broadcast to the shape {terms.shape} of x")
    sources = terms.dtype, decays.dtype
    return Call(Recurrence(series, sources, dtypes.for_mean(dtypes.promote(*sources))), (terms, decays, *labels), out)


class RecurrenceDerivative(Derivative[Recurrence], of=Recurrence):
    """It is linear in x, and its transpose is the same recurrence run backwards.

    The form "slopes" needs no rule, since it is only run on arrays that nothing traces.
    """

    @classmethod
    def ignores(cls, operation: Recurrence, places: Sequence[int]) -> Iterable[int]:
        return () if 1 in places else (0,)

    def gradients(self, places: Sequence[int], cotangent: Array) -> Sequence[Array]:
        adjoint = self.along.transposed_recurrence(cotangent, self.decay, self.wide, self.operation.form)
        return [adjoint if place == 0 else self.for_decay(adjoint) for place in places]

    def for_decay(self, adjoint: Array) -> Array:
        forward = self.operation
        if forward.form == "leaving":
            return self.values * self.along.backwards().previous(adjoint)
        if isinstance(kind_of(adjoint), Resident):  # in one pass, which keeps and copies nothing
            slopes = Recurrence(forward.series, (*forward.sources, adjoint.dtype), self.wide, None, "slopes")
            return apply(slopes, *self.given[:2], adjoint, *self.along.labels)
        return adjoint * self.along.previous(self.values)

    def tangent(self, tangents: Sequence[Array | None]) -> Array:
        inputs, form = tangents[0], self.operation.form
        if self.operation.constant is None and tangents[1] is not None:
            change, previous = cast(tangents[1], self.wide), self.along.previous
            added = previous(change * self.values) if form == "leaving" else change * previous(self.values)
            inputs = added if inputs is None else added + cast(inputs, self.wide)
        return self.along.recurrence(inputs, self.decay, self.operation.dtype, form)

    @cached_property
    def along(self) -> Along:
        return Along.of(self.operation, self.given)

    @property
    def decay(self) -> Array | float:
        return self.given[1] if self.operation.constant is None else self.operation.constant

    @property
    def wide(self) -> dtypes.DType:
        return dtypes.working(self.operation.dtype)

    @cached_property
    def values(self) -> Array:
        """The result, found again unless it was kept and is fine enough."""
        if self.outputs and self.outputs[0] is not None and self.operation.dtype == self.wide:
            return self.outputs[0]
        return apply(self.operation._replace(dtype=self.wide), *self.given)
