"""A window task as the kernels see it: dims in memory order, and the arithmetic to do on them."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from adjoint_kernels.backends.cpu.planning import FLOAT32_COUNTS, REDUCER_MEMBERS, Target, ceil_div, dtype_member
from adjoint_kernels.backends.cpu.window import records
from adjoint_kernels.plugin import (
    REDUCERS,
    Layout,
    Loop,
    Reduction,
    Sliding,
    WindowAxis,
    WindowReduce,
    dtypes,
    merged_axes,
)

FLOAT32_ADDITIONS = 1024  # in a row, this many roundings stay well within 1e-4
INT32_SUMS = 2**31
POSITION_BYTES = 8
_LEAST_BLOCK_LINES = 8  # fewer would not repay the start of a walk down them
NARROW_POSITIONS = 2**29  # fit beside a 32-bit value, and in a 32-bit lane with room to spare

_FOR_COMPARING = {np.dtype(a): np.dtype(b) for a, b in (("bool", "uint8"), ("int8", "int16"), ("uint32", "int64"))}


class Dim(NamedTuple):
    axis: WindowAxis
    counted: WindowAxis
    source_stride: int
    result_stride: int
    position_stride: int

    @property
    def untouched(self) -> bool:
        return self.axis.untouched and self.counted.untouched

    @property
    def reads(self) -> float:
        """The windows that hold each input, or the inputs of each window if the outputs are more."""
        return self.axis.most_taps * self.axis.outputs / max(self.axis.size, self.axis.outputs, 1)

    @property
    def loop(self) -> Loop:
        return Loop(self.axis.size, (self.source_stride, self.position_stride))


class Job(NamedTuple):
    window: WindowReduce
    dims: list[Dim]
    working: dtypes.DType
    target: Target
    planes: records.Planes | None = None
    """If it has any, the dims are those of one transposed group of them."""
    has_winners: bool = False

    @property
    def reducer(self) -> Reduction:
        return REDUCERS[self.window.reducer]

    @property
    def compiled(self) -> Any:
        return self.target.compiled("window")

    @property
    def lanes(self) -> int:
        return int(self.compiled.VECTOR_BYTES // self.working.itemsize)

    @property
    def taps(self) -> int:
        """No window reads more inputs."""
        return math.prod([dim.axis.most_taps for dim in self.dims])

    @property
    def work(self) -> float:
        """The bytes that one pass reads and writes."""
        window, inputs, outputs = self.window, 1, 1
        for axis in window.axes:
            inputs, outputs = inputs * axis.size, outputs * axis.outputs
        has_values, has_positions = window.returns != "positions", window.returns != "values"
        input_bytes = window.source.itemsize * self.reducer.arrays + POSITION_BYTES * self.has_winners
        moved = inputs * input_bytes + outputs * (window.dtype.itemsize * has_values + POSITION_BYTES * has_positions)
        return 2 * moved if self.planes else moved

    def problem(self, dims: list[Dim], tasks: int) -> records.Problem:
        window, dtype = self.window, self.window.dtype
        return records.Problem(
            dims=[records.Dim(self._axis(dim.axis), self._axis(dim.counted), *dim[2:]) for dim in dims],
            reducer=REDUCER_MEMBERS[window.reducer],
            has_values=window.returns != "positions",
            has_positions=window.returns != "values",
            has_winners=self.has_winners,
            source=dtype_member(window.source),
            dtype=dtype_member(dtype),
            working=dtype_member(self.working),
            init=_stored(window.init, dtype),
            empty=_stored(dtypes.identity(window.reducer, dtype), dtype),
            ddof=window.statistic.ddof,
            min_count=window.statistic.min_count,
            has_second=self.reducer.arrays > 1,
            second=dtype_member(window.operands[-1].dtype),
            tasks=tasks,
        )

    def _axis(self, axis: WindowAxis) -> records.Axis:
        kinds = self.compiled.AxisKind
        if isinstance(axis, Sliding):
            return records.Axis(kinds.sliding, *axis)
        size, outputs = axis.size, axis.outputs
        return records.Axis(kinds.bins, size, outputs, window=1, stride=size, low=0, base_dilation=outputs, dilation=1)

    def walking(self, dims: list[Dim], channels: int) -> records.Walking:
        """For a one-pass kernel. A line's rows should still be in cache for the next line."""
        machine, item, (lines, columns) = self.target.machine, self.window.dtype.itemsize, dims[-2:]
        row_tiles = ceil_div(columns.axis.outputs * channels * item, machine.run_bytes)
        line_bytes = getattr(lines.axis, "stride", 1) * lines.source_stride * item
        streams = not self.planes and self.work >= machine.shared_cache_bytes
        block_lines = max(machine.run_bytes // max(line_bytes, 1), _LEAST_BLOCK_LINES)
        return records.Walking(channels, row_tiles, block_lines, streams)


def job_for(window: WindowReduce, source: Layout, result: Layout, target: Target) -> Job:
    indexed = {place: window.axes[place].size for place in window.indexed} if window.returns != "values" else {}
    return Job(window, dims_of(window, source, result, indexed), working_dtype(window), target)


UNIT = Dim(Sliding(1, 1), Sliding(1, 1), 1, 1, 0)


def with_lines(dims: list[Dim]) -> list[Dim]:
    """The one-pass kernels take the last dim as columns, and need one of lines before it."""
    return [UNIT] * (2 - len(dims)) + dims


def interior(axis: Sliding, spare: int = 0) -> range:
    """The outputs whose windows reach past neither end, or by `spare` places at most."""
    first = min(max(ceil_div(axis.low - spare, axis.stride), 0), axis.outputs)
    last = ((axis.size - 1) * axis.base_dilation + 1 - axis.span + axis.low + spare) // axis.stride
    return range(first, max(min(last + 1, axis.outputs), first))


def position_stride(place: int, sizes: dict[int, int]) -> int:
    """What a step along an axis adds to a position within the axes that have these sizes."""
    return math.prod([size for axis, size in sizes.items() if axis > place]) if place in sizes else 0


def _joined(outer: Dim, inner: Dim, size: int) -> Dim | None:
    """One dim for two that are both untouched, or both reduced whole."""
    if outer.untouched and inner.untouched:
        return inner._replace(axis=Sliding(size, size), counted=Sliding(size, size))
    if all(dim.axis == dim.counted == Sliding(dim.axis.size, 1, dim.axis.size) for dim in (outer, inner)):
        return inner._replace(axis=Sliding(size, 1, size), counted=Sliding(size, 1, size))
    return None


def dims_of(window: WindowReduce, source: Layout, result: Layout, indexed: dict[int, int]) -> list[Dim]:
    """Outermost first, with neighbours merged where they can be. `indexed` has the size of each axis of positions."""
    dims: list[Dim] = []
    order = source.order  # it tells more, where the result has axes of one value
    for place in order if 1 in result.shape and result.is_dense(order) else result.order:
        axis = window.axes[place]
        position = position_stride(place, indexed)
        dim = Dim(axis, (window.counted or window.axes)[place], source.strides[place], result.strides[place], position)
        if not (dim.untouched and axis.size == 1):
            dims.append(dim)
    dims = merged_axes(dims, _joined)
    # An axis of one value has whatever stride NumPy left it with, so give it the one that a dense array would.
    source_step = result_step = 1
    for place, dim in reversed(list(enumerate(dims))):
        source_stride = dim.source_stride if dim.axis.size > 1 else source_step
        dims[place] = dim._replace(source_stride=source_stride, result_stride=result_step)
        source_step, result_step = source_stride * dim.axis.size, result_step * dim.axis.outputs
    return dims or [UNIT]


def working_dtype(window: WindowReduce) -> dtypes.DType:
    """The narrowest type that the kernels have, and that keeps the result exact or accurate."""
    dtype, reducer = dtypes.working(window.dtype), REDUCERS[window.reducer]
    if reducer.picks_an_end and window.returns != "values":  # a key holds a value's bits beside its position
        return dtypes.FLOAT64 if dtypes.is_float(dtype) else dtypes.INT64
    if reducer.selects:
        if window.returns == "values":
            return _FOR_COMPARING.get(dtype, dtype)
        plane = math.prod(window.axes[place].size for place in window.indexed)
        narrow, wide = (dtypes.FLOAT32, dtypes.FLOAT64) if dtypes.is_float(dtype) else (dtypes.INT32, dtypes.INT64)
        return narrow if plane <= NARROW_POSITIONS and np.can_cast(dtype, narrow) else wide
    if reducer.accumulates:
        counts = [
            getattr(axis, "window", 1) if window.border or window.footprint else axis.most_taps for axis in window.axes
        ]
        largest = math.prod(map(max, counts, (axis.most_taps for axis in window.counted)) if window.counted else counts)
        of_integers = reducer.adds and dtypes.kind(window.source) in "bui" and window.init is None
        if of_integers and largest << 8 * window.source.itemsize < INT32_SUMS:
            return dtypes.INT32
        is_short = sum(counts) <= FLOAT32_ADDITIONS and largest <= FLOAT32_COUNTS
        if dtype == dtypes.FLOAT32 and is_short and not window.precise:
            return dtype
    if reducer.counts and window.source != dtypes.FLOAT64 and window.most_taps <= FLOAT32_COUNTS:
        return dtypes.FLOAT32
    return dtypes.INT64 if reducer.result == "widened" and not dtypes.is_float(dtype) else dtypes.FLOAT64


@functools.lru_cache(maxsize=256)
def _stored(value: dtypes.Scalar | None, dtype: dtypes.DType) -> bytes:
    return b"" if value is None else np.array(value, dtype).tobytes()
