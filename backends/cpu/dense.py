"""Plans matrix products: the kernel, the length of its chains along k, and the blocks that threads share."""

import functools
import math
from typing import Any, NamedTuple

from adjoint_kernels.backends.cpu.copies import via_dense_copy
from adjoint_kernels.backends.cpu.planning import (
    Kernel,
    Target,
    ceil_div,
    dtype_member,
    even_piece,
    round_up,
)
from adjoint_kernels.plugin import PANEL, Layout, Loop, Matmul, Plan, Spec, Task, dtypes, merged_loops
from adjoint_kernels.pyx import runtime

_MOST_CHAINS = 256  # in one part of k, whose sums then move to float64
_SHORTEST_PART = 256  # that is cut for the sake of many cores
_FEW_RESULTS = 128 << 10  # up to here, threads share the parts of k
_MANY_ROWS = 64  # that stream past the held ones of a dot product, and repay care over those
_MOST_BLOCK_ROWS, _MOST_BLOCK_COLUMNS = 264, 4096  # of register tiles


class Matrix(NamedTuple):
    dtype: dtypes.DType
    axes: list[Loop]
    """Those of its rows, innermost first, with their strides in it and in the result's rows."""
    step: int
    """Along k."""
    rows: int

    @property
    def fields(self) -> tuple[int, list[Loop], int]:
        return dtype_member(self.dtype), self.axes, self.step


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
        return self.item * (self.x.rows + 6) * (self.product.n + 6) * (self.product.k + 6) / 12

    def is_cached(self, rows: int, item: int) -> bool:
        """Whether so many rows are likely to be in cache already, and so need no prefetching."""
        return rows * self.product.k * item <= 2 * self.target.machine.table_bytes


