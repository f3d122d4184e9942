"""Windows by a list of all their taps, for what cannot be done one axis at a time."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from adjoint_kernels.backends.reference.reducers import UFUNCS, beats, quantile, rounded, variance, widened
from adjoint_kernels.plugin import REDUCERS, Array, Border, Correlate, Shape, Weights, WindowDots, WindowReduce, dtypes

_CONSTANT, _MISSING = -1, -2


def _sources(axis: Any, border: Border | None) -> Array:
    """The input that each tap of each output reads."""
    if not hasattr(axis, "window"):
        first, counts, _ = axis.spans()
        return np.where(
            np.arange(axis.most_taps) < counts[:, None], first[:, None] + np.arange(axis.most_taps), _MISSING
        )
    places = np.arange(axis.outputs)[:, None] * axis.stride + np.arange(axis.window) * axis.dilation
    if border:
        return border.sources(axis.reach, axis.size)[places]
    sources, holes = np.divmod(places - axis.low, axis.base_dilation)
    return np.where((holes == 0) & (sources >= 0) & (sources < axis.size), sources, _MISSING)


def _taps(axes: Sequence[Any], border: Border | None, x: Array, indexed: Shape = ()) -> tuple[Array, Array, Array]:
    """The terms, whether each is one, and their positions: with the axes of the outputs, then one for the taps."""
    rank, lines = len(axes), []
    for place, axis in enumerate(axes):
        sources = _sources(axis, border)
        lines.append(np.expand_dims(sources, [a for a in range(2 * rank) if a not in (place, rank + place)]))
    lines = np.broadcast_arrays(*lines)
    lowest = np.minimum.reduce([*lines, np.zeros(np.broadcast(*lines, 0).shape, int)])
    terms = np.pad(x, [(0, 1)] * rank)[tuple(np.maximum(line, 0) for line in lines)] if rank else x
    if border:
        terms = np.where(lowest == _CONSTANT, np.asarray(border.value).astype(x.dtype), terms)
    positions = sum(lines[a] * math.prod(x.shape[b] for b in indexed if b > a) for a in indexed)
    shape = (*lowest.shape[:rank], math.prod(lowest.shape[rank:]))
    return terms.reshape(shape), (lowest != _MISSING).reshape(shape), np.where(lowest < 0, -1, positions).reshape(shape)


def window_reduce(window: WindowReduce, x: Array) -> tuple[Array, Array]:
    reducer, statistic = REDUCERS[window.reducer], window.statistic
    terms, is_term, positions = _taps(window.axes, window.border, x, window.indexed)
    terms = terms.astype(np.float64) if dtypes.is_float(terms.dtype) else terms
    if window.footprint:
        is_term &= window.mask.ravel()
    if reducer.skips_nan:
        is_term &= terms == terms
    counts, places = is_term.sum(-1), np.full(terms.shape[:-1], -1)
    if reducer.selects:
        terms = widened(terms, window.dtype)
        values = np.full(places.shape, dtypes.identity(window.reducer, window.dtype), terms.dtype)
        has_value = np.full(places.shape, window.init is not None)
        if window.init is not None:
            values[...], has_value = window.init, has_value & (window.init == window.init or not reducer.skips_nan)
        for tap in range(terms.shape[-1]):
            wins = is_term[..., tap] & (~has_value | beats(reducer.combine, terms[..., tap], values))
            values, places, has_value = (
                np.where(wins, terms[..., tap], values),
                np.where(wins, tap, places),
                has_value | wins,
            )
    elif reducer.combine == "quantile":
        values, places = quantile(terms, is_term, statistic, window.dtype)
    elif reducer.combine == "variance":
        values = variance(terms.astype(np.float64), is_term, statistic, reducer.takes_root)
    elif reducer.combine == "count":
        values = counts
    else:
        terms, ufunc = widened(terms, dtypes.FLOAT64 if reducer.divides else window.dtype), UFUNCS[reducer.combine]
        start = dtypes.identity(reducer.combine, terms.dtype) if window.init is None else window.init
        values = ufunc.reduce(terms, -1, terms.dtype, initial=start, where=is_term)
        values = rounded(np.asarray(values / counts), window.dtype) if reducer.divides else values
    found = np.where(places < 0, -1, np.take_along_axis(positions, np.maximum(places, 0)[..., None], -1)[..., 0])
    if statistic.min_count:
        return np.where(counts < statistic.min_count, np.nan, values), np.where(counts < statistic.min_count, -1, found)
    return values, found


def _per_tap(correlation: Correlate, number: int) -> tuple[Shape, Shape]:
    """For that array of weights, the order of its axes in x, and its shape over the outputs and then the taps."""
    axes, weights = correlation.axes, correlation.weights[number]
    sizes = weights.aligned(weights.shape, len(axes), 1)
    over_outputs = tuple(n if axis.window == 1 else 1 for n, axis in zip(sizes, axes, strict=True))
    return tuple(np.argsort(weights.axes)), (*over_outputs, *(n // m for n, m in zip(sizes, over_outputs, strict=True)))


def correlate(correlation: Correlate, x: Array, *weights: Array) -> Array:
    axes, dtype = correlation.axes, correlation.dtype
    is_whole = dtype.kind in "iu" and not any(dtypes.is_float(array.dtype) for array in (x, *weights))
    wide, product = np.int64 if is_whole else np.float64, 1
    terms, is_term, _ = _taps(axes, correlation.border, x)
    for number, array in enumerate(weights):
        order, shape = _per_tap(correlation, number)
        rank, ordered = len(axes), array.astype(wide).transpose(order)
        paired = ordered.reshape([shape[axis] for place in range(rank) for axis in (place, rank + place)])
        product = product * paired.transpose([*range(0, 2 * rank, 2), *range(1, 2 * rank, 2)])
    shape = (*terms.shape[:-1], *(axis.window for axis in axes))
    sums = np.sum(terms.astype(wide) * np.broadcast_to(product, shape).reshape(terms.shape), -1, where=is_term)
    if is_whole and correlation.saturates:
        return np.clip(sums, np.iinfo(dtype).min, min(np.iinfo(dtype).max, np.iinfo(np.int64).max))
    if dtype.kind in "iu" and not correlation.saturates:
        return np.asarray(sums).astype(np.int64).astype(dtype)
    return rounded(np.asarray(sums), dtype)


def window_dots(dots: WindowDots, x: Array, y: Array) -> Array:
    axes, (weights,) = dots.of.axes, dots.of.weights
    if y.size == 0:
        return np.zeros(weights.shape)
    terms, is_term, _ = _taps(axes, dots.of.border, x)
    products = np.where(is_term, terms.astype(np.float64) * y.astype(np.float64)[..., None], 0)
    order, shape = _per_tap(dots.of, 0)
    summed = tuple(place for place in range(len(axes)) if shape[place] == 1)
    return _as_weights(products.reshape(*y.shape, *shape[len(axes) :]).sum(summed, keepdims=True), weights, order)


def _as_weights(sums: Array, weights: Weights, order: Shape) -> Array:
    rank = sums.ndim // 2
    paired = sums.transpose([axis for place in range(rank) for axis in (place, rank + place)])
    return paired.reshape([weights.shape[axis] for axis in order]).transpose(np.argsort(order))
