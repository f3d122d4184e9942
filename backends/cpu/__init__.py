"""The cpu backend: SIMD, threaded kernels for every primitive."""

import os
from typing import Any

from adjoint_kernels.backends import thread_count
from adjoint_kernels.lazy import import_module
from adjoint_kernels.plugin import Along, AxisReduce, BackendError, Plan, Scatter, Sliding, Task, WindowReduce
from adjoint_kernels.pyx import runtime

ISAS = ("baseline", "avx2", "avx512")

# Each family is a planner in this package and a compiled module per instruction set, loaded on first use.
_FAMILIES = {
    "WindowReduce": "window",
    "Gather": "index",
    "Scatter": "index",
    "BagReduce": "index",
    "BagScatter": "index",
    "Matmul": "dense",
    "AxisReduce": "axes",
}


class CpuBackend:
    name, device = "cpu", "cpu"

    def __init__(self, isa: str) -> None:
        self.isa = isa

    def plan(self, task: Task) -> Plan:
        thread_count.configure()
        primitive, plan = task.primitive, None
        if isinstance(primitive, Scatter) and isinstance(primitive.lookup, Along) and primitive.lookup.windows:
            plan = self._ask("window.spread", task)
        elif isinstance(primitive, WindowReduce) and (whole := _as_axis_sum(primitive)):
            plan = self._ask("axes", task._replace(primitive=whole))
        plan = plan or self._ask(_FAMILIES[type(primitive).__name__], task)
        return Plan(f"{plan.algorithm} [{self.isa}]", plan.run)

    def _ask(self, planner: str, task: Task) -> Any:
        kernels = import_module(f"adjoint_kernels.pyx.{self.isa}.{planner.partition('.')[0]}")
        return import_module(f"{__name__}.{planner}").plan(task, kernels)


def _as_axis_sum(window: WindowReduce) -> AxisReduce | None:
    """The same work, if its windows are whole axes, as in a global average pool."""
    if window.reducer not in ("sum", "mean") or window.init is not None or window.counted:
        return None
    touched = {place: axis for place, axis in enumerate(window.axes) if not axis.untouched}
    if not touched or any(axis != Sliding(axis.size, 1, axis.size) for axis in touched.values()):
        return None
    shape = window.operands[0].shape
    return AxisReduce(shape, tuple(touched), window.reducer, window.source, window.dtype, keepdims=True)


def load() -> CpuBackend:
    """The backend for the best instruction set that the CPU has and KERNELS_ISA allows."""
    cap = os.environ.get("KERNELS_ISA", "").strip().lower() or ISAS[-1]
    if cap not in ISAS:
        raise BackendError(f"KERNELS_ISA must be one of {', '.join(ISAS)}, not {cap!r}")
    return CpuBackend(runtime.supported_isas()[: ISAS.index(cap) + 1][-1])
