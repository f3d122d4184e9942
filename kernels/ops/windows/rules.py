"""The gradient rules of windows and pools."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeGuard

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.kinds import cast, constant, only
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dispatch.gradients import Derivative, per_operation
from adjoint_kernels.lazy import cached_property
from adjoint_kernels.ops.windows.curvature import BySlopes
from adjoint_kernels.primitives import Gather, Scatter, WindowReduce
from adjoint_kernels.primitives.geometry import Along, Array, Sliding, WindowAxis
from adjoint_kernels.reducers import REDUCERS, Reduction


class WindowDerivative(Derivative[WindowReduce], of=WindowReduce):
    @classmethod
    def specialised(cls, operation: WindowReduce) -> type[Derivative[WindowReduce]]:
        rules = {"linear": _Summed, "selection": _Selected, "product": BySlopes, "softmax": BySlopes}
        return rules[str(REDUCERS[operation.reducer].gradient)]


class _Selected(Derivative[WindowReduce]):
    """A maximum or minimum is a lookup of the positions that the forward pass found."""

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
        return apply(Gather(winners, self.operation.dtype), tangents[0], self.outputs[1])


@per_operation
def _with_winners(window: WindowReduce) -> tuple[WindowReduce, Scatter]:
    """The reduction that finds the winners too, and the scatter to them."""
    if window.returns != "both":
        touched = tuple(place for place, axis in enumerate(window.axes) if not axis.untouched)
        window = window._replace(returns="both", indexed=touched)
    table, shape = window.operands[0].shape, window.results[0].shape
    winners = Along(table, window.indexed, shape, dtypes.INT64, "skip", trusted=True, windows=window.axes)
    return window, Scatter(winners, "sum", window.dtype, window.dtype)


@per_operation
def transposed(window: WindowReduce) -> tuple[WindowReduce, bool]:
    """The transpose of a sum or a mean, and whether each window's cotangent must first be divided by its count."""
    reducer, counted = REDUCERS[window.reducer], window.counted or window.axes
    back = WindowReduce(tuple(axis.transposed() for axis in window.axes), "sum", window.dtype, window.source)
    if not reducer.divides:
        return back, False
    if reducer.skips_nan or not all(map(_is_full, counted)):
        return back._replace(source=dtypes.working(window.dtype)), True
    return back._replace(reducer="mean", counted=tuple(map(_full_windows, back.axes, counted))), False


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
        return self.masked(apply(back, cast(cotangent, back.source) / self.divisors if divides else cotangent))

    def tangent(self, tangents: Sequence[Array]) -> Array:
        window, wide = self.operation._replace(init=None), dtypes.working(self.operation.dtype)
        if transposed(self.operation)[1]:
            sums = apply(WindowReduce(window.axes, "sum", window.source, wide), self.masked(tangents[0]))
            return sums / self.divisors
        return apply(window._replace(reducer=self.reducer.plain.name), self.masked(tangents[0]))

    @cached_property
    def is_number(self) -> Array:
        return self.operands[0] == self.operands[0]

    def masked(self, array: Array) -> Array:
        return only(self.is_number, array) if self.reducer.skips_nan else array

    @cached_property
    def divisors(self) -> Array:
        """Each window's count of terms, and 1 for a window with none."""
        window, (x,) = self.operation, self.operands
        wide = dtypes.working(window.dtype)
        if self.reducer.skips_nan:
            counts = apply(WindowReduce(window.axes, "sum", dtypes.BOOL, wide), self.is_number)
            return counts + (counts == 0)
        lines = [np.array([a.window]) if _is_full(a) else a.spans().counts for a in window.counted or window.axes]
        return constant(np.maximum(math.prod(np.ix_(*lines), start=np.float64(1)), 1).astype(wide), x)


def _is_full(axis: WindowAxis) -> TypeGuard[Sliding]:
    return isinstance(axis, Sliding) and axis.full


def _full_windows(axis: WindowAxis, like: Any) -> Sliding:
    """An axis with the outputs of `axis`, each counting as many taps as a window of `like`."""
    return Sliding(axis.outputs + like.window - 1, axis.outputs, like.window)
