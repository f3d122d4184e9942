"""Plans reductions over whole axes."""

import math

import numpy as np

from adjoint_kernels.backends.cpu.axes import cascades, directions, ranking
from adjoint_kernels.backends.cpu.axes.job import Job, Offsets, job_for
from adjoint_kernels.backends.cpu.copies import SOURCE, plan_copy
from adjoint_kernels.backends.cpu.planning import Kernel, Target, through
from adjoint_kernels.plugin import Array, AxisReduce, Layout, Lifted, Plan, Spec, Task, dtypes
from adjoint_kernels.pyx import runtime

_SHORT_LINE = 64  # a shorter line spends more on summing its lanes than on its loads
_MANY_LINES = 16  # for each result, which repay a second kernel


def plan(task: Task, target: Target) -> Plan:
    job = job_for(task, target)
    return target.choose([kernel for kernel in _SPECIAL if kernel.accepts(job)][:1] or _USUAL, job)


def plan_lifted(task: Task, target: Target) -> Plan:
    lifted = task.primitive
    assert isinstance(lifted, Lifted)
    job = job_for(task._replace(primitive=lifted.of), target)._replace(lift=lifted.lift)
    if not job.terms or (job.searches and not dtypes.is_float(lifted.of.source)):
        is_vacuous = job.searches and not (job.terms or job.reducer.prefers_largest)
        return Plan("a constant", lambda _, result: result.fill(is_vacuous))
    return target.choose(_CASCADES, job)


def plan_quotient(source: Layout, result: Layout, divisor: int, target: Target) -> Plan:
    """Each value over `divisor`."""
    task = Task(AxisReduce(source.shape, (), "mean", source.dtype, result.dtype), (source,), (result,))
    return cascades.plan(job_for(task, target, divisor), along=False)


def _constant(job: Job) -> dtypes.Scalar | None:
    """The value of every result, if the terms' values do not matter."""
    reduction = job.reduction
    if reduction.terms < reduction.statistic.min_count:
        return math.nan if dtypes.is_float(reduction.dtype) else dtypes.identity(reduction.reducer, reduction.dtype)
    if job.reducer.counts and not dtypes.is_float(reduction.source):
        return job.terms
    return None if job.terms else dtypes.identity(reduction.reducer, reduction.dtype)


def _plan_constant(job: Job) -> Plan:
    values = [_constant(job)] * job.has_values + [-1] * job.has_positions

    def run(*arrays: Array) -> None:
        for result, value in zip(arrays[job.reducer.arrays :], values, strict=True):
            result.fill(value)

    return Plan("", run)


def _plan_min_count(job: Job) -> Plan:
    reduction, task, count = job.reduction, job.task, job.reducer.arrays
    least, statistic = reduction.statistic.min_count, reduction.statistic._replace(min_count=0)
    reduce = plan(task._replace(primitive=reduction._replace(statistic=statistic)), job.target).run
    counting = AxisReduce(reduction.shape, reduction.axes, "count", reduction.source, dtypes.INT64, reduction.keepdims)
    counts = Layout.dense(counting.results[0])
    count_terms = plan(Task(counting, task.operands[:1], (counts,)), job.target).run
    missing = [math.nan] * job.has_values + [-1] * job.has_positions

    def run(*arrays: Array) -> None:
        found = runtime.empty(*counts)
        count_terms(arrays[0], found)
        reduce(*arrays)
        for result, value in zip(arrays[count:], missing, strict=True):
            np.copyto(result, value, where=found < least)

    return Plan("", run)


def _counts_apart(job: Job) -> bool:
    """Whether `min_count` takes a reduction of its own."""
    keeps_count = job.reducer.is_moment or job.reducer.divides
    return job.reducer.skips_nan and job.reduction.statistic.min_count > 0 and not keeps_count


def _has_outer_axes(job: Job) -> bool:
    """Whether it reduces the innermost axis, and others besides, to a state that is just a value."""
    reducer = job.reducer
    if job.has_positions or not (reducer.adds or reducer.compares) or len(reducer.state) > 1:
        return False
    return len(job.reduced) > 1 and directions.suits_along(job) and job.divisor == job.terms


