"""Plans resampling and distance transforms."""

from typing import Any

from adjoint_kernels.backends.cpu.planning import Kernel, Target
from adjoint_kernels.backends.cpu.resample import distances, points, resize
from adjoint_kernels.backends.cpu.resample.records import Job
from adjoint_kernels.plugin import Deposit, Distances, Plan, Resize, Sample, SampleSlopes, Task


def _is(primitive: type) -> Any:
    return lambda job: isinstance(job.task.primitive, primitive)


KERNELS: list[Kernel[Job]] = [
    Kernel("blocks of points", points.plan_sample, _is(Sample)),
    Kernel("slopes at blocks of points", points.plan_slopes, _is(SampleSlopes)),
    Kernel("deposits by slab", points.plan_deposit, _is(Deposit)),
    Kernel("blended and permuted rows", resize.plan, _is(Resize)),
    Kernel("envelopes of parabolas", distances.plan, _is(Distances)),
]


def plan(task: Task, target: Target) -> Plan:
    return target.choose(KERNELS, Job(task, target))
