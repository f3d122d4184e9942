"""Plans scatters. The kernels round differently, so no choice among them depends on whether a sum is in place."""

from adjoint_kernels.backends.cpu import large_integers
from adjoint_kernels.backends.cpu.copies import via_dense_copy
from adjoint_kernels.backends.cpu.index import problem
from adjoint_kernels.backends.cpu.index.problem import TILE
from adjoint_kernels.backends.cpu.index.scatter import halves, partition, sorting, tables
from adjoint_kernels.backends.cpu.index.scatter.job import Job
from adjoint_kernels.backends.cpu.planning import Kernel, Target, first_layer
from adjoint_kernels.backends.cpu.window.direct import unpool
from adjoint_kernels.plugin import REDUCERS, Along, Plan, Scatter, Task


def plan(task: Task, target: Target) -> Plan:
    scatter = task.primitive
    assert isinstance(scatter, Scatter)
    if 0 in task.results[0].shape:
        return problem.plan_check(task, target, scatter.fill is None, scatter.lookup.limits, scatter.lookup.mode)
    if scatter.statistic.q_axis:  # the kernel sees the first layer of the result, and how far on the others lie
        task = task._replace(results=(first_layer(task.results[0], scatter.statistic),))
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
    return large_integers.unless_large(task, job.updates, target, usual, lambda: sorting.plan(job, exact=True))


KERNELS: tuple[Kernel[Job], ...] = (
    Kernel(
        "one pass over the winners that meet at each input",
        lambda job: unpool.plan_winners(job.task, job.target),
        accepts=lambda job: unpool.accepts_winners(job.task, job.target),
        suits=lambda job: unpool.suits_winners(job.task, job.target),
    ),
    *tables.KERNELS,
    halves.KERNEL,
    partition.KERNEL,
    *sorting.KERNELS,
)
