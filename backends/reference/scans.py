"""Scans, recurrences and exponential means."""

from collections.abc import Callable
from typing import Any

import numpy as np

from adjoint_kernels.backends.reference.reducers import UFUNCS, beats, moment, rounded, widened
from adjoint_kernels.plugin import REDUCERS, Array, ExponentialMean, OnSeries, Recurrence, Scan, dtypes

Results = tuple[Array, ...]


def _on_each_series(run: Callable[..., Results]) -> Callable[..., Results]:
    """`run` takes one group, with a row for each step and a column for each line. Its positions are those of rows."""

    def on_arrays(primitive: OnSeries, *operands: Array) -> Results:
        series = primitive.series
        *arrays, labels = operands if series.labels else (*operands, np.zeros(series.steps, int))
        shape = np.moveaxis(arrays[0], series.axis, 0).shape
        arrays = [np.moveaxis(array, series.axis, 0).reshape(series.steps, -1) for array in arrays]
        values = np.full(arrays[0].shape, primitive.empty, widened(np.zeros(()), primitive.dtype).dtype)
        positions = np.full(values.shape, -1)
        for label in np.unique(labels[labels >= 0] if series.drops else labels):
            steps = np.flatnonzero(labels == label)[:: -1 if series.reverse else 1]
            values[steps], *places = run(primitive, *(array[steps] for array in arrays))
            if places:
                positions[steps] = np.where(places[0] < 0, -1, steps[places[0]])
        return tuple(np.moveaxis(each.reshape(shape), 0, series.axis) for each in (values, positions))

    return on_arrays


@_on_each_series
def scan(running: Scan, *arrays: Array) -> Results:
    reducer, x = REDUCERS[running.reducer], arrays[0]
    is_term = ((x == x) & (arrays[-1] == arrays[-1])) | (not reducer.skips_nan)
    counts = np.cumsum(is_term, 0)
    places: Results = ()
    if reducer.selects:
        places = (_winners(reducer.combine, x, is_term),)
        values = np.take_along_axis(x, places[0].clip(0, None), 0)  # with no term, the first is NaN
    elif reducer.counts:
        values = counts
    elif reducer.is_moment:
        values = np.empty(x.shape)
        for end in range(1, len(x) + 1):
            values[end - 1] = moment(reducer, [array[:end].T for array in arrays], is_term[:end].T, running.statistic)
    else:
        terms = widened(np.where(is_term, x, 0), dtypes.FLOAT64 if reducer.divides else running.dtype)
        values = UFUNCS[reducer.combine].accumulate(terms, 0, terms.dtype)
        values = rounded(values / counts, running.dtype) if reducer.divides else values
    return _of_enough(values, counts, running.statistic.min_count), *places


def _winners(combine: str, x: Array, is_term: Array) -> Array:
    places, place, best = np.empty(x.shape, int), np.full(x.shape[1:], -1), x[0]
    for step, term in enumerate(x):
        wins = is_term[step] & ((place < 0) | beats(combine, term, best))
        best, place = np.where(wins, term, best), np.where(wins, step, place)
        places[step] = place
    return places


def _of_enough(values: Array, counts: Array, min_count: int) -> Array:
    return np.where(counts >= min_count, values.astype(float), np.nan) if min_count else values


@_on_each_series
def recurrence(recurring: Recurrence, x: Array, *others: Array) -> Results:
    y, lag = x.astype(float), int(recurring.form == "leaving")
    decay = others[0].astype(float) if others else np.full(len(x), recurring.constant)
    for step in range(1, len(x)):
        y[step] += decay[step - lag] * y[step - 1]
    if recurring.form == "slopes":
        y = np.concatenate([np.zeros_like(y[:1]), others[1][1:].astype(float) * y[:-1]])
    return (y,)


@_on_each_series
def exponential_mean(smoothing: ExponentialMean, x: Array) -> Results:
    x, new = x.astype(float), 1 if smoothing.adjust else smoothing.alpha
    means, finite = np.empty_like(x), np.where(np.isinf(x), 0, x)
    mean: Any = 0
    weight: Any = 0
    for step, term in enumerate(finite):
        old = weight * (1 - smoothing.alpha)
        blended = np.where(mean == term, mean, old / (old + new) * mean + new / (old + new) * term)
        mean = means[step] = np.where(term == term, blended, mean)
        weight = np.where(term == term, old + 1 if smoothing.adjust else 1, old)
    means += np.cumsum(np.where(np.isinf(x), x, 0), 0)
    return (_of_enough(means, np.cumsum(x == x, 0), max(smoothing.min_count, 1)),)
