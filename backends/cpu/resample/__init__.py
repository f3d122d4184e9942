"""Plans resampling and distance transforms."""

from typing import Any

from adjoint_kernels.backends.cpu.planning import Kernel, Target
from adjoint_kernels.backends.cpu.resample import distances, points, resize, signals
from adjoint_kernels.backends.cpu.resample.records import Job, check_size
from adjoint_kernels.plugin import Deposit, Distances, Plan, Resize, Sample, SampleSlopes, Task


def _is(primitive: type) -> Any:
    return lambda job: isinstance(job.task.primitive, primitive)


KERNELS: list[Kernel[Job]] = [
    Kernel("blocks of points", points.plan_sample, _is(Sample)),
    Kernel("slopes at blocks of points", points.plan_slopes, _is(SampleSlopes)),
    Kernel("deposits by slab", points.plan_deposit, _is(Deposit)),
    Kernel("the points of a long axis", signals.plan, signals.accepts, signals.suits),
    Kernel("blended and permuted rows", resize.plan, _is(Resize)),
    Kernel("envelopes of parabolas", distances.plan, _is(Distances)),
]


def plan(task: Task, target: Target) -> Plan:
    is_transpose = isinstance(task.primitive, Deposit) or getattr(task.primitive, "transposed", False)
    if is_transpose and not task.operands[0].size:  # however long its other axes are
        return Plan("zeros", lambda *arrays: arrays[-1].fill(0))
    check_size(task.results[0])
    if is_transpose:
        check_size(task.operands[0])
    return target.choose(KERNELS, Job(task, target))
