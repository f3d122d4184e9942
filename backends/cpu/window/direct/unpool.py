"""Plans the gradients of pools: sums over windows that hold a few inputs between holes."""

import functools

from adjoint_kernels.backends.cpu.planning import Target
from adjoint_kernels.backends.cpu.window.problem import NARROW_POSITIONS, Job, dims_of, with_lines
from adjoint_kernels.plugin import Along, Plan, Scatter, Sliding, Task, WindowReduce, dtypes

MOST_OVERLAP = 9  # windows that meet at an input; with more, other kernels have less work
MOST_CHANNEL_OVERLAP = 4  # the same, for a sum over channels, which the fused kernel does well
_LEAST_FILL = 0.75  # of a vector, by a row of outputs
_LONG_ROW = 3  # vectors, which repay the start of each row
LEAST_LANES, LEAST_ROW = 8, 48  # with fewer, winners are better scattered one by one


def accepts(job: Job) -> bool:
    """The gradient of a strided sum, or of a mean that counts whole windows."""
    window, reducer, dims = job.window, job.reducer, job.dims
    if not any(isinstance(dim.axis, Sliding) and dim.axis.base_dilation > 1 for dim in dims):
        return False
    if not reducer.adds or reducer.skips_nan or window.init is not None or window.source != window.dtype:
        return False
    if reducer.divides and not all(isinstance(dim.counted, Sliding) and dim.counted.full for dim in dims):
        return False
    return _has_loops(job)


def suits(job: Job) -> bool:
    last = job.dims[-1]
    return last.axis.outputs >= _LEAST_FILL * job.lanes and not (last.untouched and job.taps > MOST_CHANNEL_OVERLAP)


def excels(job: Job) -> bool:
    """Whether it beats the permuting kernel too."""
    last = job.dims[-1]
    return suits(job) and last.axis.outputs >= (1 if last.untouched else _LONG_ROW) * job.lanes


def plan(job: Job) -> Plan:
    work, dims, job = job.work, with_lines(job.dims), job._replace(working=job.window.dtype)
    kernel = job.compiled.unpool(job.problem(dims, job.target.machine.tasks(work)), job.walking(dims, 1))
    return job.target.driven(kernel, work)


@functools.lru_cache(maxsize=1)
def _of_winners(task: Task, target: Target) -> Job | None:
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
    job = Job(window, dims, dtype, target, has_winners=True)
    return job if _has_loops(job) else None


def accepts_winners(task: Task, target: Target) -> bool:
    return bool(getattr(task.primitive.lookup, "windows", ()) and _of_winners(task, target))  # type: ignore[union-attr]


def suits_winners(task: Task, target: Target) -> bool:
    job = _of_winners(task, target)
    assert job
    last = job.dims[-1]
    return job.lanes >= LEAST_LANES and last.axis.outputs >= (_LEAST_FILL * job.lanes if last.untouched else LEAST_ROW)


def plan_winners(task: Task, target: Target) -> Plan:
    job = _of_winners(task, target)
    assert job
    return plan(job)


def _has_loops(job: Job) -> bool:
    last = job.dims[-1]
    if job.window.dtype not in (dtypes.FLOAT32, dtypes.FLOAT64) or not 0 < job.taps <= MOST_OVERLAP:
        return False
    if last.source_stride != 1 or any(dim.source_stride < 0 or dim.axis.outputs == 0 for dim in job.dims):
        return False
    if not isinstance(axis := last.axis, Sliding):
        return False
    doubles = (axis.stride, axis.base_dilation, axis.dilation) == (1, 2, 1)
    fits_lanes = max(axis.size, axis.outputs, abs(axis.low)) <= NARROW_POSITIONS and axis.window <= 2 * MOST_OVERLAP
    return (doubles or last.untouched) and fits_lanes
