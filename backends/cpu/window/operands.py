"""Gives the kernels for any geometry the arrays that they need for a pair, or for a first or a last term."""

from adjoint_kernels.backends.cpu.copies import via_dense_copy
from adjoint_kernels.backends.cpu.planning import Target
from adjoint_kernels.backends.cpu.window.splits import Planner
from adjoint_kernels.plugin import REDUCERS, Layout, Plan, Spec, Task, WindowReduce, dtypes
from adjoint_kernels.pyx import runtime


def are_ready(task: Task, window: WindowReduce) -> bool:
    return not _lacks_positions(window) and _lie_alike(task.operands[0], task.operands[-1])


def plan_made_ready(task: Task, target: Target, plan: Planner) -> Plan:
    window, first = task.primitive, task.operands[0]
    assert isinstance(window, WindowReduce)
    if are_ready(task, window):
        return plan(task, target)
    if _lacks_positions(window):
        return _with_positions(task, window, target, plan)
    is_dense = _lie_alike(first, Layout.dense(Spec(first.shape, first.dtype), first.order))
    order = first.order if is_dense else task.results[0].order
    return via_dense_copy(task, int(is_dense), target, lambda copied, _: plan_made_ready(copied, target, plan), order)


def _lie_alike(first: Layout, second: Layout) -> bool:
    """One set of strides leads through both arrays of a pair."""
    steps = zip(first.shape, first.strides, second.strides, strict=True)
    return first is second or first.size == 0 or all(size == 1 or own == other for size, own, other in steps)


def _lacks_positions(window: WindowReduce) -> bool:
    """Those kernels combine terms in any order, so only its position says which term is at an end."""
    return REDUCERS[window.reducer].picks_an_end and window.returns == "values"


def _with_positions(task: Task, window: WindowReduce, target: Target, plan: Planner) -> Plan:
    (values,), search = task.results, window._replace(returns="both", indexed=window.touched)
    positions = values._replace(dtype=dtypes.INT64)
    algorithm, run = plan(task._replace(primitive=search, results=(values, positions)), target)
    return Plan(f"{algorithm}, by positions", lambda x, result: run(x, result, runtime.empty(*positions)))
