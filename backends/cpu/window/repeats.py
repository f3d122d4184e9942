"""Plans the gradients of block sums and means, which only repeat each input."""

import math

from adjoint_kernels.backends.cpu import axes
from adjoint_kernels.backends.cpu.copies import plan_copy
from adjoint_kernels.backends.cpu.planning import Target, through
from adjoint_kernels.backends.cpu.window.problem import Job
from adjoint_kernels.plugin import REDUCERS, Layout, Loop, Plan, Sliding, Spec, Task, WindowReduce, dtypes

_FEW_COPIES = 8


def accepts(window: WindowReduce) -> bool:
    reducer = REDUCERS[window.reducer]
    if not reducer.adds or reducer.skips_nan or window.init is not None:
        return False
    if reducer.divides and not (window.counted and all(isinstance(a, Sliding) and a.full for a in window.counted)):
        return False
    return (dtypes.is_float(window.dtype) if reducer.divides else window.source == window.dtype) and all(
        isinstance(a, Sliding)
        and a == (a.size, a.size * a.window, a.window, 1, a.window - 1, a.base_dilation, 1)
        and (a.base_dilation == a.window or a.size == 1)
        for a in window.axes
    )


def excels(job: Job) -> bool:
    """Whether it beats the permuting kernel, as it does unless each pixel of channels has only a few copies."""
    *outer, last = job.dims
    return not (outer and last.untouched and outer[-1].axis.outputs <= _FEW_COPIES * outer[-1].axis.size)


def plan(task: Task, window: WindowReduce, target: Target) -> Plan:
    (given,), (result,), divides = task.operands, task.results, REDUCERS[window.reducer].divides
    source = Layout.dense(Spec(given.shape, result.dtype), result.order) if divides else given
    loops = []
    for axis, stride, step in zip(window.axes, source.strides, result.strides, strict=True):
        times = axis.outputs // axis.size
        loops += [Loop(axis.size, (stride, times * step)), Loop(times, (0, step))]
    repeat = plan_copy(loops, result.dtype.itemsize, target)
    if not divides:
        return repeat
    divide = axes.plan_quotient(given, source, math.prod([axis.most_taps for axis in window.counted or ()]), target).run
    return Plan("", through(source, divide, repeat.run))
