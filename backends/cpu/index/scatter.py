"""Plans scatters. The kernels round differently, so no choice among them depends on whether a sum is in place."""

import math

import numpy as np

from adjoint_kernels.backends.cpu import large_integers
from adjoint_kernels.backends.cpu.copies import via_dense_copy
from adjoint_kernels.backends.cpu.index import problem
from adjoint_kernels.backends.cpu.index.folding import Folded, Roles, fold
from adjoint_kernels.backends.cpu.index.groups import ROW_BYTES, Grouped, plan_sorted, sort_tasks
from adjoint_kernels.backends.cpu.index.problem import (
    BLOCK_UNIT,
    INDEX_BYTES,
    LINE_BYTES,
    MOST_POSITIONS,
    PIECE,
    SPARSE,
    TILE,
    Layer,
    Problem,
    Schedule,
    View,
)
from adjoint_kernels.backends.cpu.planning import (
    REDUCER_MEMBERS,
    Kernel,
    Target,
    ceil_div,
    dtype_member,
    even_piece,
    quantiles_of,
    round_up,
)
from adjoint_kernels.backends.cpu.window.direct import unpool
from adjoint_kernels.lazy import cached_property
from adjoint_kernels.plugin import REDUCERS, Along, Array, Layout, Plan, Scatter, Task, dtypes
from adjoint_kernels.pyx import runtime

_NARROW_BYTES = 32  # a longer row is better fetched where it lies than copied to a bucket
_WIDE_BYTES = 256  # from here on, sorting costs little beside the rows themselves
_CONVERTED_SPARSE = 16 * SPARSE  # for narrow updates that must be converted, which cost that much more to sort
_NARROW_BRIEF = 4  # so many times the work is still brief for narrow rows, which cost the most to cut up
_SELECTION_BYTES = 64  # of work, for each term of a quantile

# Private tables. Clearing and merging one is worth it for so many times as much work in updates:
_UPDATES_PER_TABLE = 48  # whatever the number of threads, since it then costs a few hundredths
_UPDATES_PER_THREAD = 3  # if it gives work to a thread that would have none
_LEAST_LONG_TABLES = 4  # a long scatter that affords fewer is cut in halves, which many threads can partition
_LEAST_OWNERS = 8  # of one table's slots. Each sifts the whole index, so fewer take longer than one thread does
_SPILL = 8  # a brief scatter's table may be so many times what a core's cache holds, and lie in the shared cache
_SIDE_BY_SIDE = 8  # planes, which fill a vector of float64
_LEAST_FILL = 0.75  # of those vectors, below which the transposition does not pay
_LEAST_TURNED_ROWS = 16  # fewer are transposed a value at a time

# Two halves.
_LEAST_PARTITIONING_THREADS = 8  # a partition is some four times the work of the two tables
_WIDE_UPDATES_PER_SLOT = 8  # with fewer, clearing and merging two large tables costs more than a sort
_NARROW_UPDATES_PER_SLOT = 0.75  # or than a partition
_LARGEST_HALF = 2.25  # times `large_bytes`; two larger tables are in no cache
_SAMPLES = 32  # of an index, that show whether it is sorted

# Partitions.
_MOST_BUCKETS = 1024  # each has a line of the cache that is being written
_CACHE_SHARE = 4  # a bucket's table takes 1 in so many bytes of a core's cache, through which its records stream too
_LEAST_PAGE, _MOST_PAGE = 16, 256  # records: turning a page is slow, and a large one is left mostly empty

_TERMS_PER_COUNT = 2  # a counting sort suits quantiles if there are so many terms for each count that it keeps

_BY_SIZE = {dtype.itemsize: dtype for dtype in map(np.dtype, ("uint8", "uint16", "float32", "int64"))}


