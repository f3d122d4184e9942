"""Pools of two and three axes. PyTorch gives those of one axis a second, of size 1.

Its unpooling, and its gradients of maxima and of adaptive averages, are as fast as ours.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import adjoint_kernels as K
from adjoint_kernels.patching.routes import Arguments, Condition, PassOn, Route
from adjoint_kernels.patching.tables.torch.common import (
    computed,
    faster,
    floats,
    gradient,
    has_channels_first,
    large,
    per_axis,
    route,
)

_LARGE = large(lambda call: call.self.numel())
_FEWEST_WITH_CHANNELS_LAST = 2**20  # PyTorch's loops then run on vectors
_FASTER = faster(lambda call: call.order is torch.contiguous_format or call.self.numel() >= _FEWEST_WITH_CHANNELS_LAST)


def _pool(name: str, rank: int, translation: Callable[[Arguments], Any], *conditions: Condition) -> Route:
    """The translation sees tensors that have a batch axis, and `order`, the memory format of its results."""

    def has_usual_strides(call: Arguments) -> bool:
        call.rank, call.is_single = rank, call.self.ndim == rank + 1
        if call.is_single:
            vars(call).update({name: x[None] for name, x in vars(call).items() if isinstance(x, Tensor)})
        if call.self.ndim != rank + 2:
            return False
        if has_channels_first(call.self):
            call.order = torch.contiguous_format
            return True
        call.order = torch.channels_last
        return not call.is_single and _has_channels_last(call.self)

    def translate(call: Arguments) -> Any:
        found = translation(call)
        if call.is_single:
            for tensor in found if isinstance(found, tuple) else (found,):
                tensor.squeeze_(0)
        return found

    tensors = floats("self", "grad_output") if name.endswith("backward") else floats("self")
    return route(
        name, translate, _LARGE, tensors, Condition("unusual strides", has_usual_strides), _FASTER, *conditions
    )


def _has_channels_last(x: Tensor) -> bool:
    """Of images alone, since not all of PyTorch's pools of volumes keep that order."""
    channels, width = x.shape[1], x.shape[-1]
    return bool(channels > 1 and x.stride() == (x.numel() // len(x), 1, width * channels, channels))


def _has_usual_windows(call: Arguments) -> bool:
    """Leaves `geometry` for the op. PyTorch refuses more padding than half a window."""
    given = call.kernel_size, call.stride or call.kernel_size, call.padding, getattr(call, "dilation", [1])
    call.geometry = [per_axis(each, call.rank) for each in given]
    return all(
        0 <= 2 * padding <= taps and (taps - 1) * dilation < size
        for size, taps, _, padding, dilation in zip(call.self.shape[2:], *call.geometry, strict=True)
    )


def _checked(values: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    if not values.amin() > -math.inf:
        raise PassOn("NaN or -inf")  # PyTorch has its own choice of index for those
    return values, indices


def _max(call: Arguments) -> Any:
    options = {"ceil_mode": call.ceil_mode, "order": call.order}
    return _checked(*computed(K.max_pool_with_indices, call.self, *call.geometry, **options))


def _adaptive_max(call: Arguments) -> Any:
    return _checked(*computed(K.adaptive_max_pool_with_indices, call.self, call.output_size, order=call.order))


def _average_options(call: Arguments) -> dict[str, Any]:
    return {"ceil_mode": call.ceil_mode, "count_include_pad": call.count_include_pad, "order": call.order}


def _average(call: Arguments) -> Any:
    return computed(K.avg_pool, call.self, *call.geometry, **_average_options(call))


def _average_backward(call: Arguments) -> Any:
    return gradient(K.avg_pool, call.self, *call.geometry, of=0, seed=call.grad_output, **_average_options(call))


def _adaptive_average(call: Arguments) -> Any:
    return computed(K.adaptive_avg_pool, call.self, call.output_size, order=call.order)


_WINDOWS = Condition("unusual windows", _has_usual_windows)
_DIVISOR = Condition("divisor_override", lambda call: call.divisor_override is None)
_BINS = Condition("an unusual output_size", lambda call: len(call.output_size) == call.rank)
_CHANNELS_FIRST = faster(lambda call: call.order is torch.contiguous_format)

ROUTES = [
    each
    for rank in (2, 3)
    for each in (
        _pool(f"max_pool{rank}d_with_indices", rank, _max, _WINDOWS),
        _pool(f"adaptive_max_pool{rank}d", rank, _adaptive_max, _BINS),
        _pool(f"avg_pool{rank}d", rank, _average, _WINDOWS, _DIVISOR),
        _pool(f"avg_pool{rank}d_backward", rank, _average_backward, _CHANNELS_FIRST, _WINDOWS, _DIVISOR),
        _pool(f"_adaptive_avg_pool{rank}d", rank, _adaptive_average, _BINS),
    )
]
