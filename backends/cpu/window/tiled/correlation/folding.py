"""Plans a window that is longer than its axis: taps that always read the same input become one."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from adjoint_kernels.backends.cpu.window.splits import replaced
from adjoint_kernels.backends.cpu.window.tiled.correlation.job import Job
from adjoint_kernels.plugin import Array, Border, Layout, Plan, Sliding, dtypes

FOLD_PRODUCTS = 2**16  # so many take as long as adding up the weights does
TAP_PRODUCTS = 256  # and so many as making room for a tap in a tile


class _Fold(NamedTuple):
    """Tap j of the old window becomes tap `(j - first) % period`, or without a period the nearest to `j - first`."""

    axis: Sliding
    first: int
    period: int

    def groups(self, window: int) -> tuple[Array, Array]:
        """The old taps in the order of the new ones, and where each new one's begin.

        Mirrored taps are added in mirrored order, so that antisymmetric weights stay exactly so.
        """
        taps, half = np.arange(window), self.axis.window // 2
        away = taps - (window - 1) // 2
        if self.period:
            turns = abs(away) % self.period
            new = half + np.sign(away) * np.where(turns > half, turns - self.period, turns)
        else:
            new = np.clip(taps - self.first, 0, self.axis.window - 1)
        order = np.lexsort((abs(away), new))
        return order, np.searchsorted(new[order], np.arange(self.axis.window))


def _fold(axis: Sliding, border: Border | None) -> _Fold | None:
    if axis.window <= axis.size or axis.dilation * axis.base_dilation > 1:
        return None
    if period := border.period(axis.size) if border else 0:
        window = period // 2 * 2 + 1
        first = (axis.window - 1) // 2 - window // 2
    else:  # one tap stands for all that are beyond the same end for every output
        last_output = (axis.outputs - 1) * axis.stride
        first, last = (min(max(axis.low + place, 0), axis.window - 1) for place in (-last_output - 1, axis.size))
        window = last - first + 1
    return _Fold(axis._replace(window=window, low=axis.low - first), first, period) if window < axis.window else None


def _best(job: Job) -> tuple[int, _Fold] | None:
    """The axis that loses the largest share of its taps."""
    axes, border = job.correlation.axes, job.correlation.border
    folds = [(place, fold) for place, axis in enumerate(axes) if (fold := _fold(axis, border))]
    return min(folds, key=lambda each: each[1].axis.window / axes[each[0]].window, default=None)


def accepts(job: Job) -> bool:
    """Weights that cancel would be skipped, though their term must be read."""
    return not (job.correlation.skips_zeros or job.correlation.stepwise) and _best(job) is not None


def suits(job: Job) -> bool:
    place, fold = _best(job)  # type: ignore[misc]
    spared = 1 - fold.axis.window / job.correlation.axes[place].window
    return spared * job.taps[job.weights_along(place)] * (job.result.size + TAP_PRODUCTS) > FOLD_PRODUCTS


def _differ_in_sign(taps: Array, starts: Array, along: int) -> bool:
    signs = np.sign(taps)
    return bool((np.minimum.reduceat(signs, starts, along) != np.maximum.reduceat(signs, starts, along)).any())


def _has_infinity(x: Array, border: Border | None) -> bool:
    return dtypes.is_float(x.dtype) and bool(np.isinf(x).any() or (border and np.isinf(border.value)))


def plan(job: Job, plan_job: Callable[[Job], Plan]) -> Plan:
    place, fold = _best(job)  # type: ignore[misc]
    own, number = job.correlation, job.weights_along(place)
    weights, along = own.weights[number], own.weights[number].axes.index(place)
    wide = dtypes.INT64 if job.working == dtypes.INT64 else dtypes.FLOAT64
    weights = weights._replace(shape=replaced(weights.shape, along, fold.axis.window), dtype=wide)
    folded = own._replace(axes=replaced(own.axes, place, fold.axis), weights=replaced(own.weights, number, weights))
    layouts = replaced(job.weights, number, Layout.dense(weights.spec))
    algorithm, run_folded = plan_job(Job(folded, job.source, job.result, layouts, job.target))
    order, starts = fold.groups(own.axes[place].window)
    unfolded = functools.cache(job.plan)

    @np.errstate(all="ignore")
    def run(x: Array, *arrays: Array) -> None:
        taps = arrays[number].astype(wide).take(order, along)
        if _differ_in_sign(taps, starts, along) and _has_infinity(x, own.border):  # their sum would hide a NaN
            unfolded().run(x, *arrays)
        else:
            run_folded(x, *replaced(arrays, number, np.ascontiguousarray(np.add.reduceat(taps, starts, along))))

    return Plan(f": {algorithm}", run)
