"""One window over whole axes, as in a global pool, is a reduction of those axes."""

from adjoint_kernels.backends.cpu import axes
from adjoint_kernels.backends.cpu.planning import Target
from adjoint_kernels.plugin import REDUCERS, AxisReduce, Plan, Sliding, Task, WindowReduce


def accepts(window: WindowReduce) -> bool:
    reducer = REDUCERS[window.reducer]
    if (
        window.init is not None
        or window.counted
        or window.footprint
        or window.border
        or window.precise
        or reducer.ranks
        or window.statistic.second is not None
    ):
        return False
    if window.statistic.min_count and reducer.adds and not reducer.skips_nan:
        return False
    whole, places = window.touched, [place for place in window.indexed if window.axes[place].size > 1]
    if not whole or (window.returns != "values" and tuple(places) != whole):
        return False
    return all(axis == Sliding(axis.size, 1, axis.size) for axis in map(window.axes.__getitem__, whole))


def plan(task: Task, window: WindowReduce, target: Target) -> Plan:
    reduction = AxisReduce(
        window.operands[0].shape,
        window.touched,
        window.reducer,
        window.source,
        window.dtype,
        True,
        window.returns,
        window.statistic,
    )
    algorithm, run = axes.plan(task._replace(primitive=reduction), target)
    return Plan(f": {algorithm}", run)
