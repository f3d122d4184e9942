"""SciPy's arguments in this library's terms. The exception types are SciPy's too."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import array_argument, axes_argument
from adjoint_kernels.dtypes import DType
from adjoint_kernels.primitives.geometry import Array, Shape

_PAD_MODES = {
    "constant": "constant",
    "grid-constant": "constant",
    "nearest": "edge",
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "mirror": "reflect",
    "wrap": "wrap",
    "grid-wrap": "wrap",
}


def image(input: Any, takes_complex: bool = False, name: str = "input") -> Array:
    if type(input) is np.ndarray and input.dtype.char in "?bBhHiIlLqQefd":
        return input
    return array_argument(name, input, "buifc" if takes_complex else "buif")


def is_several(value: Any) -> bool:
    return not isinstance(value, str) and bool(np.iterable(value))


def each_axis(name: str, value: Any, count: int) -> list[Any]:
    values = list(value) if is_several(value) else [value] * count
    if len(values) != count:
        raise RuntimeError(f"{name} has {len(values)} entries, but needs one for each of {count} axes")
    return values


def filtered_axes(axes: Any, rank: int) -> Shape:
    return axes_argument(list(axes) if is_several(axes) else axes, rank, "axes")


def padding_of(size: int, origin: Any) -> tuple[int, int]:
    """An origin of 0 centres the window, and a positive one moves it towards the start of the axis."""
    low = size // 2 + operator.index(origin)
    if not 0 <= low < size:
        raise ValueError(f"origin must be between {-(size // 2)} and {(size - 1) // 2} for {size} taps, not {origin}")
    return low, size - 1 - low


def mirrored(origins: Sequence[Any], sizes: Sequence[int]) -> list[int]:
    """The origins of a window that is flipped."""
    return [-origin - (size + 1) % 2 for origin, size in zip(origins, sizes, strict=False)]


def shaped_window(name: str, shape: Shape, origin: Any, axes: Shape, rank: int) -> dict[str, Any]:
    """The `padding` and `axis` for an array of taps, whose axes SciPy takes in ascending order."""
    if len(shape) != len(axes) or 0 in shape:
        raise RuntimeError(f"{name} has shape {shape}, but needs {len(axes)} axes, none of them empty")
    origins = in_axis_order(each_axis("origin", origin, len(axes)), axes, rank)
    return {"padding": list(map(padding_of, shape, origins)), "axis": tuple(sorted(axes))}


def in_axis_order(values: Sequence[Any], axes: Shape, rank: int) -> Sequence[Any]:
    return values if len(axes) == rank else [value for _, value in sorted(zip(axes, values, strict=True))]


@functools.cache
def limits_of(dtype: DType) -> tuple[int, int]:
    """Of bool or an integer type."""
    return (0, 1) if dtype == dtypes.BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def within_range(cval: Any, dtype: DType) -> Any:
    """The nearest to it that an integer type can hold, so that a value below black does not wrap to white."""
    if dtype.kind not in "biu" or isinstance(cval, complex):
        return cval
    least, most = limits_of(dtype)
    return min(max(cval, least), most)


class Filling(NamedTuple):
    """How an op fills the border of an image of dtype `source`."""

    options: dict[str, Any]
    source: DType
    dtype: DType
    """What the image must first become, so as to hold the constant."""


def filling(source: DType, mode: Any, cval: Any) -> Filling:
    if is_several(mode):
        raise RuntimeError("mode must be one name here: only separable filters take one for each axis")
    if (pad_mode := _PAD_MODES.get(mode.lower() if isinstance(mode, str) else mode)) is None:
        raise RuntimeError(f"mode must be one of {', '.join(map(repr, _PAD_MODES))}, not {mode!r}")
    if pad_mode != "constant":
        return Filling({"pad_mode": pad_mode}, source, source)
    value = complex(cval)
    if value.imag and source.kind != "c":
        raise ValueError(f"cval is the complex number {cval}, but input is real")
    number = cval if type(cval) is int else value if value.imag else value.real
    fits = source.kind not in "biu" or (value.real.is_integer() and within_range(number, source) == number)
    return Filling({"pad_mode": pad_mode, "pad_value": number}, source, source if fits else dtypes.FLOAT64)
