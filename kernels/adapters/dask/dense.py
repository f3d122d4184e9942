"""Products: each chunk along k gives a wide partial sum, and a tree adds them."""

import math
import operator
from collections.abc import Sequence

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.adapters.dask.graph import Box, Graph, Key, cuts, extent
from adjoint_kernels.dispatch import apply
from adjoint_kernels.primitives import Matmul
from adjoint_kernels.primitives.geometry import Array


def multiply(product: Matmul, operands: Sequence[Array]) -> list[Array]:
    graph, (x, weights, *bias) = Graph(product, operands), operands
    slices = cuts(product.k, x.chunks[-1], weights.chunks[1])
    linear = product._replace(dtype=dtypes.working(product.dtype), clamp=(-math.inf, math.inf))

    def partial(rows: Box, outputs: range, k: range) -> Key:
        biased = product.biased and k.start == 0
        k_slice = max(min(product.k_slice, len(k)), 1)
        local = linear._replace(rows=extent(rows), k=len(k), n=len(outputs), k_slice=k_slice, biased=biased)
        matrix = (range(weights.shape[0]), k, range(weights.shape[2])) if product.packed else (outputs, k)
        regions = [graph.region(x, (*rows, k)), graph.region(weights, matrix)]
        return graph.add("partial", apply, [local], *regions, *(graph.region(b, (outputs,)) for b in bias if biased))

    def block(box: Box) -> Key:
        total = graph.tree(operator.add, [partial(box[:-1], box[-1], k) for k in slices])
        return graph.add("finish", _clamped, [product], total)

    columns = cuts(product.n) if product.packed else cuts(product.n, weights.chunks[0])
    return graph.arrays([*map(cuts, product.rows, x.chunks), columns], block)


def _clamped(product: Matmul, total: Array) -> tuple[Array]:
    if product.clamp != (-math.inf, math.inf):
        total = np.clip(total, *product.clamp)
    return (total.astype(product.dtype, copy=False),)
