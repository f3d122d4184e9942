"""The gradient rules of the segment reducers that pass over NaN and of quantiles; and `min_count`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.kinds import constant, namespace, only, spec_of
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dispatch.gradients import Derivative
from adjoint_kernels.dtypes import INT64
from adjoint_kernels.lazy import cached_property
from adjoint_kernels.ops.indexing.rules import ScatterDerivative, Selected, divided, read, terms_of, widen
from adjoint_kernels.primitives import Scatter
from adjoint_kernels.primitives.composites import Wrapper
from adjoint_kernels.primitives.geometry import Array, Rows
from adjoint_kernels.primitives.statistics import Method, Statistic
from adjoint_kernels.reducers import REDUCERS


class _NanSummed(ScatterDerivative, kind="linear, but for NaN"):
    def for_updates(self, cotangent: Array) -> Array:
        return only(self.operands[-1] == self.operands[-1], self.read(self.shared(cotangent)))

    def from_updates(self, tangent: Array) -> Array:
        return self.shared(self.add_up(only(self.operands[-1] == self.operands[-1], widen(tangent))))

    def shared(self, values: Array) -> Array:
        return divided(widen(values), self.terms) if REDUCERS[self.operation.reducer].divides else values


def upper_shares(statistic: Statistic, counts: Array, most: int, dtype: dtypes.DType) -> Array:
    """The weight of the higher term that a quantile reads, for counts of terms up to `most`."""
    if type(counts) is np.ndarray:
        return statistic.ranks(counts)[1].astype(dtype)
    # From a table, since another library may round the ranks differently.
    shares = statistic.ranks(np.arange(most + 1))[1].astype(dtype)
    return read(Rows(shares.shape, (0,), spec_of(counts).shape, (INT64,), "clip"), constant(shares, counts), counts)


class _Interpolated(ScatterDerivative, kind="quantile"):
    """A quantile between two terms weighs two selections."""

    def for_updates(self, cotangent: Array) -> Array:
        lower, higher = (rule.for_updates(only(share > 0, widen(cotangent) * share)) for rule, share in self.parts)
        return lower + higher

    def from_updates(self, tangent: Array) -> Array:
        lower, higher = (only(share > 0, widen(rule.from_updates(tangent)) * share) for rule, share in self.parts)
        return lower + higher

    @cached_property
    def parts(self) -> list[tuple[Selected, Array]]:
        scatter = self.operation
        share = upper_shares(
            scatter.statistic, self.terms, math.prod(self.bare[0].shape), dtypes.working(scatter.dtype)
        )
        return [(self.selection("lower"), 1 - share), (self.selection("higher"), share)]

    def selection(self, method: Method) -> Selected:
        scatter = self.operation
        search = scatter._replace(
            dtype=scatter.source, returns="positions", statistic=scatter.statistic._replace(method=method)
        )
        return Selected(
            search._replace(dtype=dtypes.working(scatter.dtype)), self.given, (None, apply(search, *self.given))
        )


class AtLeast(Wrapper[Scatter]):
    """A segment reduction that gives its fill where there are fewer terms than `argument`."""

    algorithm = "count the terms, and reduce"

    def run(self, *operands: Array) -> Any:
        values, fill = apply(self.inner, *operands), np.asarray(self.inner.fill, self.inner.dtype)
        return namespace(values).where(self.has_enough(operands), values, constant(fill, values))

    def has_enough(self, operands: Sequence[Array]) -> Array:
        return terms_of(self.inner, operands) >= self.argument


class AtLeastDerivative(Derivative[AtLeast], of=AtLeast):
    def gradient(self, place: int, cotangent: Array) -> Array:
        return only(self.counted, self.inner.gradient(place, cotangent))

    def tangent(self, tangents: Sequence[Array | None]) -> Array:
        return only(self.has_enough, self.inner.tangent(tangents))

    @cached_property
    def inner(self) -> Derivative[Scatter]:
        scatter = self.operation.inner
        rule = ScatterDerivative.specialised(scatter)
        return rule(scatter, self.given, None if rule.recording(scatter) != scatter else ())

    @cached_property
    def has_enough(self) -> Array:
        return namespace(self.given[-1]).broadcast_to(
            self.operation.has_enough(self.given), self.operation.inner.lookup.table
        )

    @cached_property
    def counted(self) -> Array:
        return read(
            self.operation.inner.lookup, self.has_enough, *self.given[: len(self.operation.inner.lookup.indices)]
        )
