"""The arithmetic that the reference kernels share."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from adjoint_kernels.plugin import Array, Shape, Statistic, dtypes

# For each `combine` of the table of reducers that does not select.
UFUNCS: dict[str, np.ufunc] = {"sum": np.add, "prod": np.multiply, "logsumexp": np.logaddexp}


def widened(values: Array, dtype: dtypes.DType) -> Array:
    """A copy in the widest type of `dtype`'s kind, where rounding along the way does not matter."""
    return np.array(values, np.float64 if dtypes.is_float(dtype) else dtype)


def numbered(shape: Shape, axes: Sequence[int]) -> Array:
    """Each element's row-major position within `axes`."""
    plane = [n if axis in axes else 1 for axis, n in enumerate(shape)]
    return np.broadcast_to(np.arange(math.prod(plane)).reshape(plane), shape)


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


def variance(terms: Array, is_term: Array, statistic: Statistic, takes_root: bool) -> Array:
    """Along the last axis, where `is_term` is set."""
    counts, first = is_term.sum(-1), np.take_along_axis(terms, is_term.argmax(-1, keepdims=True), -1)
    shifted = np.where(is_term, terms - first, 0)
    squares = (np.where(is_term, shifted - (shifted.sum(-1) / counts)[..., None], 0) ** 2).sum(-1)
    squares[np.isnan(squares) & np.isfinite(terms).all(-1, where=is_term)] = np.inf  # a difference overflowed
    found = np.where(counts > max(statistic.ddof, 0), squares / (counts - statistic.ddof), np.nan)
    return np.sqrt(found) if takes_root else found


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