class Job:
    def __init__(self, task: Task, scatter: Scatter, target: Target, folded: Folded | None = None) -> None:
        self.task, self.scatter, self.target, self.machine = task, scatter, target, target.machine
        self.reducer, count = REDUCERS[scatter.reducer], len(task.operands)
        self.updates = count - self.reducer.arrays
        self.folded = folded or fold(
            Roles(scatter.lookup, task.operands + task.results, scatter.fill is None, range(self.updates, count))
        )
        self.is_ranged, self.has_state = getattr(scatter.lookup, "ranged", False), self.reducer.has_state
        self.is_grouped = self.is_ranged or getattr(scatter.lookup, "grouped", False)
        self.planes, self.width = self.folded.plane_count, self.folded.columns.size
        self.plane_rows, self.plane_slots = self.folded.plane_rows, self.folded.plane_slots
        self.rows, self.slots = self.planes * self.plane_rows, self.planes * self.plane_slots
        self.has_winners = scatter.returns != "values"
        self.has_positions = self.has_winners or self.reducer.picks_an_end
        self.fits_tables = self.has_state and self.reducer.arrays == 1
        """Whether the loops that fold terms into tables can take them."""
        self.term = problem.term_dtype(self.reducer, scatter.source, scatter.dtype, self.rows >= MOST_POSITIONS)
        self.total = problem.total_dtype(self.reducer, self.term) if self.most_terms() > PIECE else self.term
        self.row_bytes = self.width * self.term.itemsize
        self.is_narrow = self.row_bytes <= _NARROW_BYTES
        self.work = self.rows * (self.row_bytes + 2 * INDEX_BYTES) + self.slots * self.width * self.total.itemsize
        self.block = min(
            LINE_BYTES // self.term.itemsize if folded else even_piece(self.width, TILE, BLOCK_UNIT), self.width
        )
        self.panels = self.planes * ceil_div(self.width, self.block)

    @cached_property
    def side_by_side(self) -> "Job | None":
        """The same job, with planes that share the index for its columns. A table takes a cache line of them."""
        folded = self.folded.with_columns()
        return None if folded is self.folded else Job(self.task, self.scatter, self.target, folded)

    def most_terms(self) -> int:
        """That any slot can have."""
        lookup = self.scatter.lookup
        if isinstance(lookup, Along) and lookup.windows:
            return math.prod(axis.transposed().most_taps for axis in lookup.windows)
        return self.plane_rows // self.folded.lane_count

    @property
    def is_sparse(self) -> bool:
        """Whether there are too few updates to be worth visiting every slot."""
        is_plain = problem.same_bits(self.scatter.dtype, self.term) and not (self.reducer.divides or self.has_winners)
        return self.slots > (_CONVERTED_SPARSE if self.is_narrow and not is_plain else SPARSE) * self.rows

    @property
    def is_brief(self) -> bool:
        """Whether one thread takes about a millisecond at most. Cutting it for many would cost more than it saves."""
        return self.work < self.machine.large_bytes * (_NARROW_BRIEF if self.is_narrow else 1)

    @property
    def threads(self) -> int:
        """That would run it now. Only for what `explain` says, since a plan outlives the setting."""
        return min(runtime.threads(), self.machine.workers(self.work))

    @property
    def rounds(self) -> bool:
        """Whether the bits depend on where the updates are cut. If not, the cut may follow the number of threads."""
        return dtypes.is_float(self.term) and not self.reducer.selects

    @property
    def carries(self) -> bool:
        """Whether a private table of long sums stays in float32. Its rows must outweigh the counts that it needs."""
        is_plain_sum = self.reducer.adds and not self.reducer.skips_nan
        return is_plain_sum and self.total != self.term and self.block * self.term.itemsize > _NARROW_BYTES

    @property
    def must_sort(self) -> bool:
        """So that the cost in place does not depend on the target's size, and unused slots are not converted."""
        may_be_in_place = self.task.in_place or (self.rounds and self.scatter.fill is None)
        converts = self.scatter.dtype != self.total and not self.reducer.replaces
        return (may_be_in_place or converts) and self.is_sparse and self.slots * self.width > TILE

    @property
    def starts_from_background(self) -> bool:
        scatter = self.scatter
        if self.reducer.replaces or (scatter.fill is None and scatter.include_self):
            return True
        is_identity = scatter.fill == dtypes.identity(scatter.reducer, scatter.dtype)
        return is_identity and not self.has_positions and not self.reducer.counts

    @property
    def counts(self) -> bool:
        """Whether each slot's number of updates matters. It does not if a state with no terms finishes as the fill."""
        reducer, fill = self.reducer, self.scatter.fill
        if reducer.skips_nan or reducer.is_moment:
            return not (fill == reducer.empty or (fill != fill and math.isnan(reducer.empty)))
        return reducer.divides or not self.starts_from_background

    @property
    def slot_bytes(self) -> int:
        """Of a table's states for one block of columns, with any count."""
        parts = 2 if self.has_positions else len(self.reducer.state)
        return self.block * self.total.itemsize * parts + dtypes.INT64.itemsize * self.counts

    @property
    def table_bytes(self) -> int:
        """Of the private table for one block of one plane."""
        carried = self.block * self.term.itemsize + dtypes.INT64.itemsize
        return self.plane_slots * (carried if self.carries else self.slot_bytes)

    def problem(
        self, folded: Folded, term: dtypes.DType, total: dtypes.DType, stored_as: dtypes.DType | None = None
    ) -> Problem:
        scatter, updates, statistic, fill = self.scatter, self.updates, self.scatter.statistic, self.scatter.fill
        return Problem(
            folded.lookup(),
            folded.plane_count * folded.plane_slots,
            folded.columns.size,
            source=folded.view(updates, stored_as),
            result=problem.filled(0, scatter.dtype)
            if scatter.returns == "positions"
            else folded.view(len(self.task.operands), stored_as),
            second=folded.view(updates + 1) if self.reducer.arrays > 1 else View(),
            guarded=self.task.protected,
            winners=folded.view(len(folded.arrays) - 1) if self.has_winners else View(),
            background=folded.view(0, stored_as) if fill is None else problem.filled(fill, scatter.dtype, stored_as),
            in_place=self.task.in_place,
            plane_rows=max(folded.plane_rows, 1),
            lanes=folded.lane_count,
            reducer=REDUCER_MEMBERS[scatter.reducer],
            ddof=statistic.ddof,
            term=dtype_member(term),
            total=dtype_member(total),
            has_positions=self.has_positions,
            starts_from_background=self.starts_from_background,
            counts=self.counts,
        ).grouped_as(scatter.lookup, self.task, folded.indices.start)

    def in_tables(self, merges: bool, carries: bool = False) -> tuple[Problem, bool]:
        """The problem for the kernels that fold into tables, and whether the first can be the result itself."""
        replaces = self.reducer.replaces
        # Only by positions can the tables of a replacement be merged. Otherwise it just moves bits.
        has_positions = self.has_positions or (merges and replaces)
        bits = _BY_SIZE[self.scatter.dtype.itemsize] if replaces and not has_positions else None
        folded = self.problem(self.folded, *((self.term, self.total) if bits is None else (bits, bits, bits)))
        is_simple = len(self.reducer.state) == 1 and not (
            has_positions or folded.counts or (merges and self.task.protected)
        )
        lies_dense = folded.result.is_plain(self.width) and (self.slots == 1 or folded.result.pitch == self.width)
        holds_states = bits is not None or problem.same_bits(self.scatter.dtype, self.term if carries else self.total)
        in_result = is_simple and lies_dense and holds_states and self.block == self.width
        counts = folded.counts or (self.task.in_place and not in_result)  # only slots that have updates may be written
        return folded._replace(has_positions=has_positions, counts=counts), in_result

    def driven(self, kernel: object, work: float, details: str = "") -> Plan:
        return problem.driven(kernel, self.task, self.target, work, details)


