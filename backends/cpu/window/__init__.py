"""Plans window reductions: the spread or the direct kernel for small windows, and the separable one for the rest."""

from typing import Any

from adjoint_kernels.backends.cpu.window import direct, spread, tiling
from adjoint_kernels.backends.cpu.window.planes import planes_in_lanes
from adjoint_kernels.backends.cpu.window.problem import arithmetic_of, dims_of, working_dtype
from adjoint_kernels.plugin import Plan, Sliding, Task, WindowReduce
from adjoint_kernels.pyx import runtime


def plan(task: Task, kernels: Any) -> Plan:
    window = task.primitive
    assert isinstance(window, WindowReduce)
    if not task.operands[0].size:  # then no window has a tap, however vast the other axes are
        axes = tuple(axis if axis.untouched else Sliding(0, axis.outputs) for axis in window.axes)
        window = window._replace(axes=axes, counted=window.counted or window.axes)
    indexed = {place: window.axes[place].size for place in window.indexed if window.returns != "values"}
    dims, working = dims_of(window, task.operands[0], task.results[0], indexed), working_dtype(window)
    arithmetic = arithmetic_of(window, working)
    if transposed := spread.plan_sum(window, dims, kernels):
        return transposed
    planes, dims = planes_in_lanes(window, dims, kernels.VECTOR_BYTES) or (None, dims)
    suffix = ", with a plane in each lane" if planes else ""
    if direct.suits(window, dims, working) and (
        arranged := direct.arranged(dims, kernels.VECTOR_BYTES // working.itemsize)
    ):
        kernel = kernels.direct(*arranged, arithmetic, planes)
        return Plan(f"one fused pass over every tap{suffix}", runtime.Driver(kernel))
    runtime.empty(*task.results[0])  # a plan lists every tile, so fail at once for a result that cannot exist
    value_bytes = working.itemsize * (2 if arithmetic.has_positions else 1)
    converts = window.source != working or arithmetic.has_positions or window.reducer in ("nansum", "nanmean")
    costly = window.reducer == "logsumexp" or value_bytes > 8
    passes = tiling.Passes(dims, value_bytes, kernels.VECTOR_BYTES, converts, costly)
    kernel = kernels.separable(dims, arithmetic, passes.stages(), passes.order, passes.copies, planes)
    return Plan(f"a pass for each axis in {working} ({passes}){suffix}", runtime.Driver(kernel))
