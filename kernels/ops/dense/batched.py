"""Many matrix products as one operation, which `vmap` makes of per-example gradients."""

from typing import NamedTuple

from adjoint_kernels.arrays.kinds import namespace
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dispatch.gradients import Derivative
from adjoint_kernels.ops.dense.layer import sliced_product
from adjoint_kernels.primitives import Matmul, Primitive
from adjoint_kernels.primitives.geometry import Array, Spec


class BatchedProduct(NamedTuple):
    """`product` of each of `size` pairs of matrices. It has no bias and no clamp, and is not packed."""

    product: Matmul
    size: int

    @property
    def operands(self) -> tuple[Spec, ...]:
        return tuple(Spec((self.size, *shape), dtype) for shape, dtype in self.product.operands)

    @property
    def results(self) -> tuple[Spec, ...]:
        return tuple(Spec((self.size, *shape), dtype) for shape, dtype in self.product.results)

    @property
    def algorithm(self) -> str:
        return "a product for each pair"

    @property
    def primitives(self) -> tuple[Primitive, ...]:
        return (self.product,)

    def run(self, x: Array, weights: Array) -> Array:
        results = namespace(x).empty(*self.results[0])
        for result, *pair in zip(results, x, weights, strict=True):
            apply(self.product, *pair, out=(result,))
        return results


class BatchedDerivative(Derivative[BatchedProduct], of=BatchedProduct):
    def gradient(self, place: int, cotangent: Array) -> Array:
        (product, size), (x, weights) = self.operation, self.operands
        left, right = (cotangent, weights) if place == 0 else (cotangent.swapaxes(1, 2), x)
        sources = product.dtype, product.sources[1 - place]
        back = sliced_product((left.shape[1],), left.shape[2], product.k, sources, product.dtype)
        return apply(BatchedProduct(back, size), left, right.swapaxes(1, 2))
