"""Plans the correlation that reads pixels in place: for channels that come last, or that are worth moving there."""

from adjoint_kernels.backends.cpu.copies import copier
from adjoint_kernels.backends.cpu.planning import dtype_member
from adjoint_kernels.backends.cpu.window.records import Axis, PixelDim, Pixels
from adjoint_kernels.backends.cpu.window.tiled.correlation.job import STORE_CYCLES, Job
from adjoint_kernels.backends.cpu.window.tiled.tiles import BYTES_PER_CYCLE, UNIT, Dim, dims_of
from adjoint_kernels.plugin import Array, Layout, Plan, Spec, dtypes
from adjoint_kernels.pyx import runtime

_SLIDING_DIMS = 2  # lines and columns
_BLOCK_VECTORS = 2  # of channels, that the kernel takes at once


def _dims(job: Job) -> tuple[Dim, list[Dim], Dim]:
    """The images, the dims between, and the channels."""
    *outer, channels = dims_of(job.correlation.axes, job.source, job.result, weights=job.channel_strides) or [UNIT]
    images = outer.pop(0) if outer and outer[0].axis.untouched else UNIT
    return images, [UNIT] * (_SLIDING_DIMS - len(outer)) + outer, channels


def accepts(job: Job) -> bool:
    own = job.correlation
    if len(own.weights) > 1 or own.border or own.precise or own.skips_zeros or not job.result.size:
        return False
    if not (own.source == own.dtype == job.working and dtypes.is_float(own.dtype)):
        return False
    images, between, channels = _dims(job)
    if len(between) > _SLIDING_DIMS or any(dim.axis.base_dilation > 1 or dim.strides[-1] for dim in (images, *between)):
        return False
    return channels.axis.untouched and channels.strides[:2] == (1, 1)


def _is_large(job: Job) -> bool:
    return (job.source.size + job.result.size) * job.working.itemsize > job.target.machine.large_bytes


def _is_strided(job: Job) -> bool:
    return any(axis.stride > 1 for axis in job.correlation.axes)


def suits(job: Job) -> bool:
    """Within the caches a tile is cheap to copy, unless a stride splits it, and then its loads are all aligned."""
    vectors = _dims(job)[-1].axis.size // job.lanes
    return vectors >= 1 if _is_strided(job) else vectors >= _BLOCK_VECTORS and _is_large(job)


def _record(job: Job, dim: Dim) -> PixelDim:
    source_stride, result_stride, *_ = dim.strides
    axis = Axis(job.target.compiled("window").AxisKind.sliding, *dim.axis)
    return PixelDim(axis, source_stride, result_stride, 0 if dim is UNIT else job.strides(0)[dim.place])


def plan(job: Job) -> Plan:
    images, (lines, columns), channels = _dims(job)
    work = job.result.size / job.lanes * (job.taps[0] + STORE_CYCLES) * BYTES_PER_CYCLE
    work += job.source.size * job.working.itemsize
    pixels = Pixels(
        images=_record(job, images),
        lines=_record(job, lines),
        columns=_record(job, columns),
        channels=channels.axis.size,
        channel_weight_stride=channels.strides[-1],
        dtype=dtype_member(job.working),
        weights_dtype=dtype_member(job.weights[0].dtype),
        prefetches=_is_large(job),
        tasks=min(job.target.machine.tasks(work), job.result.size // channels.axis.size),
    )
    return job.target.driven(job.target.compiled("window").depthwise(pixels), work)


def _channels_last(job: Job) -> Job:
    """The job for copies of the source and the result, in which the innermost untouched axis has become the last."""
    untouched = [place for place in job.result.order if job.correlation.axes[place].untouched][-1:]
    order = [place for place in job.result.order if place not in untouched] + untouched
    source, result = (Layout.dense(Spec(each.shape, each.dtype), order) for each in (job.source, job.result))
    return Job(job.correlation, source, result, job.weights, job.target)


def accepts_transposed(job: Job) -> bool:
    return job.result.is_dense(job.result.order) and not accepts(job) and accepts(_channels_last(job))


def suits_transposed(job: Job) -> bool:
    """Rows too short for a vector, whose tiles a stride would transpose a value at a time."""
    return _is_strided(job) and 2 * job.result.shape[job.result.order[-1]] <= job.lanes and suits(_channels_last(job))


def plan_transposed(job: Job) -> Plan:
    inner = _channels_last(job)
    copy_in, copy_out = copier(job.source, inner.source, job.target), copier(inner.result, job.result, job.target)
    correlate = plan(inner).run

    def run(x: Array, weights: Array, result: Array) -> None:
        pixels, sums = runtime.empty(*inner.source), runtime.empty(*inner.result)
        copy_in(x, pixels)
        correlate(pixels, weights, sums)
        copy_out(sums, result)

    return Plan("", run)
