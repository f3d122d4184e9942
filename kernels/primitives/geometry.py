"""Frozen descriptions of arrays, windows and lookups. They hold valid values only and never raise."""

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from adjoint_kernels.dtypes import INT64, DType

Array: TypeAlias = Any  # NumPy's, CuPy's or another library's
Shape: TypeAlias = tuple[int, ...]
Integers: TypeAlias = np.ndarray[Any, np.dtype[np.int64]]
# A max or a min can also say, as int64, which term won: -1 where none did.
Returns: TypeAlias = Literal["values", "positions", "both"]


class Spec(NamedTuple):
    """An array's shape and dtype."""

    shape: Shape
    dtype: DType


def returned(shape: Shape, dtype: DType, returns: Returns) -> tuple[Spec, ...]:
    values, positions = Spec(shape, dtype), Spec(shape, INT64)
    return {"values": (values,), "positions": (positions,), "both": (values, positions)}[returns]


class Layout(NamedTuple):
    """An array's shape, dtype and strides. Strides count elements, and may be zero or negative."""

    shape: Shape
    dtype: DType
    strides: Shape

    @staticmethod
    def dense(spec: Spec, order: Sequence[int] | None = None) -> "Layout":
        """No gaps, with the axes nested in `order`, outermost first. The default is C order."""
        strides, step = [0] * len(spec.shape), 1
        for axis in reversed(range(len(spec.shape)) if order is None else order):
            strides[axis] = step
            step *= max(spec.shape[axis], 1)
        return Layout(*spec, tuple(strides))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> Shape:
        """The axes from outermost in memory to innermost. Those whose stride tells nothing keep their place."""
        if list(self.strides) == sorted(map(abs, self.strides), reverse=True):
            return tuple(range(len(self.shape)))
        telling = [axis for axis, n in enumerate(self.shape) if n > 1 and self.strides[axis]]
        by_stride = iter(sorted(telling, key=lambda axis: -abs(self.strides[axis])))
        return tuple(next(by_stride) if axis in telling else axis for axis in range(len(self.shape)))

    def broadcast_to(self, shape: Shape) -> "Layout":
        strides = (0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True))
        return Layout(shape, self.dtype, (*[0] * (len(shape) - len(self.shape)), *strides))

    def is_dense(self, order: Sequence[int] | None = None) -> bool:
        """Whether it addresses the same elements as `Layout.dense(..., order)`."""
        wanted = Layout.dense(Spec(self.shape, self.dtype), order).strides
        return self.size == 0 or all(n == 1 or a == b for n, a, b in zip(self.shape, self.strides, wanted, strict=True))


