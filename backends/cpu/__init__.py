"""The cpu backend: SIMD, threaded kernels for every primitive."""

import importlib
import os

from adjoint_kernels.backends import thread_count
from adjoint_kernels.plugin import BackendError, Plan, Task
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
        family = _FAMILIES[type(task.primitive).__name__]
        planner = importlib.import_module(f"{__name__}.{family}")
        algorithm, run = planner.plan(task, importlib.import_module(f"adjoint_kernels.pyx.{self.isa}.{family}"))
        return Plan(f"{algorithm} [{self.isa}]", run)


def load() -> CpuBackend:
    """The backend for the best instruction set that the CPU has and KERNELS_ISA allows."""
    cap = os.environ.get("KERNELS_ISA", "").strip().lower() or ISAS[-1]
    if cap not in ISAS:
        raise BackendError(f"KERNELS_ISA must be one of {', '.join(ISAS)}, not {cap!r}")
    return CpuBackend(runtime.supported_isas()[: ISAS.index(cap) + 1][-1])
