"""The primitives of weighted windows."""

from typing import NamedTuple

from adjoint_kernels import dtypes
from adjoint_kernels.dtypes import DType
from adjoint_kernels.primitives.borders import Border
from adjoint_kernels.primitives.geometry import Shape, Sliding, Spec


class Weights(NamedTuple):
    """An array of weights, each of whose axes lies along one of x's `axes`.

    There it has a weight for each tap; or, where the axis is untouched, for each of its values or one for all.
    """

    axes: Shape
    shape: Shape
    dtype: DType

    @property
    def spec(self) -> Spec:
        return Spec(self.shape, self.dtype)

    def aligned(self, values: Shape, rank: int, elsewhere: int) -> Shape:
        """Its shape or its strides, with an entry for each axis of x."""
        own = dict(zip(self.axes, values, strict=True))
        return tuple([own.get(axis, elsewhere) for axis in range(rank)])


class Correlate(NamedTuple):
    """`result[o] = sum(w[t] * x[t] for each tap t of window o)`, where `w` is the product of the `weights`.

    Operands: x, then the weights. There is one array of them, or a 1-D one for each of some axes. Integers alone are
    summed in 64 bits. A sum becomes an integer `dtype` by rounding to nearest even if it `saturates`, and otherwise by
    truncating and wrapping.
    """

    axes: tuple[Sliding, ...]
    weights: tuple[Weights, ...]
    source: DType
    dtype: DType
    border: Border | None = None
    saturates: bool = False
    precise: bool = False
    """Sums are taken in float64, as if the arrays of weights were applied in order. Weights that add up to 0 or 1,
    but for rounding, give equal terms exactly 0 or that term. If none is negative, they keep the result within the
    terms' range. Antisymmetric weights lose no digits to an offset that the terms share."""
    skips_zeros: bool = False
    """A term whose weight is 0 is not read. With this or `precise`, no weights differ along an untouched axis."""
    stepwise: bool = False
    """With `precise`, it promises SciPy's bits instead: each product and each addition is rounded, and the sums of
    each array of weights become `dtype` before the next is applied. There are no holes, and with several arrays any
    constant border is 0. If it `skips_zeros`, terms are added to 0 in row-major order. Otherwise the weights are 1-D,
    and a sum starts with the last term and goes on from the first. But an odd number of weights that equal their
    mirror image to within 2**-52, or else its negation, start with the middle term, and each later term is first
    added to its mirror image, or has that subtracted."""

    @property
    def operands(self) -> tuple[Spec, ...]:
        return Spec(tuple(axis.size for axis in self.axes), self.source), *(each.spec for each in self.weights)

    @property
    def results(self) -> tuple[Spec, ...]:
        return (Spec(tuple(axis.outputs for axis in self.axes), self.dtype),)

    def on_pairs(self) -> "Correlate":
        real = dtypes.real
        return self._replace(axes=(*self.axes, Sliding(2, 2)), source=real(self.source), dtype=real(self.dtype))


class WindowDots(NamedTuple):
    """The gradient of a `Correlate` for its only array of weights: `result[t] = sum(x[t] * y[o] for each window o)`.

    Operands: x, and a y that is like the correlation's result. All dtypes are floating.
    """

    of: Correlate

    @property
    def dtype(self) -> DType:
        return self.of.weights[0].dtype

    @property
    def operands(self) -> tuple[Spec, ...]:
        return self.of.operands[0], *self.of.results

    @property
    def results(self) -> tuple[Spec, ...]:
        return (self.of.weights[0].spec,)
