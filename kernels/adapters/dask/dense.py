"""Products and axis sums: each chunk along the summed axes gives a wide partial sum, and a tree adds them."""

import math
import operator
from collections.abc import Sequence

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.adapters.dask.graph import Box, Graph, Key, boxes, cuts, extent
from adjoint_kernels.dispatch import apply
from adjoint_kernels.primitives import AxisReduce, Matmul
from adjoint_kernels.primitives.geometry import Array
from adjoint_kernels.reducers import REDUCERS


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


def reduce_axes(reduction: AxisReduce, operands: Sequence[Array]) -> list[Array]:
    graph, (x,) = Graph(reduction, operands), operands
    parts = list(map(cuts, x.shape, x.chunks))
    shown = [axis for axis in range(x.ndim) if reduction.keepdims or axis not in reduction.axes]
    total = reduction._replace(reducer="sum", dtype=dtypes.working(reduction.dtype))

    def block(box: Box) -> Key:
        terms = boxes([parts[axis] if axis in reduction.axes else [box[shown.index(axis)]] for axis in range(x.ndim)])
        sums = [graph.add("partial", apply, [total._replace(shape=extent(t))], graph.region(x, t)) for t in terms]
        return graph.add("finish", _divided, [reduction], graph.tree(operator.add, sums))

    return graph.arrays([cuts(1) if axis in reduction.axes else parts[axis] for axis in shown], block)


def _divided(reduction: AxisReduce, total: Array) -> tuple[Array]:
    if REDUCERS[reduction.reducer].divides:
        total = total / float(math.prod(reduction.shape[axis] for axis in reduction.axes))
    return (np.asarray(total).astype(reduction.dtype, copy=False),)
