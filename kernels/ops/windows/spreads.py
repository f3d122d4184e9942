"""The derivatives of window variances and standard deviations, in window sums."""

from adjoint_kernels.arrays.kinds import cast, namespace, only
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dtypes import DType
from adjoint_kernels.lazy import cached_property
from adjoint_kernels.ops.windows.counts import term_counts
from adjoint_kernels.ops.windows.transposes import summed, transpose_of
from adjoint_kernels.primitives import WindowReduce
from adjoint_kernels.primitives.geometry import Array
from adjoint_kernels.primitives.statistics import Statistic
from adjoint_kernels.reducers import REDUCERS


class Spreads:
    """A term's derivative is its deviation from its window's mean, times a factor of that window's.

    The two parts of a deviation are summed apart, so `dtype` needs digits to spare for a large mean.
    """

    def __init__(self, window: WindowReduce, x: Array, dtype: DType) -> None:
        self.window, self.x, self.dtype, self.reducer = window, x, dtype, REDUCERS[window.reducer]

    @cached_property
    def counts(self) -> Array:
        return term_counts(self.window, self.x, self.dtype)

    @cached_property
    def results(self) -> Array:
        return apply(self.window._replace(dtype=self.dtype), self.x)

    @cached_property
    def passes(self) -> Array:
        """Whether a window passes a gradient."""
        return (self.counts > max(self.window.statistic.ddof, 0)) & (self.results != 0)

    @cached_property
    def factors(self) -> Array:
        xp, freedom = namespace(self.x), self.counts - self.window.statistic.ddof
        divisors = freedom * self.results if self.reducer.takes_root else freedom / 2 + 0 * self.results
        return only(self.passes, 1 / xp.where(self.passes, divisors, xp.ones_like(divisors)))

    @cached_property
    def means(self) -> Array:
        mean = "nanmean" if self.reducer.skips_nan else "mean"
        means = apply(self.window._replace(reducer=mean, dtype=self.dtype, statistic=Statistic()), self.x)
        return only(self.passes, means)

    @cached_property
    def terms(self) -> Array:
        """Any other value would spoil even the windows that pass nothing."""
        return only(namespace(self.x).isfinite(self.x), cast(self.x, self.dtype))

    def of_terms(self, array: Array) -> Array:
        array = cast(array, self.dtype)
        return only(self.x == self.x, array) if self.reducer.skips_nan else array

    def sums(self, terms: Array) -> Array:
        return apply(summed(self.window, self.dtype, self.dtype), terms)

    def spread(self, values: Array) -> Array:
        return apply(transpose_of(self.window, self.dtype, self.dtype), values)

    def gradient(self, cotangent: Array) -> Array:
        scaled = only(self.passes, cast(cotangent, self.dtype)) * self.factors
        return self.of_terms(self.terms * self.spread(scaled) - self.spread(scaled * self.means))

    def tangent(self, tangent: Array) -> Array:
        tangent = self.of_terms(tangent)
        return only(self.passes, self.factors * (self.sums(self.terms * tangent) - self.means * self.sums(tangent)))

    def weighted_hessians(self, cotangent: Array, tangent: Array) -> Array:
        tangent, cotangent = self.of_terms(tangent), cast(cotangent, self.dtype)
        scaled = cotangent * self.factors
        found = self.of_terms(tangent * self.spread(scaled) - self.spread(scaled * self._means_of(tangent)))
        return found - self.gradient(cotangent * self._root_part(tangent)) if self.reducer.takes_root else found

    def second_tangent(self, first: Array, second: Array) -> Array:
        first, second = self.of_terms(first), self.of_terms(second)
        found = self.factors * (self.sums(first * second) - self._means_of(first) * self.sums(second))
        return found - self.tangent(second) * self._root_part(first) if self.reducer.takes_root else found

    def _means_of(self, tangent: Array) -> Array:
        return self.sums(tangent) / (self.counts + (self.counts == 0))

    def _root_part(self, tangent: Array) -> Array:
        """The tangent of the deviation's logarithm."""
        return self.tangent(tangent) * self.factors * (self.counts - self.window.statistic.ddof)
