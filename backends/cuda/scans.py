"""Scans, recurrences and exponential means."""

import sys
from collections.abc import Sequence
from typing import Any

from adjoint_kernels.backends.cuda import moves, ordering
from adjoint_kernels.backends.cuda.arguments import Fields, Pointer, blank
from adjoint_kernels.backends.cuda.catalogue import THREADS
from adjoint_kernels.backends.cuda.lines import Lines, Placed, Strips, enclosing_power, operands_of
from adjoint_kernels.backends.cuda.program import Program, cover
from adjoint_kernels.backends.cuda.reducers import (
    Second,
    destination,
    number,
    operand,
    terms_of,
    with_statistic,
)
from adjoint_kernels.plugin import REDUCERS, ExponentialMean, RangeReduce, Recurrence, Scan, Series, Shape, dtypes

# These are as cuda/scan.cu has them.
_RADIX = 32
_RUN, _SHORT_RUN, _MOST_BYTES_FOR_RUN = 8, 4, 32
_SMOOTHING_BYTES, _RECURRING_BYTES, _GENERAL_BYTES = 48, 16, 16


class Scanner:
    """Launches scans along some series, whose results are dense in `order`. It sorts any labels once."""

    def __init__(self, program: Program, series: Series, order: Shape, labels: Placed | None = None) -> None:
        self._program, self._series, self._order = program, series, order
        self._fields = {**blank("Scan"), "reverse": series.reverse}
        if labels:
            sign = 8 * labels.layout.dtype.itemsize - 1
            dropped = number(1 << sign, dtypes.UINT64) if series.drops and labels.layout.dtype.kind == "i" else 0
            self._fields |= {"groups": ordering.grouped_labels(program, labels)._asdict(), "dropped": dropped}

    def _launch(
        self, kind: str, state_bytes: int, arrays: Sequence[Placed], is_fragile: bool = False, **fields: Any
    ) -> None:
        program, lines = self._program, Lines([each.layout for each in arrays], self._series.axis, self._order)
        strips = Strips.of(lines, _RUN if state_bytes <= _MOST_BYTES_FOR_RUN else _SHORT_RUN)
        strips = strips._replace(run=min(strips.run, enclosing_power(cover(lines.steps, strips.lanes))))
        is_checked, is_relayed = is_fragile and lines.steps > strips.run, strips.tiles > 1
        nodes = strips.tiles + strips.tiles // (min(strips.lanes, _RADIX) - 1) if is_relayed else 0
        posts = nodes + strips.tiles * (is_checked and is_relayed)
        pair = Second(arrays[1].values, arrays[1].layout.dtype) if arrays[1:] else None
        fields |= {"terms": operand(arrays[0].values, arrays[0].layout.dtype, None, pair), "lines": lines.fields}
        fields = {**self._fields, **fields, "strips": strips._asdict(), "posts": posts, "nodes": nodes}

        counters = {"tickets": is_relayed, "flags": strips.across * posts, "suspects": lines.number * is_checked}
        if total := sum(counters.values()):
            cleared, offset = program.scratch(total, 4), 0
            moves.fill(program, cleared, total, 0, dtypes.INT32)
            for name, count in counters.items():
                fields[name] = cleared._replace(offset=offset) if count else None
                offset += 4 * count
        if is_relayed:
            fields["posted"] = program.scratch(strips.across * posts * strips.width, state_bytes)
        program.launch(f"scan<{kind}>", strips.blocks * THREADS, **fields)
        if is_checked:
            program.launch("recur_in_order", lines.number, **fields)

    def reduce(
        self, reducer: str, arrays: Sequence[Placed], dtype: dtypes.DType, results: Fields, empty: dtypes.Scalar = 0
    ) -> None:
        """Only what has a count in its state heeds the `min_count` of the results."""
        record = REDUCERS[reducer]
        terms = terms_of(arrays[0].values, reducer, arrays[0].layout.dtype, dtype, False, False)
        name, working = terms.reducer.name, terms.reducer.partial
        is_plain_sum = record.adds and not (record.divides or record.skips_nan or results["min_count"])
        if is_plain_sum and working == dtypes.FLOAT64 and not results["extra"]:
            name = "Sum<double>"
        state_bytes = working.itemsize if record.is_moment else _GENERAL_BYTES
        empty = number(empty, dtypes.FLOAT64 if record.is_moment else working)
        self._launch(f"Running<{name}>", state_bytes, arrays, rule=terms.rule, results=results, empty=empty)

    def recur(
        self, form: str, arrays: Sequence[Placed], results: Fields, is_fragile: bool = True, **fields: Any
    ) -> None:
        """The arrays are the terms, any decays and any weights."""
        weights = operand(arrays[2].values, arrays[2].layout.dtype) if arrays[2:] else None
        self._launch(
            "Recurring", _RECURRING_BYTES, arrays, is_fragile, form=form, weights=weights, results=results, **fields
        )

    def smooth(self, mean: ExponentialMean, arrays: Sequence[Placed], result: Pointer) -> None:
        results = {**destination(result, None, mean.dtype), "min_count": min(max(mean.min_count, 1), 2**62)}
        weight = 1 if mean.adjust else 1 / max(mean.alpha, sys.float_info.min)
        options: dict[str, Any] = {"adjust": mean.adjust, "decay": 1 - mean.alpha, "weight": weight}
        self._launch(
            "Smoothing", _SMOOTHING_BYTES, arrays, results=results, empty=number(mean.empty, mean.dtype), **options
        )


def _start(program: Program, series: Series) -> tuple[Scanner, list[Placed]]:
    """With the operands other than the labels."""
    arrays = operands_of(program)
    labels = arrays.pop() if series.labels else None
    return Scanner(program, series, program.task.results[0].order, labels), arrays


def series_results(program: Program, reduction: Scan | RangeReduce) -> Fields:
    """A mean divides by the count in its state."""
    average = "by_terms" if REDUCERS[reduction.reducer].divides else "total"
    results = destination(*program.values_and_positions(reduction.returns), reduction.dtype, average)
    return with_statistic(results, reduction.reducer, reduction.statistic)


def scan(program: Program, running: Scan) -> None:
    (scanner, arrays), record, dtype = _start(program, running.series), REDUCERS[running.reducer], running.dtype
    results = series_results(program, running)
    multiplies_floats = record.gradient == "product" and dtypes.is_float(dtype)
    if multiplies_floats:
        scanner.recur("factors", arrays, results, empty=number(running.empty, dtype))
    else:
        scanner.reduce(running.reducer, arrays, dtype, results, running.empty)
    if running.statistic.min_count and (record.selects or multiplies_floats):  # whose states have no count
        with moves.censoring(program, running.reducer, results) as (counter, counts):
            scanner.reduce(counter.name, arrays, dtypes.FLOAT64, destination(None, counts, dtypes.FLOAT64))


def recurrence(program: Program, recurring: Recurrence) -> None:
    scanner, arrays = _start(program, recurring.series)
    scanner.recur(
        recurring.form, arrays, destination(program.result(), None, recurring.dtype), decay=recurring.constant
    )


def exponential_mean(program: Program, mean: ExponentialMean) -> None:
    scanner, arrays = _start(program, mean.series)
    scanner.smooth(mean, arrays, program.result())
