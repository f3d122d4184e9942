"""torch_scatter's ways to name slots, as the arguments of the segment ops."""

import math
from typing import Any, NamedTuple

import numpy as np

import adjoint_kernels as K
from adjoint_kernels import dtypes
from adjoint_kernels.arguments import one_axis
from adjoint_kernels.arrays.kinds import namespace
from adjoint_kernels.lazy import loaded
from adjoint_kernels.primitives.geometry import Array, Shape


def _is_tensor(array: Array) -> bool:
    """Tensors go without the library's own helpers, which `torch.compile` cannot follow."""
    return loaded.torch is not None and isinstance(array, loaded.torch.Tensor)


def functions_of(array: Array) -> Any:
    return loaded.torch if _is_tensor(array) else namespace(array)


def is_floating(array: Array) -> bool:
    return bool(array.is_floating_point()) if _is_tensor(array) else dtypes.is_float(array.dtype)


def is_whole(array: Array) -> bool:
    return not (is_floating(array) or (array.is_complex() if _is_tensor(array) else array.dtype.kind == "c"))


def root(squares: Array) -> Array:
    """The square root, through which 0 passes no gradient."""
    xp = functions_of(squares)
    if xp is np:
        with np.errstate(invalid="ignore"):
            return np.sqrt(squares)
    return xp.where(squares == 0, 0, xp.sqrt(xp.where(squares == 0, 1, squares)))


def floor_mean(sums: Array, counts: Array, first: Array | None) -> Array:
    """PyTorch has no arithmetic for uint64, and NumPy divides it by int64 in float64."""
    sums = cast_like(sums, counts) if _is_tensor(sums) else sums
    return (sums if first is None else sums + cast_like(first, sums)) // cast_like(counts, sums)


def cast_like(array: Array, like: Array) -> Array:
    return (
        array if array.dtype == like.dtype else array.to(like.dtype) if _is_tensor(array) else array.astype(like.dtype)
    )


def shape_of(name: str, array: Array) -> Shape:
    if not hasattr(array, "shape"):
        raise TypeError(f"{name} must be an array, not a {type(array).__name__}")
    return tuple(array.shape)


def check_out(out: Array, shape: Shape) -> None:
    """Arithmetic and assignment would broadcast to any other shape."""
    if shape_of("out", out) != shape:
        raise RuntimeError(f"out has shape {tuple(out.shape)}, but the result has shape {shape}")


def can_fill(out: Array | None, src: Array) -> bool:
    """Whether an op can write straight to `out`. With a gradient to record, it must be assigned to instead."""
    if type(src) is np.ndarray:
        return isinstance(out, np.ndarray) and out.dtype == src.dtype
    if not (_is_tensor(src) and _is_tensor(out)) or loaded.torch.compiler.is_compiling():
        return False
    is_recorded = loaded.torch.is_grad_enabled() and (src.requires_grad or out.requires_grad)  # type: ignore[union-attr]
    return out.dtype == src.dtype and not is_recorded  # type: ignore[union-attr]


def _beside(like: Array) -> dict[str, Any]:
    return {"device": like.device} if _is_tensor(like) else {}


def _numbers(count: int, trailing_axes: int, like: Array) -> Array:
    return functions_of(like).arange(count, **_beside(like)).reshape((count,) + (1,) * trailing_axes)


def _strides(array: Array) -> Any:
    return array.stride() if _is_tensor(array) else getattr(array, "strides", array.shape)


def size_for(index: Array) -> int:
    """One more than its largest value, and at least 0. An axis that is merely expanded is not searched."""
    if 0 in index.shape:
        return 0
    return max(int(index[tuple(slice(None if stride else 1) for stride in _strides(index))].max()) + 1, 0)


def with_rank(index: Array, rank: int, dim: int) -> Array:
    """A flat index lies along `dim`, and any index gains trailing axes."""
    index = index[(None,) * dim] if index.ndim == 1 else index
    return index[(..., *[None] * (rank - index.ndim))]


def _narrowed(index: Array, shape: Shape, dim: int) -> tuple[Any, int]:
    """The index of the segment ops that means what `index` does in an array of `shape`, and its first axis.

    It spans only the axes from the first to the last along which `index` changes, so one that is merely expanded over
    rows moves whole rows. On the others of those axes, each value keeps its place.
    """
    if isinstance(index, K.PackedIndex):
        return index, dim
    given, index = index, with_rank(index, len(shape), dim)
    if index.ndim > len(shape) or any(n not in (1, wanted) for n, wanted in zip(index.shape, shape, strict=False)):
        raise RuntimeError(f"index has shape {tuple(given.shape)}, which does not broadcast to src's, {tuple(shape)}")
    if 0 in shape and len(shape) > 1:  # nothing moves, and an index that spans every axis is empty too
        return (functions_of(index).broadcast_to(index, shape),) * len(shape), 0
    strides = _strides(index)
    varying = [axis for axis, n in enumerate(index.shape) if axis == dim or (n > 1 and strides[axis] != 0)]
    first, end = varying[0], varying[-1] + 1
    index = index[tuple(slice(None) if first <= axis < end else 0 for axis in range(len(shape)))]
    index = functions_of(index).broadcast_to(index, shape[first:end])
    parts = tuple(index if axis == dim else _numbers(shape[axis], end - axis - 1, index) for axis in range(first, end))
    return parts if len(parts) > 1 else index, first


