"""Plans a correlation among holes, as the gradient of a strided one has, with no multiplication for a hole."""

import itertools
import math
import operator
from collections.abc import Sequence

from adjoint_kernels.backends.cpu.planning import Kernel
from adjoint_kernels.backends.cpu.window.tiled.correlation.job import Job
from adjoint_kernels.plugin import Array, Layout, Plan, Sliding

MOST_PHASES = 16


def _phases(axis: Sliding) -> list[tuple[Sliding, slice, slice]]:
    """The windows among holes as a few sets without any: each one's axis, its outputs and its taps."""
    base, found = axis.base_dilation, []
    period, tap_period = (base // math.gcd(base, step) for step in (axis.stride, axis.dilation))
    for first in range(min(period, axis.outputs)):
        start, outputs = first * axis.stride - axis.low, len(range(first, axis.outputs, period))
        taps = range(min(tap_period, axis.window))
        if (tap := next((tap for tap in taps if (start + tap * axis.dilation) % base == 0), None)) is None:
            return []
        window, low = len(range(tap, axis.window, tap_period)), -(start + tap * axis.dilation) // base
        steps = period * axis.stride // base, low, 1, tap_period * axis.dilation // base if window > 1 else 1
        found.append(
            (Sliding(axis.size, outputs, window, *steps), slice(first, None, period), slice(tap, None, tap_period))
        )
    return found


def accepts(job: Job) -> bool:
    bases = [axis.base_dilation for axis in job.correlation.axes]
    return 1 < math.prod(bases) <= MOST_PHASES and all(map(_phases, job.correlation.axes))


def _sliced(layout: Layout, box: Sequence[slice]) -> Layout:
    parts = [range(n)[part] for n, part in zip(layout.shape, box, strict=True)]
    strides = tuple([stride * part.step for stride, part in zip(layout.strides, parts, strict=True)])
    return Layout(tuple(map(len, parts)), layout.dtype, strides)


def plan(job: Job, kernels: Sequence[Kernel[Job]]) -> Plan:
    own, parts = job.correlation, []
    for phases in itertools.product(*map(_phases, own.axes)):
        axes, outputs, taps = zip(*phases, strict=True)
        boxes = [tuple(taps[axis] for axis in each.axes) for each in own.weights]
        weights = tuple(map(_sliced, job.weights, boxes))
        described = tuple(each._replace(shape=part.shape) for each, part in zip(own.weights, weights, strict=True))
        correlation = own._replace(axes=axes, weights=described)
        part = Job(correlation, job.source, _sliced(job.result, outputs), weights, job.target)
        parts.append((job.target.choose(kernels, part), [(...,), *boxes, outputs]))

    def run(*arrays: Array) -> None:
        for part, boxes in parts:
            part.run(*map(operator.getitem, arrays, boxes))

    return Plan(f": {parts[0][0].algorithm}", run)
