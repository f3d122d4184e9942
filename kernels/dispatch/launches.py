"""From a primitive and its operands' layouts to a backend's plan."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from adjoint_kernels import dtypes, registry
from adjoint_kernels.arrays.indices import is_ranged
from adjoint_kernels.arrays.kinds import NUMPY, Resident, kind_of
from adjoint_kernels.dispatch.ranged import plan_ranged
from adjoint_kernels.primitives import (
    Ages,
    AxisSlopes,
    Correlate,
    Gather,
    Indirect,
    Primitive,
    RangeReduce,
    Scatter,
    WindowReduce,
)
from adjoint_kernels.primitives.geometry import Along, Array, Layout, Spec
from adjoint_kernels.primitives.resampling import Deposit, Distances, Resize, Sample
from adjoint_kernels.primitives.scans import ExponentialMean, Recurrence, Scan
from adjoint_kernels.pyx.runtime import per_operation
from adjoint_kernels.registry.protocol import Backend, BackendError, Plan, Task


class Launch(NamedTuple):
    """A primitive that is ready to run on operands of known layouts."""

    backend: Backend
    plan: Plan
    operands: tuple[Layout, ...]
    results: tuple[Layout, ...]


def backend_for(kind: Resident) -> Backend:
    return registry.requested() or registry.named(kind.device)


def operand_layout(primitive: Primitive, array: Array, kind: Resident, backend: Backend) -> Layout | None:
    """None if the backend must be given a copy."""
    if kind is NUMPY and type(primitive) in getattr(backend, "reads_unaligned", ()):
        return NUMPY.layout_anywhere(array)
    return kind.layout(array)


def prepare_afresh(
    primitive: Primitive,
    operands: tuple[Layout, ...],
    backend: Backend,
    protected: bool = False,
    in_place: bool = False,
) -> Launch:
    task = task_for(primitive, operands, protected, in_place)
    results = task.results
    if results[0].size == 0 and not isinstance(primitive, Indirect):
        return Launch(backend, Plan("nothing to compute", lambda *arrays: None), operands, results)
    for candidate in (backend, registry.named(backend.device)):
        if (plan := _plan(candidate, task)) is not None:
            return Launch(candidate, plan, operands, results)
    reducer = getattr(primitive, "reducer", "")
    by = reducer and f" with reducer {reducer!r}"
    raise BackendError(
        f"backend {backend.name!r} has no kernel for {type(primitive).__name__}{by}, which this call needs; "
        "run it on the 'cpu' backend, with arrays in host memory"
    )


prepare: Callable[..., Launch] = per_operation(prepare_afresh, makes_plans=True)
# For a call that keeps its launch itself. Only one whose arguments cannot be remembered comes back for it.
prepare_once = functools.lru_cache(maxsize=512, typed=True)(prepare_afresh)


def task_for(primitive: Primitive, operands: tuple[Layout, ...], protected: bool, in_place: bool) -> Task:
    order = result_order(primitive, operands)
    results = operands[:1] if in_place else tuple(Layout.dense(spec, order) for spec in primitive.results)
    return Task(primitive, operands, results, protected, in_place)


def result_order(primitive: Primitive, operands: tuple[Layout, ...]) -> Sequence[int] | None:
    """Results keep the memory order of the operand that they correspond to, axis for axis."""
    match primitive:
        case WindowReduce() | RangeReduce() if primitive.statistic.q_axis:
            return 0, *[axis + 1 for axis in operands[0].order]
        case (
            WindowReduce()
            | RangeReduce()
            | Correlate()
            | AxisSlopes()
            | Ages()
            | Scatter(fill=None)
            | Scatter(lookup=Along())
        ):
            return operands[0].order
        case Gather(lookup=Along()):
            return operands[1].order
        case Resize() | Distances() | Scan() | Recurrence() | ExponentialMean():
            return operands[0].order
        case Sample(sampling=sampling):
            return _with_channels_last(operands[0], sampling.batch_axes, len(sampling.shape))
        case Deposit(sampling=sampling):
            batches = {place: axis for axis, place in sampling.batch_axes.items()}
            return _with_channels_last(operands[0], batches, len(sampling.table))
    return None


def _with_channels_last(operand: Layout, batches: dict[int, int], rank: int) -> Sequence[int]:
    """C order, but the batch axes that are innermost in the operand stay so. `batches` has their new places."""
    channels = [batches[axis] for axis in itertools.takewhile(batches.__contains__, reversed(operand.order))]
    return [*(axis for axis in range(rank) if axis not in channels), *reversed(channels)]


def _plan(backend: Backend, task: Task) -> Plan | None:
    plan = functools.partial(_plan_on_pairs, backend) if task.results[0].dtype.kind == "c" else backend.plan
    return plan_ranged(task, plan, getattr(backend, "takes_ranges", False)) if is_ranged(task.primitive) else plan(task)


def _plan_on_pairs(backend: Backend, task: Task) -> Plan | None:
    """Plan a complex task as a real one with an extra last axis of two."""
    primitive = task.primitive.on_pairs()  # type: ignore[union-attr]
    specs = (*primitive.operands, *primitive.results)

    def paired(layout: Layout, spec: Spec) -> Layout:
        if layout.dtype.kind == "c":
            return Layout(*spec, (*(2 * stride for stride in layout.strides), 1))
        return layout if layout.shape == spec.shape else Layout(*spec, (*layout.strides, 0))

    def view(array: Array, spec: Spec) -> Array:
        if array.dtype.kind == "c":
            return array[..., None].view(dtypes.real(array.dtype))
        return array if array.shape == spec.shape else kind_of(array).xp.broadcast_to(array[..., None], spec.shape)

    layouts, count = tuple(map(paired, (*task.operands, *task.results), specs)), len(task.operands)
    plan = backend.plan(task._replace(primitive=primitive, operands=layouts[:count], results=layouts[count:]))
    if plan is None:
        return None
    return Plan(f"{plan.algorithm}, on pairs of floats", lambda *arrays: plan.run(*map(view, arrays, specs)))
