"""The gradient rules of windows and pools."""

import math
from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.kinds import cast, constant, only
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dispatch.gradients import Derivative
from adjoint_kernels.lazy import cached_property
from adjoint_kernels.ops.windows.products import Multiplied, Softened
from adjoint_kernels.primitives import Gather, Scatter, WindowReduce
from adjoint_kernels.primitives.geometry import Along, Array, Sliding, WindowAxis
from adjoint_kernels.reducers import REDUCERS, Reduction


class WindowDerivative(Derivative[WindowReduce], of=WindowReduce):
    @classmethod
    def specialised(cls, operation: WindowReduce) -> type[Derivative[WindowReduce]]:
        rules = {"linear": _Summed, "selection": _Selected, "product": Multiplied, "softmax": Softened}
        return rules[str(REDUCERS[operation.reducer].gradient)]


class _Selected(Derivative[WindowReduce]):
    """A maximum or minimum is a lookup of the positions that the forward pass found."""

    @classmethod
    def recording(cls, operation: WindowReduce) -> WindowReduce:
        if operation.returns == "both":
            return operation
        touched = tuple(place for place, axis in enumerate(operation.axes) if not axis.untouched)
        return operation._replace(returns="both", indexed=touched)

    @property
    def winners(self) -> Along:
        window = self.recording(self.operation)
        table, shape = window.operands[0].shape, window.results[0].shape
        return Along(table, window.indexed, shape, dtypes.INT64, "skip", trusted=True, windows=window.axes)

    def gradient(self, place: int, cotangent: Array) -> Array:
        dtype = self.operation.dtype
        return apply(Scatter(self.winners, "sum", dtype, dtype), self.outputs[1], cotangent)

    def tangent(self, tangents: Sequence[Array]) -> Array:
        return apply(Gather(self.winners, self.operation.dtype), tangents[0], self.outputs[1])


class _Summed(Derivative[WindowReduce]):
    """Sums and means are linear, once any NaN is masked."""

    @property
    def reducer(self) -> Reduction:
        return REDUCERS[self.operation.reducer]

    @property
    def has_one_divisor(self) -> bool:
        counted = self.operation.counted or self.operation.axes
        return self.reducer.divides and not self.reducer.skips_nan and all(map(_is_full, counted))

    def gradient(self, place: int, cotangent: Array) -> Array:
        window, wide = self.operation, dtypes.working(self.operation.dtype)
        back = WindowReduce(tuple(axis.transposed() for axis in window.axes), "sum", window.dtype, window.source)
        if self.has_one_divisor:
            counted = window.counted or window.axes
            back = back._replace(reducer="mean", counted=tuple(map(_full_windows, back.axes, counted)))
        elif self.reducer.divides:
            back, cotangent = back._replace(source=wide), cast(cotangent, wide) / self.divisors
        return self.masked(apply(back, cotangent))

    def tangent(self, tangents: Sequence[Array]) -> Array:
        window, wide = self.operation._replace(init=None), dtypes.working(self.operation.dtype)
        if self.has_one_divisor:
            return apply(window, tangents[0])
        if not self.reducer.divides:
            return apply(window._replace(reducer="sum"), self.masked(tangents[0]))
        return apply(WindowReduce(window.axes, "sum", window.source, wide), self.masked(tangents[0])) / self.divisors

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
