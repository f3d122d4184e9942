"""Sums and means over any set of axes, and `expand_dims`."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import PerAxis, axes_argument, flag, is_sequence, operand, reduced_dtype
from adjoint_kernels.arrays.kinds import cast, namespace
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dispatch.gradients import Derivative, per_operation
from adjoint_kernels.op import Call, op
from adjoint_kernels.ops.windows.rules import transposed
from adjoint_kernels.primitives import AxisReduce, Primitive, WindowReduce
from adjoint_kernels.primitives.geometry import Array, Shape, Sliding, Spec
from adjoint_kernels.reducers import REDUCERS


@op
def sum(
    x: Array, axis: PerAxis | None = None, *, keepdims: bool = False, dtype: Any = None, out: Array | None = None
) -> Call:
    """The sum over `axis`: an integer, a sequence of them, or None for all. It is accurate along every axis.

    >>> sum([[1, 2], [3, 4]], axis=0)
    array([4, 6])
    """
    return _reduce("sum", x, axis, keepdims, dtype, out)


@op
def mean(
    x: Array, axis: PerAxis | None = None, *, keepdims: bool = False, dtype: Any = None, out: Array | None = None
) -> Call:
    """The mean over `axis`, as in `sum`. Integers give float64, and the mean of nothing is NaN.

    >>> mean([[1, 2], [3, 5]], axis=-1, keepdims=True)
    array([[1.5],
           [4. ]])
    """
    return _reduce("mean", x, axis, keepdims, dtype, out)


@op
def expand_dims(x: Array, axis: PerAxis) -> Call:
    """A view of `x` with axes of length 1 added. `axis` gives their places in the result.

    >>> expand_dims(np.zeros((2, 3)), (0, -1)).shape
    (1, 2, 3, 1)
    """
    data = operand("x", x, "buifc")
    added = axis if is_sequence(axis) else (axis,)
    rank = data.ndim + len(added)  # type: ignore[arg-type]
    return Call(Expand(data.shape, tuple(sorted(axes_argument(added, rank))), data.dtype), (data,))


def _reduce(reducer: str, x: Array, axis: PerAxis | None, keepdims: bool, dtype: Any, out: Array | None) -> Call:
    data = operand("x", x, "buifc")
    axes, result = tuple(sorted(axes_argument(axis, data.ndim))), reduced_dtype(REDUCERS[reducer], data.dtype, dtype)
    source = result if result.kind == "c" != data.dtype.kind else data.dtype
    return Call(AxisReduce(data.shape, axes, reducer, source, result, flag("keepdims", keepdims)), (data,), out)


class Expand(NamedTuple):
    """An array of `shape`, with axes of length 1 at `axes` of the result."""

    shape: Shape
    axes: Shape
    dtype: dtypes.DType

    @property
    def operands(self) -> tuple[Spec, ...]:
        return (Spec(self.shape, self.dtype),)

    @property
    def results(self) -> tuple[Spec, ...]:
        sizes, rank = iter(self.shape), len(self.shape) + len(self.axes)
        return (Spec(tuple(1 if axis in self.axes else next(sizes) for axis in range(rank)), self.dtype),)

    @property
    def algorithm(self) -> str:
        return "a view"

    @property
    def primitives(self) -> tuple[Primitive, ...]:
        return ()

    def run(self, *operands: Array) -> Array:
        return cast(operands[0], self.dtype).reshape(self.results[0].shape)


class ExpandDerivative(Derivative[Expand], of=Expand):
    def gradient(self, place: int, cotangent: Array) -> Array:
        return cotangent.reshape(self.operation.shape)

    def tangent(self, tangents: Sequence[Array]) -> Array:
        return self.operation.run(tangents[0])


@per_operation
def _transposed(reduction: AxisReduce) -> tuple[Any, Shape]:
    """As a window over whole axes, with the shape of its operand."""
    shape, axes, reducer, source, dtype, _ = reduction
    windows = tuple(Sliding(n, 1, n) if axis in axes else Sliding(n, n) for axis, n in enumerate(shape))
    back, _ = transposed(WindowReduce(windows, reducer, source, dtype))
    return back, back.operands[0].shape


class AxisDerivative(Derivative[AxisReduce], of=AxisReduce):
    @classmethod
    def ignores(cls, operation: AxisReduce, places: Sequence[int]) -> Iterable[int]:
        return (0,)

    def gradient(self, place: int, cotangent: Array) -> Array:
        reduction = self.operation
        if type(cotangent) is np.ndarray and 0 not in reduction.shape:  # it must be filled in, which a kernel does best
            back, kept = _transposed(reduction)
            return apply(back, cotangent.reshape(kept))
        if REDUCERS[reduction.reducer].divides:
            count = math.prod(reduction.shape[axis] for axis in reduction.axes)
            wide = dtypes.working(dtypes.promote(reduction.source, reduction.dtype))
            cotangent = cast(cotangent, wide) / float(max(count, 1))
        # The squeezed axes come back first, or broadcasting would align the cotangent with the last ones.
        restored = cast(cotangent, reduction.source).reshape(reduction._replace(keepdims=True).results[0].shape)
        return namespace(restored).broadcast_to(restored, reduction.shape)

    def tangent(self, tangents: Sequence[Array]) -> Array:
        return apply(self.operation, tangents[0])
