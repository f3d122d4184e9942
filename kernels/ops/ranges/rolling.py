"""`rolling_ranges`: a trailing window for each row, by time, by group or by both."""

import math
from typing import Any, NoReturn

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import choice, index_operand, integer, on_host
from adjoint_kernels.dispatch import apply
from adjoint_kernels.ops.indexing.packed import PackedIndex
from adjoint_kernels.ops.indexing.rules import read
from adjoint_kernels.ops.ranges.bounds import Ranges, of_parts
from adjoint_kernels.ops.ranges.times import in_one_unit, ticks_of, times_argument
from adjoint_kernels.primitives.geometry import Array, Rows
from adjoint_kernels.primitives.ranges import GroupOrder, Trailing

_WIDEST = 2**64 - 1  # no two integer times are further apart


def rolling_ranges(window: Any, *, times: Any = None, by: Any = None, closed: str = "right") -> Ranges:
    """For each row, the range of the rows of its group that lie within `window` before it, for `reduce_ranges`.

    With `times`, row j counts for row i if it is not after it, and `times[i] - window < times[j] <= times[i]`.
    `closed` says which of those two ends allow equality: right, left, both or neither. Times must not decrease within
    a group. Without `times`, `window` is a number of rows. None takes every earlier row.

    `by` has an integer label for each row. Groups may be interleaved, and results still stand in the rows' own order.

    >>> days = np.array(["2024-01-01", "2024-01-02", "2024-01-08", "2024-01-09"], "datetime64[D]")
    >>> reduce_ranges([1, 2, 4, 8], "sum", rolling_ranges(np.timedelta64(7, "D"), times=days))
    array([ 1,  3,  6, 12])
    >>> reduce_ranges([1, 2, 4, 8], "sum", rolling_ranges(2, by=[7, 3, 7, 7]))
    array([ 1,  2,  5, 12])
    """
    closed = choice("closed", closed, ("right", "left", "both", "neither"))
    if times is None and by is None:
        raise ValueError(
            'one of times and by is needed; for a plain number of rows, use reduce_window with padding="causal"'
        )
    times, window = (None, _rows(window)) if times is None else in_one_unit(times_argument(times), window)
    labels = None if by is None else _labels(by, times)
    length = len(labels if times is None else times)  # type: ignore[arg-type]
    if length == 0:
        return of_parts(np.empty(0, dtypes.for_index(0)), None, None, 0, True)

    series = _Series(length, times, labels)
    ends = None if closed in ("right", "both") else series.starts(0, is_closed=True)
    if window == 0 and closed in ("right", "neither"):  # no time lies after a row's own and up to it
        series.starts(0, is_closed=True)
        starts = np.arange(1, length + 1, dtype=dtypes.for_index(length)) if ends is None else ends
    else:
        starts = series.starts(window, is_closed=closed in ("left", "both"))
    ranges = of_parts(starts, ends, series.order, length, True)
    return _without_dropped(ranges, labels) if isinstance(by, PackedIndex) else ranges


def _rows(window: Any) -> float:
    if isinstance(window, np.timedelta64) or hasattr(window, "total_seconds"):
        raise TypeError(f"window is the duration {window}, which needs times")
    return math.inf if window is None else integer("window", window, least=1)


def _labels(by: Any, times: Array | None) -> Array:
    if type(by) is not np.ndarray or by.dtype.kind not in "ui" or not by.dtype.isnative:
        given = index_operand("by", by.unpack() if isinstance(by, PackedIndex) else by)
        by = on_host("by", given.array).astype(given.dtype, copy=False)
    if by.ndim != 1 or (times is not None and len(by) != len(times)):
        rows = "row" if times is None else f"of the {len(times)} times"
        raise ValueError(f"by has shape {by.shape}, but must be flat, with one label for each {rows}")
    return by


def _without_dropped(ranges: Ranges, labels: Array) -> Ranges:
    """The rows that a packed index drops have the label -1, so they come first. Their ranges become empty."""
    dropped = np.count_nonzero(labels < 0)
    if not dropped:
        return ranges
    starts, _, order, *extent = ranges._call_parts
    ends = ranges.ends.astype(starts.dtype)
    starts[:dropped], ends[:dropped] = 0, 0
    return of_parts(starts, ends, order, *extent)  # type: ignore[arg-type]


class _Series:
    """The rows, in their order by group."""

    def __init__(self, length: int, times: Array | None, labels: Array | None) -> None:
        self.length, self.times, self.order, self.is_grouped = length, times, None, labels is not None
        self.operands = [] if times is None else [ticks_of(times)]
        if labels is None:
            return
        order, firsts, is_sorted = apply(GroupOrder(length, labels.dtype), labels)
        if not is_sorted:
            rows = Rows((length,), (0,), (length,), (order.dtype,), "raise")
            self.order, self.operands = order, [read(rows, ticks, order) for ticks in self.operands]
        self.operands.append(firsts)

    def starts(self, window: Any, is_closed: bool) -> Array:
        kind = "" if self.times is None else self.times.dtype.kind
        if kind and self.operands[0].dtype.kind == "f":
            is_strict = not is_closed and window < math.inf
            trailing = Trailing(self.length, dtypes.FLOAT64, float(window), True, self.is_grouped, is_strict)
        else:
            reach = _WIDEST if window > _WIDEST else math.floor(window) if is_closed else math.ceil(window) - 1
            trailing = Trailing(
                self.length, dtypes.INT64, reach, bool(kind), self.is_grouped, False, kind in ("M", "m")
            )
        starts, fault = apply(trailing, *self.operands)
        if int(fault) < self.length:
            self._refuse(int(fault))
        return starts

    def _refuse(self, place: int) -> NoReturn:
        times: Array = self.times
        row, before = (place, place - 1) if self.order is None else self.order[[place, place - 1]]
        if times[row] != times[row]:
            raise ValueError(f"times[{row}] is missing ({times[row]}), but every row needs a time; drop that row first")
        within = " in the same group" if self.is_grouped else ""
        raise ValueError(
            f"times[{row}] is {times[row]}, which is earlier than times[{before}]{within}, {times[before]}; "
            "sort the rows by time first"
        )
