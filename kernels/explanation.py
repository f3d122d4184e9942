"""`explain`: what a call would run."""

from collections.abc import Callable
from typing import Any, NamedTuple

from adjoint_kernels.dispatch import backend_for, is_in_place, prepare
from adjoint_kernels.geometry import Array, Layout, Spec
from adjoint_kernels.kinds import NUMPY, Resident, common_kind
from adjoint_kernels.op import bind
from adjoint_kernels.primitives import Primitive


class Explanation(NamedTuple):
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
    (operation, _, _), arrays, out = bind(op, args, kwargs)
    kind = common_kind(arrays)
    resident = kind if isinstance(kind, Resident) else NUMPY
    backend = backend_for(resident)

    def layout(array: Array, spec: Spec) -> Layout:
        """What the kernel would see: a broadcast view, or else a dense copy."""
        if kind is resident and array.dtype == spec.dtype:
            return resident.layout(resident.xp.broadcast_to(array, spec.shape)) or Layout.dense(spec)
        return Layout.dense(spec)

    if isinstance(operation, Primitive):
        in_place = out is not None and kind is resident and is_in_place(operation, arrays[0], out, resident)
        layouts = tuple(map(layout, arrays, operation.operands))
        launch = prepare(operation, layouts, backend, out is not None, in_place)
        return Explanation(op.__name__, launch.backend.name, launch.plan.algorithm)
    launches = [prepare(p, tuple(map(Layout.dense, p.operands)), backend) for p in operation.primitives]
    backends = " and ".join(dict.fromkeys(launch.backend.name for launch in launches)) or backend.name
    return Explanation(op.__name__, backends, "; ".join([operation.algorithm, *(x.plan.algorithm for x in launches)]))
