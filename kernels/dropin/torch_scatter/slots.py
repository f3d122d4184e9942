"""torch_scatter's ways to name slots, as the arguments of the ops."""

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from adjoint_kernels.arguments import one_axis
from adjoint_kernels.dropin.torch_scatter.arrays import (
    beside,
    can_fill,
    cast_like,
    check_out,
    functions_of,
    is_tensor,
    stored,
    strides_of,
)
from adjoint_kernels.lazy import loaded
from adjoint_kernels.ops.indexing.packed import PackedIndex
from adjoint_kernels.ops.indexing.slots import read_slots, reduce_slots
from adjoint_kernels.primitives.geometry import Array, Returns, Shape, replaced


def size_for(index: Array) -> int:
    """One more than its largest value, and at least 0."""
    if isinstance(index, PackedIndex):
        return index.size
    return 0 if 0 in index.shape else max(int(index.max()) + 1, 0)


def last_axis(name: str, index: Array, src: Array) -> int:
    """That of an index, as an axis of `src`."""
    dim = len(index.shape) - 1
    return dim if 0 <= dim < src.ndim else one_axis(dim, src.ndim, f"the last axis of {name}")


def with_rank(index: Array, rank: int, dim: int) -> Array:
    """A flat index lies along `dim`, and any index gains trailing axes."""
    index = index[(None,) * dim] if index.ndim == 1 else index
    return index[(..., *[None] * (rank - index.ndim))]


def _narrowed(index: Array, shape: Shape, dim: int) -> Array:
    """What `index` means in an array of `shape`: flat if it changes only along `dim`, and else of that rank.

    An axis along which it is merely expanded gets the length 1, so that whole rows are moved.
    """
    if isinstance(index, PackedIndex) or (index.shape == (shape[dim],) and 0 not in shape):
        return index
    given, index = index, with_rank(index, len(shape), dim)
    if index.ndim > len(shape) or any(n not in (1, wanted) for n, wanted in zip(index.shape, shape, strict=False)):
        raise RuntimeError(f"index has shape {tuple(given.shape)}, which does not broadcast to src's, {tuple(shape)}")
    if 0 in shape:  # nothing moves, and an index that spans every axis is empty too
        return functions_of(index).broadcast_to(index, shape)
    if index.shape[dim] != shape[dim]:
        index = functions_of(index).broadcast_to(index, replaced(index.shape, dim, shape[dim]))
    strides = strides_of(index)
    varying = [axis for axis, n in enumerate(index.shape) if axis == dim or (n > 1 and strides[axis] != 0)]
    other = 0 if len(varying) == 1 else slice(1)
    return index[tuple([slice(None) if axis in varying else other for axis in range(len(shape))])]


