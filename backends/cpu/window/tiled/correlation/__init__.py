"""Plans correlations, and their gradients for the weights."""

from adjoint_kernels.backends.cpu.copies import via_dense_copy
from adjoint_kernels.backends.cpu.planning import Kernel, Target
from adjoint_kernels.backends.cpu.window.tiled.correlation import depthwise, dots, folding, in_turn, on_bands, phases
from adjoint_kernels.backends.cpu.window.tiled.correlation.job import Job
from adjoint_kernels.plugin import Correlate, Plan, Task, WindowDots


def plan(task: Task, target: Target) -> Plan:
    primitive, (source, *others) = task.primitive, task.operands
    if isinstance(primitive, WindowDots):
        if source.is_dense(source.order) and 0 not in others[0].strides and not others[0].is_dense(source.order):
            return via_dense_copy(task, 1, target, plan, source.order)  # tiles follow it, and must suit both
        return target.choose([_DOTS], Job(primitive.of, source, others[0], task.results, target, is_gradient=True))
    assert isinstance(primitive, Correlate)
    return _chosen(Job(primitive, source, task.results[0], tuple(others), target))


def _chosen(job: Job) -> Plan:
    return job.target.choose(_OF_CORRELATIONS, job)


_DOTS: Kernel[Job] = Kernel("a dot product for each tap", dots.plan)
_TAP_BY_TAP: tuple[Kernel[Job], ...] = (
    Kernel("weighted pixels in place", depthwise.plan, depthwise.accepts, depthwise.suits),
    Kernel("weighted taps in register blocks", Job.plan),
)
_OF_CORRELATIONS: tuple[Kernel[Job], ...] = (
    Kernel("weights folded onto a short axis", lambda job: folding.plan(job, _chosen), folding.accepts, folding.suits),
    Kernel("weighted bands of lines", on_bands.plan, on_bands.accepts),
    Kernel(
        "a correlation along one axis, then the others",
        lambda job: in_turn.plan(job, _chosen),
        in_turn.accepts,
        in_turn.suits,
    ),
    Kernel(
        "a correlation for each phase of the holes",
        lambda job: phases.plan(job, _TAP_BY_TAP),
        accepts=phases.accepts,
        suits=lambda job: job.result.size * sum(job.taps) > job.target.machine.task_bytes,
    ),
    Kernel(
        "weighted pixels, with the channels moved last",
        depthwise.plan_transposed,
        depthwise.accepts_transposed,
        depthwise.suits_transposed,
    ),
    *_TAP_BY_TAP,
)
KERNELS = (_DOTS, *_OF_CORRELATIONS)
