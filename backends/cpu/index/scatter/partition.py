"""Plans scatters that first copy the updates into buckets of slots."""

from adjoint_kernels.backends.cpu.index.problem import INDEX_BYTES, MOST_POSITIONS, PIECE, Schedule
from adjoint_kernels.backends.cpu.index.scatter.job import Job
from adjoint_kernels.backends.cpu.planning import Kernel, ceil_div, round_up
from adjoint_kernels.plugin import Plan

_MOST_BUCKETS = 1024  # each has a line of the cache that is being written
_CACHE_SHARE = 4  # a bucket's table takes 1 in so many bytes of a core's cache, through which its records stream too
_LEAST_PAGE, _MOST_PAGE = 16, 256  # records: turning a page is slow, and a large one is left mostly empty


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


def kernel(job: Job, halves: bool = False) -> object:
    (folded, in_result), schedule = job.in_tables(merges=halves), _buckets(job)
    chunks = round_up(schedule.chunks, 2) if halves else schedule.chunks
    return job.target.compiled("index").partition(
        folded, schedule._replace(chunks=chunks, in_result=in_result, halves=halves)
    )


def plan(job: Job) -> Plan:
    details = f" into {_buckets(job).tasks} buckets, but for tiles that are sorted already"
    return job.driven(kernel(job), job.work, details)


KERNEL = Kernel(
    "partition by destination",
    plan,
    accepts=lambda job: job.fits_tables and job.rows and job.width <= PIECE and not job.has_positions,
    suits=lambda job: job.is_narrow and not (job.must_sort or job.is_grouped),
)
