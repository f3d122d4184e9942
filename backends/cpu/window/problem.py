"""A window task as the kernels see it: dims in memory order, and the arithmetic to do on them."""

import math
from typing import NamedTuple

import numpy as np

from adjoint_kernels.backends.cpu.planning import dtype_code
from adjoint_kernels.plugin import Bins, Layout, Sliding, WindowAxis, WindowReduce, dtypes

REDUCERS = ("sum", "mean", "prod", "logsumexp", "max", "min")
FLOAT32_ADDITIONS = 1024  # in a row, this many roundings stay well within 1e-4
NARROW_POSITIONS = 2**29  # fit beside a 32-bit value, and in a 32-bit lane with room to spare

_INT32 = np.dtype(np.int32)
_FOR_COMPARING = {"bool": "uint8", "int8": "int16", "uint16": "int32", "uint32": "int64"}


class Dim(NamedTuple):
    axis: WindowAxis
    counted: WindowAxis
    source_stride: int
    result_stride: int
    position_stride: int

    @property
    def untouched(self) -> bool:
        return self.axis.untouched and self.counted.untouched


class Arithmetic(NamedTuple):
    """The fields of the C++ `Problem` that follow its dims."""

    reducer: int
    skips_nan: bool
    has_values: bool
    has_positions: bool
    source: int
    dtype: int
    working: int
    init: bytes
    empty: bytes
    has_winners: bool = False


UNIT = Dim(Sliding(1, 1), Sliding(1, 1), 1, 1, 0)


def with_lines(dims: list[Dim]) -> list[Dim]:
    """The one-pass kernels take the last dim as columns, and need one of lines before it."""
    return [UNIT] * (2 - len(dims)) + dims


def taps(axis: WindowAxis) -> int:
    """The most inputs that one output reads."""
    if isinstance(axis, Bins):
        return min(axis.size // axis.outputs + 2, axis.size)
    common = math.gcd(axis.base_dilation, axis.dilation)
    return min(-(-axis.window * common // axis.base_dilation), -(-axis.size * common // axis.dilation))


def _merged(outer: Dim, inner: Dim) -> Dim | None:
    """One dim for two that are both untouched, or both reduced whole, if their strides allow."""
    size = outer.axis.size * inner.axis.size
    if (outer.source_stride, outer.position_stride) != (
        inner.axis.size * inner.source_stride,
        inner.axis.size * inner.position_stride,
    ):
        return None
    if outer.untouched and inner.untouched:
        return inner._replace(axis=Sliding(size, size), counted=Sliding(size, size))
    if all(dim.axis == dim.counted == Sliding(dim.axis.size, 1, dim.axis.size) for dim in (outer, inner)):
        return inner._replace(axis=Sliding(size, 1, size), counted=Sliding(size, 1, size))
    return None


def dims_of(window: WindowReduce, source: Layout, result: Layout, indexed: dict[int, int]) -> list[Dim]:
    """Outermost first, with neighbours merged where they can be. `indexed` has the size of each axis of positions."""
    dims: list[Dim] = []
    for place in result.order:
        axis = window.axes[place]
        position = math.prod(size for a, size in indexed.items() if a > place) if place in indexed else 0
        dim = Dim(axis, (window.counted or window.axes)[place], source.strides[place], result.strides[place], position)
        if dim.untouched and axis.size == 1:
            continue
        if dims and (merged := _merged(dims[-1], dim)):
            dims[-1] = merged
        else:
            dims.append(dim)
    # An axis of one value has whatever stride NumPy left it with, so give it the one that a dense array would.
    source_step = result_step = 1
    for place, dim in reversed(list(enumerate(dims))):
        source_stride = dim.source_stride if dim.axis.size > 1 else source_step
        dims[place] = dim._replace(source_stride=source_stride, result_stride=result_step)
        source_step, result_step = source_stride * dim.axis.size, result_step * dim.axis.outputs
    return dims or [UNIT]


def working_dtype(window: WindowReduce) -> dtypes.DType:
    """The narrowest type that the kernels have, and that keeps the result exact or accurate."""
    dtype, counts = dtypes.working(window.dtype), [taps(axis) for axis in window.axes]
    if window.reducer.endswith(("max", "min")):
        if window.returns == "values":
            return np.dtype(_FOR_COMPARING.get(dtype.name, dtype))
        plane = math.prod(window.axes[place].size for place in window.indexed)
        narrow = plane <= NARROW_POSITIONS and dtype.itemsize <= 4 and dtype != np.uint32
        return np.dtype(f"{'f' if dtypes.is_float(dtype) else 'i'}{4 if narrow else 8}")
    if window.reducer.endswith(("sum", "mean")):
        largest = math.prod(max(a, taps(b)) for a, b in zip(counts, window.counted or window.axes, strict=True))
        if (
            dtypes.kind(window.source) in "bui"
            and window.init is None
            and largest << 8 * window.source.itemsize < 2**31
        ):
            return _INT32
        if dtype == dtypes.FLOAT32 and sum(counts) <= FLOAT32_ADDITIONS and largest <= 2**24:
            return dtype
    return dtypes.FLOAT64 if dtypes.is_float(dtype) else dtypes.INT64


def arithmetic_of(window: WindowReduce, working: dtypes.DType) -> Arithmetic:
    def stored(value: dtypes.Scalar | None) -> bytes:
        return b"" if value is None else np.array(value, window.dtype).tobytes()

    return Arithmetic(
        REDUCERS.index(window.reducer.removeprefix("nan")),
        window.reducer.startswith("nan"),
        window.returns != "positions",
        window.returns != "values",
        *(dtype_code(window.source), dtype_code(window.dtype), dtype_code(working)),
        stored(window.init),
        stored(dtypes.identity(window.reducer, window.dtype)),
    )
