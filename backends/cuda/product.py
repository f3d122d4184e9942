"""Matrix products: which kernel, and how k is cut."""

import math
from typing import NamedTuple

from adjoint_kernels.backends.cuda import large_products, moves
from adjoint_kernels.backends.cuda.arguments import Pointer
from adjoint_kernels.backends.cuda.catalogue import THREADS, WARP
from adjoint_kernels.backends.cuda.program import BUSY_THREADS, Program, cover, extents, power_of_two
from adjoint_kernels.backends.cuda.reducers import STORED
from adjoint_kernels.plugin import PANEL, Layout, Matmul, dtypes

_TILE = (64, 128)
_PIECES = 32  # in a part
_LEAST_PART, _MOST_PART = 512, 4096


class Cut(NamedTuple):
    """Lengths along k. A piece is one chain of additions, and a part is one block's work."""

    slice: int
    part: int
    piece: int

    def parts(self, k: int) -> int:
        whole, rest = divmod(k, self.slice)
        return max(whole * cover(self.slice, self.part) + cover(rest, self.part), 1)


def _cut(product: Matmul, wanted: float) -> Cut:
    """No piece crosses the edge of a slice. Slices that are short serve as the pieces."""
    part = power_of_two(wanted, _LEAST_PART, _MOST_PART)
    length = cover(product.k, 4) * 4 or 4 if product.k_slice >= product.k else product.k_slice
    if length <= _MOST_PART // _PIECES:
        return Cut(length * _PIECES, length * _PIECES, length)
    return Cut(length, part, cover(min(part, length), _PIECES * 16) * 16)


def matmul(program: Program, product: Matmul) -> None:
    operands, m, n, k = program.task.operands, math.prod(product.rows), product.n, product.k
    working = dtypes.FLOAT64 if dtypes.FLOAT64 in (*product.sources, product.dtype) else dtypes.FLOAT32
    final = {"result": program.result(), "dtype": product.dtype.name, "low": product.clamp[0], "high": product.clamp[1]}
    if large_products.suits(product) and program.has_cublas():
        return large_products.multiply(program, product, working, final)
    (x_at, x), (weights_at, weights) = (Pointer(0), operands[0]), (Pointer(1), operands[1])
    if dtypes.working(weights.dtype) != working:
        weights_at, weights = moves.convert(program, weights_at, weights, working)
    if product.packed:
        panel_stride, k_stride, n_stride = weights.strides
    else:
        panel_stride, (n_stride, k_stride) = PANEL * weights.strides[0], weights.strides

    def row_strides(x: Layout) -> list[int]:
        return [axis.strides[0] for axis in extents(product.rows, x.strides)]

    few = m <= large_products.FEW_ROWS and k > 0
    vectors = x.strides[-1] == 1 and row_strides(x)[0] % 4 == 0 and program.aligned(x_at)
    if x.dtype != working or len(row_strides(x)) > 1 or (few and not vectors):
        x_at, x = moves.convert(program, x_at, x, working)

    stored = STORED[weights.dtype.name]
    if few and not product.packed and k_stride == 1 and (product.k_slice >= min(k, 4 * WARP)):
        rows, columns, threads = 1 if m == 1 else 8, 4, WARP
        cut = _cut(product, k * cover(m, rows) * cover(n, columns) * WARP / BUSY_THREADS * 2)
        aligned = program.aligned(weights_at) and math.gcd(4, k, cut.slice, n_stride) == 4
        rows = rows if aligned else 8
        kernel = f"dots<{stored}, {rows}, {str(aligned).lower()}>"
    else:
        # With packed weights the cut may not depend on m. Longer parts for a wider result keep their traffic small.
        blocks = cover(m, _TILE[0]) * cover(n, _TILE[1])
        cut = _cut(product, 4 * n if product.packed or few else k * blocks * THREADS / BUSY_THREADS * 8)
        pairs = n_stride == 1 and math.gcd(2, k_stride, panel_stride, 0 if product.packed else n) == 2
        if few and pairs and program.aligned(weights_at) and math.gcd(4, cut.slice, cut.piece) == 4:
            rows, columns, threads = 1 if m == 1 else 4, PANEL, THREADS
            kernel = f"panels<{stored}, {rows}>"
        else:
            (rows, columns), threads, kernel = _TILE, THREADS, f"tiles<{stored}>"

    parts = cut.parts(k)
    partial = program.scratch(parts * m * n, working.itemsize) if parts > 1 else None
    program.launch(
        kernel,
        parts * cover(m, rows) * cover(n, columns) * threads,
        **({"result": partial, "dtype": working.name, "low": -math.inf, "high": math.inf} if partial else final),
        **cut._asdict(),
        x=x_at,
        weights=weights_at,
        bias=Pointer(2) if product.biased else None,
        weights_dtype=weights.dtype.name,
        bias_dtype=product.dtype.name,
        m=m,
        n=n,
        k=k,
        x_row=row_strides(x)[0],
        x_k=x.strides[-1],
        weights_panel=panel_stride,
        weights_n=n_stride,
        weights_k=k_stride,
        bias_stride=operands[2].strides[0] if product.biased else 0,
        parts=parts,
        slice_parts=cover(cut.slice, cut.part),
        down=cover(m, rows),
        across=cover(n, columns),
    )
    if partial:
        moves.total(program, partial, parts, m * n, working, final)
