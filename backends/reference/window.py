"""Windows, one axis at a time and one tap at a time. Going from the last axis keeps the taps in row-major order."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from adjoint_kernels.backends.reference import taps
from adjoint_kernels.backends.reference.reducers import UFUNCS, beats, numbered, rounded, widened
from adjoint_kernels.plugin import REDUCERS, Array, WindowAxis, WindowReduce, dtypes


def window_reduce(window: WindowReduce, x: Array, *others: Array) -> Array | tuple[Array, Array]:
    reducer = REDUCERS[window.reducer]
    if (
        window.footprint
        or window.border
        or window.statistic.min_count
        or not (reducer.selects or reducer.combine in UFUNCS)
    ):
        return taps.window_reduce(window, x, *others)
    x = widened(x, dtypes.FLOAT64 if reducer.divides else window.dtype)
    if reducer.selects:
        return _select(window, x)
    present = np.ones(x.shape, np.int64)
    if reducer.skips_nan:
        x, present = np.where(x == x, x, dtypes.identity(reducer.combine, x.dtype)), (x == x).astype(np.int64)
    total = _fold(window.axes, reducer.combine, x)
    if not reducer.divides:
        return total if window.init is None else UFUNCS[reducer.combine](np.asarray(window.init, x.dtype), total)
    if window.counted is None:
        return rounded(np.asarray(total / _fold(window.axes, "sum", present)), window.dtype)
    counts = math.prod(np.ix_(*(axis.spans().counts for axis in window.counted)), start=np.float64(1))
    return rounded(np.asarray(total / counts), window.dtype)


def _taps(axis: WindowAxis, place: int) -> Iterator[tuple[tuple[slice | Array, ...], tuple[slice | Array, ...]]]:
    """For each tap in turn, a subscript of the outputs that have it and one of the inputs that they read."""
    first, counts, step = axis.spans()
    before = (slice(None),) * place
    for tap in range(counts.max(initial=0)):
        (outputs,) = np.nonzero(counts > tap)
        yield (*before, outputs), (*before, first[outputs] + tap * step)


def _resized(x: Array, place: int, size: int, fill: dtypes.Scalar) -> Array:
    return np.full((*x.shape[:place], size, *x.shape[place + 1 :]), fill, x.dtype)


def _fold(axes: Sequence[WindowAxis], reducer: str, x: Array) -> Array:
    for place, axis in reversed(list(enumerate(axes))):
        total = _resized(x, place, axis.outputs, dtypes.identity(reducer, x.dtype))
        for outputs, inputs in _taps(axis, place):
            total[outputs] = UFUNCS[reducer](total[outputs], x[inputs])
        x = total
    return x


def _select(window: WindowReduce, x: Array) -> tuple[Array, Array]:
    reducer = REDUCERS[window.reducer]
    skips_nan, empty = reducer.skips_nan, dtypes.identity(window.reducer, window.dtype)
    positions = numbered(x.shape, window.indexed)
    if skips_nan:
        positions = np.where(x == x, positions, -1)
    for place, axis in reversed(list(enumerate(window.axes))):
        best, where = _resized(x, place, axis.outputs, empty), _resized(positions, place, axis.outputs, -1)
        for outputs, inputs in _taps(axis, place):
            wins = (positions[inputs] >= 0) & ((where[outputs] < 0) | beats(reducer.combine, x[inputs], best[outputs]))
            best[outputs] = np.where(wins, x[inputs], best[outputs])
            where[outputs] = np.where(wins, positions[inputs], where[outputs])
        x, positions = best, where
    if window.init is None or (skips_nan and window.init != window.init):
        return x, positions
    init = np.asarray(window.init, x.dtype)
    wins = (positions >= 0) & beats(reducer.combine, x, init)
    return np.where(wins, x, init), np.where(wins, positions, -1)
