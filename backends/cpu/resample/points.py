"""Plans the kernels that work at points: sampling, its slopes and its transpose."""

import math
from typing import NamedTuple

from adjoint_kernels.backends.cpu.planning import ceil_div, dtype_member
from adjoint_kernels.backends.cpu.resample.prefilter import into_coefficients, on_coefficients
from adjoint_kernels.backends.cpu.resample.records import (
    MOST_FLOAT32_TERMS,
    NARROW_OFFSETS,
    Arithmetic,
    Basis,
    Job,
    SplineRecord,
    Walk,
    arithmetic,
    basis,
    is_exact_in_float32,
    walk,
    working_dtype,
)
from adjoint_kernels.plugin import (
    Deposit,
    Layout,
    Loop,
    Plan,
    Sample,
    SampleSlopes,
    Sampling,
    Shape,
    dtypes,
    merged_loops,
)

TABLE, VALUES = 0, 1  # among a loop's strides

_MOST_PACKED = 4  # channels, as in pyx/resample/kernels.hpp
_CHUNK = 256  # channels that are done at once, so that a block of them stays in the first-level cache
_BLOCKS = range(16, 1025, 16)  # whole vectors, and enough of them to spread the cost of a block's steps
_PLANES = 16  # that share the locating of a block; more would drive each other's rows out of the cache
_LONGEST_IN_FLOAT32 = 1 << 19  # axis, whose places and periods float32 then handles exactly
_POINT_COST, _TAP_COST = 10, 3  # as bytes moved


class SampledAxis(NamedTuple):
    size: int
    stride: int
    coordinate: int
    basis: Basis
    slope: Basis


class Points(NamedTuple):
    dtype: int
    is_matrix: bool
    in_double: bool
    grid: Walk
    coordinate_stride: int
    column_stride: int


class Values(NamedTuple):
    dtype: int
    points: Walk
    planes: Walk
    channel_stride: int


class SamplingRecord(NamedTuple):
    working: int
    table_dtype: int
    spline: SplineRecord
    axes: list[SampledAxis]
    planes: Walk
    channels: int
    chunk: int
    end: int
    has_runs: bool
    weighs_corners: bool
    moves: bool
    points: Points
    values: Values
    block: int
    spans: int
    plane_groups: int


def _working(sampling: Sampling, table: Layout, *held: dtypes.DType) -> dtypes.DType:
    """Offsets have as many bits as the working type has, so a vast table is sampled in float64."""
    extent = sum(table.shape[axis] * abs(table.strides[axis]) for axis in sampling.axes) * table.dtype.itemsize
    if sampling.spline.prefilter:
        extent = table.size * dtypes.FLOAT32.itemsize * len(sampling.axes)
    is_vast = extent >= NARROW_OFFSETS or max(table.shape[axis] for axis in sampling.axes) > _LONGEST_IN_FLOAT32
    needs_scipys_rounding = sampling.is_matrix and sampling.spline.precise
    return dtypes.FLOAT64 if is_vast or needs_scipys_rounding else working_dtype(sampling.spline, table.dtype, *held)


def _filtered_axes(sampling: Sampling) -> Shape:
    return sampling.axes if sampling.spline.prefilter else ()


def _batches(sampling: Sampling, table: Layout, values: Layout) -> tuple[list[Loop], Loop]:
    """The loops over planes, and that over the channels which are contiguous in the table."""
    places = sampling.batch_axes
    loops = merged_loops(
        Loop(table.shape[axis], (table.strides[axis], values.strides[places[axis]]))
        for axis in table.order
        if axis in places
    )
    has_channels = loops and loops[-1].strides[TABLE] == 1 and loops[-1].size
    return (loops[:-1], loops[-1]) if has_channels else (loops, Loop(1, (1, 1)))


def _points(sampling: Sampling, given: Layout) -> Points:
    dtype, (coordinate_stride, *strides) = dtype_member(given.dtype), given.strides
    if sampling.is_matrix:
        return Points(dtype, True, True, Walk(sampling.grid, ()), coordinate_stride, strides[0])
    moves_positions = sampling.spline.beyond in ("cycle", "fold")  # which would round them in float32
    in_double = moves_positions or not is_exact_in_float32(given.dtype)
    return Points(dtype, False, in_double, walk(sampling.grid, strides), coordinate_stride, 0)


def _work(sampling: Sampling) -> int:
    taps = math.prod([sampling.spline.order + 1] * len(sampling.axes))
    return math.prod(sampling.shape) * (_POINT_COST + _TAP_COST * taps)


