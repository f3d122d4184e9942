"""Plans reductions over whole axes."""

import math
from typing import NamedTuple

from adjoint_kernels.backends.cpu.copies import RESULT, SINGLE, SOURCE, plan_copy
from adjoint_kernels.backends.cpu.planning import (
    REDUCER_MEMBERS,
    Kernel,
    Target,
    ceil_div,
    dtype_member,
    even_piece,
    round_up,
)
from adjoint_kernels.plugin import REDUCERS, AxisReduce, Layout, Loop, Plan, Spec, Task, dtypes, merged_loops
from adjoint_kernels.pyx import runtime

# These count values.
_TILE = 2048  # running results, which stay in the first-level cache
_CONVERTED = 4096  # at a time, as in pyx/axes/reduction.cpp
_SMALLEST_PANEL = 32  # that are worth a call of an inner loop
_SHORT_LINE = 64  # a shorter line spends more on summing its lanes than on its loads


class Job(NamedTuple):
    """The loops are innermost first. There are at least two that are kept, and one that is reduced."""

    task: Task
    reduction: AxisReduce
    target: Target
    kept: list[Loop]
    reduced: list[Loop]
    offsets: tuple[int, int]
    """Of the element of the source and of the result that the loops start from."""
    terms: int
    divisor: int

    @property
    def is_along_lines(self) -> bool:
        """Whether the inner loops run along a reduced axis, as they do if the innermost axis of all is one."""
        if self.kept[0].size == 1:
            return True
        along = _depth(self.reduced[0]) < _depth(self.kept[0])
        line, other = (self.reduced[0], self.kept[0]) if along else (self.kept[0], self.reduced[0])
        # Very short lines with gaps between them would be converted one by one, so the other axis does better.
        has_gaps = line.size < 8 <= other.size and other.strides[SOURCE] != line.size * line.strides[SOURCE]
        return along != (has_gaps and not _reads_in_place(self.reduction))


class Schedule(NamedTuple):
    """pyx/axes/reduction.hpp describes each field."""

    width: int
    height: int
    fold: int
    run: int
    most_panels: int
    share: int
    tiles_per_task: int


def _depth(loop: Loop) -> tuple[float, int]:
    """Its rank in memory. A broadcast axis is outermost, since it brings nothing new to a cache line."""
    return abs(loop.strides[SOURCE]) or math.inf, abs(loop.strides[RESULT])


def _innermost_first(loops: list[Loop]) -> list[Loop]:
    return merged_loops(sorted(loops, key=_depth, reverse=True) if len(loops) > 1 else loops)[::-1]


def _job(task: Task, target: Target, divisor: int | None = None) -> Job:
    reduction, (x,), (result,) = task.primitive, task.operands, task.results
    assert isinstance(reduction, AxisReduce)
    kept: list[Loop] = []
    reduced: list[Loop] = []
    offset, result_offset, result_strides = 0, 0, iter(result.strides)
    for axis, (size, stride) in enumerate(zip(x.shape, x.strides, strict=True)):
        is_reduced = axis in reduction.axes
        step = (next(result_strides) if reduction.keepdims or not is_reduced else 0) * (not is_reduced)
        if stride < 0 and size:  # it is read forwards, from its far end
            offset, result_offset = offset + (size - 1) * stride, result_offset + (size - 1) * step
            stride, step = -stride, -step
        (reduced if is_reduced else kept).append(Loop(size, (stride, step)))
    terms = math.prod([size for size, _ in reduced])
    kept, reduced = [*_innermost_first(kept), SINGLE, SINGLE], _innermost_first(reduced) or [SINGLE]
    return Job(
        task, reduction, target, kept, reduced, (offset, result_offset), terms, terms if divisor is None else divisor
    )


def plan(task: Task, target: Target) -> Plan:
    return target.choose(KERNELS, _job(task, target))


def _running_dtype(reduction: AxisReduce) -> dtypes.DType:
    """The type of the running results, which move into wider totals before they can drift or overflow."""
    source, dtype = reduction.source, reduction.dtype
    if not dtypes.is_float(source):
        return dtypes.INT32 if source.itemsize <= 2 else dtypes.FLOAT64 if dtypes.is_float(dtype) else dtypes.INT64
    return dtypes.FLOAT32 if max(source.itemsize, dtype.itemsize) <= 4 else dtypes.FLOAT64


def _reads_in_place(reduction: AxisReduce) -> bool:
    """Whether the inner loops take contiguous terms as they lie."""
    source, running = reduction.source, _running_dtype(reduction)
    widens = dtypes.is_float(source) and running == dtypes.FLOAT32 and reduction.reducer in ("sum", "mean", "max")
    return widens or source == running or (source, running) == (dtypes.UINT64, dtypes.INT64)


