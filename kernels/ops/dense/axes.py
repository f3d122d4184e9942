"""Reductions over any set of axes, and `expand_dims`."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import PerAxis, axes_argument, flag, is_sequence, operand
from adjoint_kernels.arrays.kinds import NUMPY, cast, namespace
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dispatch.gradients import Derivative, OfEachQuantile, per_operation
from adjoint_kernels.dispatch.launches import backend_for
from adjoint_kernels.lazy import cached_property
from adjoint_kernels.op import Call, op
from adjoint_kernels.ops.dense.squeezed import OfWindow, squeezing
from adjoint_kernels.ops.integer_means import exactly
from adjoint_kernels.ops.reducer import Reducer
from adjoint_kernels.ops.statistics import Quantile, statistic_arguments, statistic_dtype, terms_argument
from adjoint_kernels.ops.windows.reductions import checked_fold
from adjoint_kernels.ops.windows.rules import transposed
from adjoint_kernels.primitives import AxisReduce, AxisSlopes, Primitive
from adjoint_kernels.primitives.geometry import Array, Shape, Spec, whole_windows
from adjoint_kernels.reducers import REDUCERS


@op
def reduce(
    x: Array,
    reducer: str | Quantile | Reducer,
    axis: PerAxis | None = None,
    *,
    keepdims: bool = False,
    dtype: Any = None,
    out: Array | None = None,
    min_count: SupportsIndex | None = None,
    ddof: float = 0,
) -> Call:
    """Reduce `x` over `axis`: an integer, a sequence of them, or None for all.

    It gives what one window over the whole of those axes would, so `reducer`, `min_count` and `ddof` are those of
    `reduce_window`. An arg reducer gives row-major positions within the reduced axes.

    >>> reduce([[1.0, float("nan"), 4.0], [3.0, 2.0, 9.0]], "nanmedian", axis=1)
    array([2.5, 3. ])
    >>> reduce([[1, 7], [9, 2]], "argmax")
    array(2)
    """
    return _reduce(x, reducer, axis, keepdims, dtype, out, min_count, ddof)


@op
def sum(
    x: Array, axis: PerAxis | None = None, *, keepdims: bool = False, dtype: Any = None, out: Array | None = None
) -> Call:
    """The sum over `axis`: an integer, a sequence of them, or None for all. It is accurate along every axis.

    >>> sum([[1, 2], [3, 4]], axis=0)
    array([4, 6])
    """
    return _reduce(x, "sum", axis, keepdims, dtype, out)


@op
def mean(
    x: Array, axis: PerAxis | None = None, *, keepdims: bool = False, dtype: Any = None, out: Array | None = None
) -> Call:
    """The mean over `axis`, as in `sum`. Integers give float64, and the mean of nothing is NaN.

    >>> mean([[1, 2], [3, 5]], axis=-1, keepdims=True)
    array([[1.5],
           [4. ]])
    """
    return _reduce(x, "mean", axis, keepdims, dtype, out)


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


def _reduce(
    x: Any, reducer: Any, axis: Any, keepdims: Any, dtype: Any, out: Any, min_count: Any = None, ddof: Any = 0
) -> Call:
    def reduced(shape: Shape) -> Shape:
        return tuple(sorted(axes_argument(axis, len(shape))))

    keepdims = flag("keepdims", keepdims)
    if isinstance(reducer, Reducer):
        fold, arrays = checked_fold(
            x, reducer, lambda shape: whole_windows(shape, reduced(shape)), None, dtype, min_count, ddof
        )
        return Call(squeezing(fold, reduced(arrays[0].shape), arrays[0].ndim, keepdims), arrays, out)
    named, statistic = statistic_arguments(reducer, "axes", min_count, ddof)
    terms, data, first, statistic = terms_argument("x", x, named, statistic)
    result = statistic_dtype(named, statistic, data, dtype, min_count)
    source = result if named.result == "same" or result.kind == "c" != data.dtype.kind else data.dtype
    running = named if dtypes.is_float(source) else named.plain
    name = running.runs_as or running.name
    reduction = AxisReduce(data.shape, reduced(data.shape), name, source, result, keepdims, statistic=statistic)
    if statistic.second is not None:  # only a window takes a pair of two dtypes
        return Call(squeezing(reduction.window._replace(source=first), reduction.axes, data.ndim, keepdims), terms, out)
    if not running.skips_nan and reduction.terms >= statistic.min_count:
        reduction = reduction._replace(statistic=statistic._replace(min_count=0))
    elif running.adds and not running.skips_nan:  # every result is missing, which a plain sum has no way to say
        reduction = reduction._replace(reducer="nansum", source=result)
    if named.result == "positions":
        return Call(reduction._replace(dtype=source, returns="positions"), (data,), out)
    return Call(exactly(reduction, reduction.terms), terms, out)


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
    back, _ = transposed(reduction.window)
    return back, back.operands[0].shape


class AxisDerivative(Derivative[AxisReduce], of=AxisReduce):
    """That of a plain sum or mean, whose gradient is a broadcast."""

    @classmethod
    def specialised(cls, operation: AxisReduce) -> type[Derivative[Any]]:
        reducer = REDUCERS[operation.reducer]
        if reducer.adds and not reducer.skips_nan:
            return cls
        if AxisSlopes.takes(operation):
            return _BySlopes if reducer.has_state else _OfQuantiles
        return _in_primitives(operation)

    @classmethod
    def ignores(cls, operation: AxisReduce, places: Sequence[int]) -> Iterable[int]:
        return (0,)

    def gradient(self, place: int, cotangent: Array) -> Array:
        reduction = self.operation
        if type(cotangent) is np.ndarray and 0 not in reduction.shape:  # it must be filled in, which a kernel does best
            back, kept = _transposed(reduction)
            return apply(back, cotangent.reshape(kept))
        if REDUCERS[reduction.reducer].divides:
            wide = dtypes.working(dtypes.promote(reduction.source, reduction.dtype))
            cotangent = cast(cotangent, wide) / float(max(reduction.terms, 1))
        # The squeezed axes come back first, or broadcasting would align the cotangent with the last ones.
        restored = cast(cotangent, reduction.source).reshape(reduction._replace(keepdims=True).results[0].shape)
        return namespace(restored).broadcast_to(restored, reduction.shape)

    def tangent(self, tangents: Sequence[Array]) -> Array:
        return apply(self.operation, tangents[0])


def _in_primitives(reduction: AxisReduce) -> type[Derivative[Any]]:
    return OfEachQuantile if reduction.statistic.q_axis else OfWindow


def _has_kernel(cotangent: Array) -> bool:
    return type(cotangent) is np.ndarray and backend_for(NUMPY).device == "cpu"


@per_operation
def _slopes(reduction: Any) -> tuple[AxisSlopes, Shape]:
    """With the shape of its cotangent."""
    slopes = AxisSlopes(reduction)
    return slopes, slopes.operands[1].shape


def _by_kernel(reduction: Any, x: Array, cotangent: Array) -> Array:
    slopes, kept = _slopes(reduction)
    return apply(slopes, x, cotangent.reshape(kept))


class _BySlopes(OfWindow):
    """On the CPU, one kernel takes the place of the many passes over the terms that the window's rule makes."""

    def gradients(self, places: Sequence[int], cotangent: Array) -> Sequence[Array]:
        if not _has_kernel(cotangent):
            return super().gradients(places, cotangent)
        return [_by_kernel(self.operation, self.given[0], cotangent)]


class _OfQuantiles(Derivative[AxisReduce]):
    """Likewise. That kernel finds the terms again, so the forward pass records nothing."""

    @cached_property
    def in_primitives(self) -> Derivative[Any]:
        return _in_primitives(self.operation)(self.operation, self.given)

    def gradient(self, place: int, cotangent: Array) -> Array:
        if not _has_kernel(cotangent):
            return self.in_primitives.gradient(place, cotangent)
        return _by_kernel(self.operation, self.given[0], cotangent)

    def tangent(self, tangents: Sequence[Array | None]) -> Array:
        return self.in_primitives.tangent(tangents)
