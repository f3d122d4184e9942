"""An index that is checked and grouped once, and its pickle."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from adjoint_kernels.arguments import LARGEST, Operand, choice, index_operand, on_host
from adjoint_kernels.arrays.derived import mark_immutable
from adjoint_kernels.arrays.indices import check_range, resolve_index
from adjoint_kernels.arrays.kinds import cast, namespace
from adjoint_kernels.dtypes import INT64, DType, for_index
from adjoint_kernels.lazy import import_module, loaded
from adjoint_kernels.primitives import Primitive
from adjoint_kernels.primitives.geometry import Array, Mode, Spec

PICKLE_VERSION = 1
_MODES = ("raise", "wrap", "clip", "drop")


def mode_argument(value: Any) -> Mode:
    mode: Mode = choice("mode", value, _MODES)
    return mode


class PackedIndex:
    """What `pack_index` returns: an immutable flat index, with its positions grouped by slot.

    >>> packed = pack_index([2, 0, 7], 3, mode="drop")
    >>> packed, packed.unpack()
    (PackedIndex(length=3, size=3), array([ 2,  0, -1]))
    """

    __slots__ = ("_call_parts",)
    _call_parts: tuple[Array, Array, Array, bool]  # the arrays of a grouped `Rows`, and whether any may be dropped

    def __init__(self, index: Array, order: Array, starts: Array, drops: bool) -> None:
        object.__setattr__(self, "_call_parts", (index, order, starts, drops))

    @property
    def shape(self) -> tuple[int]:
        return (self._call_parts[0].shape[0],)  # `len` would fix a compiler's symbolic size

    @property
    def size(self) -> int:
        """The number of slots that it was packed for."""
        size: int = self._call_parts[2].shape[0] - 1
        return size

    def unpack(self) -> Array:
        """The index as a new array, with its mode applied and -1 where it is dropped."""
        return cast(self._call_parts[0], INT64) + 0

    def __len__(self) -> int:
        length: int = self._call_parts[0].shape[0]
        return length

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise TypeError("a packed index is no array; its unpack() gives one")

    def __repr__(self) -> str:
        return f"PackedIndex(length={len(self)}, size={self.size})"

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a packed index is immutable")

    def __copy__(self) -> "PackedIndex":
        return self

    def __deepcopy__(self, memo: object) -> "PackedIndex":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        index, _, _, drops = self._call_parts
        data = on_host("index", index).astype(f"<i{_dtype_for(len(self), self.size).itemsize}").tobytes()
        state = {"version": PICKLE_VERSION, "length": len(self), "size": self.size, "drops": drops, "data": data}
        return restore, ({**state, "checksum": _checksum(len(self), self.size, drops, data)},)


@dataclass(frozen=True)
class Grouping:
    """The operation that gives the three arrays of a grouped `Rows`."""

    index: Spec
    size: int
    mode: Mode

    algorithm = "sort by slot"

    @property
    def operands(self) -> tuple[Spec, ...]:
        return (self.index,)

    @property
    def results(self) -> tuple[Spec, ...]:
        index = Spec(self.index.shape, _dtype_for(self.index.shape[0], self.size))
        return index, index, Spec((self.size + 1,), index.dtype)

    @property
    def primitives(self) -> tuple[Primitive, ...]:
        return ()

    def run(self, *operands: Array) -> tuple[Array, ...]:
        xp, size, dtype = namespace(operands[0]), self.size, self.results[0].dtype
        check_range("index", index := operands[0].copy(), size, self.mode)
        index = resolve_index(index, size, self.mode)
        order, slots = sorted_stably(xp.where(index < 0, size, index), size + 1)
        index, order = index.astype(dtype), order.astype(dtype)
        if xp is np:
            mark_immutable(index)
            mark_immutable(order)
        return index, order, xp.searchsorted(slots, xp.arange(size + 1)).astype(dtype)


def sorted_stably(slots: Array, size: int) -> tuple[Array, Array]:
    """The order that sorts a flat int64 array whose values are below `size`, and the array in that order."""
    xp, bits = namespace(slots), len(slots).bit_length()
    if size << bits > LARGEST:
        order = xp.argsort(slots, kind="stable")
        return order, slots[order]
    keys = xp.sort(slots << bits | xp.arange(len(slots)))  # several times as fast as argsort
    return keys & (2**bits - 1), keys >> bits


def _dtype_for(length: int, size: int) -> DType:
    return for_index(max(length, size))


def packed_operands(name: str, packed: PackedIndex) -> tuple[Operand, ...]:
    arrays = zip((name, f"{name}'s order", f"{name}'s starts"), packed._call_parts, strict=False)
    return tuple(index_operand(*each) for each in arrays)


def flattened(packed: PackedIndex) -> tuple[list[Array], bool]:
    """Its arrays and the rest, for the frameworks that take an argument apart to trace it."""
    *arrays, drops = packed._call_parts
    return arrays, drops


def unflattened(arrays: Iterable[Array], drops: bool) -> PackedIndex:
    index, order, starts = arrays
    return PackedIndex(index, order, starts, drops)


def made_of(arrays: Sequence[Array], drops: bool) -> PackedIndex:
    if hasattr(loaded, "jax") and type(arrays[0]) is np.ndarray:
        import_module("adjoint_kernels.adapters.jax")  # which lets it be an argument of a jitted function
    return unflattened(arrays, drops)


def packed_mode(packed: PackedIndex) -> Mode:
    return "drop" if packed._call_parts[-1] else "raise"


def check_size(name: str, packed: PackedIndex, size: int) -> None:
    if packed.size != size:
        raise ValueError(f"{name} was packed for size {packed.size}, but is used here for size {size}")


def restore(state: Any) -> PackedIndex:
    """Load a pickle, as NumPy arrays. Pickles hold this function's name and module, so it stays where it is."""
    version = state.get("version") if isinstance(state, dict) else None
    if version != PICKLE_VERSION:
        raise ValueError(f"this pickle of a packed index has version {version!r}, but must have {PICKLE_VERSION}")
    match state:
        case {
            "length": int(length),
            "size": int(size),
            "drops": bool(drops),
            "data": bytes(data),
            "checksum": checksum,
        }:
            item = _dtype_for(length, size).itemsize
            if checksum == _checksum(length, size, drops, data) and len(data) == length * item:
                index = np.frombuffer(data, f"<i{item}")
                grouping = Grouping(Spec(index.shape, index.dtype), size, "drop" if drops else "raise")
                return made_of(grouping.run(index), drops)
    raise ValueError("this pickle of a packed index is damaged: its contents are incomplete or fail their checksum")


def _checksum(length: int, size: int, drops: bool, data: bytes) -> int:
    return zlib.crc32(data, zlib.crc32(f"{length} {size} {drops}".encode()))
