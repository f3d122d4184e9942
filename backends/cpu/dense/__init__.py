"""Plans matrix products: the layouts of their operands, and the kernel."""

import math

from adjoint_kernels.backends.cpu.copies import via_dense_copy
from adjoint_kernels.backends.cpu.dense import dots, short_rows, tiles
from adjoint_kernels.backends.cpu.dense.job import Job, Matrix
from adjoint_kernels.backends.cpu.planning import Target
from adjoint_kernels.plugin import PANEL, Layout, Loop, Matmul, Plan, Spec, Task, dtypes, merged_loops

_THIN_BYTES = 128  # of the results of one row, which fill vectors badly


def plan(task: Task, target: Target) -> Plan:
    product, (x, weights, *bias) = task.primitive, task.operands
    assert isinstance(product, Matmul)
    in_panels, outputs = product.packed, Loop(weights.shape[0], (weights.strides[0], 1))
    if product.packed and product.k and weights.strides[2] != 1:
        if product.n > PANEL:
            return via_dense_copy(task, 1, target, plan)
        in_panels, outputs = False, Loop(product.n, (weights.strides[2], 1))
    x_step, weights_step = (x.strides[-1], weights.strides[1]) if product.k > 1 or product.packed else (1, 1)
    has_few_rows = math.prod(product.rows) < min(product.k // dots.DEPTH_PER_HELD_ROW, product.n)
    is_thin = product.n * weights.dtype.itemsize <= _THIN_BYTES and has_few_rows
    if is_thin and not product.packed and weights_step not in (0, 1) and weights.size:
        return via_dense_copy(task, 1, target, plan)  # a few outputs fill vectors badly, but suit dot products
    numbering = Layout.dense(Spec(product.rows, x.dtype)).strides if len(product.rows) != 1 else (1,)
    loops = list(map(Loop, product.rows, zip(x.strides, numbering, strict=False)))
    if len(loops) > 1:  # they follow the memory of x, with any that it is broadcast along outermost
        loops.sort(key=lambda loop: (abs(loop.strides[0]) or math.inf, loop.strides[1]), reverse=True)
    job = Job(
        product,
        Matrix(x.dtype, merged_loops(loops)[::-1] or [Loop(1, (0, 1))], x_step, math.prod(product.rows)),
        Matrix(weights.dtype, [outputs], weights_step, product.n, in_panels),
        bias[0].strides[0] if bias else None,
        dtypes.working(product.dtype).itemsize,
        target,
        target.compiled("dense"),
    )
    return target.choose(KERNELS, job)


KERNELS = (tiles.OF_PAIRS, short_rows.KERNEL, dots.PLAIN, dots.GROUPED, tiles.SWAPPED, tiles.PLAIN)
