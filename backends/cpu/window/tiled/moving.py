"""Plans moving statistics that count their terms, along one axis."""

from adjoint_kernels.backends.cpu.window.problem import working_dtype
from adjoint_kernels.backends.cpu.window.tiled.sliding import SlidingJob
from adjoint_kernels.plugin import REDUCERS, Plan, Sliding, WindowReduce, dtypes


def accepts(window: WindowReduce) -> bool:
    reducer = REDUCERS[window.reducer]
    if not (reducer.skips_nan or reducer.combine == "variance"):
        return False
    if window.footprint or window.init is not None or window.returns != "values" or len(window.touched) != 1:
        return False
    axis = window.axes[window.touched[0]]
    return isinstance(axis, Sliding) and axis.stride == axis.dilation == axis.base_dilation == 1


def suits(job: SlidingJob) -> bool:
    if job.reducer.combine == "variance" or job.window.statistic.min_count:
        return True
    return job.reducer.divides and 2 < job.taps <= 256


def plan(job: SlidingJob) -> Plan:
    working = working_dtype(job.window) if job.taps <= 2**24 else dtypes.FLOAT64
    cycles = 4 * len(job.reducer.state)
    return job.plan(job.in_columns(working, cycles * job.taps, 3 * cycles), job.compiled.moving, job.taps)
