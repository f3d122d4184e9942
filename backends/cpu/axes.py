"""Plans sums and means over axes."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from adjoint_kernels.backends.cpu.planning import dtype_code
from adjoint_kernels.plugin import AxisReduce, Plan, Task
from adjoint_kernels.pyx import runtime

_SMALLEST_SHEET = 32  # values that are worth a call of an inner loop


class Axis(NamedTuple):
    size: int
    stride: int
    result_stride: int

    @property
    def depth(self) -> tuple[float, int]:
        """Its rank in memory. A broadcast axis is outermost, since it brings nothing new to a cache line."""
        return abs(self.stride) or math.inf, abs(self.result_stride)


SINGLE = Axis(1, 0, 0)


def merged(axes: Iterable[Axis]) -> list[Axis]:
    """The same elements in the fewest axes, innermost first."""
    fewest: list[Axis] = []
    for axis in sorted((axis for axis in axes if axis.size != 1), key=lambda axis: axis.depth):
        last = fewest[-1] if fewest else None
        if last and axis[1:] == (last.size * last.stride, last.size * last.result_stride):
            fewest[-1] = last._replace(size=last.size * axis.size)
        else:
            fewest.append(axis)
    return fewest


def plan(task: Task, module: Any) -> Plan:
    reduction, (x,), (result,) = task.primitive, task.operands, task.results
    assert isinstance(reduction, AxisReduce)
    kept_places = [place for place in range(len(x.shape)) if place not in reduction.axes]
    result_strides = dict(zip(range(len(x.shape)) if reduction.keepdims else kept_places, result.strides, strict=True))
    axes = [
        Axis(size, stride, result_strides[place] if place in kept_places else 0)
        for place, (size, stride) in enumerate(zip(x.shape, x.strides, strict=True))
    ]
    # Reversed axes are read forwards, from their far end.
    backwards = [axis for axis in axes if axis.stride < 0 and axis.size]
    offsets = [sum((axis.size - 1) * axis[field] for axis in backwards) for field in (1, 2)]
    axes = [Axis(axis.size, -axis.stride, -axis.result_stride) if axis in backwards else axis for axis in axes]
    kept = [*merged(axes[place] for place in kept_places), SINGLE, SINGLE]
    summed = merged(axes[place] for place in reduction.axes) or [SINGLE]
    along_lines = kept[0].size == 1 or summed[0].depth < kept[0].depth
    if kept[0].size * summed[0].size < _SMALLEST_SHEET:  # then long, strided lines are the faster
        summed.sort(key=lambda axis: -axis.size)
    codes = dtype_code(x.dtype), dtype_code(result.dtype)
    kernel = module.reduction(*codes, kept, summed, offsets, along_lines, reduction.reducer == "mean")
    return Plan(f"cascaded sums {'along' if along_lines else 'across'} lines", runtime.Driver(kernel))
