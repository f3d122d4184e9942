"""A public op under `torch.compile`, which cannot read compiled code.

The call goes into the graph whole. The compiler then runs it on placeholder tensors, where it checks its arguments
as ever and leaves only the library op behind. Only plain values can stand in a graph, so the rest go by number.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from adjoint_kernels.ops.indexing.packed import PackedIndex
from adjoint_kernels.ops.ranges.bounds import Ranges, of_parts
from adjoint_kernels.ops.reducer import Reducer
from adjoint_kernels.ops.statistics import Quantile

_PLAIN = (torch.Tensor, torch.dtype, torch.SymInt, torch.SymFloat, int, float, complex, str, type(None))
_RECORDS: dict[str, Any] = {"packed_index": PackedIndex, "quantile": Quantile, "ranges": of_parts, "reducer": Reducer}
objects: dict[int, Any] = {}  # kept for good, like the compiled graphs that name them


@torch.compiler.assume_constant_result
def number_of(value: Any) -> int:
    objects[id(value)] = value
    return id(value)


def _plain(value: Any) -> Any:
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, np.ndarray):  # its values may change from call to call
        return torch.from_numpy(value)
    if isinstance(value, Reducer):
        return {"reducer": [_plain(field) for field in value]}
    if isinstance(value, Quantile):
        return {"quantile": [_plain(value.q), value.method, value.skip_nan]}
    if isinstance(value, PackedIndex):
        return {"packed_index": [_plain(part) for part in value._call_parts]}
    if isinstance(value, Ranges):
        return {"ranges": [_plain(part) for part in value._call_parts]}
    if isinstance(value, list | range):
        return {"list": [_plain(item) for item in value]}
    if isinstance(value, tuple):
        return {"tuple": [_plain(item) for item in value]}
    return {"object": number_of(value)}


def _restored(value: Any) -> Any:
    if not isinstance(value, dict):
        return float(value) if isinstance(value, torch.SymFloat) else value
    ((form, content),) = value.items()
    if form == "object":
        return objects[content]
    items = map(_restored, content)
    return _RECORDS[form](*items) if form in _RECORDS else list(items) if form == "list" else tuple(items)


@torch.compiler.allow_in_graph
def _call(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    return _restored(function)(*_restored(args), **{name: _restored(value) for name, value in kwargs.items()})


@torch.compiler.disable
def call_outside_graph(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)


def is_array(value: Any) -> bool:
    return isinstance(value, torch.Tensor | np.ndarray)


def _has_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor) or (isinstance(value, tuple) and any(_has_tensor(item) for item in value))


def trace(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not _has_tensor((*args, *kwargs.values())):
        return call_outside_graph(function, args, kwargs)
    return _call(_plain(function), _plain(args), {name: _plain(value) for name, value in kwargs.items()})
