"""Plans window reductions: the direct kernel where windows are small, and the separable one everywhere else."""

import math
from typing import Any

from adjoint_kernels.backends.cpu.window import tiling
from adjoint_kernels.backends.cpu.window.planes import planes_in_lanes
from adjoint_kernels.backends.cpu.window.problem import (
    NARROW_POSITIONS,
    UNIT,
    Dim,
    arithmetic_of,
    dims_of,
    taps,
    working_dtype,
)
from adjoint_kernels.plugin import Plan, Sliding, Task, WindowReduce, dtypes
from adjoint_kernels.pyx import runtime

MOST_READS = 9  # of each input; beyond this, a pass for each axis is less work
MOST_SPACED_READS = 3  # the same, for dilated windows over channels
MOST_TAPS = 128
MOST_COLUMNS = 16
LINES_AT_ONCE = 4  # with fewer, the direct kernel waits on one long chain of combines
MOST_PIXEL_CHANNELS = 256


def plan(task: Task, kernels: Any) -> Plan:
    window = task.primitive
    assert isinstance(window, WindowReduce)
    dims, working = dims_of(task, window), working_dtype(window)
    arithmetic = arithmetic_of(window, working)
    planes, dims = planes_in_lanes(window, dims, kernels.VECTOR_BYTES) or (None, dims)
    suffix = ", with a plane in each lane" if planes else ""
    if _suits_direct(window, dims, working) and (columns := _with_columns_last(dims)):
        dims, channels = columns
        kernel = kernels.direct([UNIT] * (2 - len(dims)) + dims, arithmetic, channels, planes)
        return Plan(f"one fused pass over every tap{suffix}", runtime.Driver(kernel))
    runtime.empty(*task.results[0])  # a plan lists every tile, so fail at once for a result that cannot exist
    value_bytes = working.itemsize * (2 if arithmetic.has_positions else 1)
    converts = window.source != working or arithmetic.has_positions or window.reducer in ("nansum", "nanmean")
    costly = window.reducer == "logsumexp" or value_bytes > 8
    passes = tiling.Passes(dims, value_bytes, kernels.VECTOR_BYTES, converts, costly)
    kernel = kernels.separable(dims, arithmetic, passes.stages(), passes.order, passes.copies, planes)
    return Plan(f"a pass for each axis in {working} ({passes}){suffix}", runtime.Driver(kernel))


def _suits_direct(window: WindowReduce, dims: list[Dim], working: dtypes.DType) -> bool:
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


def _slides(dim: Dim, strides: tuple[int, ...]) -> bool:
    """Whether the windows of neighbouring outputs can be loaded as vectors."""
    axis = dim.axis
    return (
        isinstance(axis, Sliding)
        and isinstance(dim.counted, Sliding)
        and axis.stride in strides
        and axis.base_dilation == dim.counted.base_dilation == 1
        and axis.window <= MOST_COLUMNS
        and max(axis.dilation, abs(axis.low)) <= 2 * axis.size
    )


def _with_columns_last(dims: list[Dim]) -> tuple[list[Dim], int] | None:
    """The dims for the direct kernel, with how many values make a pixel of the last."""
    last = dims[-1]
    if not last.untouched:
        return (dims, 1) if _slides(last, (1, 2)) and last.axis.outputs > 1 else None
    channels = last.axis.size
    if len(dims) > 1 and channels <= MOST_PIXEL_CHANNELS and not last.position_stride:
        pixels = dims[-2]
        if pixels.source_stride == channels and _slides(pixels, (1,)):
            return dims[:-1], channels
    return dims, 1
