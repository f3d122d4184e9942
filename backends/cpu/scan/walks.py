"""Plans the way through the arrays of a scan: its tiles, its blocks and its tasks."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from adjoint_kernels.backends.cpu.planning import Kernel, Target, ceil_div, dtype_member, even_piece, round_up
from adjoint_kernels.plugin import Layout, Loop, Plan, Series, Task, dtypes, merged_loops

_STAGED = 2048  # values of each array that are converted at a time, and stay in the first-level cache
_MOST_LINES = 64  # in a tile of short lines, which is enough to hide the cost of finding it
_STATE_BYTES = 16 << 10  # of a tile of neighbouring series, which stay in the first-level cache
_NARROWEST_BYTES = 2048  # of a thread's share of each step; with less, threads prefetch and write each other's lines
_WIDE_DEPTH = 4  # steps of wide rows that are read at once; more streams than this evict each other
_NARROW_DEPTH_BYTES = 1024  # narrow rows lie together, so many are one stream
_LEAST_BLOCKS = 4  # with fewer, the pass that totals them takes all that a second thread would gain
_FEW_SERIES = 8  # so many are cut into blocks too, once memory is the limit and a second pass in cache is free
_UNCACHED = 4  # times the machine's large work, from which memory is that limit
_SHORTEST_RUN = 16  # rows of a sorted group that repay starting a series
_SMALL_SPAN = 4096  # of labels, whose table is cleared in no time
_WIDEST_SPAN = 2**31  # of labels, that a table is indexed by
_SLOTS_FOR_A_ROW = 2  # single states; a larger table is mostly empty, so a hash table numbers the labels first


class Work(NamedTuple):
    """Some compiled loops, and the places among the task's arrays of what they read and write."""

    arithmetic: Callable[[], Any]
    inputs: Sequence[int]
    values: int | None
    positions: int | None = None
    remainders: Sequence[int | None] = ()
    """Further inputs, which are read for what float64 rounds off them."""
    cost: int = 1
    regroups: bool = True
    """Whether the steps can be taken in blocks."""


# pyx/scan/scan.hpp describes the fields of these four.
class Array(NamedTuple):
    place: int = -1
    dtype: int = 0
    step: int = 0
    line: int = 0
    outer: Sequence[int] = ()
    is_staged: bool = False
    is_remainder: bool = False


class Walk(NamedTuple):
    arrays: list[Array]
    steps: int
    lines: int
    outer: list[int]
    reverse: bool
    along: bool
    width: int
    piece: int
    depth: int


class Schedule(NamedTuple):
    block: int
    tiles_per_task: int
    blocks_per_round: int


class Grouping(NamedTuple):
    labels: Array
    rows_per_task: int
    shortest_run: int
    widest_span: int
    table_bytes: int


class Job(NamedTuple):
    series: Series
    work: Work
    target: Target
    layouts: tuple[Layout, ...]
    """Of the task's operands and results."""
    loops: list[Loop]
    """Over the series, innermost first, with a stride for each layout. There is at least one."""
    labels: int

    @property
    def lines(self) -> int:
        return self.loops[0].size

    @property
    def item_bytes(self) -> int:
        return max(self.layouts[-1].dtype.itemsize, dtypes.FLOAT32.itemsize)

    @property
    def step_bytes(self) -> int:
        """The work of one step of one series."""
        return self.item_bytes * (len(self.work.inputs) + self.work.cost)

    @property
    def total_bytes(self) -> int:
        return self.layouts[-1].size * self.step_bytes

    @property
    def suits_along(self) -> bool:
        """Whether the steps of a series are nearer in memory than the series are."""
        if self.lines == 1:
            return True
        return self.series.steps > 1 and self.layouts[-1].strides[self.series.axis] < self.loops[0].strides[-1]


def job_for(task: Task, series: Series, work: Work, target: Target) -> Job:
    layouts, labels = (*task.operands, *task.results), len(task.operands) - 1
    strides = [layout.strides for layout in layouts]
    if series.labels:
        strides[labels] = (0,) * len(series.shape)
    loops = [Loop(size, steps) for size, steps in zip(series.shape, zip(*strides, strict=True), strict=True)]
    del loops[series.axis]
    merged = merged_loops(sorted(loops, key=lambda loop: -loop.strides[-1]))[::-1]
    return Job(series, work, target, layouts, merged or [Loop(1, (0,) * len(layouts))], labels)


