"""Plans the primitives on graphs: reductions and dot products along edges, and the softmax of segments."""

import math
from typing import NamedTuple

import numpy as np

from adjoint_kernels.backends.cpu.copies import via_dense_copy
from adjoint_kernels.backends.cpu.index import problem
from adjoint_kernels.backends.cpu.index.folding import Roles, fold
from adjoint_kernels.backends.cpu.index.groups import (
    ROW_BYTES,
    STAGED_BLOCK,
    Grouped,
    for_threads,
    plan_dots,
    sort_tasks,
)
from adjoint_kernels.backends.cpu.index.problem import Axis, Problem, Schedule, View, flat_lookup, loops_of
from adjoint_kernels.backends.cpu.planning import Kernel, Target, ceil_div, dtype_member
from adjoint_kernels.plugin import (
    REDUCERS,
    Array,
    EdgeDots,
    EdgeReduce,
    Edges,
    Layout,
    OnEdges,
    Plan,
    SegmentSoftmax,
    Spec,
    Task,
    derived_once,
    dtypes,
    merged_loops,
)

_SOFTMAX_PASSES = 4  # over each term: its copy to a tile, and three there
_MOST_REVISITED_BYTES = 16  # of a row of a softmax; wider ones cost more to compute twice than to scatter
_LEAST_GROUPED_BYTES = 256  # of a row of dots; narrower ones cost less to read than a result does to scatter
_LEAST_KEPT_EDGES = 2048  # fewer are picked sooner than what is kept for them is found


class Job(NamedTuple):
    task: Task
    target: Target

    def matrix(self, place: int) -> View:
        """All its axes but the first are the columns."""
        array = (*self.task.operands, *self.task.results)[place]
        return View(place, dtype_member(array.dtype), [Axis(array.shape[0], array.strides[0])], _step(array) or 0)

    def along(self, edges: Edges, target_stride: int = 1) -> Problem:
        """Its lookup is of the targets."""
        task, (source, target, _), x = self.task, edges, self.task.operands[0]
        place = 1 + len(source.indices)
        return Problem(
            flat_lookup(task, place, target.table[0], target.mode, target_stride),
            target.table[0],
            math.prod(x.shape[1:]),
            source=self.matrix(0),
            guarded=task.protected,
            sources=flat_lookup(task, 1, source.table[0], source.mode, x.strides[0] * x.dtype.itemsize),
            head_width=edges.head_width,
        ).grouped_as(target, task, place)


def _step(array: Layout) -> int | None:
    """From one value of a row to the next, if that is always the same."""
    loops = merged_loops(loops_of(array)[1:])
    return None if len(loops) > 1 else loops[0].strides[0] if loops else 1


def plan(task: Task, target: Target) -> Plan:
    primitive = task.primitive
    if isinstance(primitive, SegmentSoftmax):
        if task.results[0].size == 0:
            return problem.plan_check(task, target, 1, primitive.lookup.limits, primitive.lookup.mode)
        return target.choose(KERNELS, Job(task, target))
    assert isinstance(primitive, OnEdges)
    edges = primitive.edges
    if task.results[0].size == 0 or 0 in edges.source.table[1:]:
        return _plan_zeros(task, edges, target)
    tables = (0, len(task.operands) - 1) if isinstance(primitive, EdgeDots) else (0,)
    for place, array in enumerate(task.operands):
        is_mostly_read = place in tables and array.shape[0] <= 2 * edges.shape[0]
        if array.size and (_step(array) is None or (is_mostly_read and _step(array) not in (0, 1))):
            return via_dense_copy(task, place, target, plan)  # or each value would cost a cache line
    return target.choose(KERNELS, Job(task, target))


def _plan_zeros(task: Task, edges: Edges, target: Target) -> Plan:
    ends = (1, edges.source), (1 + len(edges.source.indices), edges.target)
    checks = [problem.plan_check(task, target, place, end.limits, end.mode) for place, end in ends]

    def run(*arrays: Array) -> None:
        for check in checks:
            check.run(*arrays)
        arrays[-1].fill(0)

    return Plan(checks[0].algorithm, run)


