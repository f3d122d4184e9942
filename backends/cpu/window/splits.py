"""Windows that are far cheaper as several simpler ones."""

import math
from collections.abc import Callable
from typing import Any

from adjoint_kernels.backends.cpu.planning import Target, through
from adjoint_kernels.plugin import REDUCERS, Array, Layout, Plan, Sliding, Task, WindowReduce, dtypes
from adjoint_kernels.pyx import runtime

Planner = Callable[[Task, Target], Plan]


def is_separable(window: WindowReduce) -> bool:
    """Whether reducing the results of one axis along the others gives the same."""
    reducer, border = REDUCERS[window.reducer], window.border
    if window.footprint or window.statistic.min_count or window.returns != "values" or len(window.touched) <= 1:
        return False
    adds = reducer.adds and not reducer.skips_nan and (border is not None and not border.value)
    return reducer.compares or (adds and (dtypes.is_float(window.dtype) or not reducer.divides))


def dwarfs_its_arrays(axes: Any, target: Target) -> bool:
    """Whether a tile that holds one window would be mostly padding, and too large for a core's cache."""
    values = math.prod([axis.size for axis in axes]) + math.prod([axis.outputs for axis in axes])
    return bool(math.prod([axis.window for axis in axes]) > max(values, target.machine.tile_bytes))


def plan_in_turn(task: Task, whole: WindowReduce, target: Target, plan: Planner) -> Plan:
    """The first axis that is touched, and then the others."""
    axes: Any = whole.axes
    place = whole.touched[0]
    is_wider = dtypes.is_float(whole.dtype) and not REDUCERS[whole.reducer].selects
    between = dtypes.FLOAT64 if is_wider else whole.dtype
    alone = replaced(tuple(Sliding(axis.size, axis.size) for axis in axes), place, axes[place])
    others = replaced(axes, place, Sliding(axes[place].outputs, axes[place].outputs))
    first, rest = whole._replace(axes=alone, dtype=between, init=None), whole._replace(axes=others, source=between)
    middle = Layout.dense(first.results[0], task.results[0].order)
    start = plan(Task(first, task.operands, (middle,)), target)
    end = plan(Task(rest, (middle,), task.results), target)
    return Plan(f": {start.algorithm}", through(middle, start.run, end.run))


def reads_everything(axis: Any) -> bool:
    """Whether every window has every input."""
    if not isinstance(axis, Sliding) or axis.dilation > 1 or not axis.size:
        return False
    last_start, first_end = (axis.outputs - 1) * axis.stride - axis.low, axis.window - axis.low
    return last_start <= 0 and first_end > (axis.size - 1) * axis.base_dilation


def has_equal_windows(window: WindowReduce) -> bool:
    is_plain = not (window.border or window.footprint or window.counted)
    return is_plain and any(axis.outputs > 1 and reads_everything(axis) for axis in window.axes)


def plan_once(task: Task, window: WindowReduce, target: Target, plan: Planner) -> Plan:
    """Along an axis where every window has every input, one is computed, and its results are repeated."""
    axes = tuple(Sliding(axis.size, 1, axis.size) if reads_everything(axis) else axis for axis in window.axes)
    once = window._replace(axes=axes)
    layouts = tuple(Layout.dense(spec, task.results[0].order) for spec in once.results)
    algorithm, run_once = plan(Task(once, task.operands, layouts), target)

    def run(x: Array, *results: Array) -> None:
        found = [runtime.empty(*layout) for layout in layouts]
        run_once(x, *found)
        for result, values in zip(results, found, strict=True):
            result[...] = values

    return Plan(f": {algorithm}", run)


def replaced(values: tuple[Any, ...], place: int, value: Any) -> tuple[Any, ...]:
    return (*values[:place], value, *values[place + 1 :])
