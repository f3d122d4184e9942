"""PyTorch Geometric's gather of messages, its `scatter` and its `softmax`.

A layer runs its own `propagate`, with all its checks. But a known layer's gather is put off, and its `message` only
notes the weights, so that `scatter` is handed all that `aggregate` needs.
"""

import math
from typing import Any

import torch
from torch import Tensor

import adjoint_kernels as K
from adjoint_kernels.patching.routes import Arguments, Condition, PassOn, Route
from adjoint_kernels.patching.tables.torch_geometric import layers
from adjoint_kernels.patching.tables.torch_geometric.deferred import Messages, built
from adjoint_kernels.patching.tables.torch_geometric.extremes import Extreme
from adjoint_kernels.patching.tables.torch_geometric.seams import Eager
from adjoint_kernels.patching.tables.torch_geometric.tensors import are_plain, is_tensor, without_metadata

_REDUCERS = {"sum": "sum", "add": "sum", "mean": "mean", "max": "max", "amax": "max", "min": "min", "amin": "min"}

# With fewer values than these, PyTorch is done before a call of a new shape is planned.
_LEAST_MESSAGES = 250_000
_LEAST_SCATTERED = 500_000
_LEAST_TIED = 30_000
_LEAST_SCORES = 30_000


def _has_tensors(call: Arguments) -> bool:
    call.index = without_metadata(call.index)
    return (is_tensor(call.src) or type(call.src) is Messages) and is_tensor(call.index)


def _is_plain(call: Arguments) -> bool:
    src, index = call.src.x if type(call.src) is Messages else call.src, call.index
    has_types = src.dtype in (torch.float32, torch.float64) and index.dtype is torch.int64
    return bool(has_types and index.ndim == 1 and src.numel() and index.numel() and are_plain(src, index))


def _has_index_of_each(call: Arguments) -> bool:
    return type(call.dim) is int and call.src.shape[call.dim] == len(call.index)


def _is_in_range(call: Arguments) -> bool:
    """The error is due now, and not when the rows are read."""
    least, most = torch.aminmax(call.index)
    return int(least) >= 0 and int(most) < len(call.src)


def _has_many_messages(call: Arguments) -> bool:
    return bool(call.index.numel() * math.prod(call.src.shape[1:]) >= _LEAST_MESSAGES)


def _shares_ties(call: Arguments) -> bool:
    return _REDUCERS[call.reduce] in ("max", "min") and call.src.requires_grad and torch.is_grad_enabled()


def _is_worth_scattering(call: Arguments) -> bool:
    return type(call.src) is Messages or call.src.numel() >= (_LEAST_TIED if _shares_ties(call) else _LEAST_SCATTERED)


def _is_slow_in_pytorch(call: Arguments) -> bool:
    """Its sum of single values is as quick as ours."""
    return type(call.src) is Messages or call.src.ndim > 1 or _REDUCERS[call.reduce] in ("max", "min")


def _count(given: Any, index: Tensor) -> int:
    if given is not None and type(given) is not int:
        raise PassOn("a size that is no int")
    return int(index.max()) + 1 if given is None else given


def _scatter(call: Arguments) -> Any:
    src, index, reducer, size = call.src, call.index, _REDUCERS[call.reduce], _count(call.dim_size, call.index)
    if _shares_ties(call):
        return Extreme.apply(built(src), index, size, reducer, call.dim % src.dim())
    if type(src) is Messages and call.dim % src.dim() == 0:
        return src.reduced(index, size, reducer)
    return K.segment_reduce(built(src), index, size, reducer, axis=call.dim, fill_value=0).contiguous()


def _softmax(call: Arguments) -> Any:
    weights = K.segment_softmax(call.src, call.index, _count(call.num_nodes, call.index), axis=call.dim)
    return weights.clone() if weights.requires_grad else weights  # the gradient reads them, and the caller may write


_TENSORS = Condition("traced, or not a tensor", _has_tensors)
_PLAIN = Condition("an unusual tensor", _is_plain)
_INDEX_OF_EACH = Condition("an index of another length", _has_index_of_each)

ROUTES = [
    Route(
        "torch_geometric.propagate",
        Eager("torch_geometric.nn.conv.message_passing", "MessagePassing._index_select_safe"),
        "self, src, index",
        [
            _TENSORS,
            Condition("small", _has_many_messages, is_for_speed=True),
            Condition("a layer with its own steps", lambda call: layers.is_known(call.self)),
            Condition("another aggregation", lambda call: layers.reduces_plainly(call.self)),
            Condition("a hook, or explain mode", lambda call: not layers.is_watched(call.self)),
            Condition("nodes on a later axis", lambda call: call.self.node_dim in (0, -call.src.ndim)),
            _PLAIN,
            Condition("an index out of range", _is_in_range),
        ],
        lambda call: Messages(call.src, call.index),
    ),
    Route(
        "torch_geometric.scatter",
        Eager("torch_geometric.utils._scatter", "scatter"),
        "src, index, dim, dim_size, reduce",
        [
            _TENSORS,
            Condition("another reducer", lambda call: call.reduce in _REDUCERS),
            Condition("small", _is_worth_scattering, is_for_speed=True),
            Condition("a sum of single values", _is_slow_in_pytorch, is_for_speed=True),
            _PLAIN,
            _INDEX_OF_EACH,
        ],
        _scatter,
    ),
    Route(
        "torch_geometric.softmax",
        Eager("torch_geometric.utils._softmax", "softmax"),
        "src, index, ptr, num_nodes, dim",
        [
            Condition("ptr", lambda call: call.ptr is None),
            _TENSORS,
            Condition("small", lambda call: call.src.numel() >= _LEAST_SCORES, is_for_speed=True),
            _PLAIN,
            _INDEX_OF_EACH,
            Condition("not contiguous", lambda call: call.src.is_contiguous()),
            Condition("NaN or -inf", lambda call: call.src.detach().amin() > -math.inf),  # only -inf must give NaN
        ],
        _softmax,
    ),
]
