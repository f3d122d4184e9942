"""Reductions over whole axes, their gradients, and the ages of moving extremes."""

import numpy as np

from adjoint_kernels.backends.reference import taps
from adjoint_kernels.backends.reference.reducers import beats, rounded, widened
from adjoint_kernels.plugin import REDUCERS, Ages, Array, AxisReduce, AxisSlopes, Lifted, dtypes


def axis_reduce(reduction: AxisReduce, *arrays: Array) -> Array | tuple[Array, ...]:
    reducer = REDUCERS[reduction.reducer]
    if reducer.skips_nan or not reducer.adds:
        return tuple(each.reshape(reduction.results[0].shape) for each in taps.window_reduce(reduction.window, *arrays))
    x = widened(arrays[0], dtypes.FLOAT64 if reducer.divides else reduction.dtype)
    total = x.sum(reduction.axes, x.dtype, keepdims=reduction.keepdims)
    return rounded(np.asarray(total / np.float64(reduction.terms)), reduction.dtype) if reducer.divides else total


def _quantile_slopes(reduction: AxisReduce, x: Array, cotangent: Array) -> Array:
    last = tuple(range(x.ndim - len(reduction.axes), x.ndim))
    moved = np.moveaxis(x, reduction.axes, last)
    lines = moved.reshape((*moved.shape[: x.ndim - len(last)], reduction.terms))
    ranks = lines.argsort(kind="stable").argsort()
    counts = (lines == lines).sum(-1, keepdims=True)
    passes = counts >= (1 if REDUCERS[reduction.reducer].skips_nan else reduction.terms)
    gradient, qs = np.zeros(lines.shape), reduction.statistic.qs
    for q, own in zip(qs, cotangent.reshape((len(qs), *counts.shape)), strict=True):
        lower, weight = reduction.statistic._replace(q=q).ranks(counts)
        shares = (ranks == lower) * (1 - weight) + (ranks == lower + 1) * weight
        gradient += np.where(passes & (shares != 0), shares * own, 0)
    return np.moveaxis(gradient.reshape(moved.shape), last, reduction.axes)


def axis_slopes(slopes: AxisSlopes, x: Array, cotangent: Array) -> Array:
    reduction, reducer, x = slopes.of, REDUCERS[slopes.of.reducer], x.astype(np.float64)
    if not reducer.has_state:
        return _quantile_slopes(reduction, x, cotangent)
    is_term = x == x if reducer.skips_nan else np.ones(x.shape, bool)

    def total(values: Array) -> Array:
        return np.where(is_term, values, 0).sum(reduction.axes, keepdims=True)

    counts, passes = total(1), is_term
    if reducer.adds:
        found = 1 / counts if reducer.divides else 1
    elif reducer.is_moment:
        (results, _), ddof = taps.window_reduce(reduction.window._replace(dtype=x.dtype), x), reduction.statistic.ddof
        ((_, power),) = reducer.formula.powers  # of the variance
        found = (x - total(x) / counts) / (counts - ddof) / (0.5 + 0 * results if power == 1 else results)
        passes = is_term & (counts > max(ddof, 0)) & (results != 0)
    else:  # a softmax, in which equal infinities count alike
        top = x.max(reduction.axes, keepdims=True, initial=-np.inf)
        powers = np.exp(np.where(x == top, 0, x - top))
        found, passes = powers / total(powers), top != -np.inf
    return np.where(passes, found * cotangent, 0)


def lifted(primitive: Lifted, x: Array) -> Array | tuple[Array, ...]:
    terms = x != x if primitive.lift == "is_nan" else widened(x, x.dtype) ** 2
    return axis_reduce(primitive.of._replace(source=terms.dtype), terms)


def ages(primitive: Ages, x: Array) -> Array:
    x = np.moveaxis(x, primitive.axis, 0)
    terms = np.where(x == x, x, dtypes.identity(primitive.reducer, x.dtype))
    best, found, counts = terms.copy(), np.zeros(x.shape), np.zeros(x.shape, int)
    for age in range(min(primitive.window, len(x))):
        earlier = slice(len(x) - age)
        wins = beats(primitive.reducer, terms[earlier], best[age:])
        best[age:], found[age:] = np.where(wins, terms[earlier], best[age:]), np.where(wins, age, found[age:])
        counts[age:] += x[earlier] == x[earlier]
    return np.moveaxis(np.where(counts < primitive.min_count, np.nan, found), 0, primitive.axis)
