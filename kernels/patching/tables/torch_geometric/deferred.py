"""Tensors with a row for each edge, which are built only if a layer does something with them that has no kernel."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

import adjoint_kernels as K
from adjoint_kernels.lazy import cached_property
from adjoint_kernels.patching.tables.torch_geometric.tensors import are_plain, is_tensor


def built(value: Any) -> Any:
    return value.tensor if isinstance(value, Deferred) else value


def _leading(weights: Tensor) -> tuple[int, ...]:
    """Their shape, less the last axes if they broadcast along those."""
    shape = tuple(weights.shape)
    while len(shape) > 1 and shape[-1] == 1:
        shape = shape[:-1]
    return shape


class Deferred(ABC):
    """It lives within one call of a known layer, so nothing can change the tensors that it stands on."""

    @abstractmethod
    def build(self) -> Any: ...

    @cached_property
    def tensor(self) -> Any:
        return self.build()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.tensor, name)

    def __add__(self, other: Any) -> Any:
        return self.tensor + built(other)

    def __mul__(self, other: Any) -> Any:
        return self.tensor * built(other)

    @classmethod
    def __torch_function__(cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is Tensor.mul and type(args[1]) is Messages and args[1].can_weigh_by(args[0]):
            return args[1] * args[0]
        return function(*tree_map(built, args), **tree_map(built, kwargs or {}))


class Messages(Deferred):
    """`x[source]`, times any `weights`, which have as many axes."""

    def __init__(self, x: Tensor, source: Tensor, weights: Tensor | None = None) -> None:
        self.x, self.source, self.weights = x, source, weights
        self.shape = torch.Size((len(source), *x.shape[1:]))
        self.requires_grad = x.requires_grad or (weights is not None and weights.requires_grad)

    def build(self) -> Any:
        rows = K.gather(self.x, self.source).contiguous()
        return rows if self.weights is None else rows * self.weights

    def dim(self) -> int:
        return len(self.shape)

    def __mul__(self, other: Any) -> Any:
        if self.can_weigh_by(other):
            return Messages(self.x, self.source, other)
        if self._can_dot_with(other):
            return Products(self, other)
        return super().__mul__(other)

    def reduced(self, target: Tensor, size: int, reducer: str) -> Any:
        x, weights = self.x, self.weights
        if weights is not None:
            if weights.requires_grad and torch.is_grad_enabled():
                x = x.clone()  # their gradient reads it, and the program is free to change it before then
            weights = weights.reshape(_leading(weights))
        return K.aggregate(x, self.source, target, size, reducer, weights=weights).contiguous()

    def can_weigh_by(self, other: Any) -> bool:
        if self.weights is not None or not (is_tensor(other) and are_plain(other)):
            return False
        leading = _leading(other)
        return bool(other.dtype is self.x.dtype and other.ndim == self.dim() and leading == self.shape[: len(leading)])

    def _can_dot_with(self, other: Any) -> bool:
        are_bare = type(other) is Messages and self.weights is None and other.weights is None
        return bool(are_bare and other.shape == self.shape and other.x.dtype is self.x.dtype and self.dim() > 1)


class Products(Deferred):
    """Of the rows at the two ends of each edge, which attention adds up."""

    def __init__(self, first: Messages, second: Messages) -> None:
        self.first, self.second = first, second

    def build(self) -> Any:
        return self.first.tensor * self.second.tensor

    def sum(self, dim: int) -> Any:
        if dim != -1:
            return self.tensor.sum(dim)
        return K.edge_dot(self.first.x, self.second.x, self.first.source, self.second.source).contiguous()
