"""Windows that are far cheaper as several simpler ones."""

import math
from collections.abc import Callable
from typing import Any

from adjoint_kernels.backends.cpu.planning import Target
from adjoint_kernels.plugin import REDUCERS, Array, Layout, Plan, Sliding, Task, WindowReduce, dtypes
from adjoint_kernels.pyx import runtime

Planner = Callable[[Task, Target], Plan]


def is_separable(window: WindowReduce) -> bool:
    """Whether reducing the results of one axis along the others gives the same."""
    reducer, border = REDUCERS[window.reducer], window.border
    if window.footprint or window.statistic.min_count or window.returns != "values" or len(window.touched) < 2:
        return False
    adds = reducer.combine == "sum" and not reducer.skips_nan and (border is not None and not border.value)
    return reducer.selects or (adds and (dtypes.is_float(window.dtype) or not reducer.divides))


def dwarfs_its_arrays(axes: Any, target: Target) -> bool:
    """Whether a tile that holds one window would be mostly padding, and too large for a core's cache."""
    values = math.prod([axis.size for axis in axes]) + math.prod([axis.outputs for axis in axes])
    return bool(math.prod([axis.window for axis in axes]) > max(values, target.machine.tile_bytes))


def plan_in_turn(task: Task, whole: WindowReduce, target: Target, plan: Planner) -> Plan:
    """The first axis that is touched, and then the others."""
    axes: Any = whole.axes
    place, first, rest = whole.touched[0], whole._replace(init=None), whole
    is_wider = dtypes.is_float(whole.dtype) and not REDUCERS[whole.reducer].selects
    between = dtypes.FLOAT64 if is_wider else whole.dtype
    alone = replaced(tuple(Sliding(axis.size, axis.size) for axis in axes), place, axes[place])
    others = replaced(axes, place, Sliding(axes[place].outputs, axes[place].outputs))
    first, rest = first._replace(axes=alone, dtype=between), rest._replace(axes=others, source=between)
    middle = Layout.dense(first.results[0], task.results[0].order)
    start = plan(Task(first, task.operands, (middle,)), target)
    end = plan(Task(rest, (middle,), task.results), target)

    def run(x: Array, result: Array) -> None:
        partial = runtime.empty(*middle)
        start.run(x, partial)
        end.run(partial, result)

    return Plan(f": {start.algorithm}", run)


def replaced(values: tuple[Any, ...], place: int, value: Any) -> tuple[Any, ...]:
    return (*values[:place], value, *values[place + 1 :])
