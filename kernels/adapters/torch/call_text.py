"""A call of a public op as JSON. It holds only public names, so a stored program outlives the library's internals.

    {"version": 2, "op": "max_pool", "args": [{"tensor": 0}, 2], "kwargs": {"ceil_mode": true}}

A defined op has `{"define": [statement, *names]}` for its name. Any value that JSON lacks is an object with one key.
"""

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

import adjoint_kernels
from adjoint_kernels.adapters.torch_compile import number_of, objects
from adjoint_kernels.arguments import dtype_argument
from adjoint_kernels.arrays.conversion import to_numpy
from adjoint_kernels.arrays.kinds import constant
from adjoint_kernels.dropin.ndimage.regions import reduce_by_label
from adjoint_kernels.dropin.ndimage.splines import spline_at_points
from adjoint_kernels.ops.indexing.packed import PackedIndex
from adjoint_kernels.ops.indexing.packing import group_index
from adjoint_kernels.ops.indexing.slots import read_slots, reduce_slots
from adjoint_kernels.ops.packing import PackedWeights
from adjoint_kernels.ops.ranges.bounds import Ranges, of_parts
from adjoint_kernels.ops.reducer import Reducer
from adjoint_kernels.ops.statistics import Quantile
from adjoint_kernels.ops.windows.correlation import correlate_as_filter
from adjoint_kernels.ops.windows.floods import flood
from adjoint_kernels.ops.windows.footprint import Footprint
from adjoint_kernels.ops.windows.reductions import mean_as_filter
from adjoint_kernels.primitives.geometry import unpacked_bits
from adjoint_kernels.primitives.heights import Heights

VERSION = 2  # version 1 has no ranges, heights or several quantiles

_define = functools.lru_cache(maxsize=256)(adjoint_kernels.define)
# The ops that are not public, by the names that nodes have for them. `pack_index` gives a packed index's arrays.
_INNER_OPS = {"pack_index": group_index} | {
    each.__name__: each
    for each in (
        correlate_as_filter,
        flood,
        mean_as_filter,
        read_slots,
        reduce_by_label,
        reduce_slots,
        spline_at_points,
    )
}


@functools.lru_cache(maxsize=256)
def _footprint(shape: tuple[int, ...], bits: str, digits: str = "", dtype: str = "") -> Footprint:
    mask = unpacked_bits(bits, shape)
    if not digits:
        return Footprint(mask)
    heights = np.zeros(shape, dtype_argument(dtype))
    heights[mask] = Heights(digits, heights.dtype).values
    return Footprint(mask, heights)


def name_of(function: Any) -> Any:
    """None for an op that is not the library's own."""
    if defined := getattr(function.__wrapped__, "__self__", None):
        return {"define": [defined.statement.text, *defined.names]}
    name = "pack_index" if function is group_index else function.__name__
    return name if _op_named(name) is function else None


def _op_named(name: str) -> Any:
    return _INNER_OPS.get(name) or getattr(adjoint_kernels, name, None)


def to_text(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[str, list[Tensor], list[Any]]:
    """With the tensors and the symbolic sizes that the text refers to by number."""
    tensors: list[Any] = []
    sizes: list[Any] = []

    def numbered(key: str, values: list[Any], value: Any) -> dict[str, int]:
        values.append(value)
        return {key: len(values) - 1}

    def encoded(value: Any) -> Any:
        match value:
            case np.generic():
                return {"number": [value.dtype.name, encoded(value.item())]}
            case None | int() | float() | str():
                return value
            case complex():
                return {"complex": [value.real, value.imag]}
            case torch.SymInt():
                return numbered("size", sizes, value)
            case torch.SymFloat() | torch.SymBool():
                return float(value) if isinstance(value, torch.SymFloat) else bool(value)
            case np.dtype() | torch.dtype() | type():
                return dtype_argument(value, "buifc").name
            case Reducer(combine, identity, pullback):  # its functions live only in this process
                return {"reducer": [number_of(combine), encoded(identity), number_of(pullback)]}
            case Footprint():
                heights = [value.tap_heights.digits, value.tap_heights.dtype.name] if value.tap_heights else []
                return {"footprint": [list(value.shape), value.bits, *heights]}
            case Quantile():
                return {"quantile": list(value._call_parts)}
            case PackedWeights():
                return {"packed": list(map(encoded, value._call_parts))}
            case PackedIndex():
                return {"packed_index": list(map(encoded, value._call_parts))}
            case Ranges():
                return {"ranges": list(map(encoded, value._call_parts))}
            case tuple():
                return {"tuple": list(map(encoded, value))}
            case list() | range():
                return list(map(encoded, value))
        return numbered("tensor", tensors, value if isinstance(value, Tensor) else to_numpy("an argument", value))

    node = {"version": VERSION, "op": name_of(function), "args": list(map(encoded, args))}
    node["kwargs"] = {name: encoded(value) for name, value in kwargs.items()}
    like = next(x for x in tensors if isinstance(x, Tensor))
    return json.dumps(node), [x if isinstance(x, Tensor) else constant(x, like) for x in tensors], sizes


@functools.lru_cache(maxsize=1024)
def _parsed(text: str) -> tuple[Any, list[Any], dict[str, Any]]:
    node = json.loads(text)
    if node["version"] not in (1, VERSION):
        raise ValueError(f"this program has calls of version {node['version']!r}; upgrade adjoint-kernels to run it")
    name = node["op"]
    function = _define(*name["define"]) if isinstance(name, dict) else _op_named(name)
    if not hasattr(function, "calls"):
        raise ValueError(f"this program calls {name!r}, which is not an op; upgrade adjoint-kernels to run it")
    return function, node["args"], node["kwargs"]


def from_text(text: str, tensors: Sequence[Any], sizes: Sequence[int]) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    def decoded(value: Any) -> Any:
        match value:
            case {"tensor": number}:
                return tensors[number]
            case list():
                return list(map(decoded, value))
            case {"tuple": items}:
                return tuple(map(decoded, items))
            case {"size": number}:
                return sizes[number]
            case {"number": [dtype, number]}:
                return dtype_argument(dtype, "buifc").type(decoded(number))
            case {"complex": parts}:
                return complex(*parts)
            case {"footprint": [shape, *parts]}:
                return _footprint(tuple(shape), *parts)
            case {"quantile": parts}:
                return Quantile(*parts)
            case {"packed": parts}:
                return PackedWeights(*map(decoded, parts))
            case {"packed_index": parts}:
                return PackedIndex(*map(decoded, parts))
            case {"ranges": parts}:
                return of_parts(*map(decoded, parts))
            case {"reducer": [combine, identity, pullback]}:
                return Reducer(objects[combine], decoded(identity), objects[pullback])
        return value

    function, args, kwargs = _parsed(text)
    return function, tuple(map(decoded, args)), {name: decoded(value) for name, value in kwargs.items()}
