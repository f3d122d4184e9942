"""Plans quantiles over whole axes."""

from typing import NamedTuple

from adjoint_kernels.backends.cpu.axes.job import Job, Walk
from adjoint_kernels.backends.cpu.copies import RESULT
from adjoint_kernels.backends.cpu.planning import Quantile, ceil_div, dtype_member, quantiles_of, ranking_dtype
from adjoint_kernels.plugin import Plan, merged_loops

_SORTED_PER_LANE = 24  # a network is the faster up to so many terms for each lane that it fills
_TERM_WORK = 4  # ranking a term takes as long as moving it so many times
_FEWEST_TRANSPOSED = 4  # results, whose terms repay a transposition of whole vectors


class Ranking(NamedTuple):
    """pyx/axes/plans.hpp describes each field."""

    quantiles: list[Quantile]
    quantile_stride: int
    skips_nan: bool
    source: int
    term: int
    result: int
    walk: Walk
    along_lines: bool
    sorts: bool
    group: int
    tasks: int
    has_values: bool
    has_positions: bool
    gives_slopes: bool


def _lanes(job: Job) -> int:
    return int(job.target.compiled("axes").VECTOR_BYTES // ranking_dtype(job.reduction.source).itemsize)


def _filling_lanes(job: Job) -> Job:
    """With the longest kept loop innermost, if the one that is would leave most lanes idle."""
    if 2 * job.kept[0].size >= _lanes(job):
        return job
    return job._replace(kept=sorted(job.kept, key=lambda loop: -loop.size))


def can_sort(job: Job) -> bool:
    """Whether a vector of each term fits in a task's scratch."""
    return (
        not job.reducer.has_state
        and job.terms * job.target.compiled("axes").VECTOR_BYTES <= job.target.machine.scratch_bytes
    )


def suits_sorting(job: Job) -> bool:
    return job.terms <= _SORTED_PER_LANE * min(_filling_lanes(job).kept[0].size, _lanes(job))


def plan(job: Job, sorts: bool, gives_slopes: bool = False) -> Plan:
    reduction, machine = job.reduction, job.target.machine
    term, lanes = ranking_dtype(reduction.source), _lanes(job)
    if job.has_positions:  # equal terms rank in row-major order
        job = job._replace(
            reduced=merged_loops(sorted(job.reduced, key=lambda loop: -loop.strides[RESULT]))[::-1] or job.reduced
        )
    if sorts:
        job = _filling_lanes(job)
    columns = job.kept[0].size
    along = job.reduces_innermost or not (sorts or columns >= _FEWEST_TRANSPOSED)
    group = min(lanes, columns)
    work = job.results * job.terms * term.itemsize * _TERM_WORK
    if not sorts and job.terms * term.itemsize * group > machine.tile_bytes:  # long lines are shared out finely
        group = 1 if along else ceil_div(group, 2) if job.results < 2 * lanes else group
    groups = ceil_div(columns, group) * job.results // columns
    ranking = Ranking(
        quantiles_of(reduction.statistic),
        job.task.results[0].strides[0] if reduction.statistic.q_axis else 0,
        job.reducer.skips_nan,
        source=dtype_member(reduction.source),
        term=dtype_member(term),
        result=dtype_member(reduction.dtype),
        walk=job.walk,
        along_lines=along,
        sorts=sorts,
        group=group,
        tasks=min(machine.tasks(work), groups),
        has_values=job.has_values,
        has_positions=job.has_positions,
        gives_slopes=gives_slopes,
    )
    return job.target.driven(job.target.compiled("axes").ranking(ranking), work)
