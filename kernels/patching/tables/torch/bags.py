"""The gradients of embedding bags that sum or average. PyTorch is as fast at the bags themselves."""

from typing import Any

import torch
from torch import Tensor

import adjoint_kernels as K
from adjoint_kernels.patching.routes import Arguments, Condition
from adjoint_kernels.patching.tables.torch.common import computed, floats, is_index, large, on_arrays, route

_REDUCERS = "sum", "mean"  # by PyTorch's number for the mode


def _is_usual(call: Arguments) -> bool:
    is_mode = call.mode == 0 or (call.mode == 1 and call.per_sample_weights is None)
    return is_mode and call.padding_idx < 0 and not call.scale_grad_by_freq and is_index(call.indices)


def _sparse_gradient(call: Arguments) -> Tensor:
    """A row for each distinct index, where PyTorch has one for each use. That shortens the optimiser's step too."""
    options = {"reducer": _REDUCERS[call.mode], "weights": call.per_sample_weights}
    starts = call.offsets[: len(call.grad)]
    rows, values = on_arrays(K.embedding_bag_backward, call.grad, call.indices, call.num_weights, starts, **options)
    shape = call.num_weights, call.grad.shape[1]
    return torch.sparse_coo_tensor(rows[None], values, shape, device="cpu", check_invariants=False, is_coalesced=True)


def _ends_with_the_indices(call: Arguments) -> bool:
    """`include_last_offset` may leave some out."""
    return len(call.offsets) == len(call.grad) or int(call.offsets[-1]) == len(call.indices)


def _dense_gradient(call: Arguments) -> Any:
    rows = call.grad if call.mode == 0 else call.grad / call.bag_size[: len(call.grad), None].clamp(min=1)
    return computed(K.aggregate, rows, call.offset2bag, call.indices, call.num_weights, weights=call.per_sample_weights)


_GRADIENT = (
    large(lambda call: call.indices.numel() * call.grad.shape[-1]),
    floats("grad", "per_sample_weights"),
    Condition("an option", _is_usual),
)

ROUTES = [
    route(
        "_embedding_bag_sparse_backward",
        _sparse_gradient,
        *_GRADIENT,
        Condition("indices beyond the last bag", _ends_with_the_indices),
    ),
    route("_embedding_bag_dense_backward", _dense_gradient, *_GRADIENT),
]
