"""`explain`: what a call would run."""

from collections.abc import Callable
from typing import Any, NamedTuple

from adjoint_kernels.arrays.kinds import NUMPY, Kind, Resident
from adjoint_kernels.dispatch import excerpt_to_copy, is_in_place
from adjoint_kernels.dispatch.launches import backend_for, prepare_afresh
from adjoint_kernels.op import bind
from adjoint_kernels.primitives import Primitive
from adjoint_kernels.primitives.geometry import Array, Layout, Spec


class Explanation(NamedTuple):
    """`backend` is the one that would do the work: the built-in one, where a plugin declines it."""

    op: str
    backend: str
    algorithm: str

    def __str__(self) -> str:
        return f"{self.op} on {self.backend}: {self.algorithm}"


def explain(op: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Which backend and algorithm `op(*args, **kwargs)` would use. Checks the arguments, and runs nothing.

    >>> explain(reduce_window, np.ones(100), "max", 5).backend
    'cpu'
    """
    bound, arrays, out = bind(op, args, kwargs)
    operation, kind = bound.operation, bound.kind
    resident = kind if isinstance(kind, Resident) else NUMPY
    backend = backend_for(resident)  # a kept plan may name the kernel for another number of threads, so none is used
    if isinstance(operation, Primitive):
        layouts = tuple(_layout_seen(x, spec, kind) for x, spec in zip(arrays, operation.operands, strict=True))
        readable = kind is resident and bool(resident.layout(arrays[0]))
        in_place = out is not None and readable and is_in_place(operation, arrays[0], out, resident)
        if kind is resident and (excerpt := excerpt_to_copy(operation, arrays[0], out, resident)):
            operation, out = excerpt.primitive, None
            layouts = tuple(map(Layout.dense, operation.operands))
        launch = prepare_afresh(operation, layouts, backend, out is not None, in_place)
        return Explanation(op.__name__, launch.backend.name, launch.plan.algorithm)
    launches = [prepare_afresh(p, tuple(map(Layout.dense, p.operands)), backend) for p in operation.primitives]
    backends = " and ".join(dict.fromkeys(launch.backend.name for launch in launches)) or backend.name
    return Explanation(op.__name__, backends, "; ".join([operation.algorithm, *(x.plan.algorithm for x in launches)]))


def _layout_seen(array: Array, spec: Spec, kind: Kind) -> Layout:
    """The layout that the kernel would get, once the operand is cast or copied in its own order, and broadcast."""
    if not isinstance(kind, Resident):
        return Layout.dense(spec)
    layout = kind.layout(array) if array.dtype == spec.dtype else None
    if layout is None:
        order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
        distinct = tuple(n if stride else min(n, 1) for n, stride in zip(array.shape, array.strides, strict=True))
        layout = Layout.dense(Spec(distinct, spec.dtype), order)
    return layout if layout.shape == spec.shape else layout.broadcast_to(spec.shape)
