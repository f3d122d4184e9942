"""Means whose sums overflow, as those of a raster's no-data value do. They are taken again, of scaled terms."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adjoint_kernels.plugin import REDUCERS, Array, Gather, Layout, Plan, Scatter, Spec, Task, dtypes
from adjoint_kernels.pyx import runtime


def mended(task: Task, plan: Callable[[Task], Plan]) -> Plan:
    """The task's plan, which for a mean of floats does nothing more until a sum overflows, unless it is in place."""
    primitive: Any = task.primitive
    algorithm, run = plan(task)
    floating = [place for place, layout in enumerate(task.operands) if dtypes.is_float(layout.dtype)]
    is_mean = hasattr(primitive, "reducer") and REDUCERS[primitive.reducer].divides
    if not is_mean or not floating or dtypes.promote(primitive.source, primitive.dtype) != primitive.dtype:
        return Plan(algorithm, run)
    if primitive.source == np.float16:  # no sum of them overflows float32, and scaling would make them all 0
        return Plan(algorithm, run)
    places = floating if isinstance(primitive, Scatter) else floating[:1]  # a target holds terms, but weights do not

    def mend(*arrays: Array) -> None:
        operands, result = list(arrays[: len(task.operands)]), arrays[len(task.operands)]
        with runtime.standard_arithmetic():
            if np.isfinite(result).all():
                return
            for place in places:
                terms = operands[place]
                operands[place] = np.multiply(
                    terms, terms.dtype.type(dtypes.MEAN_SCALE), out=np.empty(terms.shape, terms.dtype)
                )
            scaled = _scaled(task, places)
            again = runtime.empty(*scaled.results[0])
            plan(scaled).run(*operands, again)
            means = again / np.array(dtypes.MEAN_SCALE, result.dtype)
            if not getattr(primitive, "weighted", False):  # then only rounding can take a mean beyond its terms
                means = np.where(np.isinf(means), np.nextafter(means, np.zeros_like(means)), means)
            np.copyto(result, means, where=np.isfinite(again) & ~np.isfinite(result))

    if task.in_place and primitive.include_self:
        return Plan(algorithm, _keeping_target(task, plan, run, mend))
    return Plan(algorithm, runtime.OverflowWatch(run, mend))


def _keeping_target(
    task: Task, plan: Callable[[Task], Plan], run: Callable[..., object], mend: Callable[..., None]
) -> Callable[..., None]:
    """A scatter in place overwrites terms, so they are first set aside: at most one for each update."""
    scatter, (whole, *index_layouts, updates) = task.primitive, task.operands
    assert isinstance(scatter, Scatter)

    def overwrite(kept: Array, *others: Array) -> None:
        run(others[-1], *others)  # the result is the target

    if whole.size <= updates.size:
        watch = runtime.OverflowWatch(overwrite, mend)
        return lambda target, *others: watch(target.copy("K"), *others)
    named, dense = (Layout.dense(Spec(each.shape, whole.dtype)) for each in (updates, whole))
    gather = plan(Task(Gather(scatter.lookup, whole.dtype), (whole, *index_layouts), (named,))).run

    def restore_and_mend(kept: Array, *others: Array) -> None:
        *indices, _, result = others
        restoring = Task(scatter._replace(reducer="replace"), (whole, *index_layouts, named), (dense,))
        target = runtime.empty(*dense)
        plan(restoring).run(result, *indices, kept, target)
        mend(target, *others)

    watch = runtime.OverflowWatch(overwrite, restore_and_mend)

    def keep_and_run(target: Array, *others: Array) -> None:
        kept = runtime.empty(*named)
        gather(target, *others[: len(index_layouts)], kept)
        watch(kept, *others)

    return keep_and_run


def _scaled(task: Task, places: Sequence[int]) -> Task:
    primitive: Any = task.primitive
    if border := getattr(primitive, "border", None):
        primitive = primitive._replace(border=border._replace(value=border.value * dtypes.MEAN_SCALE))
    operands = [Layout.dense(Spec(x.shape, x.dtype)) if place in places else x for place, x in enumerate(task.operands)]
    (result,) = task.results  # which has gaps, if it is a scatter's strided target
    return Task(primitive, tuple(operands), (Layout.dense(Spec(result.shape, result.dtype), result.order),))