def _arrays(job: Job, stored: int, along: bool) -> list[Array]:
    def array(place: int | None, wanted: int, is_remainder: bool = False) -> Array:
        if place is None:
            return Array()
        layout, (line, *outer) = job.layouts[place], [loop.strides[place] for loop in job.loops]
        dtype, step = dtype_member(layout.dtype), layout.strides[job.series.axis]
        is_apart = step != 1 and job.series.steps > 1 if along else line != 1 and job.lines > 1
        return Array(place, dtype, step, line, outer, is_apart or dtype != wanted or is_remainder, is_remainder)

    work = job.work
    inputs = [array(place, stored) for place in work.inputs]
    inputs += [array(place, stored, is_remainder=True) for place in work.remainders]
    inputs += [Array()] * (job.target.compiled("scan").MOST_INPUTS - len(inputs))
    return [*inputs, array(work.values, stored), array(work.positions, dtype_member(dtypes.INT64))]


def _block(job: Job, along: bool) -> int:
    """The steps in a block. They decide the rounding, so they depend on the shapes alone."""
    machine, steps, series = job.target.machine, job.series.steps, job.layouts[-1].size // job.series.steps
    width = 1 if along else job.lines
    shares = series // width * max(width * job.item_bytes // _NARROWEST_BYTES, 1)
    is_few = shares == 1 or (shares < _FEW_SERIES and job.total_bytes > _UNCACHED * machine.large_bytes)
    block = ceil_div(2 * machine.task_bytes, width * job.step_bytes)
    block = round_up(block, job.target.compiled("scan").BLOCK_UNIT if along else _MOST_LINES)
    return block if is_few and job.work.regroups and not job.series.labels and steps >= _LEAST_BLOCKS * block else steps


def _walk(job: Job, arithmetic: Any, along: bool, is_shared_by_lines: bool, threads: int) -> Walk:
    series, arrays, outer = job.series, _arrays(job, arithmetic.stored, along), [loop.size for loop in job.loops[1:]]
    is_staged = any(array.is_staged for array in arrays)
    if along:
        width = 1 if series.labels or not is_shared_by_lines else min(max(_STAGED // series.steps, 1), _MOST_LINES)
        piece, depth = _STAGED, 1
    else:
        widest = _STATE_BYTES // arithmetic.state_bytes * arithmetic.lanes
        if is_shared_by_lines and math.prod(outer) < 2 * threads:
            widest = min(widest, max(ceil_div(job.lines, threads), _NARROWEST_BYTES // job.item_bytes))
        width = min(widest, _STAGED // _WIDE_DEPTH) if is_staged else widest
        width = even_piece(job.lines, width, 2 * arithmetic.lanes)
        width = min(width, job.lines)
        piece, depth = _STAGED // width, max(_NARROW_DEPTH_BYTES // (width * job.item_bytes), _WIDE_DEPTH)
    piece = min(piece, series.steps) if is_staged else series.steps
    return Walk(arrays, series.steps, job.lines, outer, series.reverse, along, width, piece, depth)


def _kernel(job: Job, along: bool, block: int, threads: int) -> Any:
    machine, arithmetic, steps = job.target.machine, job.work.arithmetic(), job.series.steps
    walk = _walk(job, arithmetic, along, block == steps, threads)
    if job.series.labels:
        layout = job.layouts[job.labels]
        labels = Array(job.labels, dtype_member(layout.dtype), layout.strides[0])
        rows = ceil_div(steps, machine.tasks(steps * job.step_bytes * walk.width))
        slots = _SLOTS_FOR_A_ROW * steps // (1 if along else arithmetic.lanes)
        span = max(_SMALL_SPAN, min(slots, _WIDEST_SPAN))
        return arithmetic.grouped_kernel(walk, Grouping(labels, rows, _SHORTEST_RUN, span, machine.scratch_bytes))
    tiles = math.prod(walk.outer) * ceil_div(walk.lines, walk.width)
    cached_blocks = machine.core_cache_bytes // 2 // (block * walk.width * job.item_bytes * (len(job.work.inputs) + 1))
    return arithmetic.kernel(
        walk, Schedule(block, max(tiles // machine.tasks(job.total_bytes), 1), max(cached_blocks, 1))
    )


def _plan(job: Job, along: bool) -> Plan:
    block = _block(job, along)
    details = ", by group" if job.series.labels else f", in blocks of {block}" if block < job.series.steps else ""
    kernel = functools.partial(_kernel, job, along, block)
    return job.target.driven(kernel, job.total_bytes, details)


KERNELS: tuple[Kernel[Job], ...] = (
    Kernel("prefixes along lines", lambda job: _plan(job, True), suits=lambda job: job.suits_along),
    Kernel("a series in each lane", lambda job: _plan(job, False)),
)
