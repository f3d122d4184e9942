"""Resampling and distances, in float64."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from adjoint_kernels.backends.reference.reducers import rounded
from adjoint_kernels.plugin import (
    POLE,
    Array,
    Deposit,
    Distances,
    Resize,
    Sample,
    SampleSlopes,
    Sampling,
    Spline,
    dtypes,
)

_REACH = 38  # steps, after which a power of the pole is below 1e-21
_CONSTANT = -1  # the place of the border's constant, which is appended to each axis


class _Tap(NamedTuple):
    """For each of some positions."""

    places: Array
    weights: Array


def _sources(spline: Spline, places: Array, size: int) -> Array:
    """What the border holds at these places, which are within a few periods of the axis."""
    least = int(places.min(initial=0))
    return spline.border.sources(range(least, int(places.max(initial=0)) + 1), size)[places - least]


def _brought_near(spline: Spline, at: Array, size: int) -> tuple[Array, Array]:
    """Small positions that read what these do, and which of them have no value."""
    mode, last = spline.border.mode, size - 1
    period = spline.border.period(size)
    lost = ~((at >= 0) & (at <= last)) if spline.beyond == "drop" else ~np.isfinite(at) if period else np.isnan(at)
    at = np.where(lost, 0, at)
    if not period:
        return np.clip(at, -2 * _REACH, last + 2 * _REACH), lost
    if spline.beyond == "cycle":
        cycle = max(last, 1)
        return np.where(at < 0, np.fmod(at, cycle) + cycle, np.where(at > last, np.fmod(at, cycle), at)), lost
    if spline.beyond == "fold":
        rest, repeats = abs(at) % period, mode == "symmetric"
        below = np.where(rest > last + repeats, period - rest, rest - repeats)
        return np.where(at < 0, below, np.where(rest >= size, period - rest - repeats, rest)), lost
    return np.fmod(at, period), lost


def _taps(spline: Spline, at: Array, size: int, derivative: int = 0) -> tuple[list[_Tap], Array]:
    """With the positions that have no value, and so no weight."""
    at, lost = _brought_near(spline, at, size)
    cells, taps = np.floor(at if spline.order else at + 0.5), []
    for number, polynomial in enumerate(spline.weights(derivative)):
        places = cells.astype(np.int64) + number - spline.order // 2
        weights = np.where(lost, 0, np.polyval(polynomial, at - cells))
        if spline.prefilter and spline.order and spline.border.mode in ("constant", "edge") and size:
            taps += _rippled(spline, places, weights, size)
        else:
            taps.append(_Tap(_sources(spline, places, size), weights))
    if spline.prefilter and spline.border.mode == "constant" and not derivative:
        # The spline passes through the constant. What rounding leaves of the other weights would spread a NaN.
        is_beyond = (at == cells) & ((at < 0) | (at >= size))
        taps = [_Tap(places, np.where(is_beyond, 0, weights)) for places, weights in taps]
        taps.append(_Tap(np.full(at.shape, _CONSTANT), 1.0 * is_beyond))
    return taps, lost


def _rippled(spline: Spline, places: Array, weights: Array, size: int) -> list[_Tap]:
    """Beyond an end, coefficients go geometrically from the last one to the value that the border holds."""
    ends = np.clip(places, 0, size - 1)
    steps = abs(places - ends)
    settled = weights * (1 - np.where(steps < _REACH, POLE**steps, 0))
    if spline.border.mode == "constant":
        others = np.full_like(ends, _CONSTANT)
    else:  # the edge's value, from the last two coefficients
        others, settled = np.clip(ends - np.sign(places - ends), 0, size - 1), settled * POLE / (POLE - 1)
    return [_Tap(ends, weights - settled), _Tap(others, settled)]


def _prefilter_taps(spline: Spline, size: int) -> list[_Tap]:
    steps = range(-_REACH, _REACH + 1)
    return [_Tap(_sources(spline, np.arange(size) + step, size), np.sqrt(3) * POLE ** abs(step)) for step in steps]


def _terms(weights: Array, values: Array) -> Array:
    return np.where(weights != 0, weights * values, 0)


def _padded(x: Array, axes: Sequence[int], spline: Spline) -> Array:
    padded = np.full([n + (axis in axes) for axis, n in enumerate(x.shape)], spline.border.value, x.dtype)
    padded[tuple(map(slice, x.shape))] = x
    return padded


def _along(x: Array, axis: int, taps: Sequence[_Tap], spline: Spline) -> Array:
    lines = np.moveaxis(_padded(x, [axis], spline), axis, -1)
    sums: Array = sum(_terms(weights, lines[..., places]) for places, weights in taps)
    return np.moveaxis(sums, -1, axis)


def _added(values: Array, taps: Iterable[_Tap], sizes: Sequence[int]) -> Array:
    """The last axis of `values` goes to the places of each tap, along axes of these sizes."""
    rows = values.reshape(math.prod(values.shape[:-1]), values.shape[-1])
    sums: Array = np.zeros((len(rows), *(size + 1 for size in sizes)), values.dtype)
    for places, weights in taps:
        index: Array = (slice(None), *(places if isinstance(places, tuple) else [places]))
        np.add.at(sums, index, _terms(np.asarray(weights, values.dtype), rows))
    return sums[:, *map(slice, sizes)].reshape(*values.shape[:-1], *sizes)


def _back_along(y: Array, axis: int, taps: Sequence[_Tap], size: int) -> Array:
    return np.moveaxis(_added(np.moveaxis(y, axis, -1), taps, [size]), -1, axis)


def _coefficients(x: Array, axes: Sequence[int], spline: Spline, transposed: bool = False) -> Array:
    x = x.astype(np.float64)
    for axis in axes if spline.prefilter and x.size else ():
        taps = _prefilter_taps(spline, x.shape[axis])
        x = _back_along(x, axis, taps, x.shape[axis]) if transposed else _along(x, axis, taps, spline)
    return x


def _finished(values: Array, lost: Array, spline: Spline, dtype: dtypes.DType) -> Array:
    """Values that are already of `dtype` stay exact."""
    if values.dtype == dtype:
        nothing = np.nan if dtypes.is_float(dtype) else 0
        return np.where(lost, np.array(nothing if spline.missing is None else spline.missing, dtype), values)
    values = np.where(lost, np.nan if spline.missing is None else spline.missing, values)
    if spline.precise and not dtypes.is_float(dtype):
        values = np.trunc(values + np.copysign(0.5, values))
    return rounded(values, dtype)


def _positions(sampling: Sampling, points: Array) -> Array:
    """A row for each axis, and a column for each point."""
    points, count = points.astype(np.float64), math.prod(sampling.grid)
    if not sampling.is_matrix:
        return points.reshape(len(points), count)
    positions = points[:, -1:]
    for column, index in enumerate(np.indices(sampling.grid)):
        positions = positions + index.ravel() * points[:, column, None]
    return positions


def _corners(sampling: Sampling, points: Array) -> tuple[Iterator[_Tap], Array]:
    """Each way to choose a tap on every axis, with a tuple for its places; and the points that have no value."""
    found = [
        _taps(sampling.spline, at, sampling.table[axis], sampling.slopes.count(row))
        for row, (axis, at) in enumerate(zip(sampling.axes, _positions(sampling, points), strict=True))
    ]
    choices = (zip(*taps, strict=True) for taps in itertools.product(*(taps for taps, _ in found)))
    return (_Tap(places, math.prod(weights)) for places, weights in choices), np.any([lost for _, lost in found], 0)


def _to_the_end(x: Array, axes: Sequence[int]) -> Array:
    return np.moveaxis(x, axes, range(-len(axes), 0))


def _from_the_end(x: Array, axes: Sequence[int]) -> Array:
    return np.moveaxis(x, range(-len(axes), 0), axes)


def _by_point(sampling: Sampling, y: Array) -> Array:
    batches = [sampling.table[axis] for axis in sampling.batch_axes]
    return _to_the_end(y, sampling.grid_axes).reshape(*batches, math.prod(sampling.grid))


def _sampled(sampling: Sampling, table: Array, points: Array) -> tuple[Array, Array]:
    """With the points along the last axis."""
    table = _to_the_end(_padded(table, sampling.axes, sampling.spline), sampling.axes)
    corners, lost = _corners(sampling, points)
    if sampling.spline.order == 0:
        return table[(..., *next(corners).places)], lost
    return sum(_terms(weights, table[(..., *places)]) for places, weights in corners), lost


def sample(primitive: Sample, x: Array, points: Array) -> Array:
    sampling, source, dtype = primitive
    spline = sampling.spline
    table = x if spline.order == 0 and source == dtype else _coefficients(x, sampling.axes, spline)
    values = _finished(*_sampled(sampling, table, points), spline, dtype)
    return _from_the_end(values.reshape(values.shape[:-1] + sampling.grid), sampling.grid_axes)


def deposit(primitive: Deposit, y: Array, points: Array) -> Array:
    sampling, _, dtype = primitive
    values = _by_point(sampling, y).astype(np.float64 if dtypes.is_float(dtype) else dtype)
    sums = _added(values, _corners(sampling, points)[0], [sampling.table[axis] for axis in sampling.axes])
    sums = _from_the_end(sums, sampling.axes)
    return _coefficients(sums, sampling.axes, sampling.spline, transposed=True) if dtypes.is_float(dtype) else sums


def sample_slopes(primitive: SampleSlopes, x: Array, points: Array, y: Array) -> Array:
    sampling, count = primitive.sampling, math.prod(primitive.sampling.grid)
    table, values = _coefficients(x, sampling.axes, sampling.spline), _by_point(sampling, y).astype(np.float64)
    products = [_terms(_sampled(sampling.along(row), table, points)[0], values) for row in range(len(points))]
    gradients = np.stack([each.sum(tuple(range(each.ndim - 1))) for each in products])
    if not sampling.is_matrix:
        return gradients.reshape(points.shape)
    return gradients @ np.stack([*np.indices(sampling.grid).reshape(len(sampling.grid), count), np.ones(count)], 1)


def resize(primitive: Resize, x: Array) -> Array:
    spline, transposed = primitive.spline, primitive.transposed
    moves = spline.order == 0 and not spline.prefilter and not transposed and x.dtype == primitive.dtype
    if not moves:
        x = x.astype(np.float64) if transposed else _coefficients(x, primitive.axes, spline)
    any_lost = np.zeros((1,) * x.ndim, bool)
    for axis, (size, outputs, lead, scale, divisor, shift) in zip(primitive.axes, primitive.stretches, strict=True):
        taps, lost = _taps(spline, (np.arange(outputs, dtype=np.float64) + lead) * scale / divisor + shift, size)
        if transposed:
            x = _back_along(x, axis, taps, size)
        else:
            x = _padded(x, [axis], spline).take(taps[0].places, axis) if moves else _along(x, axis, taps, spline)
            any_lost = any_lost | lost.reshape([outputs if each == axis else 1 for each in range(x.ndim)])
    if transposed:
        return _coefficients(x, primitive.axes, spline, transposed=True)
    return _finished(np.asarray(x), any_lost, spline, primitive.dtype)


def distances(primitive: Distances, mask: Array) -> Array:
    squares, unit = np.where(mask, np.inf, 0), primitive.unit
    for axis, spacing in zip(primitive.axes, primitive.spacing, strict=True):
        lines = np.moveaxis(squares, axis, 0)
        before = lines.copy()
        for steps in range(1, len(lines)):
            if (square := np.square(steps * spacing / unit)) >= lines.max(initial=0):
                break
            np.minimum(lines[steps:], before[:-steps] + square, out=lines[steps:])
            np.minimum(lines[:-steps], before[steps:] + square, out=lines[:-steps])
    return np.sqrt(squares) * unit
