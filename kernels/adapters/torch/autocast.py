"""Under autocast, an op casts its tensors as the matching PyTorch op does."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

# PyTorch runs these in float32 on the CPU, for tensors of these ranks.
_FLOAT32_ON_CPU = {
    **dict.fromkeys(("max_pool", "avg_pool", "adaptive_avg_pool"), (5,)),
    **dict.fromkeys(("adaptive_max_pool", "adaptive_max_pool_with_indices"), (5,)),
    "max_unpool": (4, 5),
}
_PROMOTED_ON_CUDA = ("scatter_add", "scatter_along_axis")
NAMES = {"correlate", "fully_connected", "sum", *_FLOAT32_ON_CPU, *_PROMOTED_ON_CUDA}


def _is_eligible(tensor: Tensor) -> bool:
    return bool(tensor.is_floating_point() and tensor.dtype != torch.float64)


def _dtype_for(name: str, tensors: list[Tensor], kwargs: dict[str, Any]) -> torch.dtype | None:
    device = tensors[0].device.type
    if not (torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)):
        return None
    if name == "fully_connected" or (name == "correlate" and kwargs.get("dtype") is None):
        return torch.get_autocast_dtype(device)
    if device == "cpu":
        return torch.float32 if tensors[0].ndim in _FLOAT32_ON_CPU.get(name, ()) else None
    is_mixed = name in _PROMOTED_ON_CUDA and len({tensor.dtype for tensor in tensors}) > 1
    return torch.float32 if is_mixed or (name == "sum" and kwargs.get("dtype") is None) else None


def call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """NotImplemented if autocast leaves the call alone, as it does any with `out`."""
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor) and _is_eligible(leaf)]
    dtype = _dtype_for(function.__name__, tensors, kwargs) if tensors and kwargs.get("out") is None else None
    if dtype is None:
        return NotImplemented
    args, kwargs = tree_map_only(Tensor, lambda x: x.to(dtype) if _is_eligible(x) else x, (args, kwargs))
    with torch.autocast(tensors[0].device.type, enabled=False):
        result = function(*args, **kwargs)
    return result.to(dtype) if isinstance(result, Tensor) and _is_eligible(result) else result  # after packed weights
