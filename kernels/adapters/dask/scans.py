"""Scans: along a chunked axis, each chunk starts from the last result of the one before.

That serves the scans whose result is their whole state. The others are written in those.
"""

from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.adapters.dask.graph import Box, Graph, Key, boxes, cuts, extent
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dtypes import FLOAT64, INT64
from adjoint_kernels.ops.scans.exponential import Blends
from adjoint_kernels.ops.scans.series import Along
from adjoint_kernels.primitives.composites import as_tuple
from adjoint_kernels.primitives.geometry import Array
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
    reducer, along, x, least = REDUCERS[scan.reducer], Along(scan.series, ()), operands[0], scan.statistic.min_count
    if least:
        (values,) = _scan(scan._replace(statistic=scan.statistic._replace(min_count=0)), operands)
        return [da.where(_counts(scan, operands) >= least, values, np.asarray(np.nan, scan.dtype))]
    if reducer.selects:
        found = _by_chunks(scan if scan.returns == "values" else scan._replace(returns="both"), operands)
        return found[-len(scan.results) :]
    if reducer.counts:
        return [_counts(scan, operands).astype(scan.dtype)]
    is_whole = dtypes.kind(scan.dtype) in "ui" and not reducer.divides
    wide = dtypes.for_sum(scan.dtype) if is_whole else np.result_type(FLOAT64, dtypes.working(scan.dtype))
    terms = da.where(x == x, x, 0) if reducer.skips_nan else x
    (values,) = _by_chunks(Scan(along.series, reducer.combine, wide, wide), [terms])
    if reducer.divides:
        counts = _counts(scan, operands)
        values = da.where(counts > 0, values / da.maximum(counts, 1), np.nan)
        if dtypes.kind(scan.dtype) in "ui":  # the mean of one term, which rounds and saturates as any mean does
            alone = Series((*values.shape, 1), values.ndim)
            return [apply(Scan(alone, "mean", FLOAT64, scan.dtype), values[..., None])[..., 0]]
    return [values.astype(scan.dtype)]


def _counts(scan: Scan, operands: Sequence[Array]) -> Array:
    series, x = scan.series, operands[0]
    if REDUCERS[scan.reducer].skips_nan:
        return Along(series, ()).scan("sum", (x == x) & (operands[-1] == operands[-1]), INT64)
    counts = da.arange(series.steps, chunks=(tuple(map(len, cuts(series.steps, x.chunks[series.axis]))),))
    return (series.steps - counts if series.reverse else counts + 1).reshape(series.line_shape)


def _by_chunks(primitive: OnSeries, operands: Sequence[Array]) -> list[Array]:
    """If the axis is chunked, the first operand's dtype must be the result's."""
    series, graph = primitive.series, Graph(primitive, operands)
    arrays, labels = operands[: len(operands) - len(series.labels)], operands[len(operands) - len(series.labels) :]
    parts = [cuts(size, *(array.chunks[axis] for array in arrays)) for axis, size in enumerate(series.shape)]
    blocks: dict[Box, Key] = {}
    latest: dict[Box, Key] = {}
    for box in list(boxes(parts))[:: -1 if series.reverse else 1]:
        lines, steps = (*box[: series.axis], *box[series.axis + 1 :]), box[series.axis]
        local = primitive._replace(series=series._replace(shape=extent(box)))
        keys = [*(graph.region(array, box) for array in arrays), *(graph.region(each, (steps,)) for each in labels)]
        carried = [graph.add("carry", _last_step, [series], latest[lines])] if lines in latest else []
        step = _continued if carried else _started
        blocks[box] = latest[lines] = graph.add("scan", step, [local, steps.start], *carried, *keys)
    return graph.arrays(parts, blocks.__getitem__)


def _at(series: Series, steps: slice) -> tuple[slice, ...]:
    return (*(slice(None),) * series.axis, steps)


def _last_step(series: Series, results: Sequence[Array]) -> tuple[Array, ...]:
    return tuple(each[_at(series, slice(1) if series.reverse else slice(-1, None))].copy() for each in results)


def _started(primitive: OnSeries, start: int, *operands: Array) -> tuple[Array, ...]:
    values, *positions = as_tuple(apply(primitive, *operands))
    return values, *(np.where(each < 0, -1, each + start) for each in positions)


def _continued(primitive: Any, start: int, carried: Sequence[Array], *operands: Array) -> tuple[Array, ...]:
    """The carried result is taken as one more term, ahead of the chunk's own. Its decay is never read."""
    series: Series = primitive.series
    shape = tuple(size + (axis == series.axis) for axis, size in enumerate(series.shape))
    own, ahead = (slice(-1), slice(-1, None)) if series.reverse else (slice(1, None), slice(1))
    longer = []
    for array, spec, first in zip(operands, primitive.operands, (carried[0], 0), strict=False):
        longer.append(np.empty_like(operands[0], spec.dtype, shape=shape))
        longer[-1][_at(series, own)], longer[-1][_at(series, ahead)] = array, first
    values, *positions = as_tuple(apply(primitive._replace(series=series._replace(shape=shape)), *longer))
    if not positions:
        return (values[_at(series, own)],)
    places, place_ahead = positions[0][_at(series, own)], series.steps if series.reverse else 0
    in_whole = np.where(places < 0, -1, places + (start if series.reverse else start - 1))
    return values[_at(series, own)], np.where(places == place_ahead, carried[1], in_whole)
