"""Products of many rows by many columns, which cuBLAS does best.

cuBLAS promises no order of addition, so k is handed to it in pieces that are short enough for any order to keep the
accuracy. It picks its kernels by alignment too, so it only ever sees aligned arrays.
"""

import math

from adjoint_kernels.backends.cuda import moves
from adjoint_kernels.backends.cuda.arguments import Fields, Pointer
from adjoint_kernels.backends.cuda.program import MOST_FLOAT32_TERMS, Gemm, Matrix, Program, cover, extents
from adjoint_kernels.backends.cuda.reducers import fits_32_bits
from adjoint_kernels.plugin import Layout, Matmul, Spec, dtypes

LEAST_SIDE, LEAST_WORK = 32, 2**24
_MOST_PIECES = 64  # each is a call, and a rounding of the running total
_LEAST_PIECE = 256


def _piece(product: Matmul) -> int:
    """The longest run of k in one call."""
    return min(product.k_slice, MOST_FLOAT32_TERMS if product.dtype == dtypes.FLOAT32 else product.k)


def suits(product: Matmul) -> bool:
    m, n, k, piece = math.prod(product.rows), product.n, product.k, _piece(product)
    if product.packed or min(m, n) < LEAST_SIDE or m * n * k < LEAST_WORK or not fits_32_bits(m, n, k):
        return False
    return piece >= min(k, _LEAST_PIECE) and cover(k, product.k_slice) * cover(product.k_slice, piece) <= _MOST_PIECES


def _operand(program: Program, place: int, dtype: dtypes.DType) -> tuple[Pointer, int, int]:
    """With its strides from row to row and along k, of which one is 1."""
    values, layout = Pointer(place), program.task.operands[place]
    *rows, k = layout.shape
    if layout.dtype != dtype:
        values, layout = moves.convert(program, values, layout, dtype)
    elif not (program.aligned(values) and (layout.is_dense() or (len(rows) == 1 and layout.is_dense((1, 0))))):
        order = layout.order if len(rows) == 1 else tuple(range(len(layout.shape)))
        values, layout = moves.copy(program, values, layout, order), Layout.dense(Spec(*layout[:2]), order)
    return values, extents(tuple(rows), layout.strides)[0].strides[0], layout.strides[-1] if k > 1 else 1


def multiply(program: Program, product: Matmul, working: dtypes.DType, final: Fields) -> None:
    """In cuBLAS's terms the result is transposed, so the weights come first."""
    m, n, k, piece = math.prod(product.rows), product.n, product.k, _piece(product)
    is_uniform = len(set(product.sources)) == 1 and dtypes.working(product.sources[0]) == working
    source = product.sources[0] if is_uniform else working
    x, weights = (_operand(program, place, source) for place in (0, 1))
    is_plain = product.dtype == working and not product.biased and product.clamp == (-math.inf, math.inf)
    sums = (
        program.result() if is_plain and program.aligned(program.result()) else program.scratch(m * n, working.itemsize)
    )

    def matrix(operand: tuple[Pointer, int, int], start: int, wants_k_first: bool) -> Matrix:
        values, row, step = operand
        return Matrix(
            values._replace(offset=start * step * source.itemsize), (step == 1) != wants_k_first, max(row, step)
        )

    for first in range(0, k, product.k_slice):
        last = min(first + product.k_slice, k)
        for start in range(first, last, piece):
            a, b = matrix(weights, start, False), matrix(x, start, True)
            program.launches.append(Gemm(a, b, sums, n, m, min(piece, last - start), source, start > 0))
    if sums != program.result():
        bias = {"bias": Pointer(2), "bias_stride": program.task.operands[2].strides[0]} if product.biased else {}
        moves.total(program, sums, 1, m * n, working, {**final, **bias, "columns": n})
