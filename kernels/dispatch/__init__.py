"""Run an operation: bring its operands to the backend, provide the results, and honour `out`."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, get_args

import numpy as np

from adjoint_kernels import registry
from adjoint_kernels.arrays.indices import check_indices
from adjoint_kernels.arrays.kinds import NUMPY, Kind, Resident, common_kind, resident_on
from adjoint_kernels.dispatch.excerpts import LookedUp, Windowed, excerpt_for
from adjoint_kernels.dispatch.launches import Launch, backend_for, operand_layout, prepare, prepare_once
from adjoint_kernels.dispatch.parts import parts_of
from adjoint_kernels.primitives import AxisReduce, Indirect, Primitive, Scatter
from adjoint_kernels.primitives.composites import Operation, as_tuple, packed
from adjoint_kernels.primitives.geometry import Array, Layout, Spec, repeats
from adjoint_kernels.pyx.calls import CallCache
from adjoint_kernels.pyx.runtime import per_operation, standard_arithmetic
from adjoint_kernels.registry.protocol import Backend

_PRIMITIVES = frozenset(get_args(Primitive))  # `isinstance` would try them one by one


def apply(operation: Operation, *operands: Array, out: tuple[Array, ...] | None = None) -> Any:
    """The operation's result, or a tuple if it has several. Operands are cast and broadcast to its specs."""
    if type(operands[0]) is np.ndarray and type(operation) in _PRIMITIVES:
        return _warm_calls(operation).run(operands, {} if out is None else {"out": out})
    return _apply(operation, *operands, out=out)


def applier(operation: Operation) -> Callable[[tuple[Array, ...], dict[str, Any]], Any]:
    """`apply` of one operation to NumPy arrays, given as a tuple and a dict of options. It has less to look up."""
    if type(operation) in _PRIMITIVES:
        return _warm_calls(operation).run
    return lambda operands, options: apply(operation, *operands, **options)


class _Warm(NamedTuple):
    operation: Primitive
    launch: Launch | None
    literals: tuple[int, ...] = ()
    shortcut: None = None


@per_operation
def _warm_calls(primitive: Any) -> CallCache:
    """Gradient rules come back to the same primitives, which then take the short way that public ops take."""

    def bind(operands: tuple[Array, ...], options: dict[str, Any]) -> tuple[_Warm, list[Array], Any]:
        out = options.get("out")
        return _Warm(primitive, direct_launch(primitive, operands, out)), list(operands), out

    return CallCache(bind, lambda _, operands, out, *given: _apply(primitive, *operands, out=out), registry.chosen)


def direct_launch(operation: Operation, arrays: Sequence[Array], out: tuple[Array, ...] | None = None) -> Launch | None:
    """The launch, if one kernel call on NumPy arrays is all that it takes, provided that `out` overlaps nothing."""
    if not isinstance(operation, Primitive) or any(type(array) is not np.ndarray for array in (*arrays, *(out or ()))):
        return None
    backend = backend_for(NUMPY)
    given = [operand_layout(operation, array, NUMPY, backend) for array in arrays]
    layouts = tuple(map(_as_declared, given, operation.operands))
    if None in layouts or backend.device != "cpu":
        return None
    if out is None:
        return prepare_once(operation, layouts, backend)
    if any(array is arrays[0] for array in out):
        in_place = is_in_place(operation, arrays[0], out, NUMPY) and not repeats(out[0].shape, out[0].strides)
        return prepare_once(operation, layouts, backend, True, True) if in_place else None
    launch = prepare_once(operation, layouts, backend, True)
    return launch if _has_layouts(out, launch.results, NUMPY) else None


def _as_declared(layout: Layout | None, spec: Spec) -> Layout | None:
    """An operand's layout once it is broadcast, or None if it must be copied."""
    if layout is None or layout.dtype != spec.dtype:
        return None
    return layout if layout.shape == spec.shape else layout.broadcast_to(spec.shape)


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
        with standard_arithmetic():
            computed = as_tuple(operation.run(*conform(operation, operands, kind)))
        return _store([kind.xp.asarray(array) for array in computed], out)  # arithmetic at rank 0 gives scalars
    if excerpt := excerpt_to_copy(operation, operands[0], out, kind):
        others = map(conformed, operands[1:], operation.operands[1:], itertools.repeat(kind))
        results = excerpt.run(apply, np.asarray(operands[0]), *others)
        return out if out and isinstance(operation, Scatter) else _store(results, out)
    if backend.device == kind.device:
        return _run(operation, operands, out, kind, backend)
    away = resident_on(backend.device)
    visited = _run(operation, [away.from_host(kind.to_host(array)) for array in operands], None, away, backend)
    return _store([kind.constant(away.to_host(array), operands[0]) for array in visited], out)


