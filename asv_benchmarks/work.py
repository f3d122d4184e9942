"""The kinds of work that are measured: each one's operands, and the call that does it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

import adjoint_kernels

Array = NDArray[Any]
Arrays = tuple[Array, ...]
Shape = tuple[int, ...]
Random = np.random.Generator


def public(name: str) -> Any:
    """The library's function of that name. asv skips a benchmark whose setup raises NotImplementedError."""
    if not hasattr(adjoint_kernels, name):
        raise NotImplementedError(f"this commit has no {name}")
    return getattr(adjoint_kernels, name)


def as_tuple(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def draw_ids(random: Random, shape: Shape, size: int, zipf: bool = False) -> Array:
    """Ids below `size`: equally likely, or as uneven as words and clicks are (Zipf's law)."""
    if not zipf:
        return random.integers(size, size=shape)
    cumulative = np.cumsum(1 / np.arange(1, size + 1))
    ranks: Array = cumulative.searchsorted(random.random(shape) * cumulative[-1])
    return random.permutation(size)[ranks]


@dataclass(frozen=True)
class Work(ABC):
    """The first axis of `shape` sets the amount of work. With `gradient`, it is the forward and the backward pass."""

    shape: Shape
    _: KW_ONLY
    dtype: str = "float32"
    gradient: bool = False

    @abstractmethod
    def call(self, *operands: Array) -> partial[Any]:
        """The forward pass."""

    def operands(self, random: Random) -> Arrays:
        return (self.values(random, self.shape),)

    def values(self, random: Random, shape: Shape) -> Array:
        """Drawn in place where NumPy can, so that peak memory shows the kernel and not this."""
        if self.dtype == "uint8":
            return random.integers(256, size=shape, dtype=np.uint8)
        values = random.random(shape, np.float64 if self.dtype == "float64" else np.float32)
        values -= 0.5
        return values.astype(self.dtype, copy=False)

    def bytes_read(self, *operands: Array) -> int:
        return sum(operand.nbytes for operand in operands)

    @property
    def exact(self) -> bool:
        """Whether every right answer has the same bits: the work selects, and never rounds."""
        return not self.gradient and getattr(self, "reducer", None) == "max"

    def describe(self) -> str:
        """The kind and shape, then every setting that is not at its default."""
        words = [f"{type(self).__name__} {self.shape}"]
        for field in sorted(fields(self)[1:], key=lambda field: field.kw_only is True):
            name, value = field.name.replace("_", " "), getattr(self, field.name)
            if value != field.default:
                words.append(name if value is True else value if isinstance(value, str) else f"{name} {value}")
        return ", ".join(words)

    def scaled(self, factor: float) -> Self:
        return replace(self, shape=(max(1, round(self.shape[0] * factor)), *self.shape[1:]))


class Job:
    """Work with its operands drawn. `run()` gives the results, followed by the gradients if the work has any."""

    def __init__(self, work: Work, to_device: Callable[[Array], Any] = np.asarray) -> None:
        random = np.random.default_rng(0)
        self.work = work
        self.operands: Arrays = tuple(map(to_device, work.operands(random)))
        self.forward = work.call(*self.operands)
        self.run: Callable[[], Any] = self.forward
        if work.gradient:
            self.cotangent: Array = to_device(work.values(random, as_tuple(self.forward())[0].shape))
            self.linearize = partial(public("vjp"), self.forward.func, *self.forward.args, **self.forward.keywords)
            self.run = self.both_passes

    def both_passes(self) -> tuple[Any, ...]:
        result, pullback = self.linearize()
        return (*as_tuple(result), *pullback(self.cotangent))

    def bytes_moved(self) -> int:
        """The least traffic that the work allows: each operand read once, and each result written once."""
        written = sum(result.nbytes for result in as_tuple(self.run()))
        return self.work.bytes_read(*self.operands) + (self.cotangent.nbytes if self.work.gradient else 0) + written


@dataclass(frozen=True)
class Moving(Work):
    """A window that slides down the first axis, without padding."""

    reducer: str
    length: int

    def call(self, *operands: Array) -> partial[Any]:
        return partial(public("reduce_window"), *operands, self.reducer, self.length, axis=0)

    def scaled(self, factor: float) -> Self:
        return super().scaled(max(factor, self.length / self.shape[0]))


@dataclass(frozen=True)
class Rolling(Work):
    """A trailing window down the first axis of a series with gaps, which needs half of its values."""

    reducer: str
    length: int

    def operands(self, random: Random) -> Arrays:
        values = self.values(random, self.shape)
        values.flat[::19] = np.nan
        return (values,)

    def call(self, *operands: Array) -> partial[Any]:
        public("scan" if self.reducer == "rank" else "Quantile")  # which came with the reducer
        options = {"padding": "causal", "axis": 0, "min_count": self.length // 2}
        return partial(public("reduce_window"), *operands, self.reducer, self.length, **options)


@dataclass(frozen=True)
class Bordered(Work):
    """A centred window over every axis, with the edge repeated. It is a box or a disk."""

    reducer: str
    side: int
    is_disk: bool = False

    @property
    def mask(self) -> Array:
        steps = np.indices((self.side,) * len(self.shape)) - self.side // 2
        mask: Array = ((steps**2).sum(0) <= (self.side // 2) ** 2) | (not self.is_disk)
        return mask

    def call(self, *operands: Array) -> partial[Any]:
        window, options = public("Footprint")(self.mask), {"padding": "same", "pad_mode": "edge", "dtype": self.dtype}
        return partial(public("reduce_window"), *operands, self.reducer, window, **options)


@dataclass(frozen=True)
class Blur(Work):
    """A Gaussian along every axis, with the edge repeated."""

    side: int

    @property
    def bell(self) -> Array:
        return np.exp(-(np.linspace(-2, 2, self.side) ** 2)).astype(self.dtype)

    def call(self, *operands: Array) -> partial[Any]:
        return partial(public("correlate"), *operands, (self.bell,) * len(self.shape), padding="same", pad_mode="edge")


@dataclass(frozen=True)
class Depthwise(Work):
    """A convolution of each channel of a batch of images with weights of its own."""

    side: int
    stride: int = 1

    def operands(self, random: Random) -> Arrays:
        return self.values(random, self.shape), self.values(random, (1, self.shape[1], self.side, self.side))

    def call(self, *operands: Array) -> partial[Any]:
        return partial(public("correlate"), *operands, self.stride, self.side // 2, axis=(2, 3))


@dataclass(frozen=True)
class Filter(Work):
    """A centred window of odd sizes, with a result for every element."""

    reducer: str
    window: Shape

    def call(self, *operands: Array) -> partial[Any]:
        return partial(public("reduce_window"), *operands, self.reducer, self.window, padding="same")


@dataclass(frozen=True)
class Blocks(Work):
    """The mean of each square of an image, whose sizes are multiples of `side`."""

    side: int

    def call(self, *operands: Array) -> partial[Any]:
        return partial(public("reduce_window"), *operands, "mean", (self.side,) * 2, self.side)


@dataclass(frozen=True)
class Stencil(Work):
    """A 3 x 3 sum over channels-last images, padded by one tap, or the transpose of that sum."""

    stride: int = 1
    base_dilation: int = 1
    window_dilation: int = 1
    transposed: bool = False

    def geometry(self) -> dict[str, Any]:
        """The arguments, in the order that `jax.lax.reduce_window` shares with us."""
        edge = (self.window_dilation, self.window_dilation)
        return {
            "window": (1, 3, 3, 1),
            "strides": (1, self.stride, self.stride, 1),
            "padding": ((0, 0), edge, edge, (0, 0)),
            "base_dilation": (1, self.base_dilation, self.base_dilation, 1),
            "window_dilation": (1, self.window_dilation, self.window_dilation, 1),
        }

    def operands(self, random: Random) -> Arrays:
        batch, *plane, channels = self.shape
        summed = (batch, *((n - 1) * self.base_dilation // self.stride + 1 for n in plane), channels)
        return (self.values(random, summed if self.transposed else self.shape),)

    def call(self, *operands: Array) -> partial[Any]:
        if self.transposed:
            return partial(public("reduce_window_transpose"), *operands, self.shape, **self.geometry())
        return partial(public("reduce_window"), *operands, "sum", **self.geometry())


@dataclass(frozen=True)
class Pool(Work):
    """`reducer` is "max" or "avg". The input of a pool with indices has been through a ReLU, so it is full of ties."""

    reducer: str
    size: int
    stride: int
    padding: int = 0
    indices: bool = False
    channels_last: bool = False

    @property
    def rank(self) -> int:
        return len(self.shape) - 2

    def operands(self, random: Random) -> Arrays:
        x = self.values(random, self.shape)
        return (np.maximum(x, 0, out=x) if self.indices else x,)

    def call(self, *operands: Array) -> partial[Any]:
        op = public("max_pool_with_indices" if self.indices else f"{self.reducer}_pool")
        return partial(op, *operands, self.size, self.stride, self.padding, channels_last=self.channels_last)


@dataclass(frozen=True)
class SegmentSum(Work):
    """Rows of `shape` added into `size` segments."""

    size: int
    zipf: bool = False

    def operands(self, random: Random) -> Arrays:
        return self.values(random, self.shape), draw_ids(random, self.shape[:1], self.size, self.zipf)

    def call(self, *operands: Array) -> partial[Any]:
        return partial(public("segment_sum"), *operands, self.size)


@dataclass(frozen=True)
class ScatterMax(Work):
    """Rows of `shape` into a target of `size` rows."""

    size: int
    reducer = "max"

    def operands(self, random: Random) -> Arrays:
        target = self.values(random, (self.size, *self.shape[1:]))
        return target, draw_ids(random, self.shape[:1], self.size), self.values(random, self.shape)

    def call(self, *operands: Array) -> partial[Any]:
        return partial(public("scatter_reduce"), *operands, self.reducer)


@dataclass(frozen=True)
class ScatterPoints(Work):
    """Numbers added into a grid, by one index array for each of its axes."""

    grid: Shape

    def operands(self, random: Random) -> Arrays:
        coordinates = (draw_ids(random, self.shape, size) for size in self.grid)
        return self.values(random, self.grid), self.values(random, self.shape), *coordinates

    def call(self, *operands: Array) -> partial[Any]:
        target, updates, *coordinates = operands
        return partial(public("scatter_add"), target, tuple(coordinates), updates)


@dataclass(frozen=True)
class Lookup(Work):
    """An index of `shape` into the rows of a table."""

    table: tuple[int, int]
    zipf: bool = False

    def operands(self, random: Random) -> Arrays:
        return self.values(random, self.table), draw_ids(random, self.shape, self.table[0], self.zipf)

    def bytes_read(self, *operands: Array) -> int:
        table, index = operands
        return int(index.nbytes + len(np.unique(index)) * table[0].nbytes)


class Gather(Lookup):
    @property
    def exact(self) -> bool:
        return not self.gradient

    def call(self, *operands: Array) -> partial[Any]:
        return partial(public("gather"), *operands)


class Bag(Lookup):
    def call(self, *operands: Array) -> partial[Any]:
        return partial(public("embedding_bag"), *operands)


@dataclass(frozen=True)
class Linear(Work):
    """A layer with a bias. With `packed`, every contender may prepare the weights before the clock starts."""

    outputs: int
    packed: bool = False

    @property
    def flops(self) -> int:
        return (6 if self.gradient else 2) * self.shape[0] * self.shape[1] * self.outputs

    def operands(self, random: Random) -> Arrays:
        shapes = self.shape, (self.outputs, self.shape[1]), (self.outputs,)
        return tuple(self.values(random, shape) for shape in shapes)

    def call(self, *operands: Array) -> partial[Any]:
        x, weights, bias = operands
        return partial(public("fully_connected"), x, public("pack_weights")(weights) if self.packed else weights, bias)


@dataclass(frozen=True)
class Summary(Work):
    """Any reducer down the first axis. One that passes over NaN is given gaps."""

    reducer: str

    def operands(self, random: Random) -> Arrays:
        values = self.values(random, self.shape)
        if self.reducer.startswith("nan"):
            values.flat[::19] = np.nan
        return (values,)

    def call(self, *operands: Array) -> partial[Any]:
        return partial(public("reduce"), *operands, self.reducer, 0)


@dataclass(frozen=True)
class AxisSum(Work):
    """`reducer` is "sum" or "mean"."""

    reducer: str
    axes: Shape

    def call(self, *operands: Array) -> partial[Any]:
        return partial(public(self.reducer), *operands, self.axes)
