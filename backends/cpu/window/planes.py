"""Decides when small planes are better transposed, so that each has a vector lane of its own."""

import math
from typing import NamedTuple

from adjoint_kernels.backends.cpu.window.problem import Dim
from adjoint_kernels.plugin import Sliding, WindowReduce

SHORT_ROW = 8  # outputs; a longer row fills enough of a vector as it is
GROUP_BYTES = 32 << 10  # a group's inputs and results share the L1 cache, if they can
MOST_GROUP_BYTES = 128 << 10
LARGEST_GROUP = 256


class Planes(NamedTuple):
    """As in pyx/window/kernels.hpp."""

    total: int
    source_stride: int
    inputs: int
    outputs: int
    group: int


def planes_in_lanes(window: WindowReduce, dims: list[Dim], vector_bytes: int) -> tuple[Planes, list[Dim]] | None:
    """The planes along the first dim, and the dims of a transposed group of them."""
    first, *within = dims
    if not within or not first.untouched or first.position_stride or within[-1].axis.outputs > SHORT_ROW:
        return None
    sizes = [dim.axis.size for dim in within]
    if 0 in sizes or any(dim.source_stride != math.prod(sizes[place + 1 :]) for place, dim in enumerate(within)):
        return None
    inputs, outputs = math.prod(sizes), math.prod(dim.axis.outputs for dim in within)
    lanes = vector_bytes // min(window.source.itemsize, window.dtype.itemsize)
    if outputs == 1 and inputs >= 4 * lanes:  # one long window fills vectors as it is
        return None
    least_bytes = lanes * (inputs * window.source.itemsize + outputs * sum(r.dtype.itemsize for r in window.results))
    if first.axis.size < lanes or least_bytes > MOST_GROUP_BYTES:
        return None
    group = lanes * max(min(GROUP_BYTES // least_bytes, min(first.axis.size, LARGEST_GROUP) // lanes), 1)
    spread = [d._replace(source_stride=d.source_stride * group, result_stride=d.result_stride * group) for d in within]
    channels = Dim(Sliding(group, group), Sliding(group, group), 1, 1, 0)
    return Planes(first.axis.size, first.source_stride, inputs, outputs, group), [*spread, channels]
