"""Ranges: finding them, and reducing them. Their bounds are data, so no plan depends on how long they are."""

import numpy as np

from adjoint_kernels.backends.cuda import moves, ordering
from adjoint_kernels.backends.cuda.arguments import Fields, Pointer, blank
from adjoint_kernels.backends.cuda.catalogue import WARP
from adjoint_kernels.backends.cuda.lines import Lines, operands_of, scratch_array
from adjoint_kernels.backends.cuda.ordering import Sorted
from adjoint_kernels.backends.cuda.program import Program
from adjoint_kernels.backends.cuda.reducers import (
    destination,
    number,
    operand,
    quantile_fields,
    terms_of,
)
from adjoint_kernels.backends.cuda.scans import Scanner, series_results
from adjoint_kernels.plugin import REDUCERS, GroupOrder, RangeReduce, Series, Spec, Trailing, dtypes

_FAN = 4  # as cuda/ranges.cu has it
_PLAIN_STATE_BYTES = 16


def group_order(program: Program, primitive: GroupOrder) -> None:
    (labels,), (order, firsts, is_sorted) = operands_of(program), map(program.result, range(3))
    groups = ordering.sorted_labels(
        program, labels, dtypes.INT64 if primitive.source == dtypes.UINT64 else primitive.source
    )
    moves.fill(program, is_sorted, 1, True, dtypes.BOOL)
    results = {"order": order, "firsts": firsts, "is_sorted": is_sorted, "dtype": primitive.dtype.name}
    program.launch("group_starts", primitive.length, sorted=groups._asdict(), **results)


def trailing(program: Program, trail: Trailing) -> None:
    (times, times_layout), (firsts, firsts_layout) = operands_of(program)[0], operands_of(program)[-1]
    moves.fill(program, program.result(1), 1, trail.length, dtypes.INT64)
    program.launch(
        "trail",
        trail.length,
        times=times if trail.has_times else None,
        firsts=firsts if trail.grouped else None,
        starts=program.result(0),
        fault=program.result(1),
        dtype=trail.dtype.name,
        floating=dtypes.is_float(trail.source),
        strict=trail.strict,
        has_nat=trail.has_nat,
        count=trail.length,
        time_stride=times_layout.strides[0],
        first_stride=firsts_layout.strides[0],
        reach=number(trail.reach, trail.source),
    )


def _bounds(program: Program, reduction: RangeReduce) -> Fields:
    bounds, given = reduction.bounds, iter(operands_of(program)[reduction.arrays :])
    arrays = [next(given) if is_there else None for is_there in (True, bounds.has_ends, bounds.has_order)]
    pointers = {name: each and each.values for name, each in zip(("starts", "ends", "order"), arrays, strict=True)}
    sizes = {"count": bounds.ranges, "strides": [each and each.layout.strides[0] for each in arrays]}
    return {**pointers, **sizes, "dtype": bounds.dtype.name, "transposed": reduction.transposed}


def _by_tree(program: Program, reduction: RangeReduce, results: Fields) -> None:
    record, outputs = REDUCERS[reduction.reducer], reduction.result_shape[reduction.axis]
    values, layout, second = moves.terms_at(program, 0, reduction.arrays)
    lines = Lines([layout], reduction.axis, program.task.results[0].order)
    terms = terms_of(values, reduction.reducer, reduction.source, reduction.dtype, False, False)._replace(second=second)
    kernel = f"reduce_ranges<{'WeightedPowers' if reduction.weighted else terms.reducer.name}>"
    sizes = [size for level in range(1, lines.steps.bit_length()) if (size := lines.steps // _FAN**level)]
    state_bytes = terms.reducer.partial.itemsize if record.is_moment else _PLAIN_STATE_BYTES
    fields = {
        **blank("RangeTree"),
        "terms": terms.fields,
        "rule": terms.rule,
        "bounds": _bounds(program, reduction),
        "nodes": program.scratch(max(lines.number * sum(sizes), 1), state_bytes),
        "node_count": sum(sizes),
        "below": -1,
        "lines": lines.fields,
    }
    below, own = -1, 0
    for size in sizes:
        program.launch(
            kernel, lines.number * size, **fields | {"builds": True, "below": below, "own": own, "outputs": size}
        )
        below, own = own, own + size
    program.launch(kernel, lines.number * outputs, **fields | {"results": results, "outputs": outputs})


def _wavelet(program: Program, terms: Sorted) -> Fields:
    """It has a word and a level to spare, for the place and the rank that come after the last."""
    size, dtype = terms.size, dtypes.for_index(terms.size)
    words, levels = size // WARP + 1, size.bit_length()
    counts, tallies = (
        program.scratch(levels * words, dtype.itemsize),
        scratch_array(program, Spec((words,), np.dtype("uint8")), (0,)),
    )
    bits = program.scratch(levels * words, 4)
    wavelet = {"bits": bits, "counts": counts, "dtype": dtype.name, "size": size, "words": words, "levels": levels}
    scanner = Scanner(program, Series((words,), 0), (0,))
    ranks, moved = (program.scratch(size, dtype.itemsize) for _ in range(2))
    fields = {"wavelet": wavelet, "sorted": terms._asdict(), "tallies": tallies.values}
    program.launch("move_ranks", size, **fields, ranks=None, moved=ranks, level=levels)
    for level in reversed(range(levels)):
        program.launch("mark_ranks", words * WARP, **fields, ranks=ranks, moved=None, level=level)
        own_counts = counts._replace(offset=level * words * dtype.itemsize)
        scanner.reduce("sum", [tallies], dtype, destination(own_counts, None, dtype))
        if level:
            program.launch("move_ranks", size, **fields, ranks=ranks, moved=moved, level=level)
            ranks, moved = moved, ranks
    return wavelet


def _by_ranks(program: Program, reduction: RangeReduce, results: Fields) -> None:
    """All of several q share the one matrix."""
    statistic, bounds, (x, *_) = reduction.statistic, _bounds(program, reduction), operands_of(program)
    order, outputs = program.task.results[0].order, reduction.result_shape[reduction.axis]
    lines = Lines([x.layout], reduction.axis, tuple(axis - 1 for axis in order if axis) if statistic.q_axis else order)
    fields = {**blank("RangeRanks"), "terms": operand(x.values, reduction.source), "bounds": bounds}
    fields |= {"outputs": outputs, "lines": lines.fields}
    if lines.steps:
        terms = ordering.sorted_terms(program, x.values, lines, bounds)
        fields |= {"sorted": terms._asdict(), "wavelet": _wavelet(program, terms)}
    for turn, q in enumerate(statistic.qs):
        values = results["values"] and Pointer(
            results["values"].place, turn * lines.number * outputs * reduction.dtype.itemsize
        )
        own = {
            "results": {**results, "values": values},
            "quantile": quantile_fields(reduction.reducer, statistic._replace(q=q)),
        }
        program.launch("rank_ranges", lines.number * outputs, **fields | own)


def range_reduce(program: Program, reduction: RangeReduce) -> None:
    record = REDUCERS[reduction.reducer]
    results = series_results(program, reduction)
    if not record.has_state:
        return _by_ranks(program, reduction, results)
    _by_tree(program, reduction, results)
    if record.selects and reduction.statistic.min_count:  # its state has no count
        with moves.censoring(program, reduction.reducer, results) as (counter, counts):
            _by_tree(program, reduction._replace(reducer=counter.name), destination(None, counts, reduction.dtype))
