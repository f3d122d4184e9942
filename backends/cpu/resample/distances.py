"""Plans distance transforms."""

import functools
from typing import Any, NamedTuple

import numpy as np

from adjoint_kernels.backends.cpu.planning import FLOAT32_COUNTS
from adjoint_kernels.backends.cpu.resample.lines import Lines, Pass, panel_width, plan_passes
from adjoint_kernels.backends.cpu.resample.records import Job
from adjoint_kernels.plugin import Distances, Layout, Plan, dtypes

_COUNT_COST, _ENVELOPE_COST = 8, 24  # for each value, as bytes moved
_WIDEST_UNIT = 2**100  # whose product with any distance is within the range of float32
_LONGEST_STEP = 2**12  # units, whose square float32 still holds exactly


class DistancePass(NamedTuple):
    lines: Lines
    spacing: float
    is_first: bool
    is_last: bool
    unit: float


def _working(distances: Distances) -> dtypes.DType:
    """float32 if it can tell every two candidates apart; and for a float64 result, if it holds every square exactly."""
    steps = [spacing / distances.unit for spacing in distances.spacing]
    if not 1 / _WIDEST_UNIT < distances.unit < _WIDEST_UNIT or max(steps, default=1) > _LONGEST_STEP:
        return dtypes.FLOAT64
    farthest = sum((distances.shape[axis] * step) ** 2 for axis, step in zip(distances.axes, steps, strict=True))
    if distances.dtype == dtypes.FLOAT64:
        farthest *= max((step.as_integer_ratio()[1] for step in steps), default=1) ** 2
    return dtypes.FLOAT32 if farthest <= FLOAT32_COUNTS else dtypes.FLOAT64


def _with_first_axis(layout: Layout) -> Layout:
    return Layout((1, *layout.shape), layout.dtype, (0, *layout.strides))


def plan(job: Job) -> Plan:
    distances = job.task.primitive
    assert isinstance(distances, Distances)
    (mask,), (result,), working = job.task.operands, job.task.results, _working(distances)
    spacings = dict(zip(distances.axes, distances.spacing, strict=True))
    axes = [axis for axis in result.order if axis in spacings and result.shape[axis] > 1]
    if not axes:  # one pass is still needed, along lines of one element
        mask, result, spacings, axes = _with_first_axis(mask), _with_first_axis(result), {0: distances.unit}, [0]
    axes.sort(key=lambda axis: panel_width(job, result, axis, working) > 1)  # lone lines get the cheap pass

    def make(axis: int, lines: Lines) -> Any:
        spacing = spacings[axis] / distances.unit
        return job.compiled.distance_pass(
            DistancePass(lines, spacing, axis == axes[0], axis == axes[-1], distances.unit)
        )

    passes = [
        Pass(axis, functools.partial(make, axis), _COUNT_COST if axis == axes[0] else _ENVELOPE_COST) for axis in axes
    ]
    return Plan(f", in {working}", plan_passes(job, passes, mask._replace(dtype=np.dtype("uint8")), result, working))
