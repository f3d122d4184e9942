"""The fully-connected layer, and its gradient rule."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, SupportsIndex

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import integer, is_sequence, operand, scalar
from adjoint_kernels.arrays.kinds import kind_of, namespace, only
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dispatch.gradients import Derivative, Multilinear, per_operation
from adjoint_kernels.dtypes import DType
from adjoint_kernels.op import Call, op
from adjoint_kernels.ops.packing import PackedWeights, columns, matrix_operand, panels_operand, transposed_panels
from adjoint_kernels.primitives import AxisReduce, Matmul, Primitive
from adjoint_kernels.primitives.geometry import Array, Shape, Spec

K_BLOCK_BYTES = 16384
_NO_CLAMP = (-math.inf, math.inf)


@op
def fully_connected(
    x: Array,
    weights: Array | PackedWeights,
    bias: Array | None = None,
    *,
    clamp: tuple[float | None, float | None] | None = None,
    k_block_bytes: SupportsIndex | None = K_BLOCK_BYTES,
    out: Array | None = None,
) -> Call:
    """`x @ weights.T + bias`, for `x` of shape `(..., k)`, `weights` of `(n, k)` or packed, and `bias` of `(n,)`.

    `clamp=(low, high)` is applied last, and either may be None. Where k values take more than `k_block_bytes`,
    k is cut into slices of that size, whose products are added in a fixed order. None asks for one slice.

    >>> fully_connected([[1.0, 2.0]], [[3.0, 4.0], [-5.0, 1.0]], [0.5, 0.5], clamp=(0, None))
    array([[11.5,  0. ]])
    """
    data = operand("x", x, "f")
    if isinstance(weights, PackedWeights):
        matrix, (n, k) = panels_operand(weights), weights.shape
    else:
        matrix = matrix_operand(weights)
        n, k = matrix.shape
    if data.shape[-1:] != (k,):
        raise ValueError(f"x has shape {data.shape}, but must be (..., {k}) for weights of shape (n, k) = {(n, k)}")
    operands = (data, matrix) if bias is None else (data, matrix, operand("bias", bias, "f"))
    if bias is not None and operands[-1].shape != (n,):
        raise ValueError(f"bias has shape {operands[-1].shape}, but must have shape {(n,)}")
    dtype = dtypes.promote(*(each.dtype for each in operands))
    block = None if k_block_bytes is None else integer("k_block_bytes", k_block_bytes, least=1)
    product = sliced_product(data.shape[:-1], k, n, (data.dtype, matrix.dtype), dtype, block)
    packed = isinstance(weights, PackedWeights)
    return Call(product._replace(biased=bias is not None, clamp=_bounds(clamp, dtype), packed=packed), operands, out)


def sliced_product(
    rows: Shape, k: int, n: int, sources: tuple[DType, DType], dtype: DType, block: int | None = K_BLOCK_BYTES
) -> Matmul:
    return Matmul(rows, k, n, sources, dtype, max(k if block is None else min(k, block // dtype.itemsize), 1))


def _bounds(clamp: Any, dtype: DType) -> tuple[float, float]:
    """Rounded to the result's dtype, so that a clamped value equals its bound."""
    if clamp is None:
        return _NO_CLAMP
    if not is_sequence(clamp) or len(clamp) != 2:
        raise (ValueError if is_sequence(clamp) else TypeError)(f"clamp must be a pair (low, high), not {clamp!r}")
    low, high = (
        default if bound is None else scalar("clamp", bound, dtype).real
        for bound, default in zip(clamp, _NO_CLAMP, strict=True)
    )
    if not low <= high:
        raise ValueError(f"clamp must have low <= high and no NaN, not {clamp!r}")
    return low, high


class OfTransposes(NamedTuple):
    """A plain product whose weights, and perhaps x, are given as their transposes. A kernel reads them as they lie."""

    product: Matmul
    transposes_x: bool

    @property
    def algorithm(self) -> str:
        return "a product, on transposed strides"

    @property
    def places(self) -> Shape:
        return (0, 1) if self.transposes_x else (1,)

    @property
    def operands(self) -> tuple[Spec, ...]:
        specs = enumerate(self.product.operands)
        return tuple(Spec(spec.shape[::-1], spec.dtype) if place in self.places else spec for place, spec in specs)

    @property
    def results(self) -> tuple[Spec, ...]:
        return self.product.results

    @property
    def primitives(self) -> tuple[Primitive, ...]:
        return (self.product,)

    def turned(self, array: Array, place: int) -> Array:
        """An operand as the product takes it, or the reverse."""
        return array.swapaxes(-1, -2) if place in self.places else array

    def run(self, *operands: Array) -> Array:
        return apply(self.product, *map(self.turned, operands, range(2)))


