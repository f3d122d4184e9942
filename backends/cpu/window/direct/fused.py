"""Decides which problems suit the fused kernel, and how it should see their dims."""

import math

from adjoint_kernels.backends.cpu.window.problem import NARROW_POSITIONS, Dim, Job, with_lines
from adjoint_kernels.plugin import Plan, Sliding, dtypes

MOST_READS = 9  # of each input; beyond this, a pass for each axis is less work
MOST_SPACED_READS = 3  # the same, for dilated windows over channels
MOST_TAPS = 128  # their offsets are listed for each plane
MOST_COLUMNS, MOST_STRIDED_COLUMNS = 16, 4  # each is a load, and at stride 2 a shuffle too
LINES_AT_ONCE = 4  # with fewer, the fused kernel waits on one long chain of combines
MOST_PIXEL_CHANNELS = 256  # more fill whole rows by themselves
_WIDE_ROW = 4  # vectors, which the separable kernel takes at once
_SMALL_ROW_BYTES = 1024  # in a plane on which it beats the bands
# Where it beats the permuting kernel.
_SHARED_READS = 1.5  # of each input, by windows over channels
_PAIR, _FILLED_ROW = 2, 2  # at stride 1: with more taps than these, in rows of so many vectors
_LEAST_FILL = 2 / 3  # of a vector, by a row of positions at stride 2
_MOST_UNROLLED = 3  # taps a side, at stride 2


def accepts(job: Job) -> bool:
    window, reducer, dims, working = job.window, job.reducer, job.dims, job.working
    if not window.source == window.dtype == working or not (reducer.adds or reducer.compares) or reducer.skips_nan:
        return False
    if window.returns == "values" and not job.compiled.HAS_PERMUTES:  # on SSE2 a pass for each axis is as fast
        return False
    if working.kind != "f" and not (reducer.selects and window.returns == "values" and working.itemsize == 1):
        return False
    if dims[-1].source_stride != 1 or any(dim.source_stride < 0 or dim.axis.size == 0 for dim in dims):
        return False
    if window.returns != "values":
        # It keeps the first of equal values by visiting taps in order, and holds positions in lanes.
        strides = [dim.position_stride for dim in dims if dim.axis.most_taps > 1]
        farthest = max(dim.position_stride * (dim.axis.size + dim.axis.outputs * 2 + abs(_low(dim))) for dim in dims)
        if not reducer.prefers_largest or window.init is not None:
            return False
        if strides != sorted(strides, reverse=True) or farthest > NARROW_POSITIONS:
            return False
    return 0 < job.taps <= MOST_TAPS and _arranged(job) is not None


def suits(job: Job) -> bool:
    dims, count = job.dims, job.taps
    touched, is_wide = [dim for dim in dims if not dim.untouched], dims[-1].axis.outputs >= _WIDE_ROW * job.lanes
    if count > MOST_READS and not job.planes and all(dim.axis.outputs < LINES_AT_ONCE for dim in touched):
        return False
    is_one_plain_pass = len(touched) == 1 and job.window.returns == "values"
    if is_one_plain_pass and is_wide and getattr(touched[0].axis, "stride", 1) == 1:  # the separable kernel is leaner
        return False
    reads = count * math.prod([min(dim.axis.outputs / dim.axis.size, 1) for dim in dims])
    spaced = any(isinstance(d.axis, Sliding) and d.axis.dilation * d.axis.base_dilation > 1 for d in dims)
    return reads <= (MOST_SPACED_READS if spaced and dims[-1].untouched else MOST_READS)


def excels(job: Job) -> bool:
    """Whether it beats the permuting kernel too: on rows that fill its vectors, where windows share or unroll taps."""
    (*outer, last), has_positions = job.dims, job.window.returns != "values"
    if not suits(job):
        return False
    if last.untouched:
        overlaps = math.prod([dim.reads for dim in outer]) > _SHARED_READS
        return overlaps and (last.axis.outputs >= job.lanes or getattr(outer[-1].axis, "stride", 0) == 1)
    assert isinstance(last.axis, Sliding)
    if last.axis.stride == 1:
        return last.axis.window > _PAIR and last.axis.outputs >= _FILLED_ROW * job.lanes
    if has_positions:
        return last.axis.outputs >= _LEAST_FILL * job.lanes
    is_square = bool(outer) and not outer[-1].untouched and last.axis.window <= _MOST_UNROLLED
    return is_square and job.working == dtypes.FLOAT32 and last.axis.outputs > job.lanes


def outruns_bands(job: Job) -> bool:
    """Beyond the caches, it fetches ahead across the ends of small planes, and bands start afresh in each."""
    dims, item = job.dims, job.working.itemsize
    is_unrolled = [dim.axis.most_taps for dim in dims] == [1, _MOST_UNROLLED, _MOST_UNROLLED]
    if not (is_unrolled and dtypes.is_float(job.working)) or dims[-1].axis.size * item > _SMALL_ROW_BYTES:
        return False
    is_large = 2 * math.prod([dim.axis.size for dim in dims]) * item > job.target.machine.large_bytes
    return is_large and accepts(job) and suits(job)


def plan(job: Job) -> Plan:
    (dims, channels), work = _arranged(job) or ([], 0), job.work
    tasks = job.target.machine.tasks(work)
    kernel = job.compiled.fused(job.problem(dims, tasks), job.walking(dims, channels), job.planes)
    return job.target.driven(kernel, work)


def _low(dim: Dim) -> int:
    return dim.axis.low if isinstance(dim.axis, Sliding) else 0


def _slides(dim: Dim, stride: int, most_columns: int) -> bool:
    """Whether the windows of neighbouring outputs can be loaded as vectors."""
    axis = dim.axis
    return (
        isinstance(axis, Sliding)
        and isinstance(dim.counted, Sliding)
        and axis.stride == stride
        and axis.base_dilation == dim.counted.base_dilation == 1
        and axis.window <= most_columns
        and max(axis.dilation, abs(axis.low)) <= 2 * axis.size
    )


def _arranged(job: Job) -> tuple[list[Dim], int] | None:
    """Two or more dims, the last of which has the columns, with how many values make a pixel of it."""
    dims, last, size = job.dims, job.dims[-1], job.dims[-1].axis.size
    if not last.untouched:
        fills_vectors = last.axis.outputs > 1 and (
            _slides(last, 1, MOST_COLUMNS) or _slides(last, 2, MOST_STRIDED_COLUMNS)
        )
        return (with_lines(dims), 1) if fills_vectors else None
    has_pixels = len(dims) > 1 and dims[-2].source_stride == size <= MOST_PIXEL_CHANNELS and not last.position_stride
    if has_pixels and _slides(dims[-2], 1, MOST_COLUMNS):
        return with_lines(dims[:-1]), size
    return (with_lines(dims), 1) if 2 * size >= job.lanes else None
