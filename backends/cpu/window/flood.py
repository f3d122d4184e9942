"""Plans a flood: one whole dilation, and then a search from the elements that it changed."""

from typing import Any

import numpy as np

from adjoint_kernels.backends.cpu.planning import Target
from adjoint_kernels.backends.cpu.window import plan as plan_window
from adjoint_kernels.plugin import Array, Border, Flood, Layout, Plan, Spec, Task, WindowReduce, dtypes

LONG_ROW = 16


def plan(task: Task, target: Target) -> Plan:
    flood, compiled = task.primitive, target.compiled("window")
    assert isinstance(flood, Flood)
    border = Border("constant", flood.outside)
    dilation = WindowReduce(flood.axes, "max", dtypes.BOOL, dtypes.BOOL, footprint=flood.footprint, border=border)
    algorithm, dilate = plan_window(Task(dilation, task.operands[:1], task.results), target)

    # The grid's rows should be long, since NumPy takes a while to start each.
    order = sorted(task.results[0].order, key=lambda place: flood.axes[place].size >= LONG_ROW)
    axes, mask = [flood.axes[place] for place in order], flood.mask.transpose(order)
    # An element sets those that have it as a tap, so the moves and the margins are the window's, mirrored.
    grid = Layout.dense(Spec(tuple(axis.size + axis.window - 1 for axis in axes), dtypes.BOOL))
    inside: Any = (..., *(slice(axis.window - 1 - axis.low, axis.window - 1 - axis.low + axis.size) for axis in axes))
    moves = ([axis.low for axis in axes] - np.argwhere(mask)) @ np.array(grid.strides, np.int64)
    moves = moves[moves != 0].astype(np.int64).tolist()

    def run(*arrays: Array) -> None:
        dilate(arrays[0], arrays[-1])
        seeds, allowed, result = (array.transpose(order) for array in arrays)
        memory = bytearray(grid.size)
        cells = np.ndarray(grid.shape, np.uint8, memory)[inside]
        is_open = cells.view(bool)
        np.greater(allowed, seeds, out=is_open)
        cells += np.logical_and(result, is_open, out=result)  # which makes an open cell a reached one
        compiled.flood(memory, moves, flood.steps - 1)
        np.logical_or(seeds, np.greater(allowed, is_open, out=result), out=result)

    return Plan(f"a breadth-first search, after {algorithm}", run)
