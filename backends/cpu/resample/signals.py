"""Plans the resizing of a few long signals as sampling, since so few rows do not repay a table of weights."""

import math

import numpy as np

from adjoint_kernels.backends.cpu.resample import points
from adjoint_kernels.backends.cpu.resample.records import Job
from adjoint_kernels.backends.cpu.resample.resize import MOST_KEPT, axes_of, stretched_and_filtered
from adjoint_kernels.plugin import Array, Deposit, Layout, Plan, Resize, Sample, Sampling, Task, dtypes

_FEW_ROWS = 32  # sampling more takes longer than making their table


def accepts(job: Job) -> bool:
    if not isinstance(job.task.primitive, Resize):
        return False
    stretches, filtered = stretched_and_filtered(job.task.primitive)
    return len(stretches) == 1 and set(filtered) <= set(stretches)


def suits(job: Job) -> bool:
    resize, (x,), (result,) = job.task.primitive, job.task.operands, job.task.results
    assert isinstance(resize, Resize)
    axes = axes_of(stretched_and_filtered(resize)[0], x, result)
    is_long = axes.resizes_row and axes.row.stretch.outputs * axes.channels > MOST_KEPT
    return is_long and math.prod([loop.size for loop in axes.planes]) <= _FEW_ROWS


def plan(job: Job) -> Plan:
    resize = job.task.primitive
    assert isinstance(resize, Resize)
    ((axis, stretch),) = stretched_and_filtered(resize)[0].items()
    sampling = Sampling(resize.shape, (axis,), (stretch.outputs,), resize.spline, dtypes.FLOAT64)
    kind, planner = (Deposit, points.plan_deposit) if resize.transposed else (Sample, points.plan_sample)
    operands = *job.task.operands, Layout.dense(sampling.points)
    task = Task(kind(sampling, resize.source, resize.dtype), operands, job.task.results)
    details, run_at = planner(job._replace(task=task))

    def run(x: Array, result: Array) -> None:
        positions = np.arange(stretch.outputs, dtype=np.float64)
        positions += stretch.lead
        positions *= stretch.scale
        positions /= stretch.divisor
        positions += stretch.shift
        run_at(x, positions[None], result)

    return Plan(details, run)
