"""Ranges. Those of one length are gathered side by side, and reduced as windows."""

import math
from bisect import bisect_left
from typing import Any

import numpy as np

from adjoint_kernels.backends.reference.window import window_reduce
from adjoint_kernels.plugin import Array, GroupOrder, RangeReduce, Sliding, Trailing, WindowReduce, dtypes


def group_order(_: GroupOrder, labels: Array) -> tuple[Array, ...]:
    labels = labels.astype(np.int64)
    order = np.argsort(labels, kind="stable")
    return order, np.searchsorted(labels[order], labels[order]), np.all(labels[order] == labels)


def trailing(trail: Trailing, *arrays: Array) -> tuple[Array, int]:
    times: Any = arrays[0].tolist() if trail.has_times else range(trail.length)
    firsts, starts = arrays[-1].tolist() if trail.grouped else [0] * trail.length, np.zeros(trail.length, np.int64)
    for place, (time, first) in enumerate(zip(times, firsts, strict=True)):
        if time != time or (trail.has_nat and time == -(2**63)) or (place > first and time < times[place - 1]):
            return starts, place

        def counts(other: float, time: float = time) -> bool:
            earliest = time - trail.reach
            return other == time or not (other <= earliest if trail.strict else other < earliest)

        starts[place] = bisect_left(times, True, first, place, key=counts)
    return starts, trail.length


def range_reduce(reduction: RangeReduce, *arrays: Array) -> tuple[Array, ...]:
    *others, size = np.moveaxis(arrays[0], reduction.axis, -1).shape
    terms = [np.moveaxis(x, reduction.axis, -1).reshape(math.prod(others), size) for x in arrays[: reduction.arrays]]
    starts, ends, order = _bounds(reduction, *arrays[reduction.arrays :])
    shape = (len(terms[0]), len(starts))
    identity = 0 if reduction.weighted else dtypes.identity(reduction.reducer, reduction.dtype)
    empty = np.nan if reduction.statistic.min_count else identity
    values, positions = np.full(shape, empty, reduction.dtype), np.full(shape, -1)
    for length in np.unique((ends - starts)[ends > starts]).tolist():
        (chosen,) = np.nonzero(ends - starts == length)
        rows = order[starts[chosen, None] + np.arange(length)]
        at = order[chosen] if reduction.bounds.has_order else chosen
        values[..., at], taps = _whole_rows(reduction, *(array[..., rows] for array in terms))
        positions[..., at] = np.where(taps < 0, -1, rows[np.arange(len(rows)), taps])
    return tuple(np.moveaxis(each.reshape(*others, -1), -1, reduction.axis) for each in (values, positions))


def _bounds(reduction: RangeReduce, starts: Array, *others: Array) -> tuple[Array, Array, Array]:
    bounds = reduction.bounds
    ends = others[0] if bounds.has_ends else np.arange(1, bounds.ranges + 1)
    if reduction.transposed:
        starts, ends = (np.searchsorted(each, np.arange(bounds.length), "right") for each in (ends, starts))
    return starts, ends, others[-1] if bounds.has_order else np.arange(reduction.shape[reduction.axis])


def _whole_rows(reduction: RangeReduce, *terms: Array) -> tuple[Array, Array]:
    """The reduction along the last axis, and the place there of any winner."""
    *others, length = terms[0].shape
    if reduction.weighted:
        x, weights = (array.astype(np.float64) for array in terms)
        return (weights * np.exp(np.where(x == -np.inf, x, x - x.max(-1, keepdims=True)))).sum(-1), np.asarray(-1)
    axes = (*(Sliding(size, size) for size in others), Sliding(length, 1, length))
    window = WindowReduce(axes, reduction.reducer, reduction.source, reduction.dtype, statistic=reduction.statistic)
    found = window_reduce(window._replace(returns=reduction.returns, indexed=(len(others),)), *terms)
    values, taps = found if isinstance(found, tuple) else (found, np.full(found.shape, -1))
    return values[..., 0], taps[..., 0]
