"""Plans matrix products: the kernel, the length of its chains along k, and the blocks that threads share."""

import functools
import math
from typing import Any, NamedTuple

from adjoint_kernels.backends.cpu.copies import Axis, axes_of, via_dense_copy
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

_FEW_THREADS = 2  # that start together, so that a task for each is enough
_MOST_CHAINS = 256  # in one part of k, whose sums then move to float64
_SHORTEST_PART, _PART_UNIT = 256, 32  # that is cut for the sake of threads, and what its length is a multiple of
_LONG_PART = 1024  # whose sums take no time to add up, beside the time to find them
_FEW_RESULTS = 128 << 10  # up to here, threads share the parts of k
_MANY_ROWS = 64  # that stream past the held ones of a dot product, and repay care over those
_MOST_BLOCK_ROWS, _MOST_BLOCK_COLUMNS = 264, 4096  # of register tiles
_MOST_PAIR_COLUMNS = 1024  # in a block of bfloat16 pairs, whose weights are copied again for each chain
_CACHE_LINE, _SSE2_BYTES = 64, 16

# A product's work, in bytes moved that would take as long.
_TERMS_PER_MOVE = 12  # multiply-adds, in the time that moving one value takes
_EDGE = 6  # each side counts as so much longer, for the partial tiles and the copies at its edges

# Sharing the work out.
_LAST_TASK_LAG = 0.15  # of a task, by which threads miss finishing together
_FINER_TASKS = 4  # times the fewest, which is the other number that is tried
_PART_TASKS = 16  # for each thread, where they share the parts of k
_EVEN_PARTS = 0.85  # of the longest part, below which the mean would leave threads idle
_THIN_ROWS, _THIN_COLUMNS = 64, 32  # of a block that reads its operands again at little cost
_THIN_DOTS, _WIDE_SWEEP = 16, 2048  # its columns for dot products, and for a sweep along the weights

# Dot products end in a sum across lanes, which so many values of k repay for each held row.
_DEPTH_PER_HELD_ROW = 16
_MOST_HELD_ROWS, _MOST_PACKED_HELD = 24, 12  # beyond which other kernels are faster, for plain and for packed weights
_LARGE_BATCH = 1024
_THIN_BYTES = 128  # of the results of one row, which fill vectors badly
# Long chains read memory fastest, but the held rows share a cache. Vectors of a whole line need the first level.
_FEW_HELD_ROWS, _LONG_CHAIN_BYTES, _SHORT_CHAIN_BYTES = 12, 16 << 10, 4 << 10
_HELD_KILOBYTES, _LEAST_CHAIN_KILOBYTES = 16, 2  # of all the held rows in the first level, and of each

# Grouped dot products hold up to so many rows, in chains that the second cache holds of them all.
_MOST_GROUPED_ROWS, _GROUPED_CHAIN_BYTES = 72, 3 << 10
_GROUPED_RESULTS = 6 << 10  # in a block of a few rows, which the first cache holds until they are transposed
_LEAST_GROUPED_DEPTH = 12
_LONG_DOT = 48  # vectors, after which the sum across all of a vector's lanes costs less than idle groups do
# These count vector multiply-adds that take as long.
_GROUPED_RESULT_COST = 4  # summing a result's group, and storing it
_TRANSPOSING_COST = 6  # for each vector of weights that register tiles must transpose

# Weights that lie along n are swept along if their runs have so many bytes: for few rows, and for more.
_SWEPT_BYTES_FOR_FEW, _SWEPT_BYTES_FOR_MORE = 256, 1024
_SWEEP_CHAIN, _SLOW_SWEEP_CHAIN, _SHORT_SWEEP = 16, 32, 512  # fewer columns, or more rows, can afford more streams
_STREAMED_DEPTH = 4096  # values of k in the panels that one block reads from end to end
_STREAMED_ROW_BYTES = 512  # a longer row of x is worth fetching a tile at a time
_SHORTEST_PAIRS_DEPTH, _FEWEST_PAIR_COLUMNS = 16, 4  # that repay copying into pairs
_SWAPPED_COLUMNS, _SWAPPED_STRIDED_COLUMNS = 12, 48  # at most; the second if x needs no transposing when swapped
_SWAPPED_ROWS_PER_COLUMN, _SWAPPED_SPARE_ROWS = 4, 16  # at least, to repay transposing the result
_FEWEST_SHORT_ROWS, _MOST_SHORT_ROWS = 64, 4096  # that repay laying the weights out, and in one block

