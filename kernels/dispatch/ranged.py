"""A lookup by ranges, for what can take only an index."""

from collections.abc import Callable
from typing import Any

from adjoint_kernels.arrays.indices import check_bounds, index_place
from adjoint_kernels.arrays.kinds import namespace
from adjoint_kernels.primitives.geometry import Array, Layout, replaced
from adjoint_kernels.registry.protocol import Plan, Task


def by_index(primitive: Any) -> Any:
    """The same gather or scatter, by `owners`."""
    return primitive._replace(lookup=primitive.lookup._replace(ranged=False))


def owners(primitive: Any, bounds: Array) -> Array:
    """The index that the bounds stand for."""
    check_bounds(bounds)
    xp = namespace(bounds)
    return xp.searchsorted(bounds, xp.arange(*primitive.lookup.index_shape), side="right") - 1


def plan_ranged(task: Task, plan: Callable[[Task], Plan | None], takes_ranges: bool) -> Plan | None:
    primitive: Any = task.primitive
    place = index_place(primitive)
    is_direct = takes_ranges and task.operands[place].strides == (1,)
    if not is_direct:
        index = Layout.dense(by_index(primitive).operands[place])
        task = task._replace(primitive=by_index(primitive), operands=replaced(task.operands, place, index))
    if (found := plan(task)) is None:
        return None

    def run_on_bounds(*arrays: Array) -> None:
        check_bounds(arrays[place])
        found.run(*arrays)

    def run_on_index(*arrays: Array) -> None:
        found.run(*replaced(arrays, place, owners(primitive, arrays[place])))

    return Plan(found.algorithm, run_on_bounds if is_direct else run_on_index)
