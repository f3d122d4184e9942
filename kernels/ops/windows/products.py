"""The gradient rule of window products and logsumexps."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.kinds import cast, is_resident, namespace, only, spec_of
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dispatch.gradients import Derivative
from adjoint_kernels.dtypes import BOOL, FLOAT32, FLOAT64, DType
from adjoint_kernels.lazy import cached_property
from adjoint_kernels.ops.reducer import Reducer
from adjoint_kernels.ops.reducer.folds import Fold, FoldDerivative
from adjoint_kernels.primitives import WindowReduce
from adjoint_kernels.primitives.geometry import Array, WindowAxis


class Factors(NamedTuple):
    """The derivative of window `o` by its tap `t` is `of_windows[o] * of_taps[t]`, summed over a few such pairs."""

    of_windows: Array
    of_taps: Array


def _sums(axes: Sequence[WindowAxis], terms: Array) -> Array:
    dtype = spec_of(terms).dtype
    return apply(WindowReduce(tuple(axes), "sum", dtype, dtype), terms)


class _Factored(Derivative[WindowReduce]):
    """Where the derivative factors without leaving the range of floats, it takes only window sums.

    Otherwise, and where values cannot be looked at, the reduction is differentiated pair by pair.
    """

    reducer: Reducer

    def factors(self) -> list[Factors]:
        """Empty if they would lose accuracy."""
        raise NotImplementedError

    @property
    def fold_dtype(self) -> DType:
        return self.operation.dtype

    @cached_property
    def pairs(self) -> list[Factors]:
        (x,), (result,) = self.operands, self.operation.results
        return self.factors() if is_resident(x) and 0 not in (*x.shape, *result.shape) else []

    @cached_property
    def fold(self) -> FoldDerivative:
        window, reducer = self.operation, self.reducer
        init = None if window.init is None else (window.init,)
        return FoldDerivative(
            Fold(window.axes, reducer, (self.fold_dtype,), (reducer.identity,), init), self.operands, ()
        )

    def summed(self, part: Callable[[Array, Array], Array]) -> Array | None:
        if not self.pairs:
            return None
        first, *others = (part(*pair) for pair in self.pairs)
        total = sum(others, first)
        return total if namespace(total).isfinite(total).all() else None

    def gradient(self, place: int, cotangent: Array) -> Array:
        back = [axis.transposed() for axis in self.operation.axes]
        found = self.summed(lambda windows, taps: taps * _sums(back, windows * cast(cotangent, windows.dtype)))
        return self.fold.gradients([0], cotangent)[0] if found is None else found

    def tangent(self, tangents: Sequence[Array]) -> Array:
        axes, (tangent,) = self.operation.axes, tangents
        found = self.summed(lambda windows, taps: windows * _sums(axes, taps * cast(tangent, taps.dtype)))
        return self.fold.tangent([cast(tangent, self.fold.operation.operands[0].dtype)]) if found is None else found


class Multiplied(_Factored):
    """A term's derivative is the product of the others: that of all, over itself, if zeros are kept apart."""

    reducer = Reducer(operator.mul, 1, lambda a, b, cotangent: (cotangent * b, cotangent * a))

    @property
    def fold_dtype(self) -> DType:
        return FLOAT64  # as in the forward pass, so that partial products do not overflow

    def factors(self) -> list[Factors]:
        window, xp = self.operation, namespace(self.given[0])
        x = cast(self.operands[0], FLOAT64)
        is_zero = x == 0
        has_zeros = is_zero.any()
        x = x + is_zero if has_zeros else x
        products = apply(window._replace(source=FLOAT64, dtype=FLOAT64), x)
        if window.source == FLOAT64 and not xp.abs(products).min() > 1e-290:  # narrower gradients underflow anyway
            return []
        if not has_zeros:
            return [Factors(products, 1 / x)]
        zeros = apply(WindowReduce(window.axes, "sum", BOOL, FLOAT32), is_zero)
        return [Factors(only(zeros == 0, products), 1 / x), Factors(only(zeros == 1, products), cast(is_zero, FLOAT64))]


def _logaddexp(a: Array, b: Array) -> Array:
    return namespace(a).logaddexp(a, b)


def _logaddexp_pullback(a: Array, b: Array, cotangent: Array) -> tuple[Array, Array]:
    xp = namespace(a)

    def share(own: Array, other: Array) -> Array:
        gap = xp.where(xp.isinf(own) & (own == other), xp.zeros_like(own), own - other)
        small = xp.exp(xp.where(gap > 0, -gap, gap))
        weight = xp.where(gap > 0, xp.ones_like(small), small) / (1 + small)
        return only(own != -math.inf, cotangent * weight)

    return share(a, b), share(b, a)


class Softened(_Factored):
    """A term's derivative is its softmax. One shift serves all windows, if none lies too far below the maximum."""

    reducer = Reducer(_logaddexp, -math.inf, _logaddexp_pullback)

    def factors(self) -> list[Factors]:
        window, xp = self.operation, namespace(self.given[0])
        init = -math.inf if window.init is None else float(window.init.real)
        for dtype in dict.fromkeys((dtypes.working(window.dtype), FLOAT64)):
            x = cast(self.operands[0], dtype)
            top = max(float(x.max()), init)
            if not math.isfinite(top):
                break
            powers = xp.exp(x - top)
            totals = _sums(window.axes, powers) + math.exp(init - top)
            if totals.min() > math.sqrt(xp.finfo(dtype).tiny):
                return [Factors(1 / totals, powers)]
        return []
