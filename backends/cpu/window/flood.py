"""Plans a flood: one whole dilation, and then a search from the elements that it changed."""

from typing import Any

import numpy as np

from adjoint_kernels.backends.cpu.planning import Target
from adjoint_kernels.backends.cpu.window import plan as plan_window
from adjoint_kernels.plugin import Array, Border, Flood, Layout, Plan, Spec, Task, WindowReduce, dtypes


def plan(task: Task, target: Target) -> Plan:
    flood, compiled = task.primitive, target.compiled("window")
    assert isinstance(flood, Flood)
    border = Border("constant", flood.outside)
    dilation = WindowReduce(flood.axes, "max", dtypes.BOOL, dtypes.BOOL, footprint=flood.footprint, border=border)
    algorithm, dilate = plan_window(Task(dilation, task.operands[:1], task.results), target)

    # An element sets those that have it as a tap, so the moves and the margins are the window's, mirrored.
    grid = Layout.dense(Spec(tuple(axis.size + axis.window - 1 for axis in flood.axes), dtypes.BOOL))
    inside: Any = (
        ...,
        *(slice(axis.window - 1 - axis.low, axis.window - 1 - axis.low + axis.size) for axis in flood.axes),
    )
    moves = ([axis.low for axis in flood.axes] - np.argwhere(flood.mask)) @ np.array(grid.strides, np.int64)
    moves = moves[moves != 0].astype(np.int64).tolist()

    def run(seeds: Array, allowed: Array, result: Array) -> None:
        memory = bytearray(grid.size)
        cells = np.ndarray(grid.shape, np.uint8, memory)[inside]
        dilate(seeds, result)
        np.logical_and(allowed, np.logical_not(seeds), out=cells.view(bool))  # 1 is open, and 2 is reached
        cells += np.logical_and(result, cells.view(bool), out=result).view(np.uint8)
        compiled.flood(memory, moves, flood.steps - 1)
        np.logical_or(seeds, np.greater(allowed, cells.view(bool), out=result), out=result)

    return Plan(f"a breadth-first search, after {algorithm}", run)
