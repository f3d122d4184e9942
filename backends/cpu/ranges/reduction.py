"""Plans the reduction of ranges. pyx/ranges/problem.hpp describes the records' fields."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from adjoint_kernels.backends.cpu.planning import (
    LINE_BYTES,
    REDUCER_MEMBERS,
    Quantile,
    Target,
    dtype_member,
    first_layer,
    quantiles_of,
)
from adjoint_kernels.backends.cpu.ranges.finding import Flat, flat
from adjoint_kernels.plugin import REDUCERS, Loop, Plan, RangeReduce, Task, dtypes, merged_loops

_MOST_LINES = 16  # as in pyx/ranges/stage.hpp
_GROWTH = 4  # a tile has so many ranges for each term of one, so a quarter of the terms are read twice
_RANGE_BYTES = 64  # of scratch for each range of a tile of sums, and of work for each part of its state
_MOST_GROWTH = 8  # times the least tile, which a core's own cache still holds
_BLOCKS_PER_TILE = 8  # a tile reads up to a block at each end of its gap
_LEAST_SORTED = 4  # times the least tile of sums, so that a sort's histograms cost little
_SORT_BYTES = 512  # of work, for each term that is ranked
_MOST_RESORTS = 4  # vast ranges are cut into so many tiles, each of which sorts them anew in memory of its own


class Lines(NamedTuple):
    along: Flat
    strides: Sequence[int]
    origin: int
    is_staged: bool


class Tiling(NamedTuple):
    least: int
    most: int
    growth: int
    block: int
    least_gap: int


class Problem(NamedTuple):
    length: int
    ranges: int
    sizes: Sequence[int]
    starts: Flat
    ends: Flat
    order: Flat
    is_transposed: bool
    terms: Sequence[Lines]
    results: Sequence[Lines]
    has_values: bool
    has_positions: bool
    is_weighted: bool
    reducer: int
    lane: int
    min_count: int
    counts_apart: bool
    missing: int
    ddof: float
    quantiles: Sequence[Quantile]
    tiling: Tiling
    lines_at_once: int
    tasks: int


def plan_folds(task: Task, target: Target) -> Plan:
    """Tiles decide how sums round, so they follow the ranges alone."""
    reduction = task.primitive
    assert isinstance(reduction, RangeReduce)
    least, reducer = target.machine.first_cache_bytes // _RANGE_BYTES, REDUCERS[reduction.reducer]
    tiling = Tiling(least, _MOST_GROWTH * least, _GROWTH, max(least // _BLOCKS_PER_TILE, 2), 2 * least)
    return _planned(task, target, target.compiled("ranges").folds, tiling, _RANGE_BYTES * len(reducer.state))


def plan_ranked(task: Task, target: Target) -> Plan:
    reduction = task.primitive
    assert isinstance(reduction, RangeReduce)
    least = _LEAST_SORTED * target.machine.first_cache_bytes // _RANGE_BYTES
    tiling = Tiling(least, max(reduction.shape[reduction.axis] // _MOST_RESORTS, least), _GROWTH, 1, sys.maxsize)
    return _planned(task, target, target.compiled("ranges").ranked, tiling, _SORT_BYTES)


def _lane(reduction: RangeReduce) -> dtypes.DType:
    """The type that the kernels compute in."""
    reducer = REDUCERS[reduction.reducer]
    keeps_terms = reducer.selects or not reducer.has_state
    if dtypes.is_float(reduction.source if keeps_terms else reduction.dtype) or reducer.divides or reducer.counts:
        return dtypes.FLOAT64
    compares = reducer.compares or not reducer.has_state
    return dtypes.UINT64 if compares and reduction.source == dtypes.UINT64 else dtypes.INT64


def _missing(reduction: RangeReduce, lane: dtypes.DType) -> int:
    """The bits of what a fold gives for too few terms."""
    empty = 0 if reduction.weighted else dtypes.identity(reduction.reducer, reduction.dtype)
    value = math.nan if reduction.statistic.min_count else empty
    return int(np.asarray(value, reduction.dtype).astype(lane).view(np.uint64))


def _planned(task: Task, target: Target, make: Callable[[Problem], object], tiling: Tiling, term_bytes: int) -> Plan:
    reduction = task.primitive
    assert isinstance(reduction, RangeReduce)
    reducer, statistic = REDUCERS[reduction.reducer], reduction.statistic
    bounds, axis = reduction.bounds, reduction.axis
    # Each array's place, its layout but for any axis of q, and where it starts.
    arrays = [(place, task.operands[place], 0) for place in range(reduction.arrays)]
    for place, result in enumerate(task.results, len(task.operands)):
        arrays += [(place, first_layer(result, statistic), q * result.strides[0]) for q in range(len(statistic.qs))]
    others = [
        Loop(size, tuple(x.strides[other] for _, x, _ in arrays))
        for other, size in enumerate(reduction.shape)
        if other != axis
    ]
    loops = merged_loops(sorted(others, key=lambda loop: -abs(loop.strides[0])))[::-1]

    def lines(number: int) -> Lines:
        """Neighbouring lines that share cache lines are copied together, as are rows that an order scatters."""
        place, (_, dtype, strides), origin = arrays[number]
        shares = bool(loops) and 0 < abs(loops[0].strides[number]) < abs(strides[axis])
        own = [loop.strides[number] for loop in loops]
        return Lines(Flat(place, dtype_member(dtype), strides[axis]), own, origin, shares or bounds.has_order)

    every, lane = list(map(lines, range(len(arrays)))), _lane(reduction)
    is_interleaved = bool(loops) and abs(loops[0].strides[0]) < abs(task.operands[0].strides[axis])
    is_missing_anyway = reducer.selects and statistic.min_count == 1  # with no term, it gives NaN
    counts_own_terms = reducer.is_moment or reducer.divides or not reducer.skips_nan
    length, ranges, count = reduction.shape[axis], reduction.result_shape[axis], math.prod(size for size, _ in loops)
    work = count * max(length, ranges) * term_bytes
    problem = Problem(
        length=length,
        ranges=ranges,
        sizes=[size for size, _ in loops],
        starts=flat(task, reduction.arrays),
        ends=flat(task, reduction.arrays + 1, bounds.has_ends),
        order=flat(task, len(task.operands) - 1, bounds.has_order),
        is_transposed=reduction.transposed,
        terms=every[: reduction.arrays],
        results=every[reduction.arrays :],
        has_values=reduction.returns != "positions",
        has_positions=reduction.returns != "values",
        is_weighted=reduction.weighted,
        reducer=REDUCER_MEMBERS[reducer.name],
        lane=dtype_member(lane),
        min_count=statistic.min_count,
        counts_apart=statistic.min_count > 0 and not (counts_own_terms or is_missing_anyway),
        missing=_missing(reduction, lane) if reducer.has_state else 0,
        ddof=statistic.ddof,
        quantiles=quantiles_of(statistic),
        tiling=tiling,
        lines_at_once=min(LINE_BYTES // reduction.source.itemsize, _MOST_LINES, count) if is_interleaved else 1,
        tasks=target.machine.tasks(work),
    )
    return target.driven(make(problem), work, on_fault=_refuse)


def _refuse(arrays: object) -> NoReturn:
    raise ValueError("the ranges are not as they were made: a bound decreases, or a bound or a row is beyond the axis")