# The costs of a block, in results.
_ROW_COST, _ROW_DEPTH_COST = 16, 4096  # a row is read again, and starts a stream of stores, which a short k notices
_PACKED_COLUMN_COST, _CACHED_COLUMN_COST, _COLUMN_COST = 2, 12, 24  # each block fetches its weights afresh
_BLOCK_COST, _SWEEP_BLOCK_COST = 100, 4000  # narrow blocks cut a sweep short
_SHORT_ROWS_BLOCK_COST = 1000  # each lays the weights out again
_DOT_ROW_COST = 8
_GROUPED_ROW_COST = 16  # each block lays its held rows side by side again
_MOST_HELD_BLOCK, _MOST_STREAMED_BLOCK = 48, 1024  # rows of dot products


class MatrixLayout(NamedTuple):
    """pyx/dense/product.hpp describes the fields of this and of `Product`."""

    dtype: int
    axes: list[Axis]
    step: int


class Product(NamedTuple):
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


def plan(task: Task, target: Target) -> Plan:
    product, (x, weights, *bias) = task.primitive, task.operands
    assert isinstance(product, Matmul)
    in_panels, outputs = product.packed, Loop(weights.shape[0], (weights.strides[0], 1))
    if product.packed and product.k and weights.strides[2] != 1:
        if product.n > PANEL:
            return via_dense_copy(task, 1, target, plan)
        in_panels, outputs = False, Loop(product.n, (weights.strides[2], 1))
    x_step, weights_step = (x.strides[-1], weights.strides[1]) if product.k > 1 or product.packed else (1, 1)
    has_few_rows = math.prod(product.rows) < min(product.k // _DEPTH_PER_HELD_ROW, product.n)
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


def _planned(job: Job, tuning: Tuning, blocks: Blocks) -> Plan:
    product = job.product
    workers, kernel = job.target.machine.workers(job.work), functools.partial(_kernel, job, tuning, blocks)
    slices = max(ceil_div(product.k, product.k_slice), 1)
    slicing = f"{slices} slices of {product.k_slice}" if slices > 1 else f"1 slice of {product.k}"
    packed = " on packed weights" * product.packed
    return Plan(f"{packed}, {slicing} along k", runtime.Driver(kernel if workers > 1 else kernel(1), workers))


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
        at_once = even_piece(parts, max(job.target.machine.scratch_bytes // round_up(m * n * job.item, _CACHE_LINE), 1))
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


def _tiles(job: Job, x: Matrix, weights: Matrix, method: int) -> tuple[Tuning, Blocks]:
    compiled, m, n, k, packed = job.compiled, x.rows, weights.rows, job.product.k, weights.in_panels
    cached, chain, order = job.is_cached(n, weights.dtype.itemsize), compiled.LONGEST_CHAIN, compiled.WeightOrder.other
    swept_rows = compiled.SWEPT_ROWS if weights.dtype.itemsize == job.item else compiled.FEW_ROWS
    if packed:
        order = compiled.WeightOrder.packed
    elif (
        not job.product.packed
        and weights.step != 1
        and weights.axes[0].strides[0] == 1
        and n * job.item > (_SWEPT_BYTES_FOR_FEW if m <= swept_rows else _SWEPT_BYTES_FOR_MORE)
    ):
        # A short chain lets a group hold long runs of n, which is what matters while the rows are few.
        order, chain = compiled.WeightOrder.along_n, round_up(2 * min(m, chain // 2), compiled.SHORTEST_CHAIN)
        if m <= compiled.FEW_ROWS and n >= _SHORT_SWEEP:
            chain = compiled.SHORTEST_CHAIN if m <= compiled.FEWEST_ROWS else _SWEEP_CHAIN
        elif m <= swept_rows:
            chain = _SLOW_SWEEP_CHAIN
    unit, most_columns = max(PANEL, compiled.tile_bytes(m) // job.item), _MOST_BLOCK_COLUMNS
    if packed and m <= compiled.FEWEST_ROWS and not cached:  # memory is the limit, so read each panel from end to end
        most_columns = min(unit * ceil_div(_STREAMED_DEPTH, k), most_columns)
    x_streams = x.step == 1 and k * job.item > _STREAMED_ROW_BYTES and not job.is_cached(m, job.item)
    block_cost = _SWEEP_BLOCK_COST if chain < compiled.LONGEST_CHAIN else _BLOCK_COST
    row_cost = _ROW_COST + _ROW_DEPTH_COST / k
    column_cost = (_PACKED_COLUMN_COST if packed else _CACHED_COLUMN_COST) if cached else _COLUMN_COST
    blocks = Blocks(_MOST_BLOCK_ROWS, most_columns, compiled.TILE_ROWS, unit, row_cost, column_cost, block_cost)
    return Tuning(method, chain, cached, order, x_streams), blocks


def _plan_tiles(job: Job) -> Plan:
    return _planned(job, *_tiles(job, job.x, job.weights, job.compiled.Method.tiles))


def _plan_swapped_tiles(job: Job) -> Plan:
    tuning, blocks = _tiles(job, job.weights, job.x, job.compiled.Method.tiles)
    return _planned(job, tuning._replace(swapped=True), blocks.swapped())


def _plan_pair_tiles(job: Job) -> Plan:
    compiled = job.compiled
    cached, x_streams = job.is_cached(job.weights.rows, job.item), not job.is_cached(job.x.rows, job.item)
    tuning = Tuning(compiled.Method.pair_tiles, compiled.LONGEST_CHAIN, cached, x_streams=x_streams)
    unit = compiled.tile_bytes(job.x.rows) // job.item
    blocks = Blocks(
        _MOST_BLOCK_ROWS, _MOST_PAIR_COLUMNS, compiled.TILE_ROWS, unit, _ROW_COST, _COLUMN_COST, _BLOCK_COST
    )
    return _planned(job, tuning, blocks)


def _multiplies_pairs(job: Job) -> bool:
    is_bfloat16 = job.x.dtype == job.weights.dtype and job.x.dtype.name == "bfloat16"
    return is_bfloat16 and job.depth > 0 and job.item == dtypes.FLOAT32.itemsize and bool(job.compiled.has_pair_tiles())


def _pair_tiles_suit(job: Job) -> bool:
    """With packed weights no choice may depend on the batch, so that a row has the same bits in any."""
    is_large = job.x.rows > job.compiled.FEW_ROWS and job.depth >= _SHORTEST_PAIRS_DEPTH
    return job.weights.rows >= _FEWEST_PAIR_COLUMNS and (job.product.packed or is_large)


def _plan_dots(job: Job) -> Plan:
    compiled, (held, streamed) = job.compiled, sorted((job.x.rows, job.weights.rows))
    if job.product.packed:  # the chains must suit every batch
        held, streamed = job.weights.rows, max(job.x.rows, _MANY_ROWS)
    chain_bytes = _LONG_CHAIN_BYTES if held <= _FEW_HELD_ROWS else _SHORT_CHAIN_BYTES
    if compiled.VECTOR_BYTES == _CACHE_LINE and streamed >= _MANY_ROWS:
        chain_bytes = max(_HELD_KILOBYTES // held, _LEAST_CHAIN_KILOBYTES) << 10
    tuning = Tuning(compiled.Method.dots, chain_bytes // job.item, job.is_cached(streamed, job.item))
    blocks = Blocks(
        _MOST_HELD_BLOCK,
        _MOST_STREAMED_BLOCK,
        compiled.HELD_ROWS,
        compiled.STREAMED_ROWS,
        _DOT_ROW_COST,
        _DOT_ROW_COST,
        _BLOCK_COST,
    )
    return _planned(job.plain(), tuning, blocks if job.x.rows <= job.weights.rows else blocks.swapped())


def _plan_grouped_dots(job: Job) -> Plan:
    compiled, chain = job.compiled, _GROUPED_CHAIN_BYTES // job.item
    # The transpose adds the bias after the last chain, so that a batch may choose it only if there is just one.
    swapped = job.x.rows > job.weights.rows or (job.product.packed and job.depth > chain)
    tuning = Tuning(compiled.Method.grouped_dots, chain, swapped=swapped)
    unit = compiled.GROUPED_ROWS * compiled.GROUPED_VECTORS
    most_streamed = max(_MOST_STREAMED_BLOCK, _GROUPED_RESULTS // min(job.x.rows, job.weights.rows))
    blocks = Blocks(_MOST_GROUPED_ROWS, most_streamed, unit, PANEL, _GROUPED_ROW_COST, _DOT_ROW_COST, _BLOCK_COST)
    return _planned(job.plain(), tuning, blocks.swapped() if swapped else blocks)


def _plan_short_rows(job: Job) -> Plan:
    lanes = job.lanes
    blocks = Blocks(_MOST_SHORT_ROWS, lanes, lanes, lanes, row_cost=0, column_cost=0, block_cost=_SHORT_ROWS_BLOCK_COST)
    return _planned(job, Tuning(job.compiled.Method.short_rows, lanes), blocks)


def _has_short_rows(job: Job) -> bool:
    """Whether the rows, and their results, each fit in a vector. SSE2 cannot shuffle one by a variable."""
    product, x, vector_bytes = job.product, job.x, job.compiled.VECTOR_BYTES
    lanes = vector_bytes // job.item if vector_bytes > _SSE2_BYTES else 0
    is_dense = len(x.axes) == 1 and x.axes[0].strides[0] == product.k and x.step == 1
    return 0 < product.k <= min(lanes, product.k_slice) and product.n <= lanes and is_dense


def _dots_accept(job: Job) -> bool:
    return job.depth == 0 or not job.product.packed or job.weights.rows <= PANEL


def _held_and_streamed(job: Job) -> tuple[Matrix, Matrix]:
    """With packed weights no choice may depend on the batch, so it is taken to be large."""
    if job.product.packed:
        return job.weights, job.x._replace(rows=max(_LARGE_BATCH, job.weights.rows), step=1)
    return (job.x, job.weights) if job.x.rows <= job.weights.rows else (job.weights, job.x)


def _dots_suit(job: Job) -> bool:
    """They end in a sum across lanes, which only a long row pays for. They also serve a k of 0."""
    held, streamed = _held_and_streamed(job)
    most = min(job.depth // _DEPTH_PER_HELD_ROW, _MOST_PACKED_HELD if job.product.packed else _MOST_HELD_ROWS)
    widens = streamed.dtype.itemsize < job.item and held.rows <= job.compiled.HELD_ROWS
    is_long = job.depth >= _LONG_DOT * job.lanes or (job.depth > job.lanes and (held.rows == 1 or widens))
    return job.depth == 0 or (streamed.step == 1 and held.rows <= most and is_long)


def _grouped_dots_suit(job: Job) -> bool:
    """They are faster than register tiles where those would transpose the weights, or leave lanes idle."""
    compiled, (held, streamed) = job.compiled, _held_and_streamed(job)
    most = _MOST_PACKED_HELD if job.product.packed else _MOST_GROUPED_ROWS
    # A large batch of rows that each fit in a vector has a kernel of its own, with the tiles' bits.
    if streamed.step != 1 or held.rows > most or job.depth <= max(_LEAST_GROUPED_DEPTH, job.lanes):
        return False
    m, n = streamed.rows if job.product.packed else job.x.rows, job.weights.rows
    vectors = job.depth / job.lanes
    grouped = streamed.rows * (round_up(held.rows, compiled.GROUPED_ROWS) * vectors + held.rows * _GROUPED_RESULT_COST)
    transposed = n * _TRANSPOSING_COST if job.weights.step == 1 and not job.product.packed else 0
    return bool(grouped < (m * round_up(n, _CACHE_LINE // job.item) + transposed) * vectors)


def _swapped_tiles_suit(job: Job) -> bool:
    n = job.weights.rows
    most = _SWAPPED_COLUMNS if job.x.step == 1 else _SWAPPED_STRIDED_COLUMNS
    return n <= most and job.x.rows >= _SWAPPED_ROWS_PER_COLUMN * n + _SWAPPED_SPARE_ROWS


KERNELS: tuple[Kernel[Job], ...] = (
    Kernel("register tiles of bfloat16 pairs", _plan_pair_tiles, _multiplies_pairs, _pair_tiles_suit),
    Kernel("several rows to a vector", _plan_short_rows, _has_short_rows, lambda job: job.x.rows >= _FEWEST_SHORT_ROWS),
    Kernel(
        "dot products",
        _plan_dots,
        _dots_accept,
        _dots_suit,
    ),
    Kernel(
        "several dot products to a vector",
        _plan_grouped_dots,
        lambda job: job.depth and _dots_accept(job),
        _grouped_dots_suit,
    ),
    Kernel(
        "register tiles of the transpose",
        _plan_swapped_tiles,
        accepts=lambda job: job.depth and not job.product.packed and len(job.x.axes) == 1,
        suits=_swapped_tiles_suit,
    ),
    Kernel("register tiles", _plan_tiles, accepts=lambda job: job.depth),
)