def _plan_reduction(job: Job) -> Plan:
    task, target = job
    reduction, count = task.primitive, len(task.operands)
    assert isinstance(reduction, EdgeReduce)
    edges, has_positions = reduction.edges, reduction.returns != "values"
    grouped = Grouped.of(REDUCERS[reduction.reducer], reduction.source, reduction.dtype, has_positions * edges.shape[0])
    folded = job.along(edges)._replace(
        result=job.matrix(count),
        winners=job.matrix(count + 1) if has_positions else View(),
        background=problem.filled(0, reduction.dtype),
        weights=job.matrix(count - 1) if reduction.weighted else View(),
    )
    folded = grouped.from_zeros(folded)
    schedule = grouped.schedule(folded, folded.slots, edges.source.table[0], target)
    schedule = schedule._replace(index_tasks=sort_tasks(target, edges.shape[0], folded.slots))
    work, make = grouped.work(folded, folded.slots), target.compiled("index").edge_reduction

    def planned(own: Problem) -> Plan:
        kernel = for_threads(make, own, schedule, work, target.machine)
        return problem.driven(kernel, task, target, work, problem.how_grouped(own))

    usual = planned(folded)
    if not (edges.source.grouped and edges.target.grouped) or edges.shape[0] < _LEAST_KEPT_EDGES:
        return usual
    (part,) = folded.sources.parts
    kept = part.values._replace(place=count + len(task.results), rows=[Axis(edges.shape[0], 1)])
    sources = folded.sources._replace(parts=[part._replace(values=kept)])
    in_order, order_place = planned(folded._replace(sources=sources, sources_are_grouped=True)), folded.order.place

    def run(*arrays: Array) -> None:
        neighbours = derived_once(_neighbours, arrays[order_place], arrays[1])
        usual.run(*arrays) if neighbours is None else in_order.run(*arrays, neighbours)

    return Plan(usual.algorithm, run)


def _neighbours(order: Array, sources: Array) -> Array | None:
    """The edges' sources in the order of their targets, unless they lie in that order already."""
    neighbours = sources.take(order)
    return None if np.array_equal(neighbours, sources) else neighbours


def _plan_dots(job: Job) -> Plan:
    task, target = job
    dots, last = task.primitive, len(task.operands) - 1
    assert isinstance(dots, EdgeDots)
    b = task.operands[last]
    term = dtypes.promote(*(problem.term_dtype(problem.SUM, each, dots.dtype) for each in dots.sources))
    folded = job.along(dots.edges, b.strides[0] * b.dtype.itemsize)._replace(
        result=job.matrix(last + 1), term=dtype_member(term), background=job.matrix(last)
    )
    schedule, work = plan_dots(folded, task.operands[0].shape[0] + b.shape[0], dots.sources, term, target)
    if not schedule.far or folded.width * b.dtype.itemsize < _LEAST_GROUPED_BYTES:
        folded = folded._replace(order=View(), starts=View())
    return problem.driven(target.compiled("index").edge_dots(folded, schedule), task, target, work)


def _plan_softmax(job: Job) -> Plan:
    task, target = job
    softmax, count = task.primitive, len(task.operands)
    assert isinstance(softmax, SegmentSoftmax)
    lookup, term = softmax.lookup, problem.term_dtype(problem.SUM, softmax.source, softmax.dtype)
    slots = Layout.dense(Spec(lookup.table, term))  # which only numbers them
    axes = fold(Roles(lookup, (*task.operands, *task.results, slots), 1, (0, *[count - 1] * softmax.backward, count)))
    axes = axes.with_columns()
    folded = Problem(
        axes.lookup(),
        axes.plane_count * axes.plane_slots,
        axes.columns.size,
        source=axes.view(0),
        result=axes.view(count),
        term=dtype_member(term),
        background=problem.filled(-math.inf if softmax.log and not softmax.backward else 0, term),
        weights=axes.view(count - 1) if softmax.backward else View(),
    ).grouped_as(lookup, task, 1)
    rows, width = folded.lookup.rows, folded.width
    work = rows * (_SOFTMAX_PASSES * width * term.itemsize + ROW_BYTES) + folded.slots * ROW_BYTES
    tasks = ceil_div(target.machine.tasks(work), ceil_div(width, STAGED_BLOCK))
    is_sparse = folded.slots > problem.SPARSE * rows
    schedule = Schedule(tasks, sort_tasks(target, rows, 0), min(width, STAGED_BLOCK), every_slot=not is_sparse)
    schedule = schedule._replace(revisits=not is_sparse and width * term.itemsize <= _MOST_REVISITED_BYTES)
    kernel = target.compiled("index").segment_softmax(folded, schedule, softmax.log)
    return problem.driven(kernel, task, target, work, problem.how_grouped(folded))


KERNELS: tuple[Kernel[Job], ...] = (
    Kernel(
        "reduce each target's edges in registers after a sort",
        _plan_reduction,
        lambda job: isinstance(job.task.primitive, EdgeReduce),
    ),
    Kernel("gather both ends and dot", _plan_dots, lambda job: isinstance(job.task.primitive, EdgeDots)),
    Kernel(
        "normalise batches of segments after a sort",
        _plan_softmax,
        lambda job: isinstance(job.task.primitive, SegmentSoftmax),
    ),
)
