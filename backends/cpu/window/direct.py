"""Decides which problems suit the direct kernel, and how it should see their dims."""

import math

from adjoint_kernels.backends.cpu.window.problem import NARROW_POSITIONS, Dim, taps, with_lines
from adjoint_kernels.plugin import Sliding, WindowReduce, dtypes

MOST_READS = 9  # of each input; beyond this, a pass for each axis is less work
MOST_SPACED_READS = 3  # the same, for dilated windows over channels
MOST_TAPS = 128
MOST_COLUMNS, MOST_STRIDED_COLUMNS = 16, 4
LINES_AT_ONCE = 4  # with fewer, the direct kernel waits on one long chain of combines
MOST_PIXEL_CHANNELS = 256


def suits(window: WindowReduce, dims: list[Dim], working: dtypes.DType) -> bool:
    if not window.source == window.dtype == working or window.reducer not in ("sum", "mean", "max", "min"):
        return False
    selects = window.reducer in ("max", "min")
    if working.kind != "f" and not (selects and window.returns == "values" and working.name in ("uint8", "int16")):
        return False
    if dims[-1].source_stride != 1 or any(dim.source_stride < 0 or dim.axis.size == 0 for dim in dims):
        return False
    if window.returns != "values":
        # It keeps the first of equal values by visiting taps in order, and holds positions in lanes.
        strides = [dim.position_stride for dim in dims if taps(dim.axis) > 1]
        farthest = max(dim.position_stride * (dim.axis.size + dim.axis.outputs * 2 + abs(_low(dim))) for dim in dims)
        if window.reducer != "max" or window.init is not None:
            return False
        if strides != sorted(strides, reverse=True) or farthest > NARROW_POSITIONS:
            return False
    count = math.prod(taps(dim.axis) for dim in dims)
    reads = count * math.prod(min(dim.axis.outputs / dim.axis.size, 1) for dim in dims)
    spaced = any(isinstance(d.axis, Sliding) and d.axis.dilation * d.axis.base_dilation > 1 for d in dims)
    if count > MOST_READS and all(dim.axis.outputs < LINES_AT_ONCE for dim in dims if not dim.untouched):
        return False
    return 0 < count <= MOST_TAPS and reads <= (MOST_SPACED_READS if spaced and dims[-1].untouched else MOST_READS)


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


def arranged(dims: list[Dim], lanes: int) -> tuple[list[Dim], int] | None:
    """Two or more dims, the last of which has the columns, with how many values make a pixel of it."""
    last, size = dims[-1], dims[-1].axis.size
    if not last.untouched:
        fills_vectors = last.axis.outputs > 1 and (
            _slides(last, 1, MOST_COLUMNS) or _slides(last, 2, MOST_STRIDED_COLUMNS)
        )
        return (with_lines(dims), 1) if fills_vectors else None
    has_pixels = len(dims) > 1 and dims[-2].source_stride == size <= MOST_PIXEL_CHANNELS and not last.position_stride
    if has_pixels and _slides(dims[-2], 1, MOST_COLUMNS):
        return with_lines(dims[:-1]), size
    return (with_lines(dims), 1) if 2 * size >= lanes else None
