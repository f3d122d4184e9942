"""Plans gathers."""

import math
from typing import NamedTuple

from adjoint_kernels.backends.cpu.copies import via_dense_copy
from adjoint_kernels.backends.cpu.index import problem
from adjoint_kernels.backends.cpu.index.problem import (
    INDEX_BYTES,
    MODES,
    Axis,
    IndexPart,
    Lookup,
    Problem,
    Schedule,
    View,
    row_axes,
)
from adjoint_kernels.backends.cpu.planning import LINE_BYTES, Kernel, Target, ceil_div, dtype_member, even_piece
from adjoint_kernels.plugin import Along, Gather, Loop, Plan, Rows, Task, merged_loops

_TABLE, _RESULT = 0, -1  # among the kernel's arrays
_STRIDED_BLOCK = 16  # columns that each lie on a cache line of their own, and are fetched together
_PAGE_BYTES = 4096  # columns so far apart are beyond the hardware's prefetching
_LONG_INDEX = 16  # rows, whose offsets are then worth sharing among planes
_CACHE_SHARE = 8  # the planes that are read together take at most 1 in so many bytes of a core's cache
_BLOCKS_PER_TASK = 4  # a block of columns may be as wide as a task's values over this
_REREADS, _LEAST_COPIED = 2, 2**13  # reads of each row, and of values in all, that repay a copy of a strided table
_ROW_BYTES = 32  # of work for a long row in cache, besides a quarter of the bytes that it moves
_LONG_PLANE_BYTES = 512  # the hardware cannot follow a few reads of each of such planes
_TURNED_BYTES, _LEAST_TURNED = 16, 4  # a block of turned planes has so many bytes for each slot, and at least so many
_TURNED_LOOPS = 2  # over the planes, and over the index
_LEAST_TURNED_ROWS = 64  # which fill a vector of any width


class Job(NamedTuple):
    task: Task
    gather: Gather
    target: Target
    loops: list[Loop]
    """Over the result, in the order of its memory. Each has a stride for the table, each index and the result."""


def plan(task: Task, target: Target) -> Plan:
    gather = task.primitive
    assert isinstance(gather, Gather)
    if 0 in task.results[0].shape:
        return problem.plan_check(task, target, 1, gather.lookup.limits, gather.lookup.mode)
    table, result = task.operands[0], task.results[0]
    has_rows = isinstance(gather.lookup, Rows) and math.prod(table.shape[gather.lookup.axes[-1] + 1 :]) > 1
    is_reread = result.size >= max(_REREADS * table.size, _LEAST_COPIED)
    if has_rows and is_reread and table.strides[-1] not in (0, 1) and not table.is_dense():
        return via_dense_copy(task, _TABLE, target, plan)
    lookup = gather.lookup
    indices = (lookup.spread(index.strides) for index in task.operands[1 : 1 + len(lookup.limits)])
    strides = zip(lookup.carried(table.strides), *indices, result.strides, strict=True)
    loops = merged_loops(sorted(map(Loop, result.shape, strides), key=lambda loop: -loop.strides[_RESULT]))
    return target.choose(KERNELS, Job(task, gather, target, loops))


