"""The gradient rule of a quantile that lies between two terms."""

from collections.abc import Iterable, Sequence

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.kinds import cast, constant, namespace, only
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dispatch.gradients import Derivative
from adjoint_kernels.dtypes import INT64
from adjoint_kernels.lazy import cached_property
from adjoint_kernels.ops.windows.counts import term_counts
from adjoint_kernels.primitives import Gather, Scatter, WindowReduce
from adjoint_kernels.primitives.composites import Wrapper
from adjoint_kernels.primitives.geometry import Along, Array, Rows, Spec


class QuantileTerms(Wrapper[WindowReduce]):
    """The quantiles, the positions of the lower and the upper terms that they read, and their counts of terms."""

    algorithm = "the values, then each of the two terms"

    @property
    def results(self) -> tuple[Spec, ...]:
        (values,) = self.inner.results
        return values, *[Spec(values.shape, INT64)] * 3

    def run(self, x: Array) -> tuple[Array, ...]:
        window = self.inner
        search = window._replace(dtype=window.source, returns="positions", indexed=window.touched)
        ends = (window.statistic._replace(method=method) for method in ("lower", "higher"))
        counts = namespace(x).broadcast_to(term_counts(window, x, INT64), self.results[0].shape).copy()
        return apply(window, x), *(apply(search._replace(statistic=end), x) for end in ends), counts


class Interpolated(Derivative[WindowReduce | QuantileTerms], of=QuantileTerms):
    @classmethod
    def recording(cls, operation: WindowReduce | QuantileTerms) -> QuantileTerms:
        return QuantileTerms(operation) if isinstance(operation, WindowReduce) else operation

    @classmethod
    def ignores(cls, operation: WindowReduce | QuantileTerms, places: Sequence[int]) -> Iterable[int]:
        return (0,)

    @cached_property
    def window(self) -> WindowReduce:
        return self.recording(self.operation).inner

    @cached_property
    def lookup(self) -> Along:
        window = self.window
        return Along(window.operands[0].shape, window.touched, window.results[0].shape, INT64, "skip", trusted=True)

    @cached_property
    def shares(self) -> list[tuple[Array, Array]]:
        """The positions of each end, with their weights."""
        _, lower, upper, counts = self.outputs
        wide = dtypes.working(self.window.dtype)
        by_count = self.window.statistic.ranks(np.arange(self.window.most_taps + 1))[1].astype(wide)
        rows = Rows(by_count.shape, (0,), self.lookup.shape, (INT64,), "clip")
        weights = apply(Gather(rows, wide), constant(by_count, counts), counts)
        return [(lower, 1 - weights), (upper, weights)]

    def gradient(self, place: int, cotangent: Array) -> Array:
        wide = dtypes.working(self.window.dtype)
        scatter, cotangent = Scatter(self.lookup, "sum", wide, wide), cast(cotangent, wide)
        lower, upper = (apply(scatter, at, only(share != 0, cotangent * share)) for at, share in self.shares)
        return lower + upper

    def tangent(self, tangents: Sequence[Array]) -> Array:
        gather = Gather(self.lookup, self.window.source)
        lower, upper = (only(share != 0, apply(gather, tangents[0], at) * share) for at, share in self.shares)
        return lower + upper
