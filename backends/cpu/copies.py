"""Plans copies from any layout to a dense one."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from adjoint_kernels.backends.cpu.planning import Target
from adjoint_kernels.plugin import Array, Layout, Loop, Plan, Spec, Task, merged_loops
from adjoint_kernels.pyx import runtime

SOURCE, RESULT = 0, 1  # among a loop's strides
SINGLE = Loop(1, (0, 0))

_SQUARE_BYTES = 16  # the side of the squares that vectors transpose


class Axis(NamedTuple):
    """pyx/axes/axes.hpp describes each field."""

    size: int
    stride: int
    result_stride: int
    second_stride: int = 0


class Copying(NamedTuple):
    item: int
    axes: list[Axis]
    tasks: int


def axes_of(loops: Sequence[Loop]) -> list[Axis]:
    return [Axis(size, *strides) for size, strides in loops]


def plan_copy(loops: Sequence[Loop], itemsize: int, target: Target) -> Plan:
    machine, compiled = target.machine, target.compiled("axes")
    merged = [*merged_loops(sorted(loops, key=lambda loop: -loop.strides[RESULT]))[::-1], SINGLE, SINGLE]
    work, make = math.prod([size for size, _ in loops]) * itemsize, compiled.copy
    contiguous = [loop for loop in merged[1:] if loop.strides[SOURCE] == 1 and loop.size * itemsize >= _SQUARE_BYTES]
    if contiguous and merged[0].strides[SOURCE] not in (0, 1) and merged[0].size * itemsize >= compiled.VECTOR_BYTES:
        merged.remove(contiguous[0])
        merged.insert(1, contiguous[0])
        make = compiled.transpose
    return target.driven(make(Copying(itemsize, axes_of(merged), machine.tasks(work))), work)


def copier(source: Layout, result: Layout, target: Target) -> Callable[..., object]:
    loops = list(map(Loop, source.shape, zip(source.strides, result.strides, strict=True)))
    return plan_copy(loops, source.dtype.itemsize, target).run


def via_dense_copy(
    task: Task, place: int, target: Target, plan: Callable[[Task, Target], Plan], order: Sequence[int] | None = None
) -> Plan:
    """Plan for an operand whose strides a kernel follows badly or not at all, by copying it to a dense array first."""
    given = task.operands[place]
    dense = Layout.dense(Spec(given.shape, given.dtype), order)
    fill = copier(given, dense, target)
    algorithm, run = plan(task._replace(operands=(*task.operands[:place], dense, *task.operands[place + 1 :])), target)

    def copy_and_run(*arrays: Array) -> None:
        copy = runtime.empty(*dense)
        fill(arrays[place], copy)
        run(*arrays[:place], copy, *arrays[place + 1 :])

    return Plan(f"{algorithm}, on a dense copy", copy_and_run)