def plan(task: Task, target: Target) -> Plan:
    scatter = task.primitive
    assert isinstance(scatter, Scatter)
    if 0 in task.results[0].shape:
        return problem.plan_check(task, target, scatter.fill is None, scatter.lookup.limits, scatter.lookup.mode)
    if scatter.statistic.q_axis:  # the kernel sees the first layer of the result, and how far on the others lie
        shape, dtype, strides = task.results[0]
        task = task._replace(results=(Layout(shape[1:], dtype, strides[1:]),))
    (index, updates), is_single = task.operands[-2:], REDUCERS[scatter.reducer].arrays == 1
    is_along = is_single and isinstance(scatter.lookup, Along)
    if is_along and updates.size > TILE and 0 not in (*index.strides, *updates.strides):
        order = index.order  # as when a pool is channels-last and its cotangent is not
        if order != updates.order and task.results[0].is_dense(order):
            return via_dense_copy(task, len(task.operands) - 1, target, plan, order)
    job = Job(task, scatter, target)
    usual = target.choose(KERNELS, job)
    if job.reducer.arrays > 1:  # which is lifted, and so exact already
        return usual
    return large_integers.unless_large(task, job.updates, target, usual, lambda: _plan_sorted(job, exact=True))


def _chunks(job: Job, threads: int = 2) -> int:
    """The tables for each block of each plane: as many as cost next to nothing, or as give those threads one each."""
    wanted = min(job.machine.tasks(job.work / 2), job.machine.least_tasks)
    if wanted <= job.panels or threads == 1:
        return 1
    updates_bytes = job.plane_rows * (job.block * job.term.itemsize + 2 * INDEX_BYTES)
    tables = updates_bytes / job.table_bytes  # that are as much work
    affordable = max(tables / _UPDATES_PER_TABLE, min(tables / _UPDATES_PER_THREAD, threads))
    return 1 << max(min(ceil_div(2 * wanted - 1, job.panels), int(affordable)), 1).bit_length() - 1