def conform(operation: Operation, operands: Sequence[Array], kind: Kind) -> list[Array]:
    """The operands with the dtypes and shapes that the operation declares, though in either byte order."""
    return [conformed(array, spec, kind) for array, spec in zip(operands, operation.operands, strict=True)]


def conformed(array: Array, spec: Spec, kind: Kind) -> Array:
    if array.dtype != spec.dtype and kind.spec(array).dtype != spec.dtype:
        with standard_arithmetic():
            array = kind.cast(array, spec.dtype)
    return array if array.shape == spec.shape else kind.xp.broadcast_to(array, spec.shape)


def _check_writable(out: tuple[Array, ...], kind: Resident) -> None:
    if not all(map(kind.writable, out)):
        raise ValueError("out is read-only")
    if any(repeats(array.shape, array.strides) for array in out):
        raise ValueError("out is a broadcast array, whose elements share memory")
    if any(kind.may_overlap(*pair) and kind.xp.shares_memory(*pair) for pair in itertools.combinations(out, 2)):
        raise ValueError("the arrays of out overlap each other")


def _store(results: Sequence[Array], out: tuple[Array, ...] | None) -> Sequence[Array]:
    for destination, result in zip(out or (), results, strict=False):
        copy_into(destination, result)
    return out or results


def copy_into(destination: Array, source: Array) -> None:
    """`destination[...] = source`, by a kernel where that is several times as fast: for a large transposition."""
    if type(destination) is type(source) is np.ndarray and source.size > 2**14 and source.dtype.kind in "fiu":
        wanted, given = NUMPY.layout(destination), NUMPY.layout(source)
        is_plain = given and wanted and wanted[:2] == given[:2] and min(given.strides) >= 0
        if wanted and is_plain and wanted.is_dense(wanted.order) and not NUMPY.may_overlap(destination, source):
            source, destination = source.transpose(wanted.order), destination.transpose(wanted.order)
            copy = AxisReduce(source.shape, (), "sum", source.dtype, source.dtype)
            prepare(copy, (NUMPY.layout(source),), registry.named("cpu")).plan.run(source, destination)
            return
    destination[...] = source


def _run(
    primitive: Primitive, operands: Sequence[Array], out: tuple[Array, ...] | None, kind: Resident, backend: Backend
) -> Sequence[Array]:
    arrays = conform(primitive, [kind.xp.asarray(array) for array in operands], kind)
    in_place = out is not None and is_in_place(primitive, arrays[0], out, kind) and bool(kind.layout(arrays[0]))
    layouts = []
    for place, array in enumerate(arrays):
        layout = operand_layout(primitive, array, kind, backend)
        if layout is None or (out and in_place and place > 0 and kind.may_overlap(array, out[0])):
            arrays[place] = kind.copy(array, primitive.operands[place].dtype)
            layout = kind.layout(arrays[place])
        layouts.append(layout)
    launch = prepare(primitive, tuple(layouts), backend, out is not None, in_place)
    if out is not None and (in_place or _are_apart(out, arrays, kind)):
        if in_place or _has_layouts(out, launch.results, kind):
            launch.plan.run(*arrays, *map(kind.xp.asarray, out))
            return out
        if kind is NUMPY and (parts := list(parts_of(primitive, arrays, launch.results[0].order))):
            if isinstance(primitive, Indirect):
                check_indices(primitive, arrays)  # before anything is written
            for (part, own), box in parts:
                _store(_run(part, own, None, kind, backend), tuple(np.asarray(array)[box] for array in out))
            return out
    results = [kind.empty(layout, arrays[0]) for layout in launch.results]
    launch.plan.run(*arrays, *results)
    return _store(results, out)


def is_in_place(primitive: Primitive, first: Array, out: tuple[Array, ...], kind: Resident) -> bool:
    if not (isinstance(primitive, Scatter) and primitive.fill is None and primitive.returns == "values"):
        return False
    target, result = ((x.shape, x.dtype, x.strides, kind.address(x)) for x in (first, out[0]))
    return target == result


def excerpt_to_copy(
    primitive: Primitive, first: Array, out: tuple[Array, ...] | None, kind: Resident
) -> LookedUp | Windowed | None:
    """The small part of the first operand that is read, if a kernel could not read it where it lies."""
    spec = primitive.operands[0]
    if kind is not NUMPY or first.shape != spec.shape or (first.dtype == spec.dtype and kind.layout(first)):
        return None
    return excerpt_for(primitive, out is not None and is_in_place(primitive, first, out, kind))


def _has_layouts(out: Sequence[Array], wanted: Sequence[Layout], kind: Resident) -> bool:
    layouts = map(kind.layout, out)
    return all(layout and layout.is_dense(dense.order) for layout, dense in zip(layouts, wanted, strict=True))


def _are_apart(out: Sequence[Array], arrays: Sequence[Array], kind: Resident) -> bool:
    return not any(kind.may_overlap(*pair) for pair in itertools.product(out, arrays))