def _record(job: Job, sampling: Sampling, table: Layout, values: Layout, types: Arithmetic) -> SamplingRecord:
    """`types.source` is the table's dtype, and `types.dtype` that of the values."""
    primitive, machine, spline, item = job.task.primitive, job.target.machine, sampling.spline, table.dtype.itemsize
    axes = [
        SampledAxis(
            table.shape[axis],
            table.strides[axis] * item,
            row,
            basis(spline, sampling.slopes.count(row)),
            basis(spline, sampling.slopes.count(row) + 1),
        )
        for row, axis in enumerate(sampling.axes)
    ]
    axes.sort(key=lambda axis: (-abs(axis.stride), -axis.size))
    loops, (channels, (_, channel_stride)) = _batches(sampling, table, values)
    sizes, taps, chunk = [loop.size for loop in loops], spline.order + 1, min(channels, _CHUNK)
    has_runs = (
        channels <= _MOST_PACKED
        and axes[-1].stride == channels * item
        and axes[-1].size >= taps > 1
        and spline.border.mode != "wrap"
        and not isinstance(primitive, Deposit)
    )
    width = types.working_bytes
    point_bytes = width * (taps ** len(axes) * (1 + (channels if channels <= _MOST_PACKED else 0)) + chunk)
    block = max((n for n in _BLOCKS if n * point_bytes <= machine.first_cache_bytes // 2), default=_BLOCKS[0])
    tasks, planes = machine.tasks(_work(sampling)), math.prod(sizes)
    groups = 1 if isinstance(primitive, SampleSlopes) else max(ceil_div(planes, _PLANES), 1)
    grid = walk(sampling.grid, (values.strides[axis] for axis in sampling.grid_axes))
    is_copied = taps == 1 and table.dtype == values.dtype and (width == dtypes.FLOAT32.itemsize or item == width)
    is_contiguous = grid.strides == (channels,) and channel_stride == 1
    return SamplingRecord(
        working=types.working,
        table_dtype=types.source,
        spline=types.spline,
        axes=axes,
        planes=walk(sizes, (loop.strides[TABLE] * item for loop in loops)),
        channels=channels,
        chunk=chunk,
        end=(1 + sum((n - 1) * max(stride, 0) for n, stride in zip(table.shape, table.strides, strict=True))) * item,
        has_runs=has_runs,
        weighs_corners=taps > 1 or isinstance(primitive, Deposit),
        moves=is_copied and is_contiguous and channels <= _MOST_PACKED and table.size > 0,
        points=_points(sampling, job.task.operands[1]),
        values=Values(types.dtype, grid, walk(sizes, (loop.strides[VALUES] for loop in loops)), channel_stride),
        block=block,
        spans=max(min(tasks // groups, ceil_div(math.prod(sampling.grid), block)), 1),
        plane_groups=groups,
    )


def plan_sample(job: Job) -> Plan:
    primitive, (result,) = job.task.primitive, job.task.results
    assert isinstance(primitive, Sample)
    sampling = primitive.sampling
    working = _working(sampling, job.task.operands[0], result.dtype)

    def plan(table: Layout) -> Plan:
        types = arithmetic(job, sampling.spline, working, table.dtype, result.dtype)
        kernel = job.compiled.sample(_record(job, sampling, table, result, types))
        return job.target.driven(kernel, _work(sampling))

    return on_coefficients(job, sampling.spline.border, _filtered_axes(sampling), working, plan)


def plan_slopes(job: Job) -> Plan:
    primitive, (x, _, cotangent) = job.task.primitive, job.task.operands
    assert isinstance(primitive, SampleSlopes)
    sampling, working = primitive.sampling, _working(primitive.sampling, x, cotangent.dtype, primitive.dtype)
    if math.prod(x.shape[axis] for axis in sampling.batch_axes) > MOST_FLOAT32_TERMS:
        working = dtypes.FLOAT64

    def plan(table: Layout) -> Plan:
        types = arithmetic(job, sampling.spline._replace(missing=0), working, table.dtype, cotangent.dtype)
        kernel = job.compiled.slopes(_record(job, sampling, table, cotangent, types), dtype_member(primitive.dtype))
        return job.target.driven(kernel, _work(sampling) * len(sampling.axes))

    return on_coefficients(job, sampling.spline.border, _filtered_axes(sampling), working, plan)


def plan_deposit(job: Job) -> Plan:
    primitive, values = job.task.primitive, job.task.operands[0]
    assert isinstance(primitive, Deposit)
    sampling, wide = primitive.sampling, dtypes.FLOAT64

    def plan(result: Layout) -> Plan:
        read_as = values.dtype if dtypes.is_float(result.dtype) else wide  # which carries the bits of integers
        types = arithmetic(job, sampling.spline, wide, wide, read_as, adds=True)
        record = _record(job, sampling, result._replace(dtype=wide), values, types)
        kernel = job.compiled.deposit(record, dtype_member(result.dtype), result.size)
        return job.target.driven(kernel, _work(sampling) + result.size * wide.itemsize)

    return into_coefficients(job, sampling.spline.border, _filtered_axes(sampling), wide, plan)
