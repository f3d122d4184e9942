"""Plans kernels that walk along series where they lie, with a window that ends at each term."""

import math
from collections.abc import Callable
from typing import NamedTuple

from adjoint_kernels.backends.cpu.copies import RESULT, SINGLE, Axis, axes_of
from adjoint_kernels.backends.cpu.planning import REDUCER_MEMBERS, Target, ceil_div, dtype_member, round_up
from adjoint_kernels.plugin import REDUCERS, Ages, Loop, Plan, Sliding, Task, WindowReduce, dtypes, merged_loops

# The bytes that take as long to move as one term takes.
_AGE_WORK, _SUM_WORK = 48, 16
_MOST_GAIN = 3  # from a series in each lane, whose terms lie far apart
_LEAST_BLOCKS = 4  # in a stretch of a series, which reads the one before it too
_LONG_WINDOW = 256  # terms, which repay the calls that convert them
_FEW_BLOCKS = 16  # in all the series. Kernels that give a lane to each then read most terms twice, or leave lanes idle.


class Trails(NamedTuple):
    """pyx/axes/plans.hpp describes each field."""

    reducer: int
    source: int
    result: int
    window: int
    min_count: int
    along: Axis
    others: list[Axis]
    in_lanes: bool
    stretch: int
    tasks: int


def _trails(task: Task, reducer: str, axis: int, window: int, min_count: int) -> Trails:
    """Yet to be cut up."""
    (x,), (result,) = task.operands, task.results
    loops = list(map(Loop, x.shape, zip(x.strides, result.strides, strict=True)))
    others = merged_loops(sorted(loops[:axis] + loops[axis + 1 :], key=lambda loop: -loop.strides[RESULT]))[::-1]
    along, *rest = axes_of([loops[axis], *others, SINGLE])
    types = dtype_member(x.dtype), dtype_member(result.dtype)
    return Trails(
        REDUCER_MEMBERS[reducer], *types, min(window, along.size), min_count, along, rest, False, along.size, 1
    )


def _driven(
    trails: Trails, task: Task, lanes: int, work: float, make: Callable[[Trails], object], target: Target
) -> Plan:
    size, columns, tasks = trails.along.size, trails.others[0].size, target.machine.tasks(work)
    strips = task.results[0].size // (size * columns) * ceil_div(columns, lanes)
    stretch = max(round_up(ceil_div(size, ceil_div(tasks, strips)), trails.window), _LEAST_BLOCKS * trails.window)
    trails = trails._replace(stretch=stretch, tasks=min(tasks, strips * ceil_div(size, stretch)))
    return target.driven(make(trails), work)


def plan_ages(task: Task, target: Target) -> Plan:
    ages, (result,), compiled = task.primitive, task.results, target.compiled("axes")
    assert isinstance(ages, Ages)
    trails = _trails(task, ages.reducer, ages.axis, ages.window, ages.min_count)
    columns, stride, result_stride, _ = trails.others[0]
    suffix_bytes = 2 * compiled.VECTOR_BYTES * min(trails.window, trails.along.size - trails.window)
    has_room = suffix_bytes <= max(target.machine.scratch_bytes, result.size * result.dtype.itemsize // _LEAST_BLOCKS)
    in_lanes = stride == result_stride == 1 and has_room
    lanes = min(compiled.VECTOR_BYTES // dtypes.FLOAT64.itemsize, columns) if in_lanes else 1
    work = result.size * _AGE_WORK / min(lanes, _MOST_GAIN)
    run = _driven(trails._replace(in_lanes=in_lanes), task, lanes, work, compiled.ages, target).run
    return Plan("van Herk scans with positions" + ", a series in each lane" * in_lanes, run)


def accepts_sums(window: WindowReduce) -> bool:
    """A causal sum or mean along one axis, of which a NaN is no term."""
    reducer = REDUCERS[window.reducer]
    if not (reducer.adds and dtypes.is_float(window.dtype) and reducer.skips_nan == dtypes.is_float(window.source)):
        return False
    if window.footprint or window.border or window.counted or window.init is not None or len(window.touched) != 1:
        return False
    axis = window.axes[window.touched[0]]
    return (
        isinstance(axis, Sliding)
        and axis.size > 0
        and axis == Sliding(axis.size, axis.size, axis.window, low=axis.window - 1)
    )


def suits_sums(window: WindowReduce) -> bool:
    return window.most_taps >= max(_LONG_WINDOW, math.prod(window.results[0].shape) / _FEW_BLOCKS)


def plan_sums(task: Task, window: WindowReduce, target: Target) -> Plan:
    trails = _trails(task, window.reducer, window.touched[0], window.most_taps, window.statistic.min_count)
    return _driven(trails, task, 1, task.results[0].size * _SUM_WORK, target.compiled("axes").long_sums, target)
