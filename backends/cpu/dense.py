"""Plans matrix products."""

import math
from typing import Any

from adjoint_kernels.backends.cpu.axes import Axis, merged
from adjoint_kernels.backends.cpu.planning import dtype_code, via_dense_copy
from adjoint_kernels.plugin import Layout, Matmul, Plan, Spec, Task, dtypes
from adjoint_kernels.pyx import runtime

# In the order of Method in dense/product.hpp.
METHODS = ("register tiles", "register tiles of the transpose", "dot products", "several rows to a vector")
TILES, SWAPPED_TILES, DOTS, SHORT_ROWS = METHODS


def plan(task: Task, module: Any) -> Plan:
    product, (x, weights, *bias) = task.primitive, task.operands
    assert isinstance(product, Matmul)
    if product.packed and product.k and weights.strides[2] != 1:
        return via_dense_copy(task, 1, None, lambda copied: plan(copied, module))
    m, k, n = math.prod(product.rows), product.k, product.n
    x_step, weights_step = (x.strides[-1], weights.strides[1]) if k > 1 or product.packed else (1, 1)
    rows = _row_axes(x)
    dense = len(rows) == 1 and rows[0].stride == k and x_step == 1
    short = dense and _has_short_rows(product, module.vector_bytes)
    method = SHORT_ROWS if short else _method(product, len(rows) == 1, x_step, weights_step)
    kernel = module.product(
        METHODS.index(method),
        (m, k, n, product.k_slice),
        (dtype_code(x.dtype), rows, x_step),
        (dtype_code(weights.dtype), [(weights.shape[0], weights.strides[0], 1)], weights_step),
        dtype_code(product.dtype),
        product.packed,
        bias[0].strides[0] if bias else None,
        product.clamp,
    )
    slices = max(-(-k // product.k_slice), 1)
    slicing = f"{slices} slices of {product.k_slice}" if slices > 1 else f"1 slice of {k}"
    packed = " on packed weights" * product.packed
    return Plan(f"{method}{packed}, {slicing} along k", runtime.Driver(kernel))


def _has_short_rows(product: Matmul, vector_bytes: int) -> bool:
    """Whether many rows, and their results, each fit in a vector. SSE2 cannot shuffle one by a variable."""
    lanes = vector_bytes // dtypes.working(product.dtype).itemsize if vector_bytes > 16 else 0
    return 0 < product.k <= min(lanes, product.k_slice) and product.n <= lanes and math.prod(product.rows) >= 64


def _method(product: Matmul, flat: bool, x_step: int, weights_step: int) -> str:
    m, n, depth = math.prod(product.rows), product.n, min(product.k, product.k_slice)
    if depth == 0:
        return DOTS  # which leaves the bias when there is nothing to multiply
    if product.packed:
        return TILES
    few, streamed_step = (m, weights_step) if m <= n else (n, x_step)
    # Dot products end in a sum across lanes, which only a long row pays for.
    if streamed_step == 1 and few <= min(depth // 16, 24):
        return DOTS
    return SWAPPED_TILES if flat and n <= (12 if x_step == 1 else 48) and m >= 4 * n + 16 else TILES


def _row_axes(x: Layout) -> list[Axis]:
    """The leading axes, whose result strides count rows."""
    rows = Layout.dense(Spec(x.shape[:-1], x.dtype))
    return merged(map(Axis, rows.shape, x.strides, rows.strides)) or [Axis(1, 0, 1)]