def _outer_axes_suit(job: Job) -> bool:
    line, least_size = job.reduced[0].size, job.target.machine.task_bytes // dtypes.FLOAT64.itemsize
    is_large = job.terms >= _MANY_LINES * line and job.task.operands[0].size > least_size
    return is_large and line < _SHORT_LINE and job.reduced[0].strides[SOURCE] == 1


def _plan_outer_axes(job: Job) -> Plan:
    """The short lines are kept at first, so that they fill the vectors, and are then reduced in a small array."""
    reduction, reducer, (x,) = job.reduction, job.reducer, job.task.operands
    reach = job.reduced[0].size * job.reduced[0].strides[SOURCE]
    outer = tuple(axis for axis in reduction.axes if not 0 < abs(x.strides[axis]) < reach)
    if reducer.selects:
        dtype = reduction.dtype
    elif dtypes.working(x.dtype) == dtypes.working(reduction.dtype) == dtypes.FLOAT32:
        dtype = dtypes.FLOAT32
    else:
        dtype = dtypes.FLOAT64 if dtypes.is_float(reduction.dtype) or reducer.divides else dtypes.INT64
    first = AxisReduce(x.shape, outer, reducer.combine if reducer.divides else reducer.name, x.dtype, dtype, True)
    partial = Layout.dense(Spec(*first.results[0]), x.order)
    second = reduction._replace(
        shape=partial.shape, source=dtype, reducer=(reducer.plain if reducer.adds else reducer).name
    )
    jobs = (
        job_for(Task(first, (x,), (partial,)), job.target),
        job_for(Task(second, (partial,), job.task.results), job.target, job.terms),
    )
    run_first, run_second = (cascades.plan(each, directions.suits_along(each)).run for each in jobs)
    return Plan("", through(partial, run_first, run_second))


def _only_copies(job: Job) -> bool:
    reduction, reducer = job.reduction, job.reducer
    keeps_a_term = (reducer.adds and not reducer.skips_nan) or (reducer.selects and not job.has_positions)
    is_in_place = job.start == job.first_term == Offsets()
    return job.terms == 1 and keeps_a_term and reduction.source == reduction.dtype and is_in_place


def _ranks_one_term(job: Job) -> bool:
    reduction = job.reduction
    is_plain = not (job.reducer.has_state or job.has_positions or reduction.statistic.q_axis)
    return job.terms == 1 and is_plain and dtypes.is_float(reduction.dtype)


def _plan_one_term(job: Job) -> Plan:
    shape, axes, _, source, dtype, keepdims, *_ = job.reduction
    algorithm, run = plan(
        job.task._replace(primitive=AxisReduce(shape, axes, "sum", source, dtype, keepdims)), job.target
    )
    return Plan(f": {algorithm}", run)


def _has_state(job: Job) -> bool:
    return job.reducer.has_state


# These take what no other can.
_SPECIAL: tuple[Kernel[Job], ...] = (
    Kernel("a constant", _plan_constant, lambda job: _constant(job) is not None),
    Kernel("the results, then those with too few terms", _plan_min_count, _counts_apart),
)
_CASCADES: tuple[Kernel[Job], ...] = (
    Kernel("cascaded along lines", lambda job: cascades.plan(job, along=True), _has_state, directions.suits_along),
    Kernel("cascaded across lines", lambda job: cascades.plan(job, along=False), _has_state),
)
_USUAL: tuple[Kernel[Job], ...] = (
    Kernel("a copy", lambda job: plan_copy(job.kept, job.reduction.dtype.itemsize, job.target), _only_copies),
    Kernel("outer axes first, then along lines", _plan_outer_axes, _has_outer_axes, _outer_axes_suit),
    Kernel(
        "cascaded across gathered lines",
        lambda job: cascades.plan(job, along=False, gathers=True),
        directions.can_gather,
        directions.suits_gathering,
    ),
    *_CASCADES,
    Kernel("the only term", _plan_one_term, _ranks_one_term),
    Kernel(
        "a sorting network in each lane",
        lambda job: ranking.plan(job, sorts=True),
        ranking.can_sort,
        ranking.suits_sorting,
    ),
    Kernel("selection by rank", lambda job: ranking.plan(job, sorts=False), lambda job: not job.reducer.has_state),
)
KERNELS = (*_SPECIAL, *_USUAL)
