"""Shares a product out among threads: in blocks of the result, and in parts of k."""

import functools
from typing import NamedTuple

from adjoint_kernels.backends.cpu.dense.job import Job, MatrixLayout
from adjoint_kernels.backends.cpu.planning import LINE_BYTES, ceil_div, dtype_member, even_piece, round_up
from adjoint_kernels.plugin import Plan

_FEW_THREADS = 2  # that start together, so that a task for each is enough
_LAST_TASK_LAG = 0.15  # of a task, by which threads miss finishing together
_FINER_TASKS = 4  # times the fewest, which is the other number that is tried
_THIN_ROWS, _THIN_COLUMNS = 64, 32  # of a block that reads its operands again at little cost
_THIN_DOTS, _WIDE_SWEEP = 16, 2048  # its columns for dot products, and for a sweep along the weights
BLOCK_COST = 100  # of starting a block, in results

# The parts of k.
_MOST_CHAINS = 256  # in one part of k, whose sums then move to float64
_SHORTEST_PART, _PART_UNIT = 256, 32  # that is cut for the sake of threads, and what its length is a multiple of
_LONG_PART = 1024  # whose sums take no time to add up, beside the time to find them
_FEW_RESULTS = 128 << 10  # up to here, threads share the parts of k
_PART_TASKS = 16  # for each thread, where they share the parts of k
_EVEN_PARTS = 0.85  # of the longest part, below which the mean would leave threads idle


class Product(NamedTuple):
    """pyx/dense/product.hpp describes each field."""

    m: int
    k: int
    n: int
    k_slice: int
    x: MatrixLayout
    weights: MatrixLayout
    dtype: int
    packed: bool
    biased: bool
    bias_stride: int
    low: float
    high: float
    method: int
    swapped: bool
    chain: int
    cached: bool
    order: int
    x_streams: bool
    block_rows: int
    block_columns: int
    longest_part: int
    parts_at_once: int
    parts_per_task: int


class Tuning(NamedTuple):
    """The fields of `Product` that each kernel chooses."""

    method: int
    chain: int
    cached: bool = True
    order: int = 0
    x_streams: bool = False
    swapped: bool = False


class Blocks(NamedTuple):
    """The blocks of the result that suit a kernel. Costs are in results."""

    most_rows: int
    most_columns: int
    row_unit: int
    column_unit: int
    row_cost: float
    column_cost: float
    block_cost: float

    def swapped(self) -> "Blocks":
        most_rows, most_columns, row_unit, column_unit, row_cost, column_cost, block_cost = self
        return Blocks(most_columns, most_rows, column_unit, row_unit, column_cost, row_cost, block_cost)

    def best(self, m: int, n: int, tasks_each: int, threads: int) -> tuple[int, int]:
        """The rows and columns of the block with which the threads should finish first."""
        most_rows, most_columns, row_unit, column_unit, row_cost, column_cost, block_cost = self
        down, across = ceil_div(m, most_rows), ceil_div(n, most_columns)
        if threads == 1:
            return min(m, round_up(ceil_div(m, down), row_unit)), min(n, round_up(ceil_div(n, across), column_unit))
        found, more = [], 0
        least_tasks = 2 * threads if threads > _FEW_THREADS else threads  # among many threads, some are sure to be late
        while more < 2 * threads:
            rows = min(m, round_up(ceil_div(m, down + more), row_unit))
            strips = ceil_div(m, rows) * tasks_each
            for wanted in (least_tasks, _FINER_TASKS * least_tasks):
                pieces = max(across, ceil_div(wanted, strips))
                columns = min(n, max(ceil_div(n, pieces) // column_unit, 1) * column_unit)
                columns = min(
                    n, round_up(ceil_div(n, ceil_div(n, columns) if threads > _FEW_THREADS else pieces), column_unit)
                )
                tasks = strips * ceil_div(n, columns)
                each = block_cost + rows * columns + rows * row_cost + columns * column_cost
                found.append(
                    (-min(tasks, least_tasks), each * (ceil_div(tasks, threads) + _LAST_TASK_LAG), rows, columns)
                )
            more += 1 + more // 2
        return min(found)[2:]


def planned(job: Job, tuning: Tuning, blocks: Blocks) -> Plan:
    product = job.product
    slices = max(ceil_div(product.k, product.k_slice), 1)
    slicing = f"{slices} slices of {product.k_slice}" if slices > 1 else f"1 slice of {product.k}"
    packed = " on packed weights" * product.packed
    return job.target.driven(functools.partial(_kernel, job, tuning, blocks), job.work, f"{packed}, {slicing} along k")


def _thin_blocks(job: Job, tuning: Tuning) -> int:
    """How many blocks the result has before they would spend much of their time on reading the operands again."""
    compiled, m, n = job.compiled, job.x.rows, job.product.n
    if tuning.order == compiled.WeightOrder.along_n and tuning.chain <= _THIN_ROWS:
        return ceil_div(m if tuning.swapped else n, _WIDE_SWEEP)
    few, many = sorted((m, n))
    return ceil_div(few, _THIN_ROWS) * ceil_div(
        many, _THIN_DOTS if tuning.method == compiled.Method.dots else _THIN_COLUMNS
    )


def _longest_part(job: Job, tuning: Tuning) -> int:
    """A product with few results is cut along k too, so that threads can share it."""
    machine, k, longest = job.target.machine, job.product.k, _MOST_CHAINS * tuning.chain
    may_cut = not job.product.packed and job.x.rows * job.product.n <= _FEW_RESULTS and k > _SHORTEST_PART
    tasks = machine.least_tasks if job.work >= machine.large_bytes else min(machine.workers(job.work), _FEW_THREADS)
    parts = ceil_div(tasks, _thin_blocks(job, tuning)) if may_cut else 1
    if parts == 1:
        return min(max(k, 1), longest)
    return min(even_piece(job.depth, max(ceil_div(k, parts), _SHORTEST_PART), _PART_UNIT), longest)


def _kernel(job: Job, tuning: Tuning, blocks: Blocks, threads: int) -> object:
    """Only the cuts along k affect rounding, so the blocks, and whether parts run side by side, follow the threads."""
    product, m, n, k = job.product, job.x.rows, job.product.n, job.product.k
    longest = _longest_part(job, tuning)
    parts = k // product.k_slice * ceil_div(product.k_slice, longest) + ceil_div(k % product.k_slice, longest)
    at_once, per_task, tasks_each = 0, 0, 1
    needs_parts = k >= parts * _LONG_PART or _thin_blocks(job, tuning) < _FINER_TASKS * threads
    if threads > 1 and parts > 1 and m * n <= _FEW_RESULTS and needs_parts:
        at_once = even_piece(parts, max(job.target.machine.scratch_bytes // round_up(m * n * job.item, LINE_BYTES), 1))
        per_task = ceil_div(at_once, _PART_TASKS * threads)
        if k > _EVEN_PARTS * parts * min(product.k_slice, longest):
            tasks_each = ceil_div(at_once, per_task)
    rows, columns = blocks.best(m, n, tasks_each, threads)
    described = Product(
        m=m,
        k=k,
        n=n,
        k_slice=product.k_slice,
        x=job.x.layout,
        weights=job.weights.layout,
        dtype=dtype_member(product.dtype),
        packed=job.weights.in_panels,
        biased=job.bias_stride is not None,
        bias_stride=job.bias_stride or 0,
        low=product.clamp[0],
        high=product.clamp[1],
        **tuning._asdict(),
        block_rows=rows,
        block_columns=columns,
        longest_part=longest,
        parts_at_once=at_once,
        parts_per_task=per_task,
    )
    return job.compiled.product(described)
