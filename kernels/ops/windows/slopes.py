"""The derivatives of window products and logsumexps, as an operation that every kind of array runs whole."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.kinds import cast, namespace, only
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dtypes import BOOL, FLOAT32, FLOAT64, DType
from adjoint_kernels.ops.reducer import Reducer
from adjoint_kernels.ops.reducer.folds import Fold, FoldDerivative
from adjoint_kernels.ops.reducer.steps import Arrays
from adjoint_kernels.ops.windows.transposes import summed, transpose_of
from adjoint_kernels.primitives import Primitive, WindowReduce
from adjoint_kernels.primitives.geometry import Array, Spec
from adjoint_kernels.reducers import REDUCERS


class Factors(NamedTuple):
    """The derivative of window `o` by its tap `t` is `of_windows[o] * of_taps[t]`, summed over a few such pairs."""

    of_windows: Array
    of_taps: Array


class WindowSlopes(NamedTuple):
    """The tangent of `window`, or its gradient if `backwards`. Operands: x, and the tangent or the cotangent.

    Where the derivative factors within the range of floats, it takes only window sums. Otherwise the reduction is
    differentiated pair by pair.
    """

    window: WindowReduce
    backwards: bool

    @property
    def operands(self) -> tuple[Spec, ...]:
        return *self.window.operands, *(self.window.results if self.backwards else self.window.operands)

    @property
    def results(self) -> tuple[Spec, ...]:
        return self.window.operands if self.backwards else self.window.results

    @property
    def algorithm(self) -> str:
        return "window sums of factors"

    @property
    def primitives(self) -> tuple[Primitive, ...]:
        return (self.window,)

    def run(self, x: Array, seed: Array) -> Array:
        found, border = None, self.window.border
        # A GPU would be waited for, and a constant has no factor.
        if type(x) is np.ndarray and seed.size and 0 not in self.results[0].shape and (not border or border.copies):
            found = self._of_product(x, seed) if self._multiplies else self._of_logsumexp(x, seed)
        if found is None or not np.isfinite(found).all():
            found = self._product_by_pairs(x, seed) if self._multiplies else self._logsumexp_by_pairs(x, seed)
        return cast(found, self.results[0].dtype)

    @property
    def _multiplies(self) -> bool:
        return REDUCERS[self.window.reducer].combine == "prod"

    def _reduced(self, terms: Array, reducer: str) -> Array:
        sums: Any = (transpose_of if self.backwards else summed)(self.window, terms.dtype, terms.dtype)
        return apply(sums if reducer == "sum" else sums._replace(reducer=reducer), terms)

    def _by_factors(self, pairs: Sequence[Factors], seed: Array) -> Array:
        ordered = pairs if self.backwards else map(reversed, pairs)
        total, *others = (last * self._reduced(first * cast(seed, first.dtype), "sum") for first, last in ordered)
        return sum(others, total)

    def _of_product(self, x: Array, seed: Array) -> Array | None:
        """A term's derivative is the product of the others: that of all, over itself, if zeros are kept apart."""
        window, x = self.window, cast(x, FLOAT64)
        is_zero = x == 0
        has_zeros = is_zero.any()
        x = x + is_zero if has_zeros else x
        products = apply(window._replace(source=FLOAT64, dtype=FLOAT64), x)
        if window.source == FLOAT64 and not abs(products).min() > 1e-290:  # narrower gradients underflow anyway
            return None
        if not has_zeros:
            return self._by_factors([Factors(products, 1 / x)], seed)
        zeros = apply(summed(window, BOOL, FLOAT32), is_zero)
        pairs = Factors(only(zeros == 0, products), 1 / x), Factors(only(zeros == 1, products), cast(is_zero, FLOAT64))
        return self._by_factors(pairs, seed)

    def _of_logsumexp(self, x: Array, seed: Array) -> Array | None:
        """A term's derivative is its softmax. One shift serves all windows, if none lies too far below the maximum."""
        window, x = self.window, cast(x, dtypes.working(dtypes.promote(x.dtype, self.window.dtype)))
        init = -math.inf if window.init is None else float(window.init.real)
        if not math.isfinite(top := max(float(x.max()), init)):
            return None
        powers = np.exp(x - top)
        totals = apply(summed(window, x.dtype, x.dtype), powers) + math.exp(init - top)
        if totals.min() > math.sqrt(np.finfo(x.dtype).tiny):
            return self._by_factors([Factors(1 / totals, powers)], seed)
        del powers, totals
        return None if window.border else self._by_logarithms(cast(x, FLOAT64), seed)

    def _by_logarithms(self, x: Array, seed: Array) -> Array | None:
        """Their rounding grows with the terms, so it serves only moderate ones."""
        totals = apply(self.window._replace(source=FLOAT64, dtype=FLOAT64), x)
        if not abs(totals).max() < (1e3 if self.window.source == FLOAT64 else 1e8):
            return None
        first, last = (-totals, x) if self.backwards else (x, -totals)
        logarithms = first + np.log(abs(cast(seed, FLOAT64)))
        positive, negative = (
            np.exp(last + self._reduced(logarithms + np.log(cast(~is_left_out, FLOAT32)), "logsumexp"))
            for is_left_out in (seed < 0, seed > 0)
        )
        return positive - negative

    def _product_by_pairs(self, x: Array, seed: Array) -> Array:
        """In float64, as in the forward pass, so that partial products do not overflow."""
        fold = by_pairs(self.window, _PRODUCT, FLOAT64, [x])
        return fold.gradients([0], seed)[0] if self.backwards else fold.tangent([cast(seed, FLOAT64)])

    def _logsumexp_by_pairs(self, x: Array, seed: Array) -> Array:
        """With each maximum held still, the sum of powers is linear in a factor of 1 that each term is given."""
        xp, dtype = namespace(x), dtypes.working(self.window.dtype)
        fold = by_pairs(self.window, _SHIFTED_SUM, dtype, [x, xp.broadcast_to(xp.ones((), dtype), x.shape)], 1)
        totals, seed = fold.forward()[1], cast(seed, dtype)
        totals = totals + (totals == 0)
        if self.backwards:
            return fold.gradients([1], (xp.zeros_like(seed), seed / totals))[0]
        return fold.tangent([None, seed])[1] / totals


