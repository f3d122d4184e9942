"""The gradient rules of windows and pools."""

from collections.abc import Iterable, Sequence
from typing import Any

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.kinds import cast, namespace, only
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dispatch.gradients import Derivative, per_operation
from adjoint_kernels.lazy import cached_property
from adjoint_kernels.ops.moments.rules import OfMoments
from adjoint_kernels.ops.windows.counts import term_counts
from adjoint_kernels.ops.windows.curvature import BySlopes
from adjoint_kernels.ops.windows.quantiles import Interpolated
from adjoint_kernels.ops.windows.transposes import linear_part, summed, transpose_of
from adjoint_kernels.primitives import Gather, Scatter, WindowReduce
from adjoint_kernels.primitives.composites import Operation
from adjoint_kernels.primitives.geometry import Along, Array, Sliding, WindowAxis
from adjoint_kernels.reducers import REDUCERS, Reduction


class WindowDerivative(Derivative[WindowReduce], of=WindowReduce):
    @classmethod
    def specialised(cls, operation: WindowReduce) -> type[Derivative[Any]]:
        rules: dict[str, type[Derivative[Any]]] = {
            "linear": _Summed,
            "selection": _Selected,
            "product": BySlopes,
            "softmax": BySlopes,
            "moments": OfMoments,
            "quantile": _Selected if operation.statistic.reads_one_term else Interpolated,
            "None": _Constant,
        }
        rule = rules[str(REDUCERS[operation.reducer].gradient)]
        return _OfEnoughTerms if operation.statistic.min_count and rule in (_Summed, BySlopes) else rule


class _Constant(Derivative[WindowReduce]):
    """A rank, or a count that a rule has asked for as floats."""

    def gradient(self, place: int, cotangent: Array) -> Array:
        return namespace(cotangent).zeros_like(self.operands[0])

    def tangent(self, tangents: Sequence[Array]) -> Array:
        return namespace(tangents[0]).zeros_like(self.forward()[0])


class _OfEnoughTerms(Derivative[WindowReduce]):
    """The rule without `min_count`, for the windows that reach it."""

    @cached_property
    def unlimited(self) -> Derivative[WindowReduce]:
        window = self.operation._replace(statistic=self.operation.statistic._replace(min_count=0))
        return WindowDerivative.specialised(window)(window, self.given, ())

    def masked(self, array: Array) -> Array:
        counts = term_counts(self.operation, self.operands[0], dtypes.INT64)
        return only(counts >= self.operation.statistic.min_count, array)

    def gradient(self, place: int, cotangent: Array) -> Array:
        return self.unlimited.gradient(place, self.masked(cotangent))

    def tangent(self, tangents: Sequence[Array]) -> Array:
        return self.masked(self.unlimited.tangent(tangents))


class _Selected(Derivative[WindowReduce]):
    """A result that is one of its terms is a lookup of the positions that the forward pass found."""

    @classmethod
    def recording(cls, operation: WindowReduce) -> WindowReduce:
        return _with_winners(operation)[0]

    @classmethod
    def ignores(cls, operation: WindowReduce, places: Sequence[int]) -> Iterable[int]:
        return (0,)

    def gradient(self, place: int, cotangent: Array) -> Array:
        return apply(_with_winners(self.operation)[1], self.outputs[1], cotangent)

    def tangent(self, tangents: Sequence[Array]) -> Array:
        winners = _with_winners(self.operation)[1].lookup
        return apply(Gather(winners, self.operation.source), tangents[0], self.outputs[1])


@per_operation
def _with_winners(window: WindowReduce) -> tuple[WindowReduce, Scatter]:
    """The reduction that finds the winners too, and the scatter to them."""
    if window.returns != "both":
        window = window._replace(returns="both", indexed=window.touched)
    table, shape = window.operands[0].shape, window.results[0].shape
    within = () if window.border and window.border.copies else window.axes
    winners = Along(table, window.indexed, shape, dtypes.INT64, "skip", trusted=True, windows=within)
    return window, Scatter(winners, "sum", window.dtype, window.source)


@per_operation
def transposed(window: WindowReduce) -> tuple[Operation, bool]:
    """The transpose of a sum or a mean, and whether each window's cotangent must first be divided by its count."""
    reducer, back = REDUCERS[window.reducer], transpose_of(window, window.dtype, window.source)
    if not reducer.divides:
        return back, False
    if reducer.skips_nan or window.constant_count is None or window.footprint or not isinstance(back, WindowReduce):
        return transpose_of(window, dtypes.working(window.dtype), window.source), True
    counted = tuple(map(_full_windows, back.axes, window.counted or window.axes))
    return back._replace(reducer="mean", counted=counted), False


class _Summed(Derivative[WindowReduce]):
    """Sums and means are linear, once any NaN is masked."""

    @classmethod
    def ignores(cls, operation: WindowReduce, places: Sequence[int]) -> Iterable[int]:
        return () if REDUCERS[operation.reducer].skips_nan else (0,)

    @property
    def reducer(self) -> Reduction:
        return REDUCERS[self.operation.reducer]

    def gradient(self, place: int, cotangent: Array) -> Array:
        back, divides = transposed(self.operation)
        scaled = cast(cotangent, back.operands[0].dtype) / self.divisors if divides else cotangent
        return self.masked(apply(back, scaled))

    def tangent(self, tangents: Sequence[Array]) -> Array:
        window, wide = linear_part(self.operation)._replace(init=None), dtypes.working(self.operation.dtype)
        if transposed(self.operation)[1]:
            return apply(summed(window, window.source, wide), self.masked(tangents[0])) / self.divisors
        return apply(window._replace(reducer=self.reducer.plain.name), self.masked(tangents[0]))

    @cached_property
    def is_number(self) -> Array:
        return self.operands[0] == self.operands[0]

    def masked(self, array: Array) -> Array:
        return only(self.is_number, array) if self.reducer.skips_nan else array

    @cached_property
    def divisors(self) -> Array:
        """Each window's count of terms, and 1 for a window with none."""
        counts = term_counts(self.operation, self.operands[0], dtypes.working(self.operation.dtype))
        return counts + (counts == 0)


def _full_windows(axis: WindowAxis, like: Any) -> Sliding:
    """An axis with the outputs of `axis`, each counting as many taps as a window of `like`."""
    return Sliding(axis.outputs + like.window - 1, axis.outputs, like.window)