def repeats(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether such an array is broadcast, so that several of its elements are the same memory."""
    return 0 in strides and 0 not in shape and any(n > 1 and not step for n, step in zip(shape, strides, strict=True))


def replaced(values: Sequence[Any], place: int, value: Any) -> tuple[Any, ...]:
    return (*values[:place], value, *values[place + 1 :])


def on_axis(axis: int, subscript: Any) -> tuple[Any, ...]:
    """The subscript of an array that takes the whole of the axes before."""
    return (*[slice(None)] * axis, subscript)


def packed_bits(mask: Array) -> str:
    """An array of bool in row-major order, as hexadecimal digits."""
    return str(np.packbits(mask.ravel()).tobytes().hex())


@functools.lru_cache(maxsize=64)
def unpacked_bits(bits: str, shape: Shape) -> Array:
    flags = np.unpackbits(np.frombuffer(bytes.fromhex(bits), np.uint8), count=math.prod(shape))
    return np.frombuffer(flags.tobytes(), bool).reshape(shape)


class Spans(NamedTuple):
    """Output `o` of an axis reads inputs `first[o] + j * step`, for `j` below `counts[o]`."""

    first: Integers
    counts: Integers
    step: int


class Sliding(NamedTuple):
    """A window that slides along one axis.

    Tap `j` of output `o` lies at `p = o * stride - low + j * dilation`. It reads input
    `p / base_dilation` if that is a whole number in `[0, size)`, and otherwise contributes nothing.
    """

    size: int
    outputs: int
    window: int = 1
    stride: int = 1
    low: int = 0
    base_dilation: int = 1
    dilation: int = 1

    @property
    def untouched(self) -> bool:
        """Whether each output is just the input at the same place."""
        return self == (self.size, self.size, 1, 1, 0, 1, 1)

    @property
    def span(self) -> int:
        """The room that a window takes, from its first tap to its last."""
        return (self.window - 1) * self.dilation + 1

    @property
    def full(self) -> bool:
        """Whether every tap of every window reads an input."""
        end = (self.outputs - 1) * self.stride - self.low + self.span
        return self.base_dilation == 1 and self.low <= 0 and end <= self.size

    @property
    def reach(self) -> range:
        """The places from the first tap of the first window to the last of the last, where input 0 is at 0."""
        return range(-self.low, (self.outputs - 1) * self.stride - self.low + self.span)

    def padded(self) -> "Sliding":
        """The same windows, on an axis that holds just the places of `reach`."""
        return self._replace(size=len(self.reach) if self.outputs else 0, low=0)

    @property
    def most_taps(self) -> int:
        """No output reads more inputs."""
        common = math.gcd(self.base_dilation, self.dilation)
        return min(-(-self.window * common // self.base_dilation), -(-self.size * common // self.dilation))

    def most_inputs(self, outputs: int) -> int:
        """No run of so many outputs draws on a longer run of inputs."""
        return min(((outputs - 1) * self.stride + self.span - 1) // self.base_dilation + 1, self.size)

    def part(self, outputs: range) -> tuple["Sliding", range]:
        """The inputs that these outputs draw on, and the same windows on those alone."""
        first = outputs.start * self.stride - self.low
        last = first + (len(outputs) - 1) * self.stride + self.span - 1
        reads = range(max(-(-first // self.base_dilation), 0), min(last // self.base_dilation + 1, self.size))
        if not (reads and outputs):
            return Sliding(0, len(outputs), self.window), range(0)
        return self._replace(size=len(reads), outputs=len(outputs), low=reads.start * self.base_dilation - first), reads

    def only(self, outputs: range) -> "Sliding":
        """The windows of these outputs, on the same inputs."""
        return self._replace(outputs=len(outputs), low=self.low - outputs.start * self.stride)

    def transposed(self) -> "Sliding":
        """The axis on which each input reads the outputs that read it."""
        low = self.span - 1 - self.low
        return Sliding(self.outputs, self.size, self.window, self.base_dilation, low, self.stride, self.dilation)

    def spans(self) -> Spans:
        common = math.gcd(self.base_dilation, self.dilation)
        period, step = self.base_dilation // common, self.dilation // common  # every `period`th tap is no hole
        exact = object if period >= 2**31 else np.int64
        start = np.arange(self.outputs).astype(exact) * self.stride - self.low
        lowest = np.maximum(-(start // self.dilation), 0)
        highest = np.minimum(((self.size - 1) * self.base_dilation - start) // self.dilation, self.window - 1)
        lowest += (-(start // common) % period * pow(step, -1, period) - lowest) % period
        counts = np.where(start % common == 0, np.maximum((highest - lowest) // period + 1, 0), 0)
        first = np.where(counts > 0, (start + lowest * self.dilation) // self.base_dilation, 0)
        return Spans(first.astype(np.int64), counts.astype(np.int64), step)


class Bins(NamedTuple):
    """An adaptive pool's axis: output `o` reads `floor(o * size / outputs)` up to `ceil((o + 1) * size / outputs)`."""

    size: int
    outputs: int

    @property
    def untouched(self) -> bool:
        return self.size == self.outputs

    @property
    def most_taps(self) -> int:
        return self.most_inputs(1)

    def most_inputs(self, outputs: int) -> int:
        return min(outputs * self.size // self.outputs + 2 * (self.size % self.outputs > 0), self.size)

    def part(self, outputs: range) -> tuple["Bins", range]:
        """For outputs that start and end where the pattern of bins repeats."""
        reads = range(outputs.start * self.size // self.outputs, outputs.stop * self.size // self.outputs)
        return Bins(len(reads), len(outputs)), reads

    def transposed(self) -> "Bins":
        return Bins(self.outputs, self.size)

    def spans(self) -> Spans:
        edges, divisor = np.arange(self.outputs + 1) * self.size, max(self.outputs, 1)
        first = edges[:-1] // divisor
        return Spans(first, -(-edges[1:] // divisor) - first, 1)


WindowAxis: TypeAlias = Sliding | Bins

# What becomes of an index outside [0, size). "skip" drops -1 and raises for the rest.
Mode: TypeAlias = Literal["raise", "wrap", "clip", "drop", "skip"]


class Rows(NamedTuple):
    """A lookup of whole slices: `table[..., index_0[i], index_1[i], ..., :]`.

    There is one index array for each of the consecutive `axes`, and all have `index_shape`.
    The mode applies to each on its own; an element is dropped if any of its indices is.
    """

    table: Shape
    axes: Shape
    index_shape: Shape
    index_dtypes: tuple[DType, ...]
    mode: Mode
    trusted: bool = False
    """The indices come from a kernel, not from a user, so a backend need not check them."""
    grouped: bool = False
    """The one flat index is followed by two arrays of its dtype, which a backend is free to ignore. `order` lists its
    positions, sorted stably by slot with the dropped ones last. `starts` says where in `order` each slot begins, and
    then where the dropped ones do."""
    ranged: bool = False
    """In the place of the one flat index stand the int64 bounds of each slot's positions: slot s has those from
    `bounds[s]` up to `bounds[s + 1]`, and the mode is "drop" for the rest. Only a backend that `takes_ranges` is
    handed one, with bounds that are dense, not negative and in order."""

    @property
    def shape(self) -> Shape:
        """The shape of what is looked up."""
        return (*self.table[: self.axes[0]], *self.index_shape, *self.table[self.axes[-1] + 1 :])

    @property
    def indices(self) -> tuple[Spec, ...]:
        shape = (self.limits[0] + 1,) if self.ranged else self.index_shape
        indices = tuple(Spec(shape, dtype) for dtype in self.index_dtypes)
        return (*indices, *indices, Spec((self.limits[0] + 1,), indices[0].dtype)) if self.grouped else indices

    @property
    def limits(self) -> Shape:
        """The size that each index array must stay below."""
        return tuple(self.table[axis] for axis in self.axes)

    @property
    def spanned(self) -> Sequence[int]:
        """The axes of what is looked up that the index runs along. The others are carried over from the table."""
        return range(self.axes[0], self.axes[0] + len(self.index_shape))

    def carried(self, table_strides: Shape) -> Shape:
        """A table's strides along each axis of what is looked up."""
        return (*table_strides[: self.axes[0]], *(0,) * len(self.index_shape), *table_strides[self.axes[-1] + 1 :])

    def spread(self, index_strides: Shape) -> Shape:
        """An index's strides along each axis of what is looked up."""
        return (*(0,) * self.axes[0], *index_strides, *(0,) * (len(self.table) - self.axes[-1] - 1))

    def on_pairs(self) -> "Rows":
        return self._replace(table=(*self.table, 2))


class Along(NamedTuple):
    """A lookup of single elements, as in `np.take_along_axis`.

    The one index array has `shape`, which differs from the table's only on `axes` (ascending).
    It holds row-major positions within those axes; on the others, each element keeps its place.
    """

    table: Shape
    axes: Shape
    shape: Shape
    index_dtype: DType
    mode: Mode
    trusted: bool = False
    windows: tuple[WindowAxis, ...] = ()
    """A promise that a backend is free to ignore: each index is -1, or a tap of its own window along these axes."""

    @property
    def indices(self) -> tuple[Spec, ...]:
        return (Spec(self.shape, self.index_dtype),)

    @property
    def limits(self) -> Shape:
        return (math.prod(self.table[axis] for axis in self.axes),)

    @property
    def spanned(self) -> Sequence[int]:
        return self.axes

    def carried(self, table_strides: Shape) -> Shape:
        return tuple([0 if axis in self.axes else stride for axis, stride in enumerate(table_strides)])

    def spread(self, index_strides: Shape) -> Shape:
        return index_strides

    def on_pairs(self) -> "Along":
        return self._replace(table=(*self.table, 2), shape=(*self.shape, 2), windows=())


Lookup: TypeAlias = Rows | Along


class Bags(NamedTuple):
    """Groups of row numbers into a `(size, width)` table.

    With no `offsets_dtype` the index is `(bags, per_bag)`. Otherwise it is flat, and an array of `bags`
    offsets holds each bag's start: from 0, never decreasing, at most the index's length.
    """

    size: int
    width: int
    bags: int
    index_shape: Shape
    index_dtype: DType
    offsets_dtype: DType | None
    mode: Mode
    grouped: bool = False
    """As for `Rows`. The two arrays come between the index and the offsets."""

    @property
    def members(self) -> int:
        """The number of indices."""
        return math.prod(self.index_shape)

    @property
    def lookup(self) -> Rows:
        """The lookup that would gather the rows of all the bags."""
        return Rows(
            (self.size, self.width), (0,), self.index_shape, (self.index_dtype,), self.mode, False, self.grouped
        )

    @property
    def indices(self) -> tuple[Spec, ...]:
        """The index, and the offsets if there are any."""
        index = self.lookup.indices
        return index if self.offsets_dtype is None else (*index, Spec((self.bags,), self.offsets_dtype))


def whole_windows(shape: Shape, axes: Shape) -> tuple[Sliding, ...]:
    """One window over the whole of each of `axes`, even an empty one."""
    return tuple(Sliding(n, 1, n or 1) if axis in axes else Sliding(n, n) for axis, n in enumerate(shape))
