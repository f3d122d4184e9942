"""`scan`, and its gradient rules."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.kinds import cast, dtype_of, namespace, only
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dispatch.gradients import Derivative, per_operation
from adjoint_kernels.lazy import cached_property
from adjoint_kernels.op import Call, op
from adjoint_kernels.ops.integer_means import exactly
from adjoint_kernels.ops.moments.rules import OfMoments
from adjoint_kernels.ops.scans.series import Along, series_arguments
from adjoint_kernels.ops.statistics import Quantile, statistic_arguments, statistic_dtype, terms_argument
from adjoint_kernels.primitives import Gather, Scatter, geometry
from adjoint_kernels.primitives.geometry import Array
from adjoint_kernels.primitives.scans import Scan
from adjoint_kernels.reducers import REDUCERS


@op
def scan(
    x: Any,
    reducer: str,
    axis: SupportsIndex | None = None,
    *,
    reverse: bool = False,
    by: Any = None,
    dtype: Any = None,
    out: Array | None = None,
    min_count: SupportsIndex | None = None,
    ddof: float = 0,
) -> Call:
    """At each position along `axis`, the reduction of the terms up to and including it.

    It takes every named reducer but the medians and "rank". `axis` may be left out only at rank 1. With `reverse` the
    series run from their ends, but positions still refer to `x`. `by` gives each position an integer label, or is a
    packed index: each group is then a series of its own, and the results stay in the rows' order.

    >>> scan([3, 1, 4, 1, 5], "max")
    array([3, 3, 4, 4, 5])
    >>> scan([1.0, np.nan, 2.0, np.nan], "nanlast")
    array([1., 1., 2., 2.])
    >>> scan([1, 10, 2, 20], "sum", by=[7, -1, 7, -1])
    array([ 1, 10,  3, 30])
    """
    if isinstance(reducer, Quantile):
        raise ValueError("reducer is a Quantile, which has no running form; use reduce_ranges or a causal window")
    named, statistic = statistic_arguments(reducer, "scans", min_count, ddof)
    terms, data, source, statistic = terms_argument("x", x, named, statistic)
    series, labels = series_arguments(data.shape, axis, reverse, by)
    result, gives_positions = statistic_dtype(named, statistic, data, dtype, min_count), named.result == "positions"
    if (named.selects and not gives_positions) or result.kind == "c":
        source = result
    running = named if dtypes.is_float(source if named.selects else data.dtype) else named.plain
    primitive = Scan(series, running.runs_as or running.name, source, result, statistic=statistic)
    if gives_positions:
        primitive = primitive._replace(dtype=source, returns="positions")
    return Call(exactly(primitive, series.steps), (*terms, *labels), out)


class ScanDerivative(Derivative[Scan], of=Scan):
    """What the rules of all reducers share. Each gives `pulled` and `pushed`, with no regard for missing results."""

    @classmethod
    def specialised(cls, operation: Scan) -> type[Derivative[Any]]:
        record = REDUCERS[operation.reducer]
        rules = {"linear": _Summed, "selection": _Selected, "product": _Multiplied, "softmax": _Softened}
        return OfMoments if record.is_moment else rules.get(str(record.gradient), _Constant)

    def gradient(self, place: int, cotangent: Array) -> Array:
        return self.along.kept(self.pulled(self.of_enough_terms(cotangent)))

    def tangent(self, tangents: Sequence[Array]) -> Array:
        return self.along.kept(self.of_enough_terms(self.pushed(tangents[0])))

    def pulled(self, cotangent: Array) -> Array:
        raise NotImplementedError

    def pushed(self, tangent: Array) -> Array:
        raise NotImplementedError

    def of_enough_terms(self, values: Array) -> Array:
        least = self.operation.statistic.min_count
        return only(self.counts(dtypes.INT64) >= least, values) if least else values

    def counts(self, dtype: dtypes.DType) -> Array:
        return self.along.counts(self.given[0], REDUCERS[self.operation.reducer].skips_nan, dtype)

    @cached_property
    def along(self) -> Along:
        return Along.of(self.operation, self.given)

    @property
    def wide(self) -> dtypes.DType:
        return dtypes.working(dtypes.promote(self.operation.source, self.operation.dtype))


class _Constant(ScanDerivative):
    """A count that a rule has asked for as floats."""

    def pulled(self, cotangent: Array) -> Array:
        return namespace(cotangent).zeros_like(cotangent)

    def pushed(self, tangent: Array) -> Array:
        return self.pulled(tangent)


class _Summed(ScanDerivative):
    """Sums and means are linear, once any NaN is masked. The transpose of a running sum runs the other way."""

    @classmethod
    def ignores(cls, operation: Scan, places: Sequence[int]) -> Iterable[int]:
        return () if REDUCERS[operation.reducer].skips_nan else (0,)

    def pulled(self, cotangent: Array) -> Array:
        if REDUCERS[self.operation.reducer].divides:
            cotangent = cast(cotangent, self.wide) / self.divisors
        return self.of_terms(self.along.backwards().scan("sum", cotangent, self.operation.source))

    def pushed(self, tangent: Array) -> Array:
        if REDUCERS[self.operation.reducer].divides:
            return self.along.scan("sum", self.of_terms(tangent), self.wide) / self.divisors
        return self.along.scan("sum", self.of_terms(tangent), self.operation.dtype)

    def of_terms(self, values: Array) -> Array:
        return only(self.given[0] == self.given[0], values) if REDUCERS[self.operation.reducer].skips_nan else values

    @cached_property
    def divisors(self) -> Array:
        counts = self.counts(self.wide)
        return counts + (counts == 0)


class _Selected(ScanDerivative):
    """A result that is one of its terms is a lookup of the positions that the forward pass found."""

    @classmethod
    def recording(cls, operation: Scan) -> Scan:
        return operation if operation.statistic.min_count else _with_winners(operation)[0]

    @classmethod
    def ignores(cls, operation: Scan, places: Sequence[int]) -> Iterable[int]:
        return () if operation.statistic.min_count else (0,)

    def pulled(self, cotangent: Array) -> Array:
        return apply(_with_winners(self.operation)[1], self.positions, cotangent)

    def pushed(self, tangent: Array) -> Array:
        return apply(Gather(_with_winners(self.operation)[1].lookup, self.operation.source), tangent, self.positions)

    @cached_property
    def positions(self) -> Array:
        if self.operation.statistic.min_count:
            return apply(_with_winners(self.operation)[0]._replace(returns="positions"), *self.given)
        return self.outputs[1]


@per_operation
def _with_winners(running: Scan) -> tuple[Scan, Scatter]:
    """The scan that finds the winners too, and the scatter to them."""
    shape, axis = running.series.shape, running.series.axis
    winners = geometry.Along(shape, (axis,), shape, dtypes.INT64, "skip", trusted=True)
    search = running._replace(returns="both", statistic=running.statistic._replace(min_count=0))
    return search, Scatter(winners, "sum", running.dtype, running.source)


class _Multiplied(ScanDerivative):
    """The tangent of a running product is a recurrence whose decays are the terms. Nothing is divided by a term."""

    def pulled(self, cotangent: Array) -> Array:
        return self.before * self.along.transposed_recurrence(cotangent, self.given[0], dtypes.FLOAT64)

    def pushed(self, tangent: Array) -> Array:
        return self.along.recurrence(self.before * cast(tangent, dtypes.FLOAT64), self.given[0], dtypes.FLOAT64)

    @cached_property
    def before(self) -> Array:
        return self.along.previous(self.along.scan("prod", self.given[0], dtypes.FLOAT64), 1)


class _Softened(ScanDerivative):
    """A term's slope is its softmax. Powers are measured from the running maximum, and rescaled whenever that rises."""

    def pulled(self, cotangent: Array) -> Array:
        powers, rescalings, totals = self.softmax
        return powers * self.along.transposed_recurrence(cast(cotangent, self.wide) / totals, rescalings, self.wide)

    def pushed(self, tangent: Array) -> Array:
        powers, rescalings, totals = self.softmax
        return self.along.recurrence(powers * cast(tangent, self.wide), rescalings, self.wide) / totals

    @cached_property
    def softmax(self) -> tuple[Array, Array, Array]:
        along, x, xp = self.along, self.given[0], namespace(self.given[0])
        largest = float(np.finfo(dtype_of(terms := cast(x, self.wide))).max)
        terms = xp.clip(terms, -largest, largest)  # so that equal infinities are 0 apart
        top = along.scan("max", terms, self.wide)
        powers, rescalings = only(x != -math.inf, xp.exp(terms - top)), xp.exp(along.previous(top, -largest) - top)
        totals = along.recurrence(powers, rescalings, self.wide)
        return powers, rescalings, totals + (totals == 0)