class Tuning(NamedTuple):
    """pyx/dense/product.hpp describes each field."""

    method: int
    chain: int
    cached: bool = True
    order: int = 0
    x_streams: bool = False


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
        least_tasks = 2 * threads if threads > 2 else threads  # among many threads, some are sure to be late
        while more < 2 * threads:
            rows = min(m, round_up(ceil_div(m, down + more), row_unit))
            strips = ceil_div(m, rows) * tasks_each
            for wanted in (least_tasks, 4 * least_tasks):
                pieces = max(across, ceil_div(wanted, strips))
                columns = min(n, max(ceil_div(n, pieces) // column_unit, 1) * column_unit)
                columns = min(n, round_up(ceil_div(n, ceil_div(n, columns) if threads > 2 else pieces), column_unit))
                tasks = strips * ceil_div(n, columns)
                each = block_cost + rows * columns + rows * row_cost + columns * column_cost
                # Threads never finish quite together.
                found.append((-min(tasks, least_tasks), each * (ceil_div(tasks, threads) + 0.15), rows, columns))
            more += 1 + more // 2
        return min(found)[2:]


def plan(task: Task, target: Target) -> Plan:
    product, (x, weights, *bias) = task.primitive, task.operands
    assert isinstance(product, Matmul)
    if product.packed and product.k and weights.strides[2] != 1:
        return via_dense_copy(task, 1, target, plan)
    x_step, weights_step = (x.strides[-1], weights.strides[1]) if product.k > 1 or product.packed else (1, 1)
    is_thin = product.n * weights.dtype.itemsize <= 128 and math.prod(product.rows) < min(product.k // 16, product.n)
    if is_thin and not product.packed and weights_step not in (0, 1) and weights.size:
        return via_dense_copy(task, 1, target, plan)  # a few outputs fill vectors badly, but suit dot products
    numbering = Layout.dense(Spec(product.rows, x.dtype)).strides if len(product.rows) != 1 else (1,)
    loops = list(map(Loop, product.rows, zip(x.strides, numbering, strict=False)))
    if len(loops) > 1:  # they follow the memory of x, with any that it is broadcast along outermost
        loops.sort(key=lambda loop: (abs(loop.strides[0]) or math.inf, loop.strides[1]), reverse=True)
    job = Job(
        product,
        Matrix(x.dtype, merged_loops(loops)[::-1] or [Loop(1, (0, 1))], x_step, math.prod(product.rows)),
        Matrix(weights.dtype, [Loop(weights.shape[0], (weights.strides[0], 1))], weights_step, product.n),
        bias[0].strides[0] if bias else None,
        dtypes.working(product.dtype).itemsize,
        target,
        target.compiled("dense"),
    )
    return target.choose(KERNELS, job)


def _planned(job: Job, tuning: Tuning, blocks: Blocks) -> Plan:
    product = job.product
    workers, kernel = job.target.machine.workers(job.work), functools.partial(_kernel, job, tuning, blocks)
    slices = max(ceil_div(product.k, product.k_slice), 1)
    slicing = f"{slices} slices of {product.k_slice}" if slices > 1 else f"1 slice of {product.k}"
    packed = " on packed weights" * product.packed
    return Plan(f"{packed}, {slicing} along k", runtime.Driver(kernel if workers > 1 else kernel(1), workers))


def _part_for_many_cores(job: Job, tuning: Tuning) -> int:
    """A large product with few results is cut along k too, since thin blocks would each read an operand again."""
    machine, m, n, k = job.target.machine, job.x.rows, job.product.n, job.product.k
    if job.product.packed or m * n > _FEW_RESULTS or job.work < machine.large_bytes:
        return max(k, 1)
    few, many = sorted((m, n))
    wide = 16 if tuning.method == job.compiled.Method.dots else 2048 if few < 64 else 64  # a block that wastes little
    parts = ceil_div(machine.least_tasks, ceil_div(few, 64) * ceil_div(many, wide))
    if parts == 1:
        return k
    return even_piece(job.depth, max(ceil_div(k, parts), _SHORTEST_PART), min(tuning.chain, _SHORTEST_PART))


def _kernel(job: Job, tuning: Tuning, blocks: Blocks, threads: int) -> object:
    """Only the cuts along k affect rounding, so the blocks, and whether parts run side by side, follow the threads."""
    product, m, n, k = job.product, job.x.rows, job.product.n, job.product.k
    longest = min(_MOST_CHAINS * tuning.chain, _part_for_many_cores(job, tuning))
    parts = k // product.k_slice * ceil_div(product.k_slice, longest) + ceil_div(k % product.k_slice, longest)
    at_once = per_task = 0
    tasks_each = 1
    if threads > 1 and parts > 1 and m * n <= _FEW_RESULTS:
        at_once = even_piece(parts, max(job.target.machine.scratch_bytes // round_up(m * n * job.item, 64), 1))
        per_task = ceil_div(at_once, 16 * threads)
        if k > 0.85 * parts * min(product.k_slice, longest):  # uneven parts would leave threads idle
            tasks_each = ceil_div(at_once, per_task)
    cuts = (*blocks.best(m, n, tasks_each, threads), longest, at_once, per_task)
    sizes, dtype = (m, k, n, product.k_slice), dtype_member(product.dtype)
    return job.compiled.product(
        sizes, job.x.fields, job.weights.fields, dtype, product.packed, job.bias_stride, product.clamp, tuning, cuts
    )


def _tiles(job: Job, x: Matrix, weights: Matrix, method: int) -> tuple[Tuning, Blocks]:
    compiled, m, n, k, packed = job.compiled, x.rows, weights.rows, job.product.k, job.product.packed
    cached, chain, order = job.is_cached(n, weights.dtype.itemsize), compiled.LONGEST_CHAIN, compiled.WeightOrder.other
    if packed:
        order = compiled.WeightOrder.packed
    elif (
        weights.step != 1
        and weights.axes[0].strides[0] == 1
        and n * job.item > (256 if m <= compiled.FEW_ROWS else 1024)
    ):
        # A short chain lets a group hold long runs of n, which is what matters while the rows are few.
        order, chain = compiled.WeightOrder.along_n, round_up(2 * min(m, chain // 2), 8)
        if m <= compiled.FEW_ROWS:
            chain = 32 if n < 512 else compiled.SHORTEST_CHAIN if m <= compiled.FEWEST_ROWS else 16
    unit, most_columns = max(PANEL, compiled.tile_bytes(m) // job.item), _MOST_BLOCK_COLUMNS
    if packed and m <= compiled.FEWEST_ROWS and not cached:  # memory is the limit, so read each panel from end to end
        most_columns = min(unit * ceil_div(4096, k), most_columns)
    x_streams = x.step == 1 and k * job.item > 512 and not job.is_cached(m, job.item)
    block_cost = 4000 if chain < compiled.LONGEST_CHAIN else 100  # narrow blocks cut a sweep short
    row_cost = 16 + 4096 / k  # it is read again, and starts a new stream of stores
    column_cost = (2 if packed else 12) if cached else 24  # each block fetches its weights afresh
    blocks = Blocks(_MOST_BLOCK_ROWS, most_columns, compiled.TILE_ROWS, unit, row_cost, column_cost, block_cost)
    return Tuning(method, chain, cached, order, x_streams), blocks


def _plan_tiles(job: Job) -> Plan:
    return _planned(job, *_tiles(job, job.x, job.weights, job.compiled.Method.tiles))


def _plan_swapped_tiles(job: Job) -> Plan:
    tuning, blocks = _tiles(job, job.weights, job.x, job.compiled.Method.swapped_tiles)
    return _planned(job, tuning, blocks.swapped())


def _plan_pair_tiles(job: Job) -> Plan:
    compiled = job.compiled
    cached, x_streams = job.is_cached(job.weights.rows, 4), not job.is_cached(job.x.rows, 4)
    tuning = Tuning(compiled.Method.pair_tiles, compiled.LONGEST_CHAIN, cached, x_streams=x_streams)
    unit = compiled.tile_bytes(job.x.rows) // job.item
    return _planned(job, tuning, Blocks(_MOST_BLOCK_ROWS, 1024, compiled.TILE_ROWS, unit, 16, 24, 100))


def _multiplies_pairs(job: Job) -> bool:
    is_bfloat16 = job.x.dtype == job.weights.dtype and job.x.dtype.name == "bfloat16"
    return is_bfloat16 and job.depth > 0 and job.item == 4 and bool(job.compiled.has_pair_tiles())


def _pair_tiles_suit(job: Job) -> bool:
    """With packed weights no choice may depend on the batch, so that a row has the same bits in any."""
    return job.weights.rows > 3 and (job.product.packed or (job.x.rows > job.compiled.FEW_ROWS and job.depth >= 16))


def _plan_dots(job: Job) -> Plan:
    compiled, (held, streamed) = job.compiled, sorted((job.x.rows, job.weights.rows))
    if job.product.packed:  # one panel is a plain matrix, and the chains must suit every batch
        job = job._replace(weights=job.weights._replace(axes=[Loop(job.weights.rows, (1, 1))]))
        held, streamed = job.weights.rows, max(job.x.rows, _MANY_ROWS)
    # Long chains read memory fastest, but the held rows share a cache. Vectors of a whole line need the first level.
    chain_bytes = 16384 if held <= 12 else 4096
    if compiled.VECTOR_BYTES == 64 and streamed >= _MANY_ROWS:
        chain_bytes = max(16 // held, 2) << 10
    tuning = Tuning(compiled.Method.dots, chain_bytes // job.item, job.is_cached(streamed, job.item))
    blocks = Blocks(48, 1024, compiled.HELD_ROWS, compiled.STREAMED_ROWS, 8, 8, 100)
    return _planned(job, tuning, blocks if job.x.rows <= job.weights.rows else blocks.swapped())


def _plan_short_rows(job: Job) -> Plan:
    lanes = job.compiled.VECTOR_BYTES // job.item
    return _planned(job, Tuning(job.compiled.Method.short_rows, lanes), Blocks(4096, lanes, lanes, lanes, 0, 0, 1000))


def _has_short_rows(job: Job) -> bool:
    """Whether the rows, and their results, each fit in a vector. SSE2 cannot shuffle one by a variable."""
    product, x, vector_bytes = job.product, job.x, job.compiled.VECTOR_BYTES
    lanes = vector_bytes // job.item if vector_bytes > 16 else 0
    is_dense = len(x.axes) == 1 and x.axes[0].strides[0] == product.k and x.step == 1
    return 0 < product.k <= min(lanes, product.k_slice) and product.n <= lanes and is_dense


def _dots_accept(job: Job) -> bool:
    return job.depth == 0 or not job.product.packed or job.weights.rows <= PANEL


def _dots_suit(job: Job) -> bool:
    """They end in a sum across lanes, which only a long row pays for. They also serve a k of 0."""
    if job.product.packed:  # no row may be short enough for another kernel to take it in a larger batch
        lanes = job.compiled.VECTOR_BYTES // job.item
        return job.depth == 0 or (job.depth > lanes and job.weights.rows <= min(job.depth // 16, lanes // 2))
    few, streamed = (job.x, job.weights) if job.x.rows <= job.weights.rows else (job.weights, job.x)
    return job.depth == 0 or (streamed.step == 1 and few.rows <= min(job.depth // 16, 24))


def _swapped_tiles_suit(job: Job) -> bool:
    n = job.weights.rows
    return n <= (12 if job.x.step == 1 else 48) and job.x.rows >= 4 * n + 16


KERNELS: tuple[Kernel[Job], ...] = (
    Kernel("register tiles of bfloat16 pairs", _plan_pair_tiles, _multiplies_pairs, _pair_tiles_suit),
    Kernel("several rows to a vector", _plan_short_rows, _has_short_rows, lambda job: job.x.rows >= 64),
    Kernel(
        "dot products",
        _plan_dots,
        _dots_accept,
        _dots_suit,
    ),
    Kernel(
        "register tiles of the transpose",
        _plan_swapped_tiles,
        accepts=lambda job: job.depth and not job.product.packed and len(job.x.axes) == 1,
        suits=_swapped_tiles_suit,
    ),
    Kernel("register tiles", _plan_tiles, accepts=lambda job: job.depth),
)
