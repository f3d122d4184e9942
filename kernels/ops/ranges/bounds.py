"""`Ranges`, which are checked once, and their pickle."""

import zlib
from collections.abc import Iterable
from typing import Any, NoReturn, TypeAlias

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import LARGEST, index_operand, on_host
from adjoint_kernels.lazy import import_module, loaded
from adjoint_kernels.primitives.geometry import Array

PICKLE_VERSION = 1
_JAX_ADAPTER = "adjoint_kernels.adapters.jax"  # which lets ranges be an argument of a jitted function

Extent: TypeAlias = tuple[int, bool]  # the last end, and whether the axis must be just so long


class Ranges:
    """An immutable list of ranges along an axis, for `reduce_ranges`: range i is from `starts[i]` up to `ends[i]`.

    Neither the starts nor the ends may decrease, and no start may be negative or above its end. It can be pickled.

    >>> reduce_ranges([1, 2, 3, 4], "sum", Ranges([0, 1, 1], [2, 2, 4]))
    array([3, 2, 9])
    """

    __slots__ = ("_call_parts",)
    _call_parts: tuple[Array, Array | None, Array | None, int, bool]  # the arrays of a `Bounds`, then an `Extent`

    def __init__(self, starts: Array, ends: Array) -> None:
        starts, ends = (
            on_host(name, index_operand(name, each).array) for name, each in (("starts", starts), ("ends", ends))
        )
        if starts.ndim != 1 or starts.shape != ends.shape:
            raise ValueError(
                f"starts has shape {starts.shape} and ends has {ends.shape}, "
                "but both must be flat, with one entry for each range"
            )
        _check(starts, ends)
        end = int(ends[-1]) if len(ends) else 0
        dtype = dtypes.for_index(max(end, len(ends)))
        _fill(self, starts.astype(dtype), ends.astype(dtype), None, end, False)

    @property
    def starts(self) -> Array:
        """A copy, as int64. Where there is an `order`, the bounds are places in it."""
        return on_host("starts", self._call_parts[0]).astype(np.int64)

    @property
    def ends(self) -> Array:
        ends = self._call_parts[1]
        return np.arange(1, len(self) + 1, dtype=np.int64) if ends is None else on_host("ends", ends).astype(np.int64)

    @property
    def order(self) -> Array | None:
        """The rows by group, or None if they stand so already. Range k is then that of row `order[k]`."""
        order = self._call_parts[2]
        return None if order is None else on_host("order", order).astype(np.int64)

    def __len__(self) -> int:
        length: int = self._call_parts[0].shape[0]
        return length

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise TypeError("ranges are no array; their starts and their ends are")

    def __repr__(self) -> str:
        return f"<{len(self)} Ranges up to {self._call_parts[3]}>"

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("ranges are immutable")

    def __copy__(self) -> "Ranges":
        return self

    def __deepcopy__(self, memo: object) -> "Ranges":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        arrays, (end, is_exact) = flattened(self)
        stored = dtypes.for_index(max(end, len(self))).newbyteorder("<")
        data = [None if each is None else on_host("ranges", each).astype(stored).tobytes() for each in arrays]
        state = {"version": PICKLE_VERSION, "count": len(self), "end": end, "exact": is_exact, "arrays": data}
        return restore, ({**state, "checksum": _checksum(len(self), end, is_exact, data)},)


def _check(starts: Array, ends: Array) -> None:
    for name, bounds in (("starts", starts), ("ends", ends)):
        falls = bounds[1:] < bounds[:-1]
        if falls.any():
            at = int(falls.argmax()) + 1
            raise ValueError(f"{name}[{at}] is {bounds[at]}, after {bounds[at - 1]}, but {name} must never decrease")
    above = starts > ends
    if above.any():
        at = int(above.argmax())
        raise ValueError(f"starts[{at}] is {starts[at]}, but must not be above its end, which is {ends[at]}")
    if len(starts) and starts[0] < 0:
        raise ValueError(f"starts[0] is {starts[0]}, but must not be negative")
    if len(ends) and ends[-1] > LARGEST:
        raise ValueError(f"ends[{len(ends) - 1}] is {ends[-1]}, which overflows 64 bits")


def _fill(ranges: Ranges, *parts: Any) -> None:
    if hasattr(loaded, "jax") and not hasattr(loaded, _JAX_ADAPTER):
        import_module(_JAX_ADAPTER)
    object.__setattr__(ranges, "_call_parts", parts)


def of_parts(starts: Array, ends: Array | None, order: Array | None, end: int, is_exact: bool) -> Ranges:
    """From arrays that are right, and that nothing else holds."""
    ranges = object.__new__(Ranges)
    _fill(ranges, starts, ends, order, end, is_exact)
    return ranges


def flattened(ranges: Ranges) -> tuple[list[Array | None], Extent]:
    """Its arrays and the rest, for the frameworks that take an argument apart to trace it."""
    *arrays, end, is_exact = ranges._call_parts
    return arrays, (end, is_exact)


def unflattened(arrays: Iterable[Array | None], extent: Extent) -> Ranges:
    starts, ends, order = arrays
    return of_parts(starts, ends, order, *extent)


def restore(state: Any) -> Ranges:
    """Load a pickle. Pickles hold this function's name and module, so it stays where it is."""
    version = state.get("version") if isinstance(state, dict) else None
    if version != PICKLE_VERSION:
        raise ValueError(f"this pickle of ranges has version {version!r}, but must have {PICKLE_VERSION}")
    match state:
        case {
            "count": int(count),
            "end": int(end),
            "exact": bool(is_exact),
            "arrays": [bytes(), bytes() | None, bytes() | None] as data,
            "checksum": checksum,
        }:
            if checksum == _checksum(count, end, is_exact, data):
                dtype = dtypes.for_index(max(end, count))
                arrays = (
                    None if each is None else np.frombuffer(each, dtype.newbyteorder("<")).astype(dtype)
                    for each in data
                )
                return unflattened(arrays, (end, is_exact))
    raise ValueError("this pickle of ranges is damaged: its contents are incomplete or fail their checksum")


def _checksum(count: int, end: int, is_exact: bool, data: Iterable[bytes | None]) -> int:
    checksum = zlib.crc32(f"{count} {end} {is_exact}".encode())
    for each in data:
        checksum = zlib.crc32(b"none" if each is None else each, checksum)
    return checksum
