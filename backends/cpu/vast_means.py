"""Means whose sums overflow, as those of a raster's no-data value do. They are taken again, of scaled terms."""

from collections.abc import Callable
from typing import Any

import numpy as np

from adjoint_kernels.plugin import REDUCERS, Array, Layout, Plan, Spec, Task, dtypes
from adjoint_kernels.pyx import runtime

SCALE = 2.0**-64  # which leaves room for any number of terms, and is exact for all that matter in such a sum


def mended(task: Task, plan: Callable[[Task], Plan]) -> Plan:
    """The task's plan, which for a mean of floats costs nothing more until a sum overflows."""
    primitive: Any = task.primitive
    algorithm, run = plan(task)
    floating = [place for place, layout in enumerate(task.operands) if dtypes.is_float(layout.dtype)]
    is_mean = hasattr(primitive, "reducer") and REDUCERS[primitive.reducer].divides
    if not is_mean or len(floating) != 1 or dtypes.promote(primitive.source, primitive.dtype) != primitive.dtype:
        return Plan(algorithm, run)
    if primitive.source == np.float16:  # no sum of them overflows float32, and scaling would make them all 0
        return Plan(algorithm, run)

    def mend(*arrays: Array) -> None:
        operands, result = list(arrays[: len(task.operands)]), arrays[len(task.operands)]
        with runtime.standard_arithmetic():
            if np.isfinite(result).all():
                return
            terms = operands[floating[0]]
            operands[floating[0]] = np.multiply(
                terms, np.array(SCALE, terms.dtype), out=np.empty(terms.shape, terms.dtype)
            )
            again = [runtime.empty(*layout) for layout in task.results]
            plan(_scaled(task, floating[0])).run(*operands, *again)
            means = again[0] / np.array(SCALE, result.dtype)
            means = np.where(np.isinf(means), np.nextafter(means, np.zeros_like(means)), means)  # if it rounded up
            np.copyto(result, means, where=np.isfinite(again[0]) & ~np.isfinite(result))

    return Plan(algorithm, runtime.OverflowWatch(run, mend))


def _scaled(task: Task, place: int) -> Task:
    primitive: Any = task.primitive
    if border := getattr(primitive, "border", None):
        primitive = primitive._replace(border=border._replace(value=border.value * SCALE))
    dense = Layout.dense(Spec(*task.operands[place][:2]))
    return task._replace(primitive=primitive, operands=(*task.operands[:place], dense, *task.operands[place + 1 :]))