class Slots(NamedTuple):
    """Which of `size` slots each of `length` places along `dim` belongs to. `form` is as the ops take it."""

    places: Any
    dim: int
    length: int
    size: int
    form: str = "raise"

    @staticmethod
    def of_index(src: Array, index: Array, out: Array | None, dim: int, size: int | None) -> "Slots":
        dim = dim if type(dim) is int and 0 <= dim < src.ndim else one_axis(dim, src.ndim, "dim")
        places = _narrowed(index, src.shape, dim)
        if out is not None:
            size = out.shape[dim] if out.ndim > dim else 0
            check_out(out, replaced(src.shape, dim, size))
        elif size is None:
            size = size_for(index if 0 in src.shape else places) if src.shape[dim] else 0
        elif is_tensor(size) and not loaded.torch.jit.is_tracing():  # an op remembers no call with a tensor for a size
            size = operator.index(size)
        return Slots(places, dim, src.shape[dim], size)

    @staticmethod
    def of_ranges(indptr: Array, shape: Shape, dim: int) -> "Slots":
        """For an array of `shape`. Where its rows have ranges of their own, each place is told which it lies in."""
        length, size = shape[dim], max(indptr.shape[-1] - 1, 0)
        if 0 in shape or 0 in indptr.shape:  # no value has a range, however many places there are
            nowhere = functions_of(indptr).arange(-1, 0, **beside(indptr))
            return Slots(_narrowed(nowhere, shape, dim), dim, length, size, "drop")
        bounds = _narrowed(indptr, (*shape[:dim], size + 1), dim)
        if bounds.ndim == 1:
            return Slots(bounds, dim, length, size, "ranges")
        return Slots(with_rank(_owners(bounds, length), len(shape), dim), dim, length, size, "drop")

    @staticmethod
    def to_read(src: Array, index: Array) -> "Slots":
        """What `index` names along its own last axis."""
        dim, length = last_axis("index", index, src), index.shape[-1]
        return Slots(_narrowed(index, replaced(src.shape, dim, length), dim), dim, length, src.shape[dim])

    @property
    def overwrites(self) -> bool:
        """Ranges overwrite `out`, where an index takes it for the first term."""
        return self.form != "raise"

    def reduce(
        self,
        src: Array,
        reducer: str,
        fill: float = 0,
        target: Array | None = None,
        returns: Returns = "values",
        dtype: str | None = None,
        out: Any = None,
    ) -> Any:
        places, dim, _, size, form = self
        return reduce_slots(src, places, dim, size, form, reducer, fill, target, returns, dtype, out=out)

    def fold(self, src: Array, reducer: str, out: Array | None, fill: float = 0) -> Array:
        """In `out`, if there is one."""
        target = None if self.overwrites else out
        if can_fill(out, src):
            return self.reduce(src, reducer, fill, target, out=out)
        if reducer == "prod" and is_tensor(target):  # its gradient reads the target
            target = target.clone()  # type: ignore[union-attr]
        return stored(self.reduce(src, reducer, fill, target), out)

    def read(self, src: Array, out: Array | None) -> Array:
        if out is not None:
            check_out(out, replaced(src.shape, self.dim, self.length))
        direct = out if can_fill(out, src) else None
        return stored(read_slots(src, self.places, self.dim, self.length, self.form, out=direct), out)

    def counts(self, src: Array) -> Array:
        """Each slot's number of terms, or 1 for none. It broadcasts against the result."""
        xp = functions_of(src)
        if self.form == "ranges":
            ends = xp.asarray(self.places, **beside(src))
            ends = np.minimum(ends, self.length, dtype=np.int64) if xp is np else ends.clip(None, self.length)
            counts = ends[1:] - ends[:-1]
            counts = np.maximum(counts, 1, out=counts) if xp is np else counts.clip(1)
        else:
            bare = self._replace(dim=0) if len(self.places.shape) == 1 else self
            counts = bare.reduce(xp.ones((), dtype=bool, **beside(src)), "sum", 1, dtype="int64")
        return counts[(..., *[None] * (src.ndim - self.dim - 1))] if counts.ndim == 1 else counts

    def covered(self, src: Array) -> Array:
        """Which places have a slot. It broadcasts against what is read."""
        shape = replaced((1,) * src.ndim if self.places.ndim == 1 else self.places.shape, self.dim, self.size)
        return self.read(functions_of(src).ones(shape, dtype=bool, **beside(src)), None)

    def as_segments(self, src: Array) -> tuple[Any, Any, int]:
        """The `index`, `size` and `axis` of the segment ops. Along other axes, each value keeps its place."""
        index, dim, shape = self.places, self.dim, src.shape
        if len(index.shape) == 1:
            return index, self.size, dim
        varying = [axis for axis, n in enumerate(index.shape) if axis == dim or n != 1 or 0 in shape]
        first, end, xp = varying[0], varying[-1] + 1, functions_of(index)
        index = index[tuple(slice(None) if first <= axis < end else 0 for axis in range(len(shape)))]
        parts = [
            index if axis == dim or 0 in shape else with_rank(xp.arange(shape[axis], **beside(index)), end - axis, 0)
            for axis in range(first, end)
        ]
        return tuple(parts), replaced(shape, dim, self.size)[first:end], first


def _owners(bounds: Array, length: int) -> Array:
    """The range that each of `length` places lies in: -1 before the first, and their number after the last."""
    xp, batch = functions_of(bounds), bounds.shape[:-1]
    rows = math.prod(batch)
    origins = xp.arange(0, rows * length, length, **beside(bounds)).reshape((*batch, 1))
    bounds = cast_like(bounds, origins)
    before = xp.concatenate([bounds[..., :1], bounds[..., :-1]], -1)
    bounds = xp.where(bounds < before, -1, bounds.clip(None, length))  # clipping alone would hide a decrease
    # The rows' ranges in one line, with a range for each end of a row and an empty one between rows.
    edges = xp.concatenate([origins, bounds + origins, origins + length], -1)
    numbers = xp.tile(xp.arange(-1, bounds.shape[-1] + 1, **beside(bounds)), (rows,))[:-1]
    try:
        return read_slots(numbers, edges.reshape(-1), 0, rows * length, "ranges").reshape((*batch, length))
    except IndexError:
        raise IndexError("indptr must not be negative, nor decrease") from None
