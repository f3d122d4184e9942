"""Plans scatters that fold each half of the updates into a large table."""

from adjoint_kernels.backends.cpu.index.scatter import partition, sorting, tables
from adjoint_kernels.backends.cpu.index.scatter.job import WIDE_BYTES, Job
from adjoint_kernels.backends.cpu.planning import Kernel, ceil_div
from adjoint_kernels.plugin import Array, Plan

_LEAST_PARTITIONING_THREADS = 8  # a partition is some four times the work of the two tables
_WIDE_UPDATES_PER_SLOT = 8  # with fewer, clearing and merging two large tables costs more than a sort
_NARROW_UPDATES_PER_SLOT = 0.75  # or than a partition
_LARGEST_HALF = 2.25  # times `large_bytes`; two larger tables are in no cache
_SAMPLES = 32  # of an index, that show whether it is sorted


def _suits(job: Job) -> bool:
    """They read the updates once and in order, which memory delivers twice as fast as it does sorted ones."""
    large = job.machine.large_bytes
    if job.must_sort or job.is_grouped or job.has_positions or job.planes > 1:
        return False
    if job.is_narrow and not job.reducer.replaces:  # whose tables would need positions
        return job.table_bytes <= _LARGEST_HALF * large and job.rows >= _NARROW_UPDATES_PER_SLOT * job.slots
    fits = job.table_bytes <= large and job.row_bytes <= WIDE_BYTES and job.scatter.source == job.term
    is_long = job.is_narrow or job.rows * job.row_bytes > 2 * large
    return fits and is_long and job.rows >= _WIDE_UPDATES_PER_SLOT * job.slots


def _plan(job: Job) -> Plan:
    """Each half has a table in the cache that cores share. Further threads share out its slots, or partition it.

    All those ways give the same bits, so the choice may follow the number of threads.
    """
    has_buckets = job.is_narrow and job.panels == 1 and not job.has_positions

    def partitions(threads: int) -> bool:
        # Running moments are recentred by their place in the updates, which a partition loses.
        return has_buckets and threads >= _LEAST_PARTITIONING_THREADS and not job.reducer.is_moment

    def kernel(threads: int) -> object:
        if partitions(threads):
            return partition.kernel(job, halves=job.rounds)
        return tables.kernel(job, 2 if job.rounds or threads > 1 else 1, threads, halves=True)

    halves, in_order = job.driven(kernel, job.work), (partition.plan if has_buckets else sorting.plan)(job)
    place, step = job.folded.indices.start, ceil_div(job.rows, _SAMPLES)

    def run(*arrays: Array) -> None:
        sample = arrays[place].squeeze().flat[::step]  # which takes at most 32 axes
        (in_order if (sample[1:] >= sample[:-1]).all() else halves).run(*arrays)

    in_tables = "in two large tables" if job.rounds or job.threads > 1 else "in one large table"
    method = "through a partition by destination" if partitions(job.threads) else in_tables
    return Plan(f", {method}, unless the index looks sorted", run)


KERNEL = Kernel("two halves of the updates", _plan, lambda job: tables.accepts(job) and job.plane_slots, _suits)