def by_pairs(
    window: WindowReduce, reducer: Reducer, dtype: DType, operands: Sequence[Array], second: int = 0
) -> FoldDerivative:
    """The same windows under a `Reducer`. For any second component, `init` and a constant are `second`."""
    count, border = len(operands), window.border
    init = None if window.init is None else (window.init, second)[:count]
    borders = (border, border._replace(value=second))[:count] if border else ()
    identity = reducer.identity if count > 1 else (reducer.identity,)
    fold = Fold(window.axes, reducer, (dtype,) * count, identity, init, window.footprint, borders)
    return FoldDerivative(fold, operands, ())


def _powers(a: Array, b: Array) -> tuple[Array, ...]:
    """Of each one's distance below the larger. Equal infinities count alike, but -inf counts for nothing."""
    xp = namespace(a)
    top = xp.maximum(a, b)
    return tuple(only(own != -math.inf, xp.exp(only(own != top, own - top))) for own in (a, b))


def _add_shifted(a: Arrays, b: Arrays) -> Arrays:
    of_a, of_b = _powers(a[0], b[0])
    return namespace(of_a).maximum(a[0], b[0]), a[1] * of_a + b[1] * of_b


def _pull_shifted(a: Arrays, b: Arrays, cotangent: Arrays) -> tuple[Arrays, Arrays]:
    for_a, for_b = ((0, only(power != 0, cotangent[1] * power)) for power in _powers(a[0], b[0]))
    return for_a, for_b


_PRODUCT = Reducer(operator.mul, 1, lambda a, b, cotangent: (cotangent * b, cotangent * a))
_SHIFTED_SUM = Reducer(_add_shifted, (-math.inf, 0), _pull_shifted)  # on a maximum, and a sum of powers below it
