"""The gradient rules of window products and logsumexps, and those of their own derivatives."""

from collections.abc import Sequence

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.kinds import cast, namespace
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dispatch.gradients import Derivative, total
from adjoint_kernels.ops.reducer import Reducer
from adjoint_kernels.ops.reducer.folds import FoldDerivative
from adjoint_kernels.ops.windows.slopes import WindowSlopes, by_pairs
from adjoint_kernels.primitives import WindowReduce
from adjoint_kernels.primitives.geometry import Array
from adjoint_kernels.reducers import REDUCERS


class BySlopes(Derivative[WindowReduce]):
    def gradient(self, place: int, cotangent: Array) -> Array:
        return apply(WindowSlopes(self.operation, True), self.given[0], cotangent)

    def tangent(self, tangents: Sequence[Array]) -> Array:
        return apply(WindowSlopes(self.operation, False), self.given[0], tangents[0])


class SlopesDerivative(Derivative[WindowSlopes], of=WindowSlopes):
    """Slopes are linear in their seed. By x they take the Hessians of the windows, which are symmetric."""

    @classmethod
    def specialised(cls, operation: WindowSlopes) -> type[Derivative[WindowSlopes]]:
        rules = {"product": _OfProduct, "softmax": _OfLogSumExp}
        return rules[str(REDUCERS[operation.window.reducer].gradient)]

    def slopes(self, seed: Array, backwards: bool) -> Array:
        return apply(self.operation._replace(backwards=backwards), self.given[0], seed)

    def weighted_hessians(self, cotangent: Array, tangent: Array) -> Array:
        """The sum of each window's Hessian times its cotangent, times `tangent`."""
        raise NotImplementedError

    def second_tangent(self, first: Array, second: Array) -> Array:
        """Each window's Hessian, between two tangents."""
        raise NotImplementedError

    def gradient(self, place: int, cotangent: Array) -> Array:
        seed, backwards = self.operands[1], self.operation.backwards
        if place == 1:
            return self.slopes(cotangent, not backwards)
        return self.weighted_hessians(seed, cotangent) if backwards else self.weighted_hessians(cotangent, seed)

    def tangent(self, tangents: Sequence[Array | None]) -> Array:
        (of_x, of_seed), backwards = tangents, self.operation.backwards
        parts = [] if of_seed is None else [self.slopes(of_seed, backwards)]
        if of_x is not None:
            parts.append((self.weighted_hessians if backwards else self.second_tangent)(self.operands[1], of_x))
        return total(parts)


class _OfLogSumExp(SlopesDerivative):
    """The Hessian is the covariance under the softmax."""

    def weighted_hessians(self, cotangent: Array, tangent: Array) -> Array:
        return tangent * self.slopes(cotangent, True) - self.slopes(cotangent * self.slopes(tangent, False), True)

    def second_tangent(self, first: Array, second: Array) -> Array:
        return self.slopes(first * second, False) - self.slopes(first, False) * self.slopes(second, False)


_DUAL_PRODUCT = Reducer(
    lambda a, b: (a[0] * b[0], a[0] * b[1] + a[1] * b[0]),
    (1, 0),
    lambda a, b, c: ((c[0] * b[0] + c[1] * b[1], c[1] * b[0]), (c[0] * a[0] + c[1] * a[1], c[1] * a[0])),
)


class _OfProduct(SlopesDerivative):
    """A product of dual numbers carries its tangent, and is differentiated pair by pair."""

    def dual(self, tangent: Array) -> FoldDerivative:
        window = self.operation.window
        return by_pairs(window, _DUAL_PRODUCT, dtypes.working(window.dtype), [self.operands[0], tangent])

    def weighted_hessians(self, cotangent: Array, tangent: Array) -> Array:
        return self.dual(tangent).gradients([0], (namespace(cotangent).zeros_like(cotangent), cotangent))[0]

    def second_tangent(self, first: Array, second: Array) -> Array:
        return self.dual(first).tangent([cast(second, dtypes.working(self.operation.window.dtype)), None])[1]