class Slots(NamedTuple):
    """Where the values of `src` go: along `dim`, by `parts`, an index of the segment ops that starts at `axis`."""

    src: Array
    dim: int
    parts: Any
    axis: int
    sizes: Shape
    mode: str

    @staticmethod
    def of(src: Array, index: Array, dim: int, out: Array | None, size: int | None, mode: str = "raise") -> "Slots":
        if not (hasattr(src, "shape") and hasattr(index, "shape")):
            raise TypeError(f"src and index must be arrays, not a {type(src).__name__} and a {type(index).__name__}")
        dim = one_axis(dim, src.ndim, "dim")
        parts, axis = _narrowed(index, src.shape, dim)
        count = len(parts) if isinstance(parts, tuple) else 1
        if out is not None:
            size = out.shape[dim] if len(shape_of("out", out)) > dim else 0
            check_out(out, (*src.shape[:dim], size, *src.shape[dim + 1 :]))
        elif size is None and isinstance(index, K.PackedIndex):
            size = index.size
        elif size is None:
            size = size_for(index) if src.shape[dim] else 0
        sizes = tuple(size if each == dim else src.shape[each] for each in range(axis, axis + count))
        return Slots(src, dim, parts, axis, sizes, mode)

    @staticmethod
    def of_ranges(src: Array, indptr: Array) -> "Slots":
        dim = one_axis(len(shape_of("indptr", indptr)) - 1, len(shape_of("src", src)), "the last axis of indptr")
        owners = Slots.owners(src, indptr, src.shape[dim])
        return Slots.of(src, owners, dim, None, max(indptr.shape[-1] - 1, 0), "drop")

    @staticmethod
    def owners(src: Array, indptr: Array, length: int) -> Array:
        """The range that each of `length` places lies in: -1 before the first, and their number after the last."""
        if 0 in shape_of("src", src) or 0 in indptr.shape:  # no value has a range, however many places there are
            return functions_of(indptr).broadcast_to(_numbers(1, 0, indptr) - 1, (*indptr.shape[:-1], length))
        xp, ends = functions_of(indptr), indptr.clip(None, length)
        # A fall becomes an index that the kernel refuses, since a traced array cannot be tested here.
        ends = xp.concatenate([ends[..., :1], xp.where(ends[..., 1:] < ends[..., :-1], length + 1, ends[..., 1:])], -1)
        try:
            marks = Slots.of(indptr, ends, -1, None, length + 1).counts()
        except IndexError:
            raise IndexError("indptr must not be negative, nor decrease") from None
        return marks[..., :length].cumsum(-1) - 1

    @staticmethod
    def read(src: Array, index: Array, mode: str, out: Array | None = None) -> Array:
        """What `index` names along its own last axis."""
        dim = one_axis(len(shape_of("index", index)) - 1, len(shape_of("src", src)), "the last axis of index")
        shape = (*src.shape[:dim], index.shape[-1], *src.shape[dim + 1 :])
        parts, axis = _narrowed(index, shape, dim)
        if out is not None:
            check_out(out, shape)
        return K.gather(src, parts, axis=axis, mode=mode, out=out)

    def reduce(self, reducer: str, **options: Any) -> Array:
        return K.segment_reduce(self.src, self.parts, self.sizes, reducer, axis=self.axis, mode=self.mode, **options)

    def fold_into(self, out: Array, reducer: str) -> Array:
        """In place, at a cost that does not depend on the size of `out`."""
        return K.scatter_reduce(out, self.parts, self.src, reducer, axis=self.axis, mode=self.mode, out=out)

    def counts(self) -> Array:
        """It broadcasts against the result."""
        one = functions_of(self.src).ones((), dtype=bool, **_beside(self.src))
        counts = K.segment_sum(one, self.parts, self.sizes, mode=self.mode)
        return counts[(*[None] * self.axis, ..., *[None] * (self.src.ndim - self.axis - len(self.sizes)))]

    def places(self, extreme: str) -> Array:
        """Of each slot's minimum or maximum along `dim`, or the length of that axis where it has none."""
        length = self.src.shape[self.dim]
        positions, inner = self.reduce(f"arg{extreme}"), self.src.shape[self.dim + 1 : self.axis + len(self.sizes)]
        places = positions if len(self.sizes) == 1 else positions // max(math.prod(inner), 1) % max(length, 1)
        return functions_of(places).where(positions < 0, length, places)
