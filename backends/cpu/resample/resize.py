"""Plans resizing, and its transpose."""

import math
from typing import NamedTuple

from adjoint_kernels.backends.cpu.copies import RESULT, SOURCE
from adjoint_kernels.backends.cpu.resample.prefilter import into_coefficients, on_coefficients, plan_prefilter
from adjoint_kernels.backends.cpu.resample.records import (
    MOST_FLOAT32_TERMS,
    NARROW_OFFSETS,
    Basis,
    Job,
    SplineRecord,
    Walk,
    arithmetic,
    basis,
    walk,
    working_dtype,
)
from adjoint_kernels.plugin import Layout, Loop, Plan, Resize, Stretch, dtypes, merged_loops

_MOST_CHANNELS = 64  # that are permuted with their row. More make a row of their own.
_FEW_CHANNELS = 4  # that are better taken as planes than as rows, if there are gaps between them
_SPARSEST = 128  # inputs for each output of a row. At more, reading only those that are needed is faster.
_STRIP_SHARE = 16  # a strip has a value for so many bytes of a tile, since several rows and their weights share it
MOST_KEPT = 16384  # outputs along the axes, whose weights the plan then keeps instead of finding them in each call
_SHEETS = 4  # of a volume, that a task takes at least
_VALUE_COST = 3  # times the bytes of a value in the working type


class ResizedAxis(NamedTuple):
    stretch: Stretch
    source_stride: int
    result_stride: int


class Resizing(NamedTuple):
    working: int
    source: int
    dtype: int
    spline: SplineRecord
    basis: Basis
    transposed: bool
    source_planes: Walk
    result_planes: Walk
    outer: list[ResizedAxis]
    row: ResizedAxis
    resizes_row: bool
    channels: int
    slab: int
    strip: int
    keeps_tables: bool
    tasks: int


class _Axes(NamedTuple):
    planes: list[Loop]
    outer: list[ResizedAxis]
    row: ResizedAxis
    resizes_row: bool
    channels: int = 1


def axes_of(stretches: dict[int, Stretch], source: Layout, result: Layout) -> _Axes:
    """A row is the untouched axes that are innermost in memory, with the resized one round them if they are short."""
    order = [axis for axis in result.order if axis in stretches or result.shape[axis] > 1]
    resized = [axis for axis in order if axis in stretches]
    inner = order.index(resized[-1]) + 1 if resized else 0

    def loops(axes: list[int]) -> list[Loop]:
        plain = (axis for axis in axes if axis not in stretches)
        return merged_loops(Loop(result.shape[axis], (source.strides[axis], result.strides[axis])) for axis in plain)

    outer = [ResizedAxis(stretches[axis], source.strides[axis], result.strides[axis]) for axis in resized]
    planes, within = loops(order[:inner]), loops(order[inner:])
    if outer and source.shape[resized[-1]] <= _SPARSEST * result.shape[resized[-1]]:
        stretch, *strides = outer[-1]
        if len(within) == 1 and within[0].size <= _MOST_CHANNELS and Loop(1, tuple(strides)).continues(within[0]):
            return _Axes(planes, outer[:-1], ResizedAxis(stretch, *within[0].strides), True, within[0].size)
        if not within or within[-1].size <= _FEW_CHANNELS:
            return _Axes([*planes, *within], outer[:-1], outer[-1], True)
    *others, row = within or [Loop(1, (1, 1))]
    return _Axes([*planes, *others], outer, ResizedAxis(Stretch(row.size, row.size), *row.strides), False)


def _slab(job: Job, resize: Resize, axes: _Axes, source: Layout, result: Layout, working: dtypes.DType) -> int:
    """In a volume, blending whole sheets first leaves each row the sum of the axes' taps, and not their product."""
    if not axes.outer[1:] or resize.spline.order == 0 or not source.is_dense(result.order) or not source.size:
        return 0
    stretch, size, outputs = axes.outer[-2]
    if (stretch.outputs if resize.transposed else stretch.size) == 1:  # a lone sheet's stride is not its size
        return 0
    is_all_read = size <= (resize.spline.order + 1) ** 2 * outputs or resize.transposed
    has_no_planes = all(loop.strides[SOURCE] > size for loop in axes.planes)
    fits = size * working.itemsize <= job.target.machine.table_bytes // 2
    return size if is_all_read and has_no_planes and fits else 0


