"""The arithmetic that the reference kernels share."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from adjoint_kernels.plugin import Array, Reduction, Shape, Statistic, dtypes

# For each `combine` of the table of reducers that does not select.
UFUNCS: dict[str, np.ufunc] = {"sum": np.add, "prod": np.multiply, "logsumexp": np.logaddexp}


def widened(values: Array, dtype: dtypes.DType) -> Array:
    """A copy in the widest type of `dtype`'s kind, where rounding along the way does not matter."""
    return np.array(values, np.float64 if dtypes.is_float(dtype) else dtype)


def numbered(shape: Shape, axes: Sequence[int]) -> Array:
    """Each element's row-major position within `axes`."""
    plane = [n if axis in axes else 1 for axis, n in enumerate(shape)]
    return np.broadcast_to(np.arange(math.prod(plane)).reshape(plane), shape)


def are_numbers(arrays: Sequence[Array]) -> Array:
    """Where none of them is NaN."""
    return np.all([terms == terms for terms in arrays], 0)


def beats(combine: str, later: Array, earlier: Array) -> Array:
    """Whether a later term takes over from an earlier one: ties stay, and so does the first NaN."""
    if combine in ("replace", "first", "last"):
        return np.full(np.shape(later), combine != "first")
    better = {"max": np.greater, "min": np.less}[combine](later, earlier)
    return better | ((later != later) & (earlier == earlier))


def rounded(values: Array, dtype: dtypes.DType) -> Array:
    """Floats as `dtype`. An integer is the nearest, with ties to even, saturated, and 0 for NaN."""
    if dtypes.is_float(dtype) or values.dtype.kind != "f":
        return values
    whole = np.rint(np.where(values == values, values, 0))
    if dtype == dtypes.BOOL:
        return whole != 0
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.where(whole >= most, np.asarray(most, dtype), np.where(whole > least, whole, least).astype(dtype))


def moment(reducer: Reduction, arrays: Sequence[Array], is_term: Array, statistic: Statistic) -> Array:
    """A statistic of moments along the last axis, where `is_term` is set."""
    counts = is_term.sum(-1)
    deviations = [_deviations(terms, is_term) for terms in arrays]
    is_finite = np.all([np.isfinite(terms.astype(np.float64)).all(-1, where=is_term) for terms in arrays], 0)

    def central(which: Sequence[int]) -> Array:
        products = np.prod([deviations[array] for array in which], 0).sum(-1)
        return np.where(is_finite, np.where(np.isnan(products), np.inf, products), np.nan) / counts  # NaN by overflow

    return reducer.formula.value(counts, central, statistic.ddof)


def _deviations(terms: Array, is_term: Array) -> Any:
    """From the mean, by way of the distances from the first term. Those of integers are exact until they round."""
    first = np.take_along_axis(terms, is_term.argmax(-1, keepdims=True), -1)
    if dtypes.outgrows_floats(terms.dtype):
        distances = (np.maximum(terms, first) - np.minimum(terms, first)).view(np.uint64)
        gaps = np.where(terms < first, -1.0, 1.0) * distances
    else:
        gaps = terms.astype(np.float64) - first.astype(np.float64)
    gaps = np.where(is_term, gaps, 0)
    return np.where(is_term, gaps - gaps.sum(-1, keepdims=True) / is_term.sum(-1, keepdims=True), 0)


def _between_floats(low: Array, high: Array, weights: Array) -> Array:
    between = np.where(np.isfinite(high - low), low + (high - low) * weights, low * (1 - weights) + high * weights)
    return np.where(weights > 0, between, low)


def _between(low: Array, high: Array, weights: Array, dtype: dtypes.DType) -> Array:
    """Of integers, in exact fractions."""
    values, is_between = low.astype(np.uint8 if low.dtype == bool else low.dtype).astype(object), weights > 0
    ends = zip(*(each[is_between].tolist() for each in (low, high, weights)), strict=True)
    fractions = [a + (b - a) * Fraction(weight) for a, b, weight in ends]
    if dtypes.is_float(dtype):
        values[is_between] = fractions
        return values.astype(np.float64)
    values[is_between] = list(map(round, fractions))
    return (values if dtype == dtypes.BOOL else values.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)).astype(dtype)


def quantile(terms: Array, is_term: Array, statistic: Statistic, dtype: dtypes.DType) -> tuple[Array, Array]:
    """Along the last axis, where `is_term` is set. With the place there of the lower term that it reads, or -1."""
    order = np.lexsort((terms, ~is_term))
    counts = is_term.sum(-1, keepdims=True)
    ranks, weights = statistic.ranks(counts)
    places = [np.take_along_axis(order, rank, -1) for rank in (ranks, ranks + (weights > 0))]
    low, high = (np.take_along_axis(terms, place, -1) for place in places)
    is_missing = (counts == 0) | (is_term & (terms != terms)).any(-1, keepdims=True)
    between = _between_floats(low, high, weights) if terms.dtype.kind == "f" else _between(low, high, weights, dtype)
    values = np.where(is_missing, np.asarray(dtypes.identity("quantile", dtype), between.dtype), between)
    return widened(values[..., 0], dtype), np.where(is_missing, -1, places[0])[..., 0]


def last_rank(terms: Array, is_term: Array) -> Array:
    """Along the last axis, where `is_term` is set. NaN counts for the choice of the last term, and not in its rank."""
    last = np.take_along_axis(terms[..., ::-1], is_term[..., ::-1].argmax(-1, keepdims=True), -1)
    less, equal = (is_term & (terms < last)).sum(-1), (is_term & (terms == last)).sum(-1)
    return np.where(equal > 0, less + (equal + 1) / 2, np.nan)
