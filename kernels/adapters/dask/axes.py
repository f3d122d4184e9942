"""Reductions over whole axes: each chunk along those gives a partial state, and a tree merges them.

A quantile needs all its terms at once, so it joins the chunks along the reduced axes, and keeps the others.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.adapters.dask.graph import Box, Graph, Key, boxes, cuts, extent, in_whole, results_of
from adjoint_kernels.adapters.dask.partials import Partial, means_of, scaled_sums
from adjoint_kernels.arrays.kinds import NUMPY
from adjoint_kernels.dispatch import apply, conform
from adjoint_kernels.dtypes import INT64
from adjoint_kernels.ops.moments.states import MomentState
from adjoint_kernels.primitives import AxisReduce
from adjoint_kernels.primitives.geometry import Array
from adjoint_kernels.primitives.statistics import Statistic
from adjoint_kernels.reducers import REDUCERS


def reduce_axes(reduction: AxisReduce, operands: Sequence[Array]) -> list[Array]:
    graph, reducer = Graph(reduction, operands), REDUCERS[reduction.reducer]
    parts = list(map(cuts, reduction.shape, *(x.chunks for x in operands)))
    shown = [axis for axis in range(len(parts)) if reduction.keepdims or axis not in reduction.axes]
    if not reducer.has_state:
        parts = [cuts(size) if axis in reduction.axes else parts[axis] for axis, size in enumerate(reduction.shape)]

    def block(box: Box) -> Key:
        pieces = list(
            boxes([own if axis in reduction.axes else [box[shown.index(axis)]] for axis, own in enumerate(parts)])
        )
        regions = [[graph.region(x, piece) for x in operands] for piece in pieces]
        local = reduction._replace(shape=extent(pieces[0]))
        if len(pieces) == 1:
            return graph.add("block", results_of, [local], *regions[0])
        start, then, finish = _OF_MOMENTS if reducer.is_moment else _OF_OTHERS
        partials = [
            graph.add("partial", start, [reduction, piece], *own) for piece, own in zip(pieces, regions, strict=True)
        ]
        return graph.add("finish", finish, [reduction], graph.tree(then, partials))

    return graph.arrays([cuts(1) if axis in reduction.axes else parts[axis] for axis in shown], block)


def _partial(reduction: AxisReduce, box: Box, chunk: Array) -> Partial:
    """Its `counts` are of the terms that are not passed over, if the result depends on them."""
    reducer = REDUCERS[reduction.reducer]
    local = reduction._replace(shape=extent(box), statistic=Statistic())
    counts = None
    if reducer.skips_nan and (reducer.divides or reduction.statistic.min_count):
        counts = apply(local._replace(reducer="count", dtype=INT64, returns="values"), chunk)
    if reducer.selects:
        values, positions = apply(local._replace(returns="both"), chunk)
        reduced = tuple(box[axis] for axis in reduction.axes)
        sizes = tuple(reduction.shape[axis] for axis in reduction.axes)
        return Partial(reduction, values, counts, positions=in_whole(positions, reduced, sizes))
    wide = dtypes.working(reduction.dtype)
    if reducer.divides:
        local, wide = local._replace(reducer="nan" * reducer.skips_nan + "sum"), dtypes.for_mean(wide)
    add_up = functools.partial(apply, local._replace(dtype=wide))
    values = add_up(chunk)
    return Partial(reduction, values, counts, scaled=scaled_sums(values, chunk, add_up) if reducer.divides else None)


def _finished(reduction: AxisReduce, partial: Partial) -> tuple[Array, ...]:
    values, positions, dtype = partial.values, partial.positions, reduction.dtype
    counts = reduction.terms if partial.counts is None else partial.counts
    if REDUCERS[reduction.reducer].divides:
        values = means_of(values, partial.scaled, counts)
        if dtypes.kind(dtype) in "ui":
            limits = np.iinfo(dtype)
            values = np.rint(values).clip(limits.min, math.nextafter(limits.max + 1, 0))
    if reduction.statistic.min_count:
        values = np.where(counts < reduction.statistic.min_count, np.nan, values)
    values = np.asarray(values).astype(dtype, copy=False)
    return (positions,) if reduction.returns == "positions" else (values,)


def _moments(reduction: AxisReduce, box: Box, *chunks: Array) -> MomentState:
    local = reduction._replace(shape=extent(box))
    return MomentState.of(local, conform(local, chunks, NUMPY))


def _finished_moments(reduction: AxisReduce, state: MomentState) -> tuple[Array, ...]:
    return (state.finished(reduction).astype(reduction.dtype),)


# How a chunk becomes a partial state, how two of those merge, and how the last is finished.
_OF_MOMENTS: tuple[Callable[..., Any], ...] = _moments, MomentState.then, _finished_moments
_OF_OTHERS: tuple[Callable[..., Any], ...] = _partial, Partial.then, _finished
