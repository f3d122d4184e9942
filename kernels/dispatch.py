"""Run an operation: choose the backend, get its plan, provide the results, and honour `out`."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from adjoint_kernels import dtypes, registry
from adjoint_kernels.geometry import Along, Array, Layout, Spec
from adjoint_kernels.kinds import NUMPY, Kind, Resident, common_kind, kind_of, resident_on
from adjoint_kernels.primitives import Gather, Indirect, Primitive, Scatter, WindowReduce
from adjoint_kernels.protocol import Backend, BackendError, Plan, Task
from adjoint_kernels.pyx.calls import CallCache


class Composite(Protocol):
    """An operation that is written in primitives and elementwise functions, so every backend has it.

    `run` is given `Resident` arrays: other kinds treat the operation as a whole, with its own rule, unless
    `adapters.operations` lists it as portable.
    """

    def __hash__(self) -> int: ...

    @property
    def operands(self) -> tuple[Spec, ...]: ...

    @property
    def results(self) -> tuple[Spec, ...]: ...

    @property
    def algorithm(self) -> str: ...

    @property
    def primitives(self) -> tuple[Primitive, ...]:
        """Those that do its main work, for `explain`."""

    def run(self, *operands: Array) -> Any: ...


Operation: TypeAlias = Primitive | Composite


class Launch(NamedTuple):
    """A primitive that is ready to run on operands of known layouts."""

    backend: Backend
    plan: Plan
    results: tuple[Layout, ...]


def apply(operation: Operation, *operands: Array, out: tuple[Array, ...] | None = None) -> Any:
    """The operation's result, or a tuple if it has several. Operands are cast and broadcast to its specs."""
    if out is None and type(operands[0]) is np.ndarray and isinstance(operation, Primitive):
        return _warm_calls(operation).run(operands, {})
    return _apply(operation, *operands, out=out)


class _Warm(NamedTuple):
    operation: Primitive
    launch: Launch | None


@functools.lru_cache(maxsize=512, typed=True)
def _warm_calls(primitive: Primitive) -> CallCache:
    """Gradient rules come back to the same primitives, which then take the short way that public ops take."""

    def bind(operands: tuple[Array, ...], _: object) -> tuple[_Warm, list[Array], None]:
        return _Warm(primitive, direct_launch(primitive, operands)), list(operands), None

    return CallCache(bind, _apply, registry.chosen)


def direct_launch(operation: Operation, arrays: Sequence[Array], out: tuple[Array, ...] | None = None) -> Launch | None:
    """The launch, if one kernel call on NumPy arrays is all that it takes, provided that `out` overlaps nothing."""
    if not isinstance(operation, Primitive) or any(type(array) is not np.ndarray for array in (*arrays, *(out or ()))):
        return None
    backend, layouts = backend_for(NUMPY), tuple(map(NUMPY.layout, arrays))
    as_declared = all(layout and layout[:2] == spec for layout, spec in zip(layouts, operation.operands, strict=True))
    if not as_declared or backend.device != "cpu":
        return None
    if out is None:
        return prepare(operation, layouts, backend)
    if any(array is arrays[0] for array in out):
        return (
            prepare(operation, layouts, backend, True, True) if is_in_place(operation, arrays[0], out, NUMPY) else None
        )
    launch = prepare(operation, layouts, backend, True)
    return launch if _has_layouts(out, launch.results, NUMPY) else None


def _apply(operation: Operation, *operands: Array, out: tuple[Array, ...] | None) -> Any:
    kind = common_kind(operands)
    if not isinstance(kind, Resident):
        return kind.apply(operation, operands, out)
    with kind.located((*operands, *(out or ()))):
        return packed(operation, _compute(operation, operands, out, kind))


def _compute(
    operation: Operation, operands: Sequence[Array], out: tuple[Array, ...] | None, kind: Resident
) -> Sequence[Array]:
    if out is not None:
        _check_writable(out, kind)
    backend = backend_for(kind)
    if not isinstance(operation, Primitive):
        with np.errstate(all="ignore"):
            computed = as_tuple(operation.run(*conform(operation, operands, kind)))
        return _store([kind.xp.asarray(array) for array in computed], out)  # arithmetic at rank 0 gives scalars
    if backend.device == kind.device:
        return _run(operation, operands, out, kind, backend)
    away = resident_on(backend.device)
    visited = _run(operation, [away.from_host(kind.to_host(array)) for array in operands], None, away, backend)
    return _store([kind.constant(away.to_host(array), operands[0]) for array in visited], out)


def is_variadic(operation: Operation) -> bool:
    """Whether its values, and so their cotangents, come as a tuple."""
    return getattr(operation, "variadic", False)


def is_ragged(operation: Operation) -> bool:
    """Whether its operands' values decide how long its results are. `results` then gives the most they can be."""
    return getattr(operation, "ragged", False)