def _tables_accept(job: Job) -> bool:
    return job.fits_tables and job.rows > 0 and job.plane_slots < MOST_POSITIONS


def _tables_suit(job: Job) -> bool:
    machine = job.machine
    may_spill = job.is_brief and job.is_narrow and not job.counts
    if job.must_sort or job.table_bytes > machine.table_bytes * (_SPILL if may_spill else 1):
        return False
    if job.block * job.term.itemsize >= _WIDE_BYTES:
        return job.work < 2 * machine.thread_bytes and (job.total == job.term or job.carries)
    most_chunks = _chunks(job) if job.rounds else _chunks(job, machine.least_tasks)
    return job.is_brief or job.panels * most_chunks >= _LEAST_LONG_TABLES


def _side_by_side_suits(job: Job) -> bool:
    """One update of a whole vector repays the transposition of the updates and of the result."""
    turned = job.side_by_side
    assert turned
    is_quick = min(job.scatter.source.itemsize, job.scatter.dtype.itemsize) > 1  # bytes are turned one at a time
    is_dense = turned.folded.view(job.updates).pitch == 1
    is_wide = (
        turned.width >= _SIDE_BY_SIDE or job.reducer.is_moment
    )  # whose arithmetic repays a vector that is not full
    fills_vectors = is_wide and turned.width >= _LEAST_FILL * round_up(turned.width, _SIDE_BY_SIDE)
    has_updates = turned.plane_rows >= max(turned.plane_slots / 2, _LEAST_TURNED_ROWS)
    return is_quick and is_dense and fills_vectors and has_updates and _tables_suit(turned)


