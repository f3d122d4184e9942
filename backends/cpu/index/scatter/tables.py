"""Plans scatters in which each task folds its updates into a table of its own."""

from adjoint_kernels.backends.cpu.index import problem
from adjoint_kernels.backends.cpu.index.problem import INDEX_BYTES, MOST_POSITIONS, Schedule
from adjoint_kernels.backends.cpu.index.scatter.job import WIDE_BYTES, Job
from adjoint_kernels.backends.cpu.planning import Kernel, ceil_div, round_up
from adjoint_kernels.plugin import Plan

# Clearing and merging a table is worth it for so many times as much work in updates:
_UPDATES_PER_TABLE = 48  # whatever the number of threads, since it then costs a few hundredths
_UPDATES_PER_THREAD = 3  # if it gives work to a thread that would have none

_LEAST_LONG_TABLES = 4  # a long scatter that affords fewer is cut in halves, which many threads can partition
_LEAST_OWNERS = 8  # of one table's slots. Each sifts the whole index, so fewer take longer than one thread does
_SPILL = 8  # the table of a brief scatter, or of a plane, may be so many times what a core's cache holds
_SIDE_BY_SIDE = 8  # planes, which fill a vector of float64
_LEAST_FILL = 0.75  # of those vectors, below which the transposition does not pay
_LEAST_TURNED_ROWS = 16  # fewer are transposed a value at a time


def _chunks(job: Job, threads: int = 2) -> int:
    """The tables for each block of each plane: as many as cost next to nothing, or as give those threads one each."""
    wanted = min(job.machine.tasks(job.work / 2), job.machine.least_tasks)
    if wanted <= job.panels or threads == 1:
        return 1
    updates_bytes = job.plane_rows * (job.block * job.term.itemsize + 2 * INDEX_BYTES)
    tables = updates_bytes / job.table_bytes  # that are as much work
    affordable = max(tables / _UPDATES_PER_TABLE, min(tables / _UPDATES_PER_THREAD, threads))
    return 1 << max(min(ceil_div(2 * wanted - 1, job.panels), int(affordable)), 1).bit_length() - 1


def accepts(job: Job) -> bool:
    return job.fits_tables and job.rows > 0 and job.plane_slots < MOST_POSITIONS


def _suits(job: Job) -> bool:
    machine = job.machine
    has_planes = job.planes > 1 and job.is_narrow  # which busy a few cores, at a third of a partition's work
    may_spill = has_planes or (job.is_brief and job.is_narrow and not job.counts)
    if job.must_sort or job.table_bytes > machine.table_bytes * (_SPILL if may_spill else 1):
        return False
    if job.block * job.term.itemsize >= WIDE_BYTES:
        return job.work < 2 * machine.thread_bytes and (job.total == job.term or job.carries)
    most_chunks = _chunks(job) if job.rounds else _chunks(job, machine.least_tasks)
    return job.is_brief or has_planes or job.panels * most_chunks >= _LEAST_LONG_TABLES


def _side_by_side_suits(job: Job) -> bool:
    """One update of a whole vector repays the transposition of the updates and of the result."""
    turned = job.side_by_side
    assert turned
    is_quick = min(job.scatter.source.itemsize, job.scatter.dtype.itemsize) > 1  # bytes are turned one at a time
    is_dense = turned.folded.view(job.updates).pitch == 1
    is_wide = turned.width >= _SIDE_BY_SIDE or job.reducer.is_moment  # whose arithmetic repays a partial vector
    fills_vectors = is_wide and turned.width >= _LEAST_FILL * round_up(turned.width, _SIDE_BY_SIDE)
    has_updates = turned.plane_rows >= max(turned.plane_slots / 2, _LEAST_TURNED_ROWS)
    leaves_cache = job.table_bytes <= job.machine.table_bytes < turned.table_bytes
    return is_quick and is_dense and fills_vectors and has_updates and not leaves_cache and _suits(turned)


def kernel(job: Job, chunks: int, threads: int, halves: bool = False) -> object:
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


def _plan(job: Job) -> Plan:
    def chunks(threads: int) -> int:
        return _chunks(job) if job.rounds else _chunks(job, threads)

    shown = chunks(job.threads)
    details = f", one for each of {shown} chunks of the updates" * (shown > 1)
    return job.driven(lambda threads: kernel(job, chunks(threads), threads), job.work, details)


KERNELS: tuple[Kernel[Job], ...] = (
    Kernel(
        "private tables of planes side by side",
        lambda job: _plan(job.side_by_side or job),
        accepts=lambda job: accepts(job) and job.side_by_side,
        suits=_side_by_side_suits,
    ),
    Kernel("private tables", _plan, accepts, _suits),
)
