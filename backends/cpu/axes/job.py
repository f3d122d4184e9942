"""A reduction over whole axes as loops: those that are kept, and those that are reduced."""

import math
from typing import NamedTuple

from adjoint_kernels.backends.cpu.copies import RESULT, SOURCE, Axis, axes_of
from adjoint_kernels.backends.cpu.planning import Target
from adjoint_kernels.plugin import REDUCERS, AxisReduce, Loop, Reduction, Task, merged_loops

SINGLE = Loop(1, (0, 0, 0))


class Offsets(NamedTuple):
    """pyx/axes/axes.hpp describes each field."""

    source: int = 0
    result: int = 0
    second: int = 0

    def moved(self, loop: Loop, steps: int) -> "Offsets":
        return Offsets(*[offset + steps * stride for offset, stride in zip(self, loop.strides, strict=True)])


class Walk(NamedTuple):
    """pyx/axes/plans.hpp describes each field."""

    kept: list[Axis]
    reduced: list[Axis]
    start: Offsets
    first_term: Offsets


class Job(NamedTuple):
    """The loops are innermost first, with the strides of `Offsets`. At least two are kept, and one is reduced.

    Where the terms' order matters, a reduced loop's stride in the result is the step between their positions.
    """

    task: Task
    reduction: AxisReduce
    reducer: Reduction
    target: Target
    kept: list[Loop]
    reduced: list[Loop]
    start: Offsets
    first_term: Offsets
    terms: int
    """That are read for each result."""
    divisor: int
    lift: str = "none"
    """The function of each term that is reduced."""

    @property
    def walk(self) -> Walk:
        return Walk(axes_of(self.kept), axes_of(self.reduced), self.start, self.first_term)

    @property
    def results(self) -> int:
        return math.prod([size for size, _ in self.kept])

    @property
    def has_values(self) -> bool:
        return self.reduction.returns != "positions"

    @property
    def has_positions(self) -> bool:
        return self.reduction.returns != "values"

    @property
    def searches(self) -> bool:
        """Whether one term can settle a result, so that the later ones need not be read."""
        return self.lift == "is_nan"

    @property
    def reduces_innermost(self) -> bool:
        """Whether a result's terms lie closer to each other than to the next result's."""
        return self.kept[0].size == 1 or _depth(self.reduced[0]) < _depth(self.kept[0])


def _depth(loop: Loop) -> tuple[float, int]:
    """Its rank in memory. A broadcast axis is outermost, since it brings nothing new to a cache line."""
    return abs(loop.strides[SOURCE]) or math.inf, abs(loop.strides[RESULT])


def _innermost_first(loops: list[Loop]) -> list[Loop]:
    return merged_loops(sorted(loops, key=_depth, reverse=True) if len(loops) > 1 else loops)[::-1]


def job_for(task: Task, target: Target, divisor: int | None = None) -> Job:
    reduction, x = task.primitive, task.operands[0]
    assert isinstance(reduction, AxisReduce)
    reducer, terms = REDUCERS[reduction.reducer], reduction.terms
    is_ordered = reduction.returns != "values" or not reducer.commutes
    second_strides = task.operands[1].strides if len(task.operands) > 1 else (0,) * len(x.shape)
    result_strides = iter(task.results[0].strides[len(reduction.statistic.q_axis) :])
    kept: list[Loop] = []
    reduced: list[Loop] = []
    start, position_step = Offsets(), terms * is_ordered
    for axis, (size, stride, second) in enumerate(zip(x.shape, x.strides, second_strides, strict=True)):
        is_reduced = axis in reduction.axes
        step = next(result_strides) if reduction.keepdims or not is_reduced else 0
        if is_reduced:
            position_step //= size or 1
        loop = Loop(size, (stride, position_step if is_reduced else step, second))
        if stride < 0 and size and not (is_reduced and is_ordered):  # it is read forwards, from its far end
            start = start.moved(loop, size - 1)
            loop = Loop(size, tuple([-each for each in loop.strides]))
        (reduced if is_reduced else kept).append(loop)
    first_term, read = Offsets(), terms
    if terms and not (reducer.commutes or reducer.skips_nan):  # the one term that it selects is known
        for loop in reduced if reducer.prefers_last else ():
            first_term = first_term.moved(loop, loop.size - 1)
        reduced, read = [], 1
    kept, reduced = [*_innermost_first(kept), SINGLE, SINGLE], _innermost_first(reduced) or [SINGLE]
    divisor = terms if divisor is None else divisor
    return Job(task, reduction, reducer, target, kept, reduced, start, first_term, read, divisor)