def _tables_kernel(job: Job, chunks: int, threads: int, halves: bool = False) -> object:
    """In a long scatter, threads that have no table of their own share out the slots of one, if they are many."""
    machine, tables = job.machine, job.panels * chunks
    is_far = job.table_bytes > machine.core_cache_bytes
    repays_sifting = (halves or not job.is_brief) and (is_far or not job.is_narrow)
    owners = min(threads // tables, job.plane_slots) if repays_sifting and threads >= _LEAST_OWNERS * tables else 1
    folded, in_result = job.in_tables(merges=chunks > 1, carries=job.carries)
    is_shared = chunks * owners > 1
    schedule = Schedule(
        tasks=machine.tasks(tables * job.table_bytes) if is_shared else min(machine.tasks(job.work), job.planes),
        index_tasks=problem.index_tasks(job.target, job.rows),
        block=job.block,
        planes=job.planes,
        planes_at_once=min(max(machine.first_cache_bytes // 2 // job.table_bytes, 1), job.planes),
        chunks=chunks,
        in_result=in_result,
        far=is_far,
        owners=owners,
        halves=halves,
        carries=job.carries,
    )
    return job.target.compiled("index").private_tables(folded, schedule)


def _plan_tables(job: Job) -> Plan:
    def chunks(threads: int) -> int:
        return _chunks(job) if job.rounds else _chunks(job, threads)

    shown = chunks(job.threads)
    details = f", one for each of {shown} chunks of the updates" * (shown > 1)
    return job.driven(lambda threads: _tables_kernel(job, chunks(threads), threads), job.work, details)


def _halves_suit(job: Job) -> bool:
    """They read the updates once and in order, which memory delivers twice as fast as it does sorted ones."""
    large = job.machine.large_bytes
    if job.must_sort or job.is_grouped or job.has_positions or job.planes > 1:
        return False
    if job.is_narrow and not job.reducer.replaces:  # whose tables would need positions
        return job.table_bytes <= _LARGEST_HALF * large and job.rows >= _NARROW_UPDATES_PER_SLOT * job.slots
    fits = job.table_bytes <= large and job.row_bytes <= _WIDE_BYTES and job.scatter.source == job.term
    is_long = job.is_narrow or job.rows * job.row_bytes > 2 * large
    return fits and is_long and job.rows >= _WIDE_UPDATES_PER_SLOT * job.slots


def _plan_halves(job: Job) -> Plan:
    """Each half has a table in the cache that cores share. Further threads share out its slots, or partition it.

    All those ways give the same bits, so the choice may follow the number of threads.
    """
    has_buckets = job.is_narrow and job.panels == 1 and not job.has_positions

    def partitions(threads: int) -> bool:
        # Running moments are recentred by their place in the updates, which a partition loses.
        return has_buckets and threads >= _LEAST_PARTITIONING_THREADS and not job.reducer.is_moment

    def kernel(threads: int) -> object:
        if partitions(threads):
            return _partition_kernel(job, halves=job.rounds)
        return _tables_kernel(job, 2 if job.rounds or threads > 1 else 1, threads, halves=True)

    halves, in_order = job.driven(kernel, job.work), (_plan_partition if has_buckets else _plan_sorted)(job)
    place, step = job.folded.indices.start, ceil_div(job.rows, _SAMPLES)

    def run(*arrays: Array) -> None:
        sample = arrays[place].flat[::step]
        (in_order if (sample[1:] >= sample[:-1]).all() else halves).run(*arrays)

    in_tables = "in two large tables" if job.rounds or job.threads > 1 else "in one large table"
    method = "through a partition by destination" if partitions(job.threads) else in_tables
    return Plan(f", {method}, unless the index looks sorted", run)


def _buckets(job: Job) -> Schedule:
    machine = job.machine
    tasks = min(machine.tasks(job.work), machine.least_tasks)
    in_cache = machine.table_bytes // _CACHE_SHARE // job.slot_bytes
    wanted = max(min(in_cache, job.slots // tasks), 2 * job.slots // _MOST_BUCKETS, 1)
    bucket_bits = min(wanted, MOST_POSITIONS // 2).bit_length() - 1
    buckets = ceil_div(job.slots, 1 << bucket_bits)
    chunks = min(machine.tasks(job.rows * 2 * INDEX_BYTES), machine.least_tasks)
    page_bits = min(max(job.rows // (chunks * buckets * 2), _LEAST_PAGE), _MOST_PAGE).bit_length() - 1
    return Schedule(buckets, chunks, job.width, chunks=chunks, bucket_bits=bucket_bits, page_bits=page_bits)


def _partition_kernel(job: Job, halves: bool = False) -> object:
    (folded, in_result), schedule = job.in_tables(merges=halves), _buckets(job)
    chunks = round_up(schedule.chunks, 2) if halves else schedule.chunks
    return job.target.compiled("index").partition(
        folded, schedule._replace(chunks=chunks, in_result=in_result, halves=halves)
    )


def _plan_partition(job: Job) -> Plan:
    details = f" into {_buckets(job).tasks} buckets, but for tiles that are sorted already"
    return job.driven(_partition_kernel(job), job.work, details)


def _plan_sorted(job: Job, exact: bool = False) -> Plan:
    """With `exact`, the terms of a moment are subtracted before they are rounded, as those of pairs always are."""
    scatter, total = job.scatter, problem.total_dtype(job.reducer, job.term)
    folded = job.problem(job.folded.with_columns(), job.term, total)  # planes that share an index then share its sort
    folded = folded._replace(lifts=exact or job.reducer.arrays > 1)
    if scatter.fill == 0 and job.reducer.adds:  # registers start from zeros anyway
        folded = folded._replace(starts_from_background=False)
    grouped = Grouped(job.reducer, scatter.source, job.term, scatter.dtype)
    kernel, work = plan_sorted(folded, grouped, folded.lookup.rows, job.is_sparse, job.target)
    return job.driven(kernel, work, problem.how_grouped(folded))


def _plan_quantiles(job: Job) -> Plan:
    source, machine = job.scatter.source, job.machine
    term = problem.term_dtype(job.reducer, source, source)
    folded = job.problem(job.folded.with_columns(), term, term)
    rows, width = folded.lookup.rows, folded.width
    work = (rows + folded.slots) * width * _SELECTION_BYTES + rows * ROW_BYTES
    schedule = Schedule(ceil_div(machine.tasks(work), width), sort_tasks(job.target, rows, folded.slots), 1)
    quantiles, size = quantiles_of(job.scatter.statistic), job.task.results[0].size
    layers = sorted(Layer(quantile, number * size) for number, quantile in enumerate(quantiles))
    may_count = width == 1 and not (job.is_grouped or job.has_winners) and folded.slots < MOST_POSITIONS - 1

    def kernel(threads: int) -> object:
        """Both sorts are stable, so they give the same bits."""
        counts = may_count and threads * folded.slots * _TERMS_PER_COUNT <= rows
        chosen = schedule._replace(index_tasks=threads, stages=True) if counts else schedule
        return job.target.compiled("index").segment_quantile(folded, chosen, layers)

    return job.driven(kernel, work, problem.how_grouped(folded))


def _plan_winners(job: Job) -> Plan:
    kernel, work = unpool.winners_kernel(job.task, job.target)
    return Plan("", runtime.Driver(kernel, job.machine.workers(work)))


KERNELS: tuple[Kernel[Job], ...] = (
    Kernel(
        "one pass over the winners that meet at each input",
        _plan_winners,
        accepts=lambda job: unpool.accepts_winners(job.task, job.target),
        suits=lambda job: unpool.suits_winners(job.task, job.target),
    ),
    Kernel(
        "private tables of planes side by side",
        lambda job: _plan_tables(job.side_by_side or job),
        accepts=lambda job: _tables_accept(job) and job.side_by_side,
        suits=_side_by_side_suits,
    ),
    Kernel(
        "private tables",
        _plan_tables,
        accepts=_tables_accept,
        suits=_tables_suit,
    ),
    Kernel(
        "two halves of the updates",
        _plan_halves,
        accepts=lambda job: _tables_accept(job) and job.plane_slots,
        suits=_halves_suit,
    ),
    Kernel(
        "partition by destination",
        _plan_partition,
        accepts=lambda job: job.fits_tables and job.rows and job.width <= PIECE and not job.has_positions,
        suits=lambda job: job.is_narrow and not (job.must_sort or job.is_grouped),
    ),
    Kernel("sort by destination", _plan_sorted, accepts=lambda job: job.has_state),
    Kernel("select within each segment after a sort by destination", _plan_quantiles, lambda job: not job.has_state),
)