def packed(operation: Operation, results: Sequence[Array]) -> Any:
    return tuple(results) if len(results) > 1 or is_variadic(operation) else results[0]


def as_tuple(result: Any) -> tuple[Array, ...]:
    return result if isinstance(result, tuple) else (result,)


def backend_for(kind: Resident) -> Backend:
    return registry.requested() or registry.named(kind.device)


def conform(operation: Operation, operands: Sequence[Array], kind: Kind) -> list[Array]:
    """The operands with the dtypes and shapes that the operation declares."""
    conformed = []
    for array, (shape, dtype) in zip(operands, operation.operands, strict=True):
        if array.dtype != dtype:
            with np.errstate(all="ignore"):
                array = kind.cast(array, dtype)
        conformed.append(array if array.shape == shape else kind.xp.broadcast_to(array, shape))
    return conformed


def _check_writable(out: tuple[Array, ...], kind: Resident) -> None:
    if not all(map(kind.writable, out)):
        raise ValueError("out is read-only")
    if any(kind.may_overlap(*pair) and kind.xp.shares_memory(*pair) for pair in itertools.combinations(out, 2)):
        raise ValueError("the arrays of out overlap each other")


def _store(results: Sequence[Array], out: tuple[Array, ...] | None) -> Sequence[Array]:
    for destination, result in zip(out or (), results, strict=False):
        destination[...] = result
    return out or results


def _run(
    primitive: Primitive, operands: Sequence[Array], out: tuple[Array, ...] | None, kind: Resident, backend: Backend
) -> Sequence[Array]:
    arrays = conform(primitive, [kind.xp.asarray(array) for array in operands], kind)
    in_place = out is not None and is_in_place(primitive, arrays[0], out, kind)
    layouts = []
    for place, array in enumerate(arrays):
        layout = kind.layout(array)
        if layout is None or (out and in_place and place > 0 and kind.may_overlap(array, out[0])):
            arrays[place] = array.copy(order="K")
            layout = kind.layout(arrays[place])
        layouts.append(layout)
    launch = prepare(primitive, tuple(layouts), backend, out is not None, in_place)
    if out is not None and (in_place or (_has_layouts(out, launch.results, kind) and _are_apart(out, arrays, kind))):
        launch.plan.run(*arrays, *map(kind.xp.asarray, out))
        return out
    results = [kind.empty(layout, arrays[0]) for layout in launch.results]
    launch.plan.run(*arrays, *results)
    return _store(results, out)


def is_in_place(primitive: Primitive, first: Array, out: tuple[Array, ...], kind: Resident) -> bool:
    if not (isinstance(primitive, Scatter) and primitive.fill is None and primitive.returns == "values"):
        return False
    layout = kind.layout(first)
    return layout is not None and layout == kind.layout(out[0]) and kind.address(first) == kind.address(out[0])


def _has_layouts(out: Sequence[Array], wanted: Sequence[Layout], kind: Resident) -> bool:
    layouts = map(kind.layout, out)
    return all(layout and layout.is_dense(dense.order) for layout, dense in zip(layouts, wanted, strict=True))


def _are_apart(out: Sequence[Array], arrays: Sequence[Array], kind: Resident) -> bool:
    return not any(kind.may_overlap(*pair) for pair in itertools.product(out, arrays))


@functools.lru_cache(maxsize=2048, typed=True)  # named tuples of two classes can be equal
def prepare(
    primitive: Primitive,
    operands: tuple[Layout, ...],
    backend: Backend,
    protected: bool = False,
    in_place: bool = False,
) -> Launch:
    task = task_for(primitive, operands, protected, in_place)
    results = task.results
    if results[0].size == 0 and not isinstance(primitive, Indirect):
        return Launch(backend, Plan("nothing to compute", lambda *arrays: None), results)
    for candidate in (backend, registry.named(backend.device)):
        plan = _plan_on_pairs(candidate, task) if results[0].dtype.kind == "c" else candidate.plan(task)
        if plan is not None:
            return Launch(candidate, plan, results)
    raise BackendError(f"backend {backend.name!r} has no kernel for {primitive}")


def task_for(primitive: Primitive, operands: tuple[Layout, ...], protected: bool, in_place: bool) -> Task:
    order = _result_order(primitive, operands)
    results = operands[:1] if in_place else tuple(Layout.dense(spec, order) for spec in primitive.results)
    return Task(primitive, operands, results, protected, in_place)


def _result_order(primitive: Primitive, operands: tuple[Layout, ...]) -> Sequence[int] | None:
    """Results keep the memory order of the operand that they correspond to, axis for axis."""
    match primitive:
        case WindowReduce() | Scatter(fill=None) | Scatter(lookup=Along()):
            return operands[0].order
        case Gather(lookup=Along()):
            return operands[1].order
    return None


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
