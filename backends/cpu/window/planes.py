"""Decides when small planes are better transposed, so that each has a vector lane of its own."""

import math

from adjoint_kernels.backends.cpu.window.problem import Dim, Job
from adjoint_kernels.backends.cpu.window.records import Planes
from adjoint_kernels.plugin import Sliding

SHORT_ROW = 8  # outputs; a longer row fills enough of a vector as it is
LARGEST_GROUP = 256  # planes; more gain nothing, and leave too few tasks
_LONG_WINDOW = 4  # vectors


def in_lanes(job: Job) -> Job | None:
    """The same job on transposed groups of the planes along its first dim."""
    window, machine, (first, *within) = job.window, job.target.machine, job.dims
    if (
        job.reducer.arrays > 1
        or not within
        or not first.untouched
        or first.position_stride
        or within[-1].axis.outputs > SHORT_ROW
    ):
        return None
    if within[-1].untouched and len(within) > 1 and within[-2].axis.outputs > SHORT_ROW:  # a long row of pixels
        return None
    sizes = [dim.axis.size for dim in within]
    if 0 in sizes or any(dim.source_stride != math.prod(sizes[place + 1 :]) for place, dim in enumerate(within)):
        return None
    inputs, outputs = math.prod(sizes), math.prod(dim.axis.outputs for dim in within)
    lanes = job.compiled.VECTOR_BYTES // min(window.source.itemsize, window.dtype.itemsize)
    if outputs == 1 and inputs >= _LONG_WINDOW * lanes:  # one long window fills vectors as it is
        return None
    least_bytes = lanes * (inputs * window.source.itemsize + outputs * sum(r.dtype.itemsize for r in window.results))
    is_half_empty = 2 * within[-1].axis.outputs <= SHORT_ROW  # and so gains enough to be worth more of the cache
    if first.axis.size < lanes or least_bytes > (1 + is_half_empty) * machine.tile_bytes:
        return None
    # A group's inputs and results share the first-level cache, if they can.
    group = lanes * max(min(machine.first_cache_bytes // least_bytes, min(first.axis.size, LARGEST_GROUP) // lanes), 1)
    grouped = [d._replace(source_stride=d.source_stride * group, result_stride=d.result_stride * group) for d in within]
    channels = Dim(Sliding(group, group), Sliding(group, group), 1, 1, 0)
    return job._replace(
        dims=[*grouped, channels], planes=Planes(first.axis.size, first.source_stride, inputs, outputs, group)
    )
