"""The gradient rules of resampling.

`sum(y * sample(x, points))` is linear in x and in y. Its derivatives for x, y and the points are `Deposit`, `Sample`
and `SampleSlopes`. A derivative of any of those for the points is the same primitive, with one more slope.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.kinds import cast, constant, dtype_of, namespace, only
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dispatch.gradients import Derivative, Multilinear, total
from adjoint_kernels.dtypes import FLOAT32, DType
from adjoint_kernels.primitives.geometry import Array
from adjoint_kernels.primitives.resampling import Deposit, Resize, Sample, SampleSlopes, Sampling


def _wide(*arrays: Array) -> DType:
    return dtypes.promote(FLOAT32, *map(dtype_of, arrays))


def _sample(sampling: Sampling, x: Array, points: Array, dtype: DType) -> Array:
    return apply(Sample(sampling, dtype_of(x), dtype), x, points)


def _deposit(sampling: Sampling, y: Array, points: Array, dtype: DType) -> Array:
    return apply(Deposit(sampling.linear(), dtype_of(y), dtype), y, points)


def _has_slopes(sampling: Sampling) -> bool:
    """With no samples, the other axes may be too vast to list their moves."""
    return sampling.spline.order > 0 and 0 not in sampling.shape


def _slopes(sampling: Sampling, x: Array, points: Array, y: Array, dtype: DType) -> Array:
    if sampling.spline.order == 0:
        return namespace(points).zeros_like(points)
    return apply(SampleSlopes(sampling, (dtype_of(x), dtype_of(y)), dtype), x, points, y)


def _moves(sampling: Sampling, change: Array, row: int) -> Array:
    """How far a change of the points or the matrix moves each point along one axis. It broadcasts to the samples."""
    change, rank = cast(change, _wide(change)), len(sampling.shape)

    def shaped(axes: Sequence[int]) -> list[int]:
        return [sampling.shape[axis] if axis in axes else 1 for axis in range(rank)]

    if not sampling.is_matrix:
        return change[row].reshape(shaped(sampling.grid_axes))
    indices = (
        np.arange(sampling.shape[axis], dtype=dtype_of(change)).reshape(shaped([axis])) for axis in sampling.grid_axes
    )
    return change[row, -1] + total(
        change[row, column] * constant(index, change) for column, index in enumerate(indices)
    )


def _for_each_axis(sampling: Sampling, change: Array, term: Callable[[Sampling, Array], Array]) -> Array:
    """The sum of `term(the sampling of slopes, the points' moves)`."""
    return total(term(sampling.along(row), _moves(sampling, change, row)) for row in range(len(sampling.axes)))


def _sample_change(sampling: Sampling, x: Array, points: Array, change: Array, dtype: DType) -> Array:
    """A point that has no value passes nothing on, even if its move or its cotangent is NaN."""
    xp, is_periodic = namespace(points), sampling.spline.border.mode not in ("constant", "edge")
    positions = (_moves(sampling, points, row) for row in range(len(sampling.axes)))
    has_value = functools.reduce(operator.and_, (xp.isfinite(at) if is_periodic else at == at for at in positions))
    changes = _for_each_axis(sampling, change, lambda along, moves: _sample(along, x, points, dtype) * moves)
    return only(has_value, changes)


def _deposit_change(sampling: Sampling, y: Array, points: Array, change: Array, dtype: DType) -> Array:
    return _for_each_axis(sampling, change, lambda along, moves: _deposit(along, y * moves, points, dtype))


class SampleDerivative(Derivative[Sample], of=Sample):
    @classmethod
    def ignores(cls, operation: Sample, places: Sequence[int]) -> Iterable[int]:
        return () if 1 in places else (0,)

    def gradient(self, place: int, cotangent: Array) -> Array:
        (sampling, source, _), (x, points) = self.operation, self.operands
        if place == 0:
            return _deposit(sampling, cotangent, points, source)
        return _slopes(sampling, x, points, cotangent, sampling.points_dtype)

    def tangent(self, tangents: Sequence[Array | None]) -> Array:
        (sampling, _, dtype), (x, points), (of_x, of_points) = self.operation, self.operands, tangents
        wide, terms = dtypes.working(dtype), []
        if of_x is not None:
            terms.append(_sample(sampling.linear(), of_x, points, wide))
        if of_points is not None and _has_slopes(sampling):
            terms.append(_sample_change(sampling, x, points, of_points, wide))
        return total(terms) if terms else _zeros(self.operation, points)


class DepositDerivative(Derivative[Deposit], of=Deposit):
    @classmethod
    def ignores(cls, operation: Deposit, places: Sequence[int]) -> Iterable[int]:
        return () if 1 in places else (0,)

    def gradient(self, place: int, cotangent: Array) -> Array:
        (sampling, source, _), (y, points) = self.operation, self.operands
        if place == 0:
            return _sample(sampling, cotangent, points, dtypes.working(source) if self.given[0].ndim == 0 else source)
        return _slopes(sampling, cotangent, points, y, sampling.points_dtype)

    def tangent(self, tangents: Sequence[Array | None]) -> Array:
        (sampling, _, dtype), (y, points), (of_y, of_points) = self.operation, self.operands, tangents
        wide, terms = dtypes.working(dtype), []
        if of_y is not None:
            terms.append(_deposit(sampling, of_y, points, wide))
        if of_points is not None and _has_slopes(sampling):
            terms.append(_deposit_change(sampling, y, points, of_points, wide))
        return total(terms) if terms else _zeros(self.operation, points)


class SlopesDerivative(Derivative[SampleSlopes], of=SampleSlopes):
    def gradient(self, place: int, cotangent: Array) -> Array:
        sampling, (x, points, y) = self.operation.sampling, self.operands
        if place == 0:
            return _deposit_change(sampling, y, points, cotangent, _wide(x))
        return self.curvature(cotangent) if place == 1 else _sample_change(sampling, x, points, cotangent, _wide(y))

    def tangent(self, tangents: Sequence[Array | None]) -> Array:
        sampling, (x, points, y), (of_x, of_points, of_y) = self.operation.sampling, self.operands, tangents
        terms = [] if of_points is None else [self.curvature(of_points)]
        if of_x is not None:
            terms.append(_slopes(sampling.linear(), of_x, points, y, _wide(points)))
        if of_y is not None:
            terms.append(_slopes(sampling, x, points, of_y, _wide(points)))
        return total(terms)

    def curvature(self, change: Array) -> Array:
        """The product with the matrix of second derivatives, which is its own transpose."""
        sampling, (x, points, y) = self.operation.sampling, self.operands
        return _for_each_axis(
            sampling, change, lambda along, moves: _slopes(along, x, points, y * moves, _wide(points))
        )


def _zeros(operation: Sample | Deposit | Resize, like: Array) -> Array:
    shape, dtype = operation.results[0]
    return namespace(like).broadcast_to(cast(constant(np.zeros((), FLOAT32), like), dtype), shape)


class ResizeDerivative(Multilinear[Resize], of=Resize):
    def gradient(self, place: int, cotangent: Array) -> Array:
        resize = self.operation
        back = resize._replace(spline=resize.spline.linear(), source=resize.dtype, dtype=resize.source)
        back = back._replace(transposed=not resize.transposed)
        return _zeros(back, cotangent) if 0 in cotangent.shape else apply(back, cotangent)

    def tangent(self, tangents: Sequence[Array]) -> Array:
        return apply(self.operation._replace(spline=self.operation.spline.linear()), tangents[0])
