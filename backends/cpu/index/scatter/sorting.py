"""Plans scatters that sort the rows' numbers by slot, and then fold each slot's rows or select among them."""

from adjoint_kernels.backends.cpu.index import problem
from adjoint_kernels.backends.cpu.index.groups import ROW_BYTES, Grouped, plan_sorted, sort_tasks
from adjoint_kernels.backends.cpu.index.problem import MOST_POSITIONS, Layer, Schedule
from adjoint_kernels.backends.cpu.index.scatter.job import Job
from adjoint_kernels.backends.cpu.planning import Kernel, ceil_div, quantiles_of
from adjoint_kernels.plugin import Plan

_SELECTION_BYTES = 64  # of work, for each term of a quantile
_TERMS_PER_COUNT = 2  # a counting sort suits quantiles if there are so many terms for each count that it keeps


def plan(job: Job, exact: bool = False) -> Plan:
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


KERNELS: tuple[Kernel[Job], ...] = (
    Kernel("sort by destination", plan, accepts=lambda job: job.has_state),
    Kernel("select within each segment after a sort by destination", _plan_quantiles, lambda job: not job.has_state),
)
