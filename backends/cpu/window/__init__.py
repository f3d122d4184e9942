"""Plans window reductions: one pass for small windows, and a pass for each axis for the rest."""

from adjoint_kernels.backends.cpu import axes
from adjoint_kernels.backends.cpu.planning import Kernel, Target
from adjoint_kernels.backends.cpu.window import direct, repeats, spread, tiling
from adjoint_kernels.backends.cpu.window.planes import in_lanes
from adjoint_kernels.backends.cpu.window.problem import Job, job_for
from adjoint_kernels.lazy import cached_property
from adjoint_kernels.plugin import REDUCERS, AxisReduce, Plan, Sliding, Task, WindowReduce, dtypes


class Choice:
    """A task, and the jobs that the kernels would make of it."""

    def __init__(self, task: Task, window: WindowReduce, target: Target) -> None:
        self.task, self.window, self.target = task, window, target

    @cached_property
    def job(self) -> Job:
        return job_for(self.window, self.task.operands[0], self.task.results[0], self.target)

    @cached_property
    def in_lanes(self) -> Job | None:
        return in_lanes(self.job)


def plan(task: Task, target: Target) -> Plan:
    window = task.primitive
    assert isinstance(window, WindowReduce)
    if 0 in task.operands[0].shape:  # then no window has a tap, however vast the other axes are
        empty = tuple(axis if axis.untouched else Sliding(0, axis.outputs) for axis in window.axes)
        window = window._replace(axes=empty, counted=window.counted or window.axes)
    return target.choose(KERNELS, Choice(task, window, target))


def _reduces_whole_axes(choice: Choice) -> bool:
    """As a global pool does."""
    window, reducer = choice.window, REDUCERS[choice.window.reducer]
    if window.init is not None or window.counted or window.returns != "values" or reducer.skips_nan:
        return False
    if not (reducer.adds or (reducer.selects and dtypes.is_float(window.dtype))):
        return False
    touched = [axis for axis in window.axes if not axis.untouched]
    return bool(touched) and all(axis == (axis.size, 1, axis.size, 1, 0, 1, 1) for axis in touched)


def _plan_whole_axes(choice: Choice) -> Plan:
    window = choice.window
    whole = tuple(place for place, axis in enumerate(window.axes) if not axis.untouched)
    reduction = AxisReduce(window.operands[0].shape, whole, window.reducer, window.source, window.dtype, keepdims=True)
    algorithm, run = axes.plan(choice.task._replace(primitive=reduction), choice.target)
    return Plan(f": {algorithm}", run)


KERNELS: tuple[Kernel[Choice], ...] = (
    Kernel("whole axes", _plan_whole_axes, _reduces_whole_axes),
    Kernel(
        "repeats of each input",
        lambda choice: repeats.plan(choice.task, choice.window, choice.target),
        accepts=lambda choice: repeats.accepts(choice.window),
        suits=lambda choice: not (spread.accepts(choice.job) and spread.suits(choice.job)),
    ),
    Kernel(
        "one pass over the windows that meet at each input",
        lambda choice: spread.plan(choice.job),
        accepts=lambda choice: spread.accepts(choice.job),
        suits=lambda choice: spread.suits(choice.job),
    ),
    Kernel(
        "one fused pass with a plane in each lane",
        lambda choice: direct.plan(choice.in_lanes or choice.job),
        accepts=lambda choice: choice.in_lanes and direct.accepts(choice.in_lanes),
        suits=lambda choice: choice.in_lanes and direct.suits(choice.in_lanes),
    ),
    Kernel(
        "a pass for each axis with a plane in each lane",
        lambda choice: tiling.plan(choice.in_lanes or choice.job),
        accepts=lambda choice: choice.in_lanes,
    ),
    Kernel(
        "one fused pass over every tap",
        lambda choice: direct.plan(choice.job),
        accepts=lambda choice: direct.accepts(choice.job),
        suits=lambda choice: direct.suits(choice.job),
    ),
    Kernel("a pass for each axis", lambda choice: tiling.plan(choice.job)),
)
