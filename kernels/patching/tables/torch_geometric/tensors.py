"""Which tensors are only memory."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import Index

from adjoint_kernels.lazy import import_module


def is_tensor(value: Any) -> bool:
    """One whose sizes can be read without a tracer noting it."""
    return type(value) in (Tensor, torch.nn.Parameter) and not torch._C._is_tracing()


def are_plain(*tensors: Tensor) -> bool:
    return bool(import_module("adjoint_kernels.pyx.crossing").are_plain_on_cpu(tensors))


def without_metadata(index: Any) -> Any:
    """A row of an `EdgeIndex` is an `Index`."""
    return index.as_tensor() if type(index) is Index else index
