"""Gathers and scatters by an index. Embeddings come to the first of them."""

import math
from typing import Any

import torch
from torch import Tensor

import adjoint_kernels as K
from adjoint_kernels.patching.routes import Arguments, Condition
from adjoint_kernels.patching.tables.torch.common import computed, faster, floats, is_index, large, route

_REDUCERS = {"sum": "sum", "mean": "mean", "amax": "max", "amin": "min"}
_LONG_RUN = 16  # values that one index names, from which PyTorch moves them in vectors too


def _without(shape: Any, axis: int) -> list[int]:
    sizes = list(shape)
    del sizes[axis]
    return sizes


def _names_slices(call: Arguments) -> bool:
    return is_index(call.index) and call.index.ndim == 1


def _has_a_slice_each(call: Arguments) -> bool:
    shape = list(call.self.shape)
    shape[call.dim] = len(call.index)
    return bool(list(call.source.shape) == shape and call.alpha == 1)


def _spans_the_other_axes(call: Arguments) -> bool:
    """PyTorch cuts the others down to a smaller index, where NumPy would broadcast it."""
    index = call.index
    has_a_value_each = not hasattr(call, "src") or call.src.shape == index.shape
    return (
        is_index(index) and has_a_value_each and _without(index.shape, call.dim) == _without(call.self.shape, call.dim)
    )


def _is_apart(call: Arguments) -> bool:
    """PyTorch has the errors for a target that overlaps itself or an operand."""
    operands = (x for name, x in vars(call).items() if name != "self" and isinstance(x, Tensor))
    return call.self.is_contiguous() and not any(torch._C._is_alias_of(call.self, x) for x in operands)


def _line(index: Tensor, axis: int) -> Tensor | None:
    """What an index was expanded from, if it names whole slices."""
    is_expanded = index.ndim > 1 and not any(_without(index.stride(), axis))
    return index.as_strided((index.shape[axis],), (index.stride(axis),)) if is_expanded else None


def _run(call: Arguments) -> int:
    """How many neighbouring values each index names."""
    names_slices = call.index.ndim == 1 or _line(call.index, call.dim) is not None
    return math.prod(call.self.shape[call.dim :][1:]) if names_slices else 1


def _gathers_faster(call: Arguments) -> bool:
    is_within_rows = call.index.ndim > 1 and call.index.stride(call.dim) == 1 and call.self.stride(call.dim) == 1
    return _run(call) < _LONG_RUN and not is_within_rows


def _scatters_faster(call: Arguments) -> bool:
    """PyTorch is as fast at adding single values."""
    shortest = 2 if getattr(call, "reduce", "sum") == "sum" else 1
    return shortest <= _run(call) < _LONG_RUN


def _gather(call: Arguments) -> Any:
    if (line := _line(call.index, call.dim)) is not None:
        return computed(K.gather, call.self, line, axis=call.dim)
    return computed(K.gather_along_axis, call.self, call.index, call.dim)


def _scatter(call: Arguments, reducer: str = "sum", **options: Any) -> Any:
    if (line := _line(call.index, call.dim)) is not None:
        return computed(K.scatter_reduce, call.self, line, call.src, reducer, axis=call.dim, **options)
    return computed(K.scatter_along_axis, call.self, call.index, call.src, call.dim, reducer, **options)


def _reduce(call: Arguments, **options: Any) -> Any:
    return _scatter(call, _REDUCERS[call.reduce], include_self=call.include_self, **options)


def _add_slices(call: Arguments, **options: Any) -> Any:
    return computed(K.scatter_add, call.self, call.index, call.source, axis=call.dim, **options)


def _embedding_backward(call: Arguments) -> Any:
    rows = call.grad_output.reshape(call.indices.numel(), call.grad_output.shape[-1])
    table = computed(K.segment_sum, rows, call.indices.reshape(-1), call.num_weights)
    if 0 <= call.padding_idx < call.num_weights:
        table[call.padding_idx].zero_()
    return table


_SLICES = Condition("an unusual index", _names_slices)
_ALONG = Condition("an unusual index", _spans_the_other_axes)
_APART = Condition("a strided or shared target", _is_apart)
_ADDS_SLICES = (
    large(lambda call: call.source.numel()),
    floats("self", "source"),
    _SLICES,
    Condition("alpha, or an unusual source", _has_a_slice_each),
    faster(_scatters_faster),
)
_SCATTERS = large(lambda call: call.index.numel()), floats("self", "src"), _ALONG, faster(_scatters_faster)
_REDUCES = *_SCATTERS, Condition("a product", lambda call: call.reduce in _REDUCERS)

ROUTES = [
    route(
        "index_select",
        lambda call: computed(K.gather, call.self, call.index, axis=call.dim),
        large(lambda call: call.index.numel() * math.prod(_without(call.self.shape or (1,), call.dim))),
        floats("self"),
        _SLICES,
        faster(_gathers_faster),
    ),
    route("gather", _gather, large(lambda call: call.index.numel()), floats("self"), _ALONG, faster(_gathers_faster)),
    route("index_add", _add_slices, *_ADDS_SLICES),
    route("index_add_", lambda call: _add_slices(call, out=call.self), *_ADDS_SLICES, _APART),
    route("scatter_add", _scatter, *_SCATTERS),
    route("scatter_add_", lambda call: _scatter(call, out=call.self), *_SCATTERS, _APART),
    route("scatter_reduce.two", _reduce, *_REDUCES),
    route("scatter_reduce_.two", lambda call: _reduce(call, out=call.self), *_REDUCES, _APART),
    route(
        "embedding_dense_backward",
        _embedding_backward,
        large(lambda call: call.grad_output.numel()),
        floats("grad_output"),
        Condition("an unusual index", lambda call: is_index(call.indices)),
        Condition("scale_grad_by_freq", lambda call: not call.scale_grad_by_freq),
    ),
]
