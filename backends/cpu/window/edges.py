"""What differs from a plain window only near the edges: a border, and too few terms for `min_count`."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from adjoint_kernels.backends.cpu.planning import FLOAT32_COUNTS, Target
from adjoint_kernels.backends.cpu.window.problem import interior
from adjoint_kernels.backends.cpu.window.splits import Planner, reads_everything
from adjoint_kernels.backends.cpu.window.tiled import runs
from adjoint_kernels.plugin import REDUCERS, Array, Layout, Plan, Sliding, Spec, Task, WindowReduce, dtypes
from adjoint_kernels.pyx import runtime

_LEAST_INSIDE = 3 / 4  # of the outputs, for a border to be thin


def simplified(window: WindowReduce) -> WindowReduce:
    """The same results, without an option that makes no difference to them."""
    reducer, statistic, border, axes = REDUCERS[window.reducer], window.statistic, window.border, window.axes
    if window.returns != "values" or reducer.counts or reducer.picks_an_end or not reducer.has_state:
        return window
    needs_every_term = statistic.min_count >= max(window.most_taps, 1)
    if reducer.skips_nan and needs_every_term and window.init is None:
        window, reducer = window._replace(reducer=reducer.plain.name), reducer.plain
    if statistic.min_count and not reducer.skips_nan and statistic.min_count <= (window.constant_count or 0):
        window = window._replace(statistic=statistic._replace(min_count=0))
    if not border or window.statistic.min_count or reducer.is_moment:
        return window
    if reducer.compares and border.copies and not window.footprint:
        return window._replace(border=None) if all(_holds_its_copies(axis, border.mode) for axis in axes) else window
    if border.copies or border.value != dtypes.identity(reducer.combine, window.dtype) or reducer.skips_nan:
        return window
    if reducer.divides and window.footprint:
        return window
    return window._replace(border=None, counted=tuple(map(Sliding.padded, axes)) if reducer.divides else None)  # type: ignore[arg-type]


def _holds_its_copies(axis: Any, mode: str) -> bool:
    """Whether each window has, among its real taps, all that its border would copy."""
    overhang = max(-axis.reach.start, axis.reach.stop - axis.size)
    if overhang <= 0 or reads_everything(axis):
        return True
    most = axis.window - 1 if mode == "edge" else (axis.window - (mode == "reflect")) // 2
    return bool(mode != "wrap" and axis.dilation == 1 and overhang <= min(most, axis.size - 1))


def _interiors(window: WindowReduce) -> list[range]:
    return [interior(axis) for axis in window.axes if isinstance(axis, Sliding)]


def _slabs(window: WindowReduce, interiors: list[range]) -> Iterator[tuple[slice, ...]]:
    """Boxes that hold each of the other outputs once."""
    whole = [slice(0, axis.outputs) for axis in window.axes]
    for place, (axis, inside) in enumerate(zip(window.axes, interiors, strict=True)):
        for side in (slice(0, inside.start), slice(inside.stop, axis.outputs)):
            if side.stop > side.start:
                yield (*whole[:place], side, *whole[place + 1 :])
        if not inside:
            return
        whole[place] = slice(inside.start, inside.stop)


def border_is_thin(window: WindowReduce, target: Target) -> bool:
    """Whether the edges are a small part of a result that is worth several calls."""
    inside, outputs = math.prod(list(map(len, _interiors(window)))), math.prod(window.results[0].shape)
    return inside >= _LEAST_INSIDE * outputs and inside * window.source.itemsize >= 2 * target.machine.tile_bytes


def plan_border(task: Task, window: WindowReduce, target: Target, plan: Planner) -> Plan:
    """The kernels of plain windows get the edges wrong, and those are then done again."""
    plain = window._replace(border=None)
    if REDUCERS[window.reducer].divides and not REDUCERS[window.reducer].skips_nan:
        plain = plain._replace(counted=tuple(map(Sliding.padded, window.axes)))  # type: ignore[arg-type]
    algorithm, run_plain = plan(task._replace(primitive=plain), target)
    edges = []
    for box in _slabs(window, _interiors(window)):
        pairs: Any = zip(window.axes, box, strict=True)
        axes = tuple(axis.only(range(part.start, part.stop)) for axis, part in pairs)
        result = task.results[0]._replace(shape=tuple(axis.outputs for axis in axes))
        edges.append((box, runs.plan(window._replace(axes=axes), task.operands[0], result, target).run))

    def run(*arrays: Array) -> None:
        run_plain(*arrays)
        terms, results = arrays[: len(task.operands)], arrays[len(task.operands) :]
        for box, run_edge in edges:
            run_edge(*terms, *[result[box] for result in results])

    return Plan(f": {algorithm}", run)


def needs_counting(window: WindowReduce) -> bool:
    """Whether `min_count` takes a pass of its own. The state of a statistic of moments has the count."""
    return bool(window.statistic.min_count) and not REDUCERS[window.reducer].is_moment


def plan_min_count(task: Task, window: WindowReduce, target: Target, plan: Planner) -> Plan:
    least, touched = window.statistic.min_count, [window.axes[place] for place in window.touched]
    unlimited = window._replace(statistic=window.statistic._replace(min_count=0))
    algorithm, run_unlimited = plan(task._replace(primitive=unlimited), target)
    missing = {"values": (np.nan,), "positions": (-1,), "both": (np.nan, -1)}[window.returns]
    is_geometric = not (REDUCERS[window.reducer].skips_nan or window.footprint or window.border)
    axis = touched[0] if is_geometric and len(touched) == 1 else None
    if isinstance(axis, Sliding) and axis.dilation == axis.base_dilation == 1 and least <= min(axis.window, axis.size):
        interiors = [
            interior(axis, axis.window - least) if each is axis else range(each.outputs) for each in window.axes
        ]
        boxes = list(_slabs(window, interiors))

        def run_and_fill(x: Array, *results: Array) -> None:
            run_unlimited(x, *results)
            for box in boxes:
                for result, value in zip(results, missing, strict=True):
                    result[box] = value

        return Plan(f": {algorithm}", run_and_fill)
    counts = Layout.dense(
        Spec(task.results[0].shape, dtypes.FLOAT32 if least < FLOAT32_COUNTS else dtypes.FLOAT64), task.results[0].order
    )
    counting = WindowReduce(
        window.axes, "count", window.source, counts.dtype, footprint=window.footprint, border=window.border
    )
    source = task.operands[0]
    if not REDUCERS[window.reducer].skips_nan:
        counting = counting._replace(source=dtypes.BOOL, border=window.border and window.border._replace(value=0))
        source = Layout(source.shape, dtypes.BOOL, (0,) * len(source.shape))
    count, ones = plan(Task(counting, (source,), (counts,)), target).run, np.ones((), bool)

    def run_and_count(x: Array, *results: Array) -> None:
        run_unlimited(x, *results)
        found = runtime.empty(*counts)
        count(x if source is task.operands[0] else ones, found)
        for result, value in zip(results, missing, strict=True):
            np.copyto(result, value, "unsafe", where=found < least)

    return Plan(f": {algorithm}", run_and_count)