def _plan_rows(job: Job) -> Plan:
    """Rows follow the result's memory. Its innermost axis is the columns, if the index is the same all along it."""
    task, (lookup, dtype), target, loops = job._replace(loops=job.loops.copy())
    (table, *indices), item, machine = task.operands[: 1 + len(lookup.limits)], dtype.itemsize, target.machine
    columns = loops.pop() if loops and not any(loops[-1].strides[1:_RESULT]) else Loop(1, (0,))
    # Otherwise, planes that share a long index and stay in cache together are the columns, and share its offsets.
    planes_at_once = machine.core_cache_bytes // _CACHE_SHARE // max(math.prod(lookup.limits) * item, 1)
    has_long_index = columns.size == 1 and len(loops) > 1 and loops[-1].size >= _LONG_INDEX
    by_planes = has_long_index and planes_at_once > 1 and not any(loops[-2].strides[1:_RESULT])
    if by_planes:
        columns = loops.pop(-2)

    slots = [Loop(table.shape[axis], (table.strides[axis],)) for axis in lookup.axes]
    by_part = [slots] if isinstance(lookup, Along) else [[axis] for axis in slots]
    parts = [
        IndexPart(
            View(place, dtype_member(index.dtype), row_axes(loops, place)), limit, View(rows=row_axes(own, 0, item))
        )
        for place, (index, limit, own) in enumerate(zip(indices, lookup.limits, by_part, strict=True), 1)
    ]
    rows, width, step = math.prod([size for size, _ in loops]), columns.size, columns.strides[_TABLE]
    source = View(_TABLE, dtype_member(dtype), step=step)
    destination = View(len(task.operands), source.dtype, row_axes(loops, _RESULT), columns.strides[_RESULT])
    origins = View(rows=row_axes(loops, _TABLE, item))
    folded = Lookup(rows, parts, MODES[lookup.mode], origins, getattr(lookup, "ranged", False))

    work = rows * (2 * width * item + INDEX_BYTES)
    wanted = machine.tasks(work)
    widest = max(machine.run_bytes // item, width * rows // wanted // _BLOCKS_PER_TASK)
    if by_planes or abs(step) * item >= _PAGE_BYTES:
        widest = min(planes_at_once, _STRIDED_BLOCK) if by_planes else _STRIDED_BLOCK
    block = min(even_piece(width, widest, LINE_BYTES if widest > LINE_BYTES else 1), width)
    # One plane of a table that is small or soon left behind stays in cache with no help.
    reach = math.prod(lookup.limits) * item * math.prod([size for size, own in (*loops[-1:], columns) if own[_TABLE]])
    if isinstance(lookup, Along) and table.size > 2 * rows and reach >= _LONG_PLANE_BYTES:
        reach = table.size * item // 2
    schedule = Schedule(
        tasks=min(ceil_div(wanted, ceil_div(width, block)), rows),
        index_tasks=problem.index_tasks(target, rows),
        block=block,
        far=not by_planes and (table.size * item if width > 1 else 2 * reach) > machine.core_cache_bytes,
        streams=(rows * width + min(rows * width, table.size)) * item > machine.shared_cache_bytes,
    )
    kernel = target.compiled("index").gather(Problem(folded, 0, width, source, destination, task.protected), schedule)
    in_cache = rows * (min(2 * width * item, _ROW_BYTES + width * item / 2) + INDEX_BYTES)
    return problem.driven(kernel, task, target, work if schedule.far else in_cache)


def _can_turn(job: Job) -> bool:
    """Whether the result is dense planes, which share an index into one axis of the table."""
    lookup, loops = job.gather.lookup, job.loops
    if len(lookup.axes) > 1 or len(loops) != _TURNED_LOOPS or job.gather.dtype.itemsize == 1:
        return False
    planes, rows = loops
    shares_index = not any(planes.strides[1:_RESULT])
    return shares_index and not rows.strides[_TABLE] and rows.strides[_RESULT] == 1 and lookup.limits[0] > 0


def _turned_block(job: Job) -> int:
    return max(_TURNED_BYTES // job.gather.dtype.itemsize, _LEAST_TURNED)


def _turning_suits(job: Job) -> bool:
    (planes, rows), (slots,), block = job.loops, job.gather.lookup.limits, _turned_block(job)
    fits = slots * block * job.gather.dtype.itemsize <= job.target.machine.core_cache_bytes
    return fits and planes.size >= block and rows.size >= max(_REREADS * slots, _LEAST_TURNED_ROWS)


def _plan_turned(job: Job) -> Plan:
    task, (lookup, dtype), target, (planes, rows) = job
    (table, index, *_), (slots,), machine = task.operands, lookup.limits, target.machine
    part = IndexPart(View(1, dtype_member(index.dtype), row_axes([rows], 1)), slots, View(rows=[Axis(slots, 1)]))
    folded = Lookup(rows.size, [part], MODES[lookup.mode], ranged=getattr(lookup, "ranged", False))
    source = View(_TABLE, dtype_member(dtype), [Axis(slots, table.strides[lookup.axes[0]])], planes.strides[_TABLE])
    result = View(len(task.operands), source.dtype, [Axis(rows.size, 1)], planes.strides[_RESULT])
    turned = Problem(folded, slots, planes.size, source, result, task.protected)
    work, block = 2 * planes.size * rows.size * dtype.itemsize, min(_turned_block(job), planes.size)

    def kernel(threads: int) -> object:
        """Each task turns its planes again, so the rows are cut only for threads that would have no block."""
        tasks = ceil_div(min(_BLOCKS_PER_TASK * (threads - 1) + 1, machine.tasks(work)), ceil_div(planes.size, block))
        tasks = max(min(tasks, rows.size // slots), 1)
        schedule = Schedule(tasks, problem.index_tasks(target, rows.size), block)
        return target.compiled("index").turned_gather(turned, schedule)

    return problem.driven(kernel, task, target, work)


KERNELS = (
    Kernel("gather from planes side by side", _plan_turned, accepts=_can_turn, suits=_turning_suits),
    Kernel("gather", _plan_rows),
)
