"""The gradient rules of ranges. The ranges that hold a term are consecutive, so a transpose is a sum of ranges too."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.kinds import cast, constant, namespace, only, spec_of
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dispatch.gradients import Derivative, total
from adjoint_kernels.dtypes import BOOL, FLOAT64, INT64, DType
from adjoint_kernels.lazy import cached_property
from adjoint_kernels.ops.indexing.rules import add_up, read, widen
from adjoint_kernels.ops.indexing.statistics import upper_shares
from adjoint_kernels.ops.moments.rules import OfMoments
from adjoint_kernels.primitives.geometry import Along, Array
from adjoint_kernels.primitives.ranges import RangeReduce
from adjoint_kernels.primitives.statistics import Statistic
from adjoint_kernels.reducers import REDUCERS


class RangeDerivative(Derivative[RangeReduce], of=RangeReduce):
    """What the rules of all reducers share. On its own it serves counts and ranks, which pass no gradient."""

    @classmethod
    def specialised(cls, operation: RangeReduce) -> type[Derivative[Any]]:
        rules: dict[str | None, type[Derivative[Any]]] = {
            "linear": _Summed,
            "selection": _Selected,
            "quantile": _Selected if operation.statistic.reads_one_term else _Interpolated,
            "product": _Multiplied,
            "softmax": _WeightedPowers if operation.weighted else _LogSumExp,
            "moments": OfMoments,
            None: cls,
        }
        return rules[REDUCERS[operation.reducer].gradient]

    def gradient(self, place: int, cotangent: Array) -> Array:
        return namespace(cotangent).zeros_like(self.operands[0])

    def tangent(self, tangents: Sequence[Array | None]) -> Array:
        return namespace(self.given[0]).zeros_like(self.forward()[0])

    @property
    def bounds(self) -> Sequence[Array]:
        return self.given[self.operation.arrays :]

    def reduced(self, reducer: str, *terms: Array, back: bool = False, dtype: DType | None = None) -> Array:
        """Over the same ranges; or going `back`, over the ranges that hold each term. A second array is weights."""
        (shape, source), own = spec_of(terms[0]), self.operation
        result = source if dtype is None else dtype
        options: Any = {"transposed": own.transposed != back, "weighted": len(terms) > 1}
        return apply(RangeReduce(shape, own.axis, own.bounds, reducer, source, result, **options), *terms, *self.bounds)

    @cached_property
    def counts(self) -> Array:
        """Each range's number of terms. It broadcasts against the result."""
        if REDUCERS[self.operation.reducer].skips_nan:
            return self.reduced("count", self.operands[0], dtype=INT64)
        own = self.operation
        shape = tuple(size if axis == own.axis else 1 for axis, size in enumerate(own.shape))
        counting = own._replace(
            shape=shape, reducer="sum", source=BOOL, dtype=INT64, returns="values", statistic=Statistic()
        )
        return apply(counting, constant(np.ones((), BOOL), self.given[0]), *self.bounds)

    def if_enough(self, values: Array) -> Array:
        least = self.operation.statistic.min_count
        return only(self.counts >= least, values) if least else values


class _Summed(RangeDerivative):
    """Sums and means are linear, once any NaN is masked."""

    @classmethod
    def ignores(cls, operation: RangeReduce, places: Sequence[int]) -> Iterable[int]:
        return () if REDUCERS[operation.reducer].skips_nan else (0,)

    def gradient(self, place: int, cotangent: Array) -> Array:
        return self.of_numbers(self.reduced("sum", self.shared(cotangent), back=True, dtype=self.operation.source))

    def tangent(self, tangents: Sequence[Array]) -> Array:
        wide = dtypes.working(self.operation.dtype)
        return self.shared(self.reduced("sum", self.of_numbers(tangents[0]), dtype=wide))

    def of_numbers(self, values: Array) -> Array:
        return (
            only(self.operands[0] == self.operands[0], values) if REDUCERS[self.operation.reducer].skips_nan else values
        )

    def shared(self, values: Array) -> Array:
        if REDUCERS[self.operation.reducer].divides:
            values = widen(values) / cast(self.counts + (self.counts == 0), dtypes.working(spec_of(values).dtype))
        return self.if_enough(values)


class _Selected(RangeDerivative):
    """A result that is one of its terms is a lookup of the positions that the forward pass found."""

    @classmethod
    def recording(cls, operation: RangeReduce) -> RangeReduce:
        return operation._replace(returns="both")

    @classmethod
    def ignores(cls, operation: RangeReduce, places: Sequence[int]) -> Iterable[int]:
        return (0,)

    def gradient(self, place: int, cotangent: Array) -> Array:
        return add_up(_winners(self.operation), cotangent, self.outputs[1])

    def tangent(self, tangents: Sequence[Array]) -> Array:
        return read(_winners(self.operation), tangents[0], self.outputs[1])


def _winners(reduction: RangeReduce) -> Along:
    return Along(reduction.shape, (reduction.axis,), reduction.result_shape, INT64, "skip", trusted=True)


