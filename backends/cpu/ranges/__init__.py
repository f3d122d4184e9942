"""Plans the primitives that find ranges and reduce them."""

from adjoint_kernels.backends.cpu.planning import Kernel, Target
from adjoint_kernels.backends.cpu.ranges import finding, reduction
from adjoint_kernels.plugin import REDUCERS, GroupOrder, Plan, RangeReduce, Task, Trailing

Job = tuple[Task, Target]


def plan(task: Task, target: Target) -> Plan:
    return target.choose(KERNELS, (task, target))


def _has_state(job: Job) -> bool:
    primitive = job[0].primitive
    return isinstance(primitive, RangeReduce) and REDUCERS[primitive.reducer].has_state


KERNELS: tuple[Kernel[Job], ...] = (
    Kernel(
        "counting sort, unless the labels are sorted",
        lambda job: finding.plan_order(*job),
        lambda job: isinstance(job[0].primitive, GroupOrder),
    ),
    Kernel(
        "count the times that are too early",
        lambda job: finding.plan_starts(*job),
        lambda job: isinstance(job[0].primitive, Trailing),
    ),
    Kernel("a suffix and a prefix for each range", lambda job: reduction.plan_folds(*job), _has_state),
    Kernel(
        "a set of ranks for each range",
        lambda job: reduction.plan_ranked(*job),
        lambda job: isinstance(job[0].primitive, RangeReduce) and not _has_state(job),
    ),
)
