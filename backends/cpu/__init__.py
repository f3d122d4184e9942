"""The cpu backend: SIMD, threaded kernels for every primitive."""

import importlib
import os
from typing import Any

from adjoint_kernels.backends import thread_count
from adjoint_kernels.plugin import Along, BackendError, Plan, Scatter, Task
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
        plan = plan or self._ask(_FAMILIES[type(primitive).__name__], task)
        return Plan(f"{plan.algorithm} [{self.isa}]", plan.run)

    def _ask(self, planner: str, task: Task) -> Any:
        kernels = importlib.import_module(f"adjoint_kernels.pyx.{self.isa}.{planner.partition('.')[0]}")
        return importlib.import_module(f"{__name__}.{planner}").plan(task, kernels)


def load() -> CpuBackend:
    """The backend for the best instruction set that the CPU has and KERNELS_ISA allows."""
    cap = os.environ.get("KERNELS_ISA", "").strip().lower() or ISAS[-1]
    if cap not in ISAS:
        raise BackendError(f"KERNELS_ISA must be one of {', '.join(ISAS)}, not {cap!r}")
    return CpuBackend(runtime.supported_isas()[: ISAS.index(cap) + 1][-1])
