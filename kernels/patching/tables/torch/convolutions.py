"""Depthwise convolutions. oneDNN is faster at the others."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

import adjoint_kernels as K
from adjoint_kernels.patching.routes import Arguments, Condition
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

# oneDNN's vectors lie along the channels, which suits short rows and strides better. It has none for float64.
_SHORTEST_ROW = 32
_MOST_QUICK_TAPS = 9  # it has no quick gradient for a larger filter


def _is_depthwise(call: Arguments) -> bool:
    channels = call.groups
    is_paired = call.weight.shape[:2] == (channels, 1) and call.input.shape[1] == channels
    return channels > 1 and is_paired and not call.transposed and 3 <= call.input.ndim == call.weight.ndim <= 5


def _has_usual_windows(call: Arguments) -> bool:
    """Leaves an entry for each axis in the stride, the padding and the dilation, and `options` for `correlate`."""
    rank = call.input.ndim - 2
    given = call.stride, call.padding, call.dilation
    call.stride, call.padding, call.dilation = (per_axis(each, rank) for each in given)
    call.options = {"window_dilation": call.dilation, "axis": tuple(range(2, rank + 2))}
    return not any(call.output_padding) and all(
        stride > 0 and padding >= 0 and (taps - 1) * dilation < size
        for size, taps, stride, padding, dilation in _axes(call)
    )


def _axes(call: Arguments) -> Iterable[tuple[int, ...]]:
    return zip(call.input.shape[2:], call.weight.shape[2:], call.stride, call.padding, call.dilation, strict=True)


def _is_faster(call: Arguments) -> bool:
    return call.input.dtype is torch.float64 or (call.input.shape[-1] >= _SHORTEST_ROW and call.stride[-1] == 1)


def _has_slow_gradient(call: Arguments) -> bool:
    return _is_faster(call) or (call.output_mask[1] and math.prod(call.weight.shape[2:]) > _MOST_QUICK_TAPS)


def _arguments(call: Arguments) -> tuple[Any, ...]:
    return call.input, call.weight.transpose(0, 1), call.stride, call.padding


def _forward(call: Arguments) -> Any:
    found = computed(K.correlate, *_arguments(call), **call.options)
    return found if call.bias is None else found.add_(call.bias.view(-1, *[1] * (found.ndim - 2)))


def _input_gradient(call: Arguments) -> Any:
    """The flipped filter, run over the gradient once that is spread out by the stride."""
    padding = [
        ((taps - 1) * dilation - padding, size + padding - (outputs - 1) * stride - 1)
        for outputs, (size, taps, stride, padding, dilation) in zip(
            call.grad_output.shape[2:], _axes(call), strict=True
        )
    ]
    flipped = call.weight.transpose(0, 1).flip(call.options["axis"])
    return computed(K.correlate, call.grad_output, flipped, 1, padding, base_dilation=call.stride, **call.options)


def _weight_gradient(call: Arguments) -> Any:
    return gradient(K.correlate, *_arguments(call), of=1, seed=call.grad_output, **call.options).view(call.weight.shape)


def _backward(call: Arguments) -> tuple[Tensor | None, ...]:
    wants_input, wants_weight, wants_bias = call.output_mask
    return (
        _input_gradient(call) if wants_input else None,
        _weight_gradient(call) if wants_weight else None,
        call.grad_output.sum((0, *call.options["axis"])) if wants_bias else None,
    )


def _has_a_gradient_each(call: Arguments) -> bool:
    outputs = [(size + 2 * pad - (taps - 1) * gap - 1) // stride + 1 for size, taps, stride, pad, gap in _axes(call)]
    return bool(call.grad_output.shape == (*call.input.shape[:2], *outputs))


_SUITS = (
    Condition("not depthwise", _is_depthwise),
    large(lambda call: call.input.numel()),
    Condition("channels last", lambda call: has_channels_first(call.input) and has_channels_first(call.weight)),
    Condition("unusual windows", _has_usual_windows),
)

ROUTES = [
    route(
        "convolution",
        _forward,
        *_SUITS,
        floats("input", "weight", "bias"),
        Condition("an unusual bias", lambda call: call.bias is None or call.bias.shape == (call.groups,)),
        faster(_is_faster),
    ),
    route(
        "convolution_backward",
        _backward,
        *_SUITS,
        floats("input", "weight", "grad_output"),
        Condition("an unusual gradient", _has_a_gradient_each),
        faster(_has_slow_gradient),
    ),
]
