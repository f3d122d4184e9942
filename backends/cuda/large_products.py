"""Products of many rows by many columns, which cuBLAS does best.

cuBLAS promises no order of addition, so k is handed to it in pieces that are short enough for any order to keep the
accuracy. It picks its kernels by alignment too, so it only ever sees aligned arrays.
"""

import collections
import math

from adjoint_kernels.backends.cuda import moves
from adjoint_kernels.backends.cuda.arguments import Fields, Pointer
from adjoint_kernels.backends.cuda.program import (
    MOST_FLOAT32_TERMS,
    WORKSPACE_BYTES,
    Gemm,
    Matrix,
    Program,
    extents,
)
from adjoint_kernels.backends.cuda.reducers import fits_32_bits
from adjoint_kernels.plugin import Layout, Loop, Matmul, Spec, dtypes

FEW_ROWS = 16  # up to here, streaming the weights is all the work
_LEAST_WORK = 2**24
_MOST_CHAINED_PIECES = 64  # each is a call, and a rounding of the running total
_LEAST_PIECE = 256
_LEAST_WIDE = 2**13  # results, which are enough threads to add up the pieces
_MOST_BATCHED_RESULTS = 2**20  # so few leave a GPU idle, so all pieces run at once, each with a result of its own


def _piece(product: Matmul) -> int:
    """The longest run of k that cuBLAS may add up."""
    return min(product.k_slice, MOST_FLOAT32_TERMS if product.dtype == dtypes.FLOAT32 else product.k)


def _pieces(product: Matmul) -> dict[int, int]:
    """Where each starts, and its length."""
    k, k_slice, piece = product.k, product.k_slice, _piece(product)
    slices = (range(first, min(first + k_slice, k), piece) for first in range(0, k, k_slice))
    return {start: min(piece, starts.stop - start) for starts in slices for start in starts}


def _batches(product: Matmul) -> list[tuple[list[int], int]]:
    """The starts of some pieces, which are evenly spaced, and their one length."""
    piece, alike = _piece(product), collections.defaultdict(list)
    period = product.k_slice if product.k_slice < product.k and product.k_slice % piece else piece
    for start, length in _pieces(product).items():
        alike[start % period, length].append(start)
    return [(starts, length) for (_, length), starts in alike.items()]


def suits(product: Matmul) -> bool:
    m, n, k = math.prod(product.rows), product.n, product.k
    if product.packed or min(m, n) <= FEW_ROWS or m * n * k < _LEAST_WORK or not fits_32_bits(m, n, k):
        return False
    if _piece(product) < min(k, _LEAST_PIECE):
        return False
    return m * n <= _MOST_BATCHED_RESULTS or len(_pieces(product)) <= _MOST_CHAINED_PIECES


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


def _queue(
    program: Program, product: Matmul, source: dtypes.DType, sums: Pointer, dtype: dtypes.DType, how: str
) -> None:
    """The pieces are "apart", each in its own sums, or are "chained" in the same ones, which may be "biased" already.

    In cuBLAS's terms the result is transposed, so the weights come first.
    """
    m, n, workspace = math.prod(product.rows), product.n, program.scratch(WORKSPACE_BYTES, 1)
    x, weights = (_operand(program, place, source) for place in (0, 1))

    def matrix(operand: tuple[Pointer, int, int], starts: list[int], wants_k_first: bool) -> Matrix:
        (values, row, step), spacing = operand, starts[1] - starts[0] if starts[1:] else 0
        first = values._replace(offset=starts[0] * step * source.itemsize)
        return Matrix(first, (step == 1) != wants_k_first, max(row, step), spacing * step)

    chain = [([start], length) for start, length in _pieces(product).items()]
    for starts, length in _batches(product) if how == "apart" else chain:
        a, b = matrix(weights, starts, False), matrix(x, starts, True)
        adds = how == "biased" or (how == "chained" and starts[0] > 0)
        program.launches.append(Gemm(a, b, sums, n, m, length, len(starts), source, dtype, adds, workspace))
        if how == "apart":
            sums = sums._replace(offset=sums.offset + len(starts) * m * n * dtype.itemsize)


def _finish_in_cublas(program: Program, product: Matmul, source: dtypes.DType) -> None:
    """It starts from the bias, and rounds to the result's dtype itself."""
    m, n, itemsize, result = math.prod(product.rows), product.n, product.dtype.itemsize, program.result()
    sums = result if program.aligned(result) else program.scratch(m * n, itemsize)
    if product.biased:
        rows = [Loop(m, (0, 0)), Loop(n, (0, program.task.operands[2].strides[0]))]
        moves.move(program, rows, itemsize, Pointer(2), sums)
    _queue(program, product, source, sums, product.dtype, "biased" if product.biased else "chained")
    if sums != result:
        moves.move(program, [Loop(m * n, (0, 1))], itemsize, sums, result)


def multiply(program: Program, product: Matmul, working: dtypes.DType, final: Fields) -> None:
    size, pieces = math.prod(product.rows) * product.n, len(_pieces(product))
    is_uniform = len(set(product.sources)) == 1 and dtypes.working(product.sources[0]) == working
    source = product.sources[0] if is_uniform else working
    parts = pieces if size <= _MOST_BATCHED_RESULTS else 1
    rounds_once = product.dtype == working or (product.dtype == source and pieces == 1)
    if parts == 1 and rounds_once and product.clamp == (-math.inf, math.inf):
        return _finish_in_cublas(program, product, source)
    sums = program.scratch(parts * size, working.itemsize)
    _queue(program, product, source, sums, working, "apart" if parts > 1 else "chained")
    bias = {"bias": Pointer(2), "bias_stride": program.task.operands[2].strides[0]} if product.biased else {}
    moves.total(
        program, sums, parts, size, working, {**final, **bias, "columns": product.n}, is_wide=size >= _LEAST_WIDE
    )
