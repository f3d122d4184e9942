"""Run one case on one backend, with no fallback."""

from typing import Literal, NamedTuple

import numpy as np

from adjoint_kernels.arrays.kinds import Resident, resident_on
from adjoint_kernels.dispatch.launches import task_for
from adjoint_kernels.primitives import Matmul
from adjoint_kernels.primitives.geometry import Array, Layout, Spec
from adjoint_kernels.registry.protocol import Backend, Plan, Task
from adjoint_kernels.testing.case import Case, Wanted
from adjoint_kernels.testing.memory import Block, in_order

# Each case runs twice on one plan, at different addresses and amid different bytes. 0xFF reads as NaN.
_SURROUNDINGS = ((0xFF, 0), (0x5A, 1))


class Outcome(NamedTuple):
    case: Case
    status: Literal["passed", "failed", "not supplied"]
    algorithm: str = ""
    problem: str = ""

    def __str__(self) -> str:
        if self.status != "failed":
            return f"{self.status}: {self.case.name}"
        details = (self.problem, f"algorithm: {self.algorithm or 'none'}", str(self.case.primitive))
        return "\n    ".join((f"failed: {self.case.name}", *details))


class _Fault(Exception):
    """The backend broke the contract."""


def check_case(backend: Backend, case: Case) -> Outcome:
    """Whether the backend itself keeps the contract on this case.

    >>> class Idle:
    ...     name, device = "idle", "cpu"
    ...
    ...     def plan(self, task):
    ...         return None
    >>> check_case(Idle(), select_cases("known")[0]).status
    'not supplied'
    """
    kind, wanted, algorithm = resident_on(backend.device), case.wanted, ""
    try:
        task = _task(case, kind)
        plan = backend.plan(task)
        if plan is None:
            return Outcome(case, "not supplied")
        algorithm = plan.algorithm
        first, second = (_run(case, task, plan, kind, *surroundings) for surroundings in _SURROUNDINGS)
        if case.error is None:
            _compare(first, wanted)
            _compare_bits(first, second, "a second run, at other addresses")
            _check_row_alone(backend, case, kind, first)
    except _Fault as fault:
        return Outcome(case, "failed", algorithm, str(fault))
    except Exception as error:
        return Outcome(case, "failed", algorithm, f"raised {error!r}")
    return Outcome(case, "passed", algorithm)


def _operands(case: Case, kind: Resident, filler: int, shift: int) -> list[Block]:
    return [Block(x, place, kind, filler, shift) for x, place in zip(case.operands, case.placements, strict=True)]


def _task(case: Case, kind: Resident) -> Task:
    arrays = [block.array for block in _operands(case, kind, 0, 0)]
    layouts = tuple(Layout(x.shape, x.dtype, tuple(step // x.itemsize for step in x.strides)) for x in arrays)
    return task_for(case.primitive, layouts, case.protected, case.in_place)


def _garbage(spec: Spec, filler: int) -> Array:
    return np.broadcast_to(np.full(spec.dtype.itemsize, filler, np.uint8).view(spec.dtype)[0, ...], spec.shape)


def _run(case: Case, task: Task, plan: Plan, kind: Resident, filler: int, shift: int) -> list[Array]:
    """The results, once all that concerns memory and errors has been checked."""
    operands = _operands(case, kind, filler, shift)
    results = operands[:1]
    if not case.in_place:
        results = [Block(_garbage(Spec(*r[:2]), filler), in_order(r.order), kind, filler, shift) for r in task.results]
    error = case.error
    try:
        plan.run(*(block.array for block in (*operands, *results)))
    except (IndexError, ValueError) as raised:
        if error is None:
            raise
        if (type(raised), str(raised)) != (type(error), str(error)):
            raise _Fault(f"raised {raised!r}, not {error!r}") from None
        if case.protected and any(block.changed() for block in results):
            raise _Fault(f"wrote to a protected result before it raised {error!r}") from None
    else:
        if error is not None:
            raise _Fault(f"did not raise {error!r}")
    for place, block in enumerate(results):
        if block.changed_outside():
            raise _Fault(f"wrote outside result {place}")
    for place, block in enumerate(operands):
        if block not in results and block.changed():
            raise _Fault(f"wrote to operand {place}, or next to it")
    return [block.values() for block in results]


def _compare(results: list[Array], wanted: list[Wanted]) -> None:
    for place, (got, want) in enumerate(zip(results, wanted, strict=True)):
        wrong = np.asarray(want.misses(got))
        if wrong.any():
            at = tuple(map(int, np.unravel_index(wrong.argmax(), got.shape)))
            count = f"{wrong.sum()} of {wrong.size} elements are wrong"
            raise _Fault(f"result {place} has {got[at]!s} at {list(at)}, not {want.rounded[at]!s}; {count}")


def _compare_bits(first: list[Array], second: list[Array], occasion: str) -> None:
    for place, (one, other) in enumerate(zip(first, second, strict=True)):
        if one.tobytes() != other.tobytes():
            raise _Fault(f"result {place} has other bits on {occasion}")


def _check_row_alone(backend: Backend, case: Case, kind: Resident, results: list[Array]) -> None:
    product, (x, *others) = case.primitive, case.operands
    if not (isinstance(product, Matmul) and product.packed):
        return
    last = (-1,) * len(product.rows)
    alone = Case(case.name, product._replace(rows=()), (x[last], *others), (in_order((0,)), *case.placements[1:]))
    task = _task(alone, kind)
    plan = backend.plan(task)
    if plan is None:
        raise _Fault("supplied a packed product for a batch but not for one row, so the row's bits would differ")
    (row,) = _run(alone, task, plan, kind, *_SURROUNDINGS[0])
    numbers = row == row  # which NaN comes out is no part of the contract
    _compare_bits([row[numbers]], [results[0][last][numbers]], "a row alone than in its batch")
