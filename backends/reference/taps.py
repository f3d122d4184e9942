"""Windows by a table of all their taps, for what cannot be done one axis at a time."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from adjoint_kernels.backends.reference.reducers import (
    UFUNCS,
    are_numbers,
    beats,
    last_rank,
    moment,
    quantile,
    rounded,
    widened,
)
from adjoint_kernels.plugin import (
    REDUCERS,
    Array,
    Bins,
    Border,
    Correlate,
    Flood,
    Heights,
    Shape,
    Sliding,
    Weights,
    WindowDots,
    WindowReduce,
    dtypes,
    refuse_vast,
)

_MISSING = -2  # among the sources of taps, where the border's constant is -1
_MOST_LISTED = 2**56  # more would overflow a count of bytes


def _sources(axis: Any, border: Border | None) -> Array:
    """The input that each tap of each output reads."""
    if isinstance(axis, Bins):
        (first, counts, _), taps = axis.spans(), np.arange(max(axis.most_taps, 1))
        return np.where(taps < counts[:, None], first[:, None] + taps, _MISSING)
    if max(axis.outputs * axis.window, axis.reach.stop - axis.reach.start if border else 0) > _MOST_LISTED:
        raise MemoryError(f"the reference backend cannot list the taps of {axis}")
    places = np.arange(axis.outputs)[:, None] * axis.stride + np.arange(axis.window) * axis.dilation
    if border:
        return border.sources(axis.reach, axis.size)[places]
    sources, holes = np.divmod(places - axis.low, axis.base_dilation)
    return np.where((holes == 0) & (sources >= 0) & (sources < axis.size), sources, _MISSING)


def _coordinates(shape: Sequence[int]) -> list[Array]:
    if math.prod(shape) > _MOST_LISTED:
        raise MemoryError(f"the reference backend cannot list the places of an array of shape {tuple(shape)}")
    numbers = np.arange(math.prod(shape))
    return [numbers // math.prod(shape[axis + 1 :]) % n for axis, n in enumerate(shape)]


class Taps:
    """Its arrays have a row for each output and a column for each tap, both in row-major order."""

    def __init__(self, axes: Sequence[Any], border: Border | None, x: Array) -> None:
        tables = [_sources(axis, border) for axis in axes]
        self.axes, self.shape = axes, tuple(len(table) for table in tables)
        self.outputs = [line[:, None] for line in _coordinates(self.shape)]
        self.taps = _coordinates([table.shape[1] for table in tables])
        self.sources = [table[at] for table, at in zip(tables, zip(self.outputs, self.taps, strict=True), strict=True)]
        self.lowest = np.zeros((1, 1), int)
        for sources in self.sources:
            self.lowest = np.minimum(self.lowest, sources)
        self.is_term = self.lowest != _MISSING
        constant = np.asarray(border.value if border else 0).astype(x.dtype)
        self.terms = np.append(x, constant)[self.positions(tuple(range(len(axes))))]

    def positions(self, indexed: Shape) -> Array:
        found = 0
        for axis in indexed:
            found = found * self.axes[axis].size + self.sources[axis]
        return np.where(self.lowest < 0, -1, found)

    def places_in(self, weights: Weights) -> Array:
        found = np.zeros_like(self.lowest)
        for axis, n in zip(weights.axes, weights.shape, strict=True):
            found = found * n + (self.taps[axis] if self.axes[axis].window > 1 else self.outputs[axis] % n)
        return found


def _selected(window: WindowReduce, terms: Array, is_term: Array) -> tuple[Array, Array]:
    """With the tap that wins, or -1."""
    reducer, terms, init = REDUCERS[window.reducer], widened(terms, window.dtype), window.init
    values = np.full(len(terms), dtypes.identity(window.reducer, window.dtype) if init is None else init, terms.dtype)
    winners, has_value = np.full(len(terms), -1), np.bool(init is not None and (init == init or not reducer.skips_nan))
    for tap in range(terms.shape[1]):
        wins = is_term[:, tap] & (~has_value | beats(reducer.combine, terms[:, tap], values))
        values, winners, has_value = (
            np.where(wins, terms[:, tap], values),
            np.where(wins, tap, winners),
            has_value | wins,
        )
    return values, winners


def _raised(window: WindowReduce, heights: Heights, terms: Array, is_term: Array) -> tuple[Array, Array]:
    terms = terms.astype(heights.dtype)
    terms[:, window.mask.ravel()] += heights.values
    is_term = is_term & (terms == terms) if REDUCERS[window.reducer].skips_nan else is_term
    values, winners = _selected(window._replace(dtype=heights.dtype), terms, is_term)
    return (values if window.dtype == heights.dtype else _saturated(values, window.dtype)), winners


def _saturated(values: Array, dtype: dtypes.DType) -> Array:
    """Of int64 or of floats."""
    if dtypes.is_float(values.dtype):
        return rounded(values.astype(np.float64), dtype)
    return np.clip(values, np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**63 - 1))


def window_reduce(window: WindowReduce, x: Array, *others: Array) -> tuple[Array, Array]:
    refuse_vast(window.axes)
    reducer, statistic, taps = REDUCERS[window.reducer], window.statistic, Taps(window.axes, window.border, x)
    terms, is_term = taps.terms.astype(np.float64) if dtypes.is_float(x.dtype) else taps.terms, taps.is_term
    if window.footprint:
        is_term &= window.mask.ravel()
    is_real, arrays = is_term, [terms, *(Taps(window.axes, window.border, other).terms for other in others)]
    if reducer.skips_nan:
        is_term = is_term & are_numbers(arrays)
    counts, winners = is_term.sum(1), np.full(len(terms), -1)
    if window.heights:
        values, winners = _raised(window, window.heights, terms, is_term)
    elif reducer.selects:
        values, winners = _selected(window, terms, is_term)
    elif reducer.ranks:
        values = last_rank(terms, is_real)
        values = (2 * values - 1 - counts) / np.maximum(counts - 1, 1) if reducer.is_signed else values
    elif reducer.combine == "quantile":
        values, winners = quantile(terms, is_term, statistic, window.dtype)
    elif reducer.is_moment:
        values = moment(reducer, arrays, is_term, statistic)
    elif reducer.combine == "count":
        values = counts
    else:
        terms = widened(terms, dtypes.FLOAT64 if reducer.divides else window.dtype)
        start = dtypes.identity(reducer.combine, terms.dtype) if window.init is None else window.init
        values = UFUNCS[reducer.combine].reduce(terms, 1, terms.dtype, initial=start, where=is_term)
        values = rounded(values / counts, window.dtype) if reducer.divides else values
    if statistic.min_count:
        values, winners = (np.where(counts < statistic.min_count, *pair) for pair in ((np.nan, values), (-1, winners)))
    positions = np.where(winners < 0, -1, taps.positions(window.indexed)[np.arange(len(terms)), winners])
    return values.reshape(taps.shape), positions.reshape(taps.shape)


def correlate(correlation: Correlate, x: Array, *weights: Array) -> Array:
    if correlation.stepwise:
        for array, described in zip(weights, correlation.weights, strict=True):
            x = _in_steps(correlation, described, x, array)
        return x
    dtype, taps = correlation.dtype, Taps(correlation.axes, correlation.border, x)
    is_whole = dtype.kind in "iu" and not any(dtypes.is_float(array.dtype) for array in (x, *weights))
    terms = taps.terms.astype(np.int64 if is_whole else np.float64)
    factors, is_term = np.ones_like(terms), taps.is_term
    for array, described in zip(weights, correlation.weights, strict=True):
        factors = factors * array.astype(terms.dtype).ravel()[taps.places_in(described)]
    if correlation.skips_zeros:
        is_term = is_term & (factors != 0)
    sums = (terms * factors).sum(1, where=is_term)
    if correlation.precise and not is_whole:
        sums = _without_offsets(sums, terms, factors, is_term)
    sums = sums.reshape(taps.shape)
    if dtypes.is_float(dtype):
        return sums
    return _saturated(sums, dtype) if correlation.saturates else sums.astype(np.int64).astype(dtype)


def _in_steps(correlation: Correlate, described: Weights, x: Array, weights: Array) -> Array:
    axes = [correlation.axes[place] if place in described.axes else Sliding(n, n) for place, n in enumerate(x.shape)]
    taps = Taps(axes, correlation.border, x)
    factors = weights.astype(np.float64).transpose(np.argsort(described.axes)).ravel()
    terms, half = np.where(taps.is_term, taps.terms, 0).astype(np.float64).T, len(factors) // 2
    signs = [sign for sign in (1, -1) if (abs(factors - sign * factors[::-1])[:half] <= 2.0**-52).all()]
    if correlation.skips_zeros:
        sums, steps = np.zeros(terms.shape[1]), np.flatnonzero(factors)
    elif signs and len(factors) % 2:
        sums, steps = terms[half] * factors[half], np.arange(half)
        terms = terms + signs[0] * terms[::-1]
    else:
        sums, steps = terms[-1] * factors[-1], np.arange(len(factors) - 1)
    for step in steps:
        sums += terms[step] * factors[step]
    sums = sums.reshape(taps.shape)
    return (sums if dtypes.is_float(correlation.dtype) else sums.astype(np.int64)).astype(correlation.dtype)


def _without_offsets(sums: Array, terms: Array, factors: Array, is_term: Array) -> Array:
    """Where the weights add up to 0 or 1, terms that lie close together are summed as distances from their middle."""
    total, magnitude = factors.sum(1, where=is_term), abs(factors).sum(1, where=is_term)
    whole = (total > 0.5).astype(np.float64)
    low, high = terms.min(1, where=is_term, initial=np.inf), terms.max(1, where=is_term, initial=-np.inf)
    middle = low + (high - low) / 2
    centred = whole * middle + ((terms - middle[:, None]) * factors).sum(1, where=is_term)
    return np.where((abs(total - whole) <= 2.0**-45 * magnitude) & (high - low < abs(middle)), centred, sums)


def flooded(flood: Flood, seeds: Array, allowed: Array) -> Array:
    border = Border("constant", flood.outside)
    for _ in range(flood.steps):
        reached = Taps(flood.axes, border, seeds).terms[:, flood.mask.ravel()].any(1).reshape(seeds.shape)
        if not (reached & allowed & ~seeds).any():
            break
        seeds = seeds | (reached & allowed)
    return seeds


def window_dots(dots: WindowDots, x: Array, y: Array) -> Array:
    (weights,) = dots.of.weights
    sums = np.zeros(math.prod(weights.shape))
    if y.size:
        taps = Taps(dots.of.axes, dots.of.border, x)
        products = taps.terms.astype(np.float64) * y.astype(np.float64).reshape(-1, 1)
        np.add.at(sums, taps.places_in(weights)[taps.is_term], products[taps.is_term])
    return sums.reshape(weights.shape)