class OfTransposesDerivative(Multilinear[OfTransposes], of=OfTransposes):
    def gradient(self, place: int, cotangent: Array) -> Array:
        product, turned = self.operation.product, self.operation.turned
        plain = MatmulDerivative(product, list(map(turned, self.given, range(2))), ())
        return turned(plain.gradient(place, cotangent), place)


def _of_transposes(product: Matmul, x: Array, weights: Array, transposes_x: bool) -> Array:
    if not kind_of(x).has_views:
        return apply(OfTransposes(product, transposes_x), x, weights)
    return apply(product, x.T if transposes_x else x, weights.T)


@per_operation
def _transposes(product: Matmul) -> tuple[Matmul, Matmul, AxisReduce]:
    """What gives the gradients of x, of the weights and of the bias."""
    rows, k, n, (x_dtype, weights_dtype), dtype = product[:5]
    return (
        sliced_product(rows, n, k, (dtype, weights_dtype), dtype),
        sliced_product((n,), math.prod(rows), k, (dtype, x_dtype), dtype),
        AxisReduce((*rows, n), tuple(range(len(rows))), "sum", dtype, dtype),
    )


class MatmulDerivative(Derivative[Matmul], of=Matmul):
    """Each gradient is another product, whose transposes are only strides."""

    def __init__(self, operation: Matmul, operands: Sequence[Array], outputs: Sequence[Array] | None = None) -> None:
        super().__init__(operation, operands, outputs)
        # Found now, since the caller may go on to change the result in place.
        hits = [self.outputs[0] == bound for bound in operation.clamp if math.isfinite(bound)]
        self.clamped = hits[0] | hits[1] if len(hits) == 2 else hits[0] if hits else None

    @classmethod
    def reads_result(cls, operation: Matmul) -> bool:
        return operation.clamp != _NO_CLAMP

    @classmethod
    def ignores(cls, operation: Matmul, places: Sequence[int]) -> Iterable[int]:
        """The gradient of each factor reads only the other."""
        return [place for place in range(len(operation.operands)) if place == 2 or 1 - place not in places]

    def masked(self, array: Array) -> Array:
        return array if self.clamped is None else only(~self.clamped, array)

    def gradients(self, places: Sequence[int], cotangent: Array) -> Sequence[Array]:
        return super().gradients(places, self.masked(cotangent))

    def gradient(self, place: int, cotangent: Array) -> Array:
        product, (x, weights, *_) = self.operation, self.given
        for_x, for_weights, for_bias = _transposes(product)
        if place == 0 and product.packed and (panels := transposed_panels(weights, product.n)) is not None:
            return apply(for_x._replace(packed=True), cotangent, panels)
        if place == 0 and product.packed:
            return apply(for_x, cotangent, columns(weights, product.n))
        if place == 0:
            return _of_transposes(for_x, cotangent, weights, transposes_x=False)
        if place == 2:
            return apply(for_bias, cotangent)
        if len(product.rows) != 1:
            batch = math.prod(product.rows)
            cotangent, x = cotangent.reshape((batch, product.n)), x.reshape((batch, product.k))
        return _of_transposes(for_weights, cotangent, x, transposes_x=True)

    def tangent(self, tangents: Sequence[Array]) -> Array:
        product, (x, weights), (x_tangent, weights_tangent) = self.operation, self.given[:2], tangents[:2]
        bias = [tangent for tangent in tangents[2:] if tangent is not None]
        pairs = [pair for pair in ((x_tangent, weights), (x, weights_tangent)) if all(a is not None for a in pair)]
        if not pairs:
            return self.masked(namespace(bias[0]).broadcast_to(bias[0], product.results[0].shape))
        linear = product._replace(dtype=dtypes.working(product.dtype), biased=False, clamp=_NO_CLAMP)
        total = apply(linear._replace(biased=bool(bias)), *pairs[0], *bias)
        return self.masked(total + apply(linear, *pairs[1]) if len(pairs) == 2 else total)
