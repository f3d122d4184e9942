"""The cpu backend: SIMD, threaded kernels for every primitive."""

import os
from collections.abc import Callable

from adjoint_kernels.backends import thread_count
from adjoint_kernels.backends.cpu import axes, dense, ranges, resample, scan, vast_means, window
from adjoint_kernels.backends.cpu.axes import series, slopes
from adjoint_kernels.backends.cpu.index import bags, gather, graphs, scatter
from adjoint_kernels.backends.cpu.machine import Machine, this_machine
from adjoint_kernels.backends.cpu.planning import Target
from adjoint_kernels.backends.cpu.window import flood
from adjoint_kernels.backends.cpu.window.tiled import correlation
from adjoint_kernels.plugin import (
    Ages,
    AxisReduce,
    AxisSlopes,
    BackendError,
    BagDots,
    BagReduce,
    BagScatter,
    Correlate,
    Deposit,
    Distances,
    EdgeDots,
    EdgeReduce,
    ExponentialMean,
    Flood,
    Gather,
    GroupOrder,
    Lifted,
    Matmul,
    Plan,
    RangeReduce,
    Recurrence,
    Resize,
    Sample,
    SampleSlopes,
    Scan,
    Scatter,
    SegmentSoftmax,
    Task,
    Trailing,
    WindowDots,
    WindowReduce,
)
from adjoint_kernels.pyx import runtime

ISAS = ("baseline", "avx2", "avx512")

_PLANNERS: dict[type, Callable[[Task, Target], Plan]] = {
    Ages: series.plan_ages,
    AxisReduce: axes.plan,
    Lifted: axes.plan_lifted,
    AxisSlopes: slopes.plan,
    BagDots: bags.plan,
    BagReduce: bags.plan,
    BagScatter: bags.plan,
    Correlate: correlation.plan,
    EdgeDots: graphs.plan,
    EdgeReduce: graphs.plan,
    Flood: flood.plan,
    ExponentialMean: scan.plan,
    Gather: gather.plan,
    GroupOrder: ranges.plan,
    Matmul: dense.plan,
    Recurrence: scan.plan,
    Scan: scan.plan,
    RangeReduce: ranges.plan,
    Scatter: scatter.plan,
    SegmentSoftmax: graphs.plan,
    Trailing: ranges.plan,
    WindowDots: correlation.plan,
    WindowReduce: window.plan,
    **dict.fromkeys((Deposit, Distances, Resize, Sample, SampleSlopes), resample.plan),
}

# Every kernel that there is, by family.
KERNELS = {
    family.__name__.rpartition(".")[2]: [kernel.name for kernel in family.KERNELS]
    for family in (window, correlation, gather, scatter, bags, graphs, ranges, dense, axes, resample, scan)
}


class CpuBackend:
    """`machine` and `forced` serve tests and benchmarks: see `Target`."""

    name, device, takes_ranges = "cpu", "cpu", True
    reads_unaligned = (Matmul,)  # safetensors maps weights at any address

    def __init__(self, isa: str, machine: Machine | None = None, forced: str | None = None) -> None:
        self.isa, self.target = isa, Target(isa, machine or this_machine(), forced)

    def plan(self, task: Task) -> Plan:
        thread_count.configure()
        algorithm, run = vast_means.mended(task, lambda own: _PLANNERS[type(own.primitive)](own, self.target))
        return Plan(f"{algorithm} [{self.isa}]", run)


def load() -> CpuBackend:
    """The backend for the best instruction set that the CPU has and KERNELS_ISA allows."""
    cap = os.environ.get("KERNELS_ISA", "").strip().lower() or ISAS[-1]
    if cap not in ISAS:
        raise BackendError(f"KERNELS_ISA must be one of {', '.join(ISAS)}, not {cap!r}")
    return CpuBackend(runtime.supported_isas()[: ISAS.index(cap) + 1][-1])