class _Interpolated(RangeDerivative):
    """A quantile between two terms weighs two selections."""

    def gradient(self, place: int, cotangent: Array) -> Array:
        lookup = _winners(self.operation)
        lower, upper = (add_up(lookup, only(share > 0, widen(cotangent) * share), at) for at, share in self.ends)
        return lower + upper

    def tangent(self, tangents: Sequence[Array]) -> Array:
        lookup = _winners(self.operation)
        lower, upper = (only(share > 0, widen(read(lookup, tangents[0], at)) * share) for at, share in self.ends)
        return lower + upper

    @cached_property
    def ends(self) -> list[tuple[Array, Array]]:
        """The positions of each, with their weights."""
        own = self.operation
        searches = (own.statistic._replace(method=method) for method in ("lower", "higher"))
        lower, upper = (
            apply(own._replace(dtype=own.source, returns="positions", statistic=each), *self.given) for each in searches
        )
        shares = upper_shares(own.statistic, self.counts, own.shape[own.axis], dtypes.working(own.dtype))
        return [(lower, 1 - shares), (upper, shares)]


class _Multiplied(RangeDerivative):
    """A term's derivative is the product of the others: that of all over itself, if zeros are kept apart.

    The zeros also stand as factors of their own, whose value is 0, so that the second derivative is right at them.
    """

    def gradient(self, place: int, cotangent: Array) -> Array:
        seed = self.if_enough(cast(cotangent, FLOAT64))
        return total(
            of_terms * self.reduced("sum", only(taken, seed * of_ranges), back=True)
            for taken, of_ranges, of_terms in self.factors
        )

    def tangent(self, tangents: Sequence[Array]) -> Array:
        seed = cast(tangents[0], FLOAT64)
        parts = (
            only(taken, of_ranges * self.reduced("sum", seed * of_terms)) for taken, of_ranges, of_terms in self.factors
        )
        return self.if_enough(total(parts))

    @cached_property
    def factors(self) -> list[tuple[Array, Array, Array]]:
        """A range's derivative by a term sums, over these, `of_ranges * of_terms`, where the range is `taken`."""
        x = cast(self.operands[0], FLOAT64)
        is_zero, xp = x == 0, namespace(x)
        nonzero, zero, marks = xp.where(is_zero, xp.ones_like(x), x), only(is_zero, x), cast(is_zero, FLOAT64)
        products, zeros = self.reduced("prod", nonzero), self.reduced("sum", zero)
        count = self.reduced("sum", is_zero, dtype=INT64)
        return [
            (count <= 1, xp.where(count == 0, products, products * zeros), only(~is_zero, 1 / nonzero)),
            ((count == 1) | (count == 2), xp.where(count == 1, products, products * zeros), marks),
            (count == 2, products, -zero),
        ]


class _OfPowers(RangeDerivative):
    """For the rules that are written in the powers `exp(x[j] - tops[i])`, none of which can overflow."""

    @cached_property
    def x(self) -> Array:
        """Infinities become the largest float, so that they share the slope as equal terms do."""
        x = widen(self.operands[0])
        largest = constant(np.asarray(np.finfo(spec_of(x).dtype).max), x)
        return namespace(x).where(x == math.inf, largest, x)

    @cached_property
    def tops(self) -> Array:
        return self.reduced("max", self.x)

    def sums(self, weights: Array) -> Array:
        """For each range, of its terms' powers times their weights."""
        return self.reduced("logsumexp", self.x, only(self.x != -math.inf, weights))

    def spread(self, weights: Array) -> Array:
        """For each term, of its powers in the ranges that hold it, times their weights."""
        xp, has_terms = namespace(self.x), self.tops != -math.inf
        depths = xp.where(has_terms, -self.tops, self.tops)
        powers = xp.exp(self.x + self.reduced("max", depths, back=True))
        return powers * self.reduced("logsumexp", depths, only(has_terms, weights), back=True)


class _LogSumExp(_OfPowers):
    """A term's derivative is its softmax."""

    def gradient(self, place: int, cotangent: Array) -> Array:
        return self.spread(self.if_enough(cast(cotangent, spec_of(self.x).dtype)) / self.totals)

    def tangent(self, tangents: Sequence[Array]) -> Array:
        return self.if_enough(self.sums(widen(tangents[0])) / self.totals)

    @cached_property
    def totals(self) -> Array:
        totals = self.sums(namespace(self.x).ones_like(self.x))
        return totals + (totals == 0)


class _WeightedPowers(_OfPowers):
    """The result is linear in the weights. It is measured from the largest term, which therefore has a second slope."""

    def gradient(self, place: int, cotangent: Array) -> Array:
        if place == 1:
            return self.spread(cotangent)
        return self.operands[1] * self.spread(cotangent) - self.top.gradient(0, cotangent * self.sums(self.operands[1]))

    def tangent(self, tangents: Sequence[Array | None]) -> Array:
        moved, weights = tangents[0], self.operands[1]
        parts = [] if tangents[1] is None else [self.sums(tangents[1])]
        parts += [] if moved is None else [self.sums(weights * moved) - self.sums(weights) * self.top.tangent([moved])]
        return total(parts)

    @cached_property
    def top(self) -> _Selected:
        return _Selected(self.operation._replace(reducer="max", weighted=False), [self.given[0], *self.bounds])
