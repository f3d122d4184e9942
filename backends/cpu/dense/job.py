"""A matrix product as the planners see it."""

from typing import Any, NamedTuple

from adjoint_kernels.backends.cpu.copies import Axis, axes_of
from adjoint_kernels.backends.cpu.planning import Target, dtype_member
from adjoint_kernels.plugin import Loop, Matmul, dtypes

# A product's work, in bytes moved that would take as long.
_TERMS_PER_MOVE = 12  # multiply-adds, in the time that moving one value takes
_EDGE = 6  # each side counts as so much longer, for the partial tiles and the copies at its edges


class MatrixLayout(NamedTuple):
    """pyx/dense/product.hpp describes each field."""

    dtype: int
    axes: list[Axis]
    step: int


class Matrix(NamedTuple):
    dtype: dtypes.DType
    axes: list[Loop]
    """Those of its rows, innermost first, with their strides in it and in the result's rows."""
    step: int
    """Along k."""
    rows: int
    in_panels: bool = False

    @property
    def layout(self) -> MatrixLayout:
        return MatrixLayout(dtype_member(self.dtype), axes_of(self.axes), self.step)


class Job(NamedTuple):
    product: Matmul
    x: Matrix
    weights: Matrix
    bias_stride: int | None
    item: int
    """The size of the type that it computes in."""
    target: Target
    compiled: Any

    @property
    def depth(self) -> int:
        return min(self.product.k, self.product.k_slice)

    @property
    def work(self) -> float:
        return self.item * (self.x.rows + _EDGE) * (self.product.n + _EDGE) * (self.product.k + _EDGE) / _TERMS_PER_MOVE

    @property
    def lanes(self) -> int:
        return int(self.compiled.VECTOR_BYTES // self.item)

    def plain(self) -> "Job":
        """With the weights as a plain matrix, which a lone panel also is."""
        if not self.weights.in_panels:
            return self
        return self._replace(weights=self.weights._replace(axes=[Loop(self.weights.rows, (1, 1))], in_panels=False))

    def is_cached(self, rows: int, item: int) -> bool:
        """Whether so many rows are likely to be in cache already, and so need no prefetching."""
        return rows * self.product.k * item <= 2 * self.target.machine.table_bytes