def _working(resize: Resize) -> dtypes.DType:
    terms = math.prod((resize.spline.order + 1) * (1 + each.outputs // max(each.size, 1)) for each in resize.stretches)
    if resize.transposed and (terms > MOST_FLOAT32_TERMS or resize.spline.precise):
        return dtypes.FLOAT64
    is_vast = max(resize.shape + resize.resized, default=0) * _MOST_CHANNELS >= NARROW_OFFSETS
    return dtypes.FLOAT64 if is_vast else working_dtype(resize.spline, resize.source, resize.dtype)


def _plan_rows(job: Job, resize: Resize, stretches: dict[int, Stretch], source: Layout, result: Layout) -> Plan:
    machine, working, axes = job.target.machine, _working(resize), axes_of(stretches, source, result)
    types = arithmetic(job, resize.spline, working, source.dtype, result.dtype, adds=resize.transposed)
    sizes = [loop.size for loop in axes.planes]
    read = min(source.size, result.size * (resize.spline.order + 1) ** len(stretches))
    work = (max(read, source.size * resize.transposed) + result.size) // 2 * _VALUE_COST * working.itemsize
    held = [*(axis.stretch for axis in axes.outer), *[axes.row.stretch] * axes.resizes_row]
    table_values = sum(max(each.outputs, each.size * resize.transposed) for each in held) * axes.channels
    slab, tasks = _slab(job, resize, axes, source, result, working), machine.tasks(work)
    if slab:  # a task that starts within a sheet blends it again
        tasks = min(tasks, max(result.size // min(slab, axes.outer[-2].result_stride) // _SHEETS, 1))
    record = Resizing(
        working=types.working,
        source=types.source,
        dtype=types.dtype,
        spline=types.spline,
        basis=basis(resize.spline),
        transposed=resize.transposed,
        source_planes=walk(sizes, (loop.strides[SOURCE] for loop in axes.planes)),
        result_planes=walk(sizes, (loop.strides[RESULT] for loop in axes.planes)),
        outer=axes.outer,
        row=axes.row,
        resizes_row=axes.resizes_row,
        channels=axes.channels,
        slab=slab,
        strip=max(machine.tile_bytes // _STRIP_SHARE // axes.channels, 1),
        keeps_tables=table_values <= MOST_KEPT,
        tasks=tasks,
    )
    table_bytes = record.keeps_tables * table_values * types.spline.taps * 2 * working.itemsize
    return job.target.driven(job.compiled.resize(record), work, table_bytes=table_bytes)


def stretched_and_filtered(resize: Resize) -> tuple[dict[int, Stretch], list[int]]:
    """The axes that need each step. Along one that stays as it is, a cubic spline and its prefilter undo each other."""
    spline, pairs = resize.spline, zip(resize.axes, resize.stretches, strict=True)
    is_cubic = spline.order > 1
    stretches = {axis: each for axis, each in pairs if not each.is_identity or (is_cubic and not spline.prefilter)}
    return stretches, list(stretches if is_cubic else resize.axes) if spline.prefilter else []


def plan(job: Job) -> Plan:
    resize, (x,), (result,) = job.task.primitive, job.task.operands, job.task.results
    assert isinstance(resize, Resize)
    spline, working = resize.spline, _working(resize)
    stretches, filtered = stretched_and_filtered(resize)
    if filtered and not stretches:
        run = plan_prefilter(job, spline.border, filtered, x, result, working, resize.transposed)
        return Plan(", with only a spline's prefilter to do", run)
    if resize.transposed:
        return into_coefficients(
            job, spline.border, filtered, working, lambda to: _plan_rows(job, resize, stretches, x, to)
        )
    return on_coefficients(
        job, spline.border, filtered, working, lambda at: _plan_rows(job, resize, stretches, at, result)
    )
