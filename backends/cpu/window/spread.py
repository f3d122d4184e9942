"""Plans the gradients of pools: sums over windows that hold a few inputs between holes."""

import math
from typing import Any

from adjoint_kernels.backends.cpu.window.problem import NARROW_POSITIONS, Dim, arithmetic_of, dims_of, taps, with_lines
from adjoint_kernels.plugin import Along, Plan, Scatter, Sliding, Task, WindowReduce, dtypes
from adjoint_kernels.pyx import runtime

MOST_OVERLAP = 9  # windows that meet at an input; with more, other kernels have less work
MOST_CHANNEL_OVERLAP = 4  # the same, for a sum over channels, which the direct kernel does well
LEAST_LANES, LEAST_ROW = 8, 48  # with fewer, winners are better scattered one by one


def plan(task: Task, kernels: Any) -> Plan | None:
    """The gradient of a window maximum, as a sum in which each input takes the cotangents that it won."""
    scatter = task.primitive
    assert isinstance(scatter, Scatter) and isinstance(scatter.lookup, Along)
    lookup, dtype = scatter.lookup, scatter.dtype
    if scatter != Scatter(lookup, "sum", dtype, dtype) or not 0 < lookup.limits[0] <= NARROW_POSITIONS:
        return None
    (winners, cotangent), (result,) = task.operands, task.results
    if not (winners.dtype == dtypes.INT64 and winners.is_dense(result.order) and cotangent.is_dense(result.order)):
        return None
    window = WindowReduce(tuple(axis.transposed() for axis in lookup.windows), "sum", dtype, dtype)
    dims = dims_of(window, cotangent, result, {place: lookup.table[place] for place in lookup.axes})
    return _plan(window, dims, kernels, has_winners=True)


def plan_sum(window: WindowReduce, dims: list[Dim], kernels: Any) -> Plan | None:
    """The gradient of a strided sum, or of a mean that counts whole windows."""
    if window.reducer not in ("sum", "mean") or window.init is not None or window.source != window.dtype:
        return None
    if window.reducer == "mean" and not all(isinstance(dim.counted, Sliding) and dim.counted.full for dim in dims):
        return None
    has_holes = any(isinstance(dim.axis, Sliding) and dim.axis.base_dilation > 1 for dim in dims)
    if not has_holes or (dims[-1].untouched and _overlap(dims) > MOST_CHANNEL_OVERLAP):
        return None
    return _plan(window, dims, kernels, has_winners=False)


def _overlap(dims: list[Dim]) -> int:
    return math.prod(taps(dim.axis) for dim in dims)


def _plan(window: WindowReduce, dims: list[Dim], kernels: Any, has_winners: bool) -> Plan | None:
    dtype, last = window.dtype, dims[-1]
    if dtype not in (dtypes.FLOAT32, dtypes.FLOAT64) or not 0 < _overlap(dims) <= MOST_OVERLAP:
        return None
    if last.source_stride != 1 or any(dim.source_stride < 0 or dim.axis.outputs == 0 for dim in dims):
        return None
    if not isinstance(axis := last.axis, Sliding):
        return None
    doubles = (axis.stride, axis.base_dilation, axis.dilation) == (1, 2, 1)
    fits_lanes = max(axis.size, axis.outputs, abs(axis.low)) <= NARROW_POSITIONS and axis.window <= 2 * MOST_OVERLAP
    if not (doubles or last.untouched) or not fits_lanes:
        return None
    lanes = kernels.VECTOR_BYTES // dtype.itemsize
    if axis.outputs < 0.75 * lanes:
        return None
    if has_winners and (lanes < LEAST_LANES or (doubles and axis.outputs < LEAST_ROW)):
        return None
    arithmetic = arithmetic_of(window, dtype)._replace(has_winners=has_winners)
    kernel = kernels.spread(with_lines(dims), arithmetic)
    return Plan("one pass over the windows that meet at each input", runtime.Driver(kernel))
