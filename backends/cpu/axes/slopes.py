"""Plans the gradients of reductions over whole axes."""

from typing import NamedTuple

from adjoint_kernels.backends.cpu.axes import cascades, directions, ranking
from adjoint_kernels.backends.cpu.axes.job import SINGLE, job_for
from adjoint_kernels.backends.cpu.copies import Axis, axes_of, via_dense_copy
from adjoint_kernels.backends.cpu.planning import Target
from adjoint_kernels.plugin import REDUCERS, Array, AxisSlopes, Layout, Loop, Plan, Spec, Task, dtypes, merged_loops


class Slopes(NamedTuple):
    """pyx/axes/plans.hpp describes each field."""

    reduction: cascades.Reduction
    measures: bool
    axes: list[Axis]
    results: int
    tasks: int


def _plan_quantiles(search: Task, target: Target) -> Plan:
    """`search` finds the terms that they read. Its second operand is the gradient, and its result the cotangent."""
    job = job_for(search, target)
    pass_back = ranking.plan(job, ranking.can_sort(job) and ranking.suits_sorting(job), gives_slopes=True).run

    def run(x: Array, cotangent: Array, gradient: Array) -> None:
        gradient.fill(0)
        pass_back(x, cotangent, gradient)

    return Plan("zeros, then the terms that each quantile reads", run)


def plan(task: Task, target: Target) -> Plan:
    primitive, (x, cotangent), (gradient,) = task.primitive, task.operands, task.results
    assert isinstance(primitive, AxisSlopes)
    reduction, reducer, order = primitive.of, REDUCERS[primitive.of.reducer], gradient.order
    if not gradient.size:
        return Plan("nothing to compute", lambda *arrays: None)
    if not reducer.has_state:
        search = reduction._replace(keepdims=True, returns="positions")
        return _plan_quantiles(Task(search, (x, gradient), (cotangent,)), target)
    if not cotangent.is_dense(order):
        return via_dense_copy(task, 1, target, plan, order)
    steps = cotangent.broadcast_to(x.shape).strides
    loops = merged_loops(Loop(x.shape[a], (x.strides[a], gradient.strides[a], steps[a])) for a in order)[::-1]
    if loops and loops[0].strides[0] != 1:
        return via_dense_copy(task, 0, target, plan, order)
    measured = Layout.dense(Spec(cotangent.shape, dtypes.FLOAT64 if reducer.is_moment else x.dtype), order)
    job = job_for(Task(reduction._replace(dtype=measured.dtype, keepdims=True), (x,), (measured,)), target)
    measuring, work = cascades.described(job, directions.suits_along(job))
    work += gradient.size * gradient.dtype.itemsize
    slopes = Slopes(
        measuring._replace(finishing=measuring.finishing._replace(gives_slopes=True)),
        measures=len(reducer.state) > 1,
        axes=axes_of([*loops, SINGLE, SINGLE]),
        results=cotangent.size,
        tasks=min(target.machine.tasks(work), gradient.size),
    )
    kernel = target.compiled("axes").slopes(slopes)
    return target.driven(kernel, work, "each result's factor, then its terms' slopes")
