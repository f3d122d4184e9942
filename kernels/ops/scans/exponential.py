"""`exponential_mean`, and its gradient rule."""

from collections.abc import Sequence
from typing import Any, SupportsIndex

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import flag, integer, operand
from adjoint_kernels.arrays.kinds import cast, namespace, only
from adjoint_kernels.dispatch.gradients import Derivative
from adjoint_kernels.dtypes import FLOAT64
from adjoint_kernels.lazy import cached_property
from adjoint_kernels.op import Call, op
from adjoint_kernels.ops.scans.series import Along, series_arguments
from adjoint_kernels.ops.statistics import real_number
from adjoint_kernels.primitives.geometry import Array
from adjoint_kernels.primitives.scans import ExponentialMean, Scan
from adjoint_kernels.primitives.statistics import Statistic


@op
def exponential_mean(
    x: Array,
    alpha: float,
    axis: SupportsIndex | None = None,
    *,
    adjust: bool = True,
    by: Any = None,
    min_count: SupportsIndex | None = None,
    out: Array | None = None,
) -> Call:
    """The mean of the terms so far, each weighing `1 - alpha` times the next. `axis` and `by` are as in `scan`.

    It is pandas' `ewm(alpha=alpha, adjust=adjust, min_periods=min_count).mean()`, but an infinity is a term. A NaN is
    a gap, across which the mean stays and the weights go on decaying.

    >>> exponential_mean([2.0, np.nan, 7.0], 0.5)
    array([2., 2., 6.])
    >>> exponential_mean([2.0, 4.0, 7.0], 0.5, adjust=False)
    array([2., 3., 5.])
    """
    terms = operand("x", x)
    series, labels = series_arguments(terms.shape, axis, False, by)
    if not 0 < (rate := real_number("alpha", alpha)) <= 1:
        raise ValueError(f"alpha must be above 0 and at most 1, not {alpha}; for a span, it is 2 / (span + 1)")
    least, dtype = 0 if min_count is None else integer("min_count", min_count, 0), dtypes.for_mean(terms.dtype)
    mean = ExponentialMean(series, rate, flag("adjust", adjust), terms.dtype, dtype, least)
    latest = Scan(series, "nanlast", dtype, dtype, statistic=Statistic(least))
    return Call(latest if rate == 1 else mean, (terms, *labels), out)


class Blends:
    """An exponential mean as a recurrence: each step keeps a share of the mean so far, and takes the rest from x."""

    def __init__(self, mean: ExponentialMean, operands: Sequence[Array]) -> None:
        self.mean, self.x, self.along = mean, operands[0], Along.of(mean, operands)
        self.is_term = self.x == self.x
        ones, decay, new = cast(self.is_term, FLOAT64), 1 - mean.alpha, 1 if mean.adjust else mean.alpha
        weights = self.along.recurrence(ones, decay if mean.adjust else decay * (1 - ones), FLOAT64)
        old = decay * self.along.previous(weights)
        self.taken, self.kept = ones * new / (old + new), namespace(old).where(self.is_term, old / (old + new), 1)

    def means_of(self, values: Array) -> Array:
        """With the weights of `x`."""
        return self.along.recurrence(self.taken * only(self.is_term, cast(values, FLOAT64)), self.kept, FLOAT64)

    def transposed(self, values: Array) -> Array:
        return only(self.is_term, self.taken * self.along.transposed_recurrence(values, self.kept, FLOAT64))

    def has_enough(self) -> Array:
        return self.along.counts(self.x, True, dtypes.INT64) >= max(self.mean.min_count, 1)


class ExponentialDerivative(Derivative[ExponentialMean], of=ExponentialMean):
    """The weights depend only on where the gaps are, so the mean is linear in its terms."""

    def gradient(self, place: int, cotangent: Array) -> Array:
        return self.blends.transposed(self.of_enough_terms(cotangent))

    def tangent(self, tangents: Sequence[Array]) -> Array:
        return self.of_enough_terms(self.blends.means_of(tangents[0]))

    def of_enough_terms(self, values: Array) -> Array:
        return only(self.blends.has_enough(), values) if self.operation.min_count > 1 else values

    @cached_property
    def blends(self) -> Blends:
        return Blends(self.operation, self.given)