def _plan_lines(job: Job, along: bool) -> Plan:
    reduction, machine, compiled = job.reduction, job.target.machine, job.target.compiled("axes")
    kept, reduced, terms, running = job.kept, job.reduced, job.terms, _running_dtype(reduction)
    if kept[0].size * reduced[0].size < _SMALLEST_PANEL:  # then long, strided lines are the faster
        reduced = sorted(reduced, key=lambda loop: -loop.size)
    columns, line = kept[0].size, reduced[0].size
    converts = not _reads_in_place(reduction) or (reduced if along else kept)[0].strides[SOURCE] != 1
    task_values = max(machine.task_bytes * 2 // running.itemsize, 1)
    worth_a_task, fold = ceil_div(task_values, terms or 1), 1
    if along:
        longest = 128 * compiled.VECTOR_BYTES  # values of one line that are summed in registers
        # Short lines under a reduced outer axis are read in longer runs of memory by a wide tile.
        widens = len(reduced) > 1 and line <= longest and terms * columns >= 16 * task_values
        width = min(even_piece(columns, min(max(round_up(worth_a_task, 4), 64 * widens), _TILE), 4), columns)
        run = _CONVERTED // 4 if converts else 4 * longest if width < 4 else longest  # a lone line is read as four
        run, most_panels = max(min(run, line), 1), 32
    else:
        # Few lines are shared out by columns, since merging their shares would take as long as summing them.
        widest = _CONVERTED // 8 if converts else min(max(worth_a_task, _TILE // 4), _TILE) if terms < 256 else _TILE
        width = min(even_piece(columns, widest, 16), columns)
        # Narrow lines that lie end to end are read several at a time, as one. Adding up those several at the end
        # takes time too, so a sum of few lines joins fewer of them.
        while reduced[0].continues(Loop(columns, (kept[0].strides[SOURCE], 0))):
            joined = 2 * fold * columns
            if (
                joined > (_CONVERTED // 8 if converts else _TILE // 2)
                or 2 * fold * (16 if joined <= 32 else 128) > line
            ):
                break
            fold *= 2
        lines = min(_CONVERTED // (width * fold), 64) if converts else 128
        run, most_panels = fold * lines, 256 // min(max(line // fold, 8), lines)
    height = max(min(_TILE // (width * fold), worth_a_task // width, kept[1].size), 1)
    results = math.prod([size for size, _ in kept])
    tiles = ceil_div(columns, width) * ceil_div(kept[1].size, height) * results // (columns * kept[1].size)
    work = results * (terms + 2) * running.itemsize / 2
    tasks = machine.tasks(work)
    shares = max(
        min(terms // max(ceil_div(task_values, width * height), 32 * fold), ceil_div(min(tasks, 64), tiles)), 1
    )
    share = max(round_up(ceil_div(terms, shares), run if along else 8 * fold), 1)
    schedule = Schedule(width, height, fold, run, most_panels, share, max(tiles // tasks, 1))
    types = dtype_member(reduction.source), dtype_member(running), dtype_member(reduction.dtype)
    reducer = REDUCER_MEMBERS[reduction.reducer]
    kernel = compiled.reduction(reducer, *types, kept, reduced, job.offsets, job.divisor, along, converts, schedule)
    return Plan("", runtime.Driver(kernel, machine.workers(work)))


def _has_outer_axes(job: Job) -> bool:
    """Whether it reduces the innermost axis, and others besides."""
    return len(job.reduced) > 1 and job.is_along_lines and job.terms > 0 and job.divisor == job.terms


def _outer_axes_suit(job: Job) -> bool:
    line = job.reduced[0].size
    return (
        line < _SHORT_LINE and job.terms >= 16 * line and job.task.operands[0].size > job.target.machine.task_bytes // 8
    )


def _plan_outer_axes(job: Job) -> Plan:
    """The short lines are kept at first, so that they fill the vectors, and are then reduced in a small array."""
    reduction, (x,), reducer = job.reduction, job.task.operands, REDUCERS[job.reduction.reducer]
    reach = job.reduced[0].size * job.reduced[0].strides[SOURCE]
    outer = tuple(axis for axis in reduction.axes if not 0 < abs(x.strides[axis]) < reach)
    wide = dtypes.FLOAT64 if dtypes.is_float(reduction.dtype) else dtypes.INT64
    first = AxisReduce(x.shape, outer, reducer.combine, x.dtype, reduction.dtype if reducer.selects else wide, True)
    if reducer.adds and dtypes.working(x.dtype) == dtypes.working(reduction.dtype) == dtypes.FLOAT32:
        first = first._replace(dtype=dtypes.FLOAT32)
    partial = Layout.dense(Spec(*first.results[0]), x.order)
    second = reduction._replace(shape=partial.shape, source=partial.dtype)
    jobs = (
        _job(Task(first, (x,), (partial,)), job.target),
        _job(Task(second, (partial,), job.task.results), job.target, job.terms),
    )
    run_first, run_second = (_plan_lines(each, each.is_along_lines).run for each in jobs)

    def run(source: object, result: object) -> None:
        partials = runtime.empty(*partial)
        run_first(source, partials)
        run_second(partials, result)

    return Plan("", run)


def plan_quotient(source: Layout, result: Layout, divisor: int, target: Target) -> Plan:
    """Each value over `divisor`."""
    task = Task(AxisReduce(source.shape, (), "mean", source.dtype, result.dtype), (source,), (result,))
    return _plan_lines(_job(task, target, divisor), False)


def _only_copies(job: Job) -> bool:
    return job.terms == 1 and job.reduction.source == job.reduction.dtype and job.offsets == (0, 0)


KERNELS: tuple[Kernel[Job], ...] = (
    Kernel("a copy", lambda job: plan_copy(job.kept, job.reduction.dtype.itemsize, job.target), _only_copies),
    Kernel("outer axes first, then along lines", _plan_outer_axes, _has_outer_axes, _outer_axes_suit),
    Kernel("cascaded along lines", lambda job: _plan_lines(job, True), suits=lambda job: job.is_along_lines),
    Kernel("cascaded across lines", lambda job: _plan_lines(job, False)),
)
