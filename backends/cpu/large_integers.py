"""Moments of 64-bit integers. The fastest kernels read terms as float64, which holds all but the largest exactly."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from adjoint_kernels.backends.cpu import axes
from adjoint_kernels.backends.cpu.planning import Target
from adjoint_kernels.plugin import REDUCERS, Array, AxisReduce, Layout, Plan, Task, dtypes

LARGEST_EXACT = 2**53


def unless_large(task: Task, first: int, target: Target, usual: Plan, exact: Callable[[], Plan]) -> Plan:
    """The terms are the operands from `first` on. `exact` plans a kernel that subtracts them before it rounds.

    It is only asked once such terms are met.
    """
    primitive: Any = task.primitive
    terms = enumerate(task.operands[first:], first) if REDUCERS[primitive.reducer].is_moment else ()
    checks = [(place, _plan_check(x, target)) for place, x in terms if dtypes.outgrows_floats(x.dtype) and x.size]
    if not checks:
        return usual
    exact = functools.cache(exact)

    def run(*arrays: Array) -> None:
        (usual if all(fits(arrays[place]) for place, fits in checks) else exact()).run(*arrays)

    return Plan(f"{usual.algorithm}, unless a term is beyond 2**53", run)


def _plan_check(terms: Layout, target: Target) -> Callable[[Array], bool]:
    shape, dtype, _ = terms
    highest = AxisReduce(shape, tuple(range(len(shape))), "max", dtype, dtype)
    extremes = (highest, highest._replace(reducer="min")) if dtype.kind == "i" else (highest,)
    runs = [axes.plan(Task(each, (terms,), (Layout((), dtype, ()),)), target).run for each in extremes]

    def fits(x: Array) -> bool:
        extreme = np.empty((), dtype)
        for run in runs:
            run(x, extreme)
            if abs(int(extreme)) > LARGEST_EXACT:
                return False
        return True

    return fits
