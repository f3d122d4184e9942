"""Scans: along a chunked axis, each chunk starts from the state that the one before it reached.

Sums are added and moments are merged. Any other state is a result, which is taken as one more term. Means are written
in sums and recurrences.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.adapters.dask.graph import Box, Graph, Key, boxes, cuts, extent
from adjoint_kernels.adapters.dask.partials import means_of
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dtypes import FLOAT64, INT64
from adjoint_kernels.ops.moments.states import MomentState
from adjoint_kernels.ops.scans.exponential import Blends
from adjoint_kernels.ops.scans.series import Along
from adjoint_kernels.primitives.composites import as_tuple
from adjoint_kernels.primitives.geometry import Array, on_axis
from adjoint_kernels.primitives.scans import ExponentialMean, OnSeries, Recurrence, Scan, Series
from adjoint_kernels.reducers import REDUCERS


def run_along(primitive: OnSeries, operands: Sequence[Array]) -> list[Array]:
    series = primitive.series
    arrays = operands[: len(operands) - len(series.labels)]
    if len(cuts(series.steps, *(array.chunks[series.axis] for array in arrays))) == 1:
        return _by_chunks(primitive, operands)
    if series.labels:
        raise ValueError(f"by cannot be used along a chunked axis; call x.rechunk({{{series.axis}: -1}}) first")
    if isinstance(primitive, Recurrence):
        wide = primitive._replace(sources=(FLOAT64, *primitive.sources[1:]), dtype=FLOAT64)
        return [_by_chunks(wide, operands)[0].astype(primitive.dtype)]
    if isinstance(primitive, ExponentialMean):
        blends = Blends(primitive, operands)
        return [da.where(blends.has_enough(), blends.means_of(operands[0]), np.nan).astype(primitive.dtype)]
    return _scan(primitive, operands)


def _scan(scan: Scan, operands: Sequence[Array]) -> list[Array]:
    reducer, least = REDUCERS[scan.reducer], scan.statistic.min_count
    if reducer.is_moment:
        return _by_chunks(scan, operands, _merged)
    if least:
        (values,) = _scan(scan._replace(statistic=scan.statistic._replace(min_count=0)), operands)
        return [da.where(_counts(scan, operands) >= least, values, np.asarray(np.nan, scan.dtype))]
    if reducer.selects:
        found = _by_chunks(scan if scan.returns == "values" else scan._replace(returns="both"), operands)
        return found[-len(scan.results) :]
    if reducer.counts:
        return [_counts(scan, operands).astype(scan.dtype)]
    if not reducer.adds:
        wide = FLOAT64 if dtypes.is_float(scan.dtype) else scan.dtype
        return [_by_chunks(scan._replace(source=wide, dtype=wide), operands)[0].astype(scan.dtype)]
    wide = np.result_type(FLOAT64, dtypes.working(scan.dtype)) if reducer.divides else dtypes.working(scan.dtype)
    summing = scan._replace(reducer="nansum" if reducer.skips_nan else "sum", dtype=wide)
    (values,) = _by_chunks(summing, operands, _added)
    if reducer.divides:
        counts = _counts(scan, operands)
        if scan.source == FLOAT64:  # whose sums can overflow
            (scaled,) = _by_chunks(summing, [operands[0] * dtypes.MEAN_SCALE, *operands[1:]], _added)
            values = da.core.elemwise(means_of, values, scaled, da.maximum(counts, 1), dtype=wide)
        else:
            values = values / da.maximum(counts, 1)
        values = da.where(counts > 0, values, np.nan)
        if dtypes.kind(scan.dtype) in "ui":  # the mean of one term, which rounds and saturates as any mean does
            alone = Series((*values.shape, 1), values.ndim)
            return [apply(Scan(alone, "mean", FLOAT64, scan.dtype), values[..., None])[..., 0]]
    return [values.astype(scan.dtype)]


def _counts(scan: Scan, operands: Sequence[Array]) -> Array:
    series, x = scan.series, operands[0]
    if REDUCERS[scan.reducer].skips_nan:
        return Along(series, ()).scan("sum", x == x, INT64)
    counts = da.arange(series.steps, chunks=(tuple(map(len, cuts(series.steps, x.chunks[series.axis]))),))
    return (series.steps - counts if series.reverse else counts + 1).reshape(series.line_shape)


def _last_step(series: Series, array: Array) -> Array:
    """A copy, so that it does not keep its chunk in memory."""
    return array[on_axis(series.axis, slice(1) if series.reverse else slice(-1, None))].copy()


def _added(scan: Scan, start: int, carried: Array | None, terms: Array) -> tuple[Array, Array]:
    """Floats are carried in 64 bits, so that no number of chunks makes a total drift."""
    values = apply(scan, terms)
    total = _last_step(scan.series, values)
    if carried is None:
        return values, total if dtypes.kind(scan.dtype) in "ui" else total.astype(np.result_type(FLOAT64, scan.dtype))
    values += carried.astype(scan.dtype)
    return values, carried + total


def _merged(scan: Scan, start: int, carried: MomentState | None, *operands: Array) -> tuple[Array, MomentState]:
    state = MomentState.of(scan, [np.broadcast_to(each, scan.series.shape) for each in operands], are_nested=True)
    state = state if carried is None else carried.then(state)
    values = state.finished(scan).astype(scan.dtype)
    return values, state.changed(functools.partial(_last_step, scan.series))


def _continued(primitive: Any, start: int, carried: Sequence[Array] | None, *operands: Array) -> tuple[Any, ...]:
    """The carried value is one more term, ahead of the chunk's own. So the first operand has the result's dtype."""
    series: Series = primitive.series
    if carried is None:
        values, *places = as_tuple(apply(primitive, *operands))
        results = [values, *(np.where(each < 0, -1, each + start) for each in places)]
        return *results, [_last_step(series, each) for each in results]
    shape = tuple(size + (axis == series.axis) for axis, size in enumerate(series.shape))
    own, ahead = (slice(-1), slice(-1, None)) if series.reverse else (slice(1, None), slice(1))
    longer = [np.empty_like(operands[0], spec.dtype, shape=shape) for spec in primitive.operands]
    for extended, array, first in zip(longer, operands, (carried[0], 0), strict=False):  # that decay is never read
        extended[on_axis(series.axis, own)], extended[on_axis(series.axis, ahead)] = array, first
    found = apply(primitive._replace(series=series._replace(shape=shape)), *longer)
    values, *places = (each[on_axis(series.axis, own)] for each in as_tuple(found))
    place_ahead, origin = (series.steps, start) if series.reverse else (0, start - 1)
    results = [values, *(np.select([p < 0, p == place_ahead], [-1, carried[1]], p + origin) for p in places)]
    return *results, [_last_step(series, each) for each in results]


def _by_chunks(primitive: OnSeries, operands: Sequence[Array], step: Callable[..., Any] = _continued) -> list[Array]:
    """`step` gives a chunk's results, and then what it carries to the next."""
    series, graph = primitive.series, Graph(primitive, operands)
    count = len(operands) - len(series.labels)
    arrays, labels = operands[:count], operands[count:]
    parts = [cuts(size, *(array.chunks[axis] for array in arrays)) for axis, size in enumerate(series.shape)]
    blocks: dict[Box, Key] = {}
    latest: dict[Box, Key] = {}
    for box in list(boxes(parts))[:: -1 if series.reverse else 1]:
        lines, steps = (*box[: series.axis], *box[series.axis + 1 :]), box[series.axis]
        constants: list[Any] = [primitive._replace(series=series._replace(shape=extent(box))), steps.start]
        keys = [*(graph.region(array, box) for array in arrays), *(graph.region(each, (steps,)) for each in labels)]
        if lines in latest:
            keys.insert(0, graph.add("carry", operator.itemgetter(-1), [], latest[lines]))
        else:
            constants.append(None)
        blocks[box] = latest[lines] = graph.add("scan", step, constants, *keys)
    return graph.arrays(parts, blocks.__getitem__)
