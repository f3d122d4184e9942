"""One line to speed up a PyTorch model: `accelerate(model)`.

Each class here is a PyTorch layer with another `forward`. Pickles of accelerated models hold their names.
"""

import math
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor, nn

import adjoint_kernels as K

Model = TypeVar("Model", bound=nn.Module)

_DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
_FEWEST_VALUES = 2**15  # with fewer, a call costs more than a kernel can save
_FEWEST_PRODUCTS = 2**18
_SHORTEST_ROW = 16
_MOST_ROWS = 128  # of a float32 product; with more, PyTorch's BLAS is as fast
_HAS_BFLOAT16_UNITS = bool(torch.cpu.get_capabilities().get("avx512_bf16") or torch.cpu.get_capabilities().get("bf16"))


def accelerate(model: Model) -> Model:
    """The same model, with its pools, unpools, linear layers, embeddings, bags and depthwise convolutions running here.

    Parameters, `state_dict` and hooks are unchanged. A layer leaves a call to PyTorch where that is faster, as it is
    for tiny inputs, or where an option is not supported. Subclasses of PyTorch's layers are left alone.

    >>> import torch
    >>> accelerate(torch.nn.Sequential(torch.nn.MaxPool1d(2)))(torch.tensor([[1.0, 3.0, 2.0, 0.0]]))
    tensor([[3., 2.]])
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    for module in model.modules():
        if (
            not isinstance(module, nn.modules.conv._ConvNd)
            or module.groups == module.in_channels == module.out_channels
        ):
            module.__class__ = _ACCELERATED.get(type(module), type(module))
    return model


_ACCELERATED: dict[type, type] = {}


class _Layer(nn.Module):
    rank: ClassVar[int]
    """How many spatial axes a pool has."""

    def __init_subclass__(cls, rank: int = 0) -> None:
        if cls.__module__ == __name__ and len(cls.__bases__) == 2:
            cls.rank, _ACCELERATED[cls.__bases__[1]] = rank, cls

    def pooled(self, op: Callable[..., Any], x: Tensor, *args: Any, **options: Any) -> Any:
        """With a batch axis for the while, if `x` has none."""
        if x.ndim == self.rank + 2:
            return op(x, *args, **options)
        found = op(x[None], *args, **options)
        return tuple(part[0] for part in found) if isinstance(found, tuple) else found[0]

    def per_axis(self, value: Any) -> tuple[Any, ...]:
        values = tuple(value) if isinstance(value, tuple | list) else (value,)
        return values * self.rank if len(values) == 1 else values

    def takes(self, x: Tensor) -> bool:
        return _suits(x) and x.ndim - self.rank in (1, 2) and _is_large(x.numel())


def _suits(x: Tensor) -> bool:
    is_dense = isinstance(x, Tensor) and x.layout is torch.strided and not x.is_nested
    return is_dense and x.is_cpu and x.dtype in _DTYPES


def _is_large(count: int, fewest: int = _FEWEST_VALUES) -> bool:
    """A compiler is not asked, since it would compile again for the other answer."""
    return torch.compiler.is_compiling() or count >= fewest


class _MaxPool(_Layer):
    def forward(self, input: Tensor) -> Any:
        if not self.takes(input):
            return super().forward(input)
        op = K.max_pool_with_indices if self.return_indices else K.max_pool
        geometry = map(self.per_axis, (self.kernel_size, self.stride or self.kernel_size, self.padding, self.dilation))
        return self.pooled(op, input, *geometry, ceil_mode=self.ceil_mode)


class _AvgPool(_Layer):
    def forward(self, input: Tensor) -> Any:
        if not self.takes(input) or getattr(self, "divisor_override", None) is not None:
            return super().forward(input)
        geometry = map(self.per_axis, (self.kernel_size, self.stride or self.kernel_size, self.padding))
        options = {"ceil_mode": self.ceil_mode, "count_include_pad": self.count_include_pad}
        return self.pooled(K.avg_pool, input, *geometry, **options)


class _AdaptiveMaxPool(_Layer):
    def forward(self, input: Tensor) -> Any:
        if not self.takes(input) or 0 in (size := self.per_axis(self.output_size)):
            return super().forward(input)
        return self.pooled(
            K.adaptive_max_pool_with_indices if self.return_indices else K.adaptive_max_pool, input, size
        )


class _AdaptiveAvgPool(_Layer):
    def forward(self, input: Tensor) -> Any:
        size = self.per_axis(self.output_size)
        if not self.takes(input) or 0 in size or size == (1,) * self.rank:  # PyTorch's plain mean is as fast
            return super().forward(input)
        return self.pooled(K.adaptive_avg_pool, input, size)


class _MaxUnpool(_Layer):
    def forward(self, input: Tensor, indices: Tensor, output_size: Any = None) -> Any:
        if not self.takes(input):
            return super().forward(input, indices, output_size)
        geometry = map(self.per_axis, (self.kernel_size, self.stride or self.kernel_size, self.padding))
        spatial = nn.functional._unpool_output_size(input, *geometry, output_size)
        if input.ndim == self.rank + 2:
            return K.max_unpool(input, indices, (*input.shape[:2], *spatial))
        return K.max_unpool(input[None], indices[None], (1, input.shape[0], *spatial))[0]


class Linear(_Layer, nn.Linear):
    def forward(self, input: Tensor) -> Any:
        weight = self.weight
        if not (_suits(input) and _suits(weight) and _is_large(input.numel() * self.out_features, _FEWEST_PRODUCTS)):
            return super().forward(input)
        is_cast = torch.is_autocast_enabled("cpu") and input.dtype != torch.float64
        dtype = torch.get_autocast_dtype("cpu") if is_cast else input.dtype
        is_faster = not _HAS_BFLOAT16_UNITS if dtype.itemsize == 2 else input.numel() <= _MOST_ROWS * self.in_features
        if not (is_faster and (is_cast or dtype == weight.dtype)):
            return super().forward(input)
        return K.fully_connected(input, weight, self.bias)


_PAD_MODES = {"zeros": None, "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


class _Convolution(_Layer):
    def forward(self, input: Tensor) -> Any:
        weight, bias = self.weight, self.bias
        is_cast = torch.is_autocast_enabled("cpu") or input.dtype != weight.dtype
        fits = self.takes(input) and input.dtype.itemsize > 2 and input.shape[-1 - self.rank] == self.groups
        if is_cast or not (fits and self.is_faster(input)):
            return super().forward(input)
        spatial = tuple(range(-self.rank, 0))
        weights = weight.transpose(0, 1) if input.ndim == weight.ndim else weight[:, 0]
        options = {"window_dilation": self.dilation, "axis": spatial, "pad_mode": _PAD_MODES[self.padding_mode]}
        found = K.correlate(input, weights, self.stride, self.padding, **options)
        return found if bias is None else found.add_(bias.reshape(-1, *[1] * self.rank))

    def is_faster(self, x: Tensor) -> bool:
        """oneDNN is as fast with channels last and on small planes, but for the gradients of larger filters."""
        learns = self.weight.requires_grad and torch.is_grad_enabled()
        has_long_rows = x.stride(-1) == 1 and _is_large(x.shape[-1], _SHORTEST_ROW)
        return has_long_rows or (learns and math.prod(self.kernel_size) > 9)


def _is_plain_table(layer: Any) -> bool:
    """Whether a lookup leaves the table alone, and any gradient is the usual one."""
    learns = layer.weight.requires_grad and torch.is_grad_enabled()
    has_own_gradient = layer.sparse or layer.scale_grad_by_freq or layer.padding_idx is not None
    return _suits(layer.weight) and layer.max_norm is None and not (learns and has_own_gradient)


class Embedding(_Layer, nn.Embedding):
    def forward(self, input: Tensor) -> Any:
        if _is_plain_table(self) and not input.is_nested and _is_large(input.numel() * self.embedding_dim):
            return K.gather(self.weight, input)
        return super().forward(input)


class EmbeddingBag(_Layer, nn.EmbeddingBag):
    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Any:
        is_plain = _is_plain_table(self) and self.padding_idx is None and not self.include_last_offset
        is_valid = not input.is_nested and (per_sample_weights is None or self.mode == "sum")
        if is_plain and is_valid and _is_large(input.numel() * self.embedding_dim):
            return K.embedding_bag(self.weight, input, offsets, reducer=self.mode, weights=per_sample_weights)
        return super().forward(input, offsets, per_sample_weights)


class Conv1d(_Convolution, nn.Conv1d, rank=1): ...


class Conv2d(_Convolution, nn.Conv2d, rank=2): ...


class Conv3d(_Convolution, nn.Conv3d, rank=3): ...


class MaxPool1d(_MaxPool, nn.MaxPool1d, rank=1): ...


class MaxPool2d(_MaxPool, nn.MaxPool2d, rank=2): ...


class MaxPool3d(_MaxPool, nn.MaxPool3d, rank=3): ...


class AvgPool1d(_AvgPool, nn.AvgPool1d, rank=1): ...


class AvgPool2d(_AvgPool, nn.AvgPool2d, rank=2): ...


class AvgPool3d(_AvgPool, nn.AvgPool3d, rank=3): ...


class AdaptiveMaxPool1d(_AdaptiveMaxPool, nn.AdaptiveMaxPool1d, rank=1): ...


class AdaptiveMaxPool2d(_AdaptiveMaxPool, nn.AdaptiveMaxPool2d, rank=2): ...


class AdaptiveMaxPool3d(_AdaptiveMaxPool, nn.AdaptiveMaxPool3d, rank=3): ...


class AdaptiveAvgPool1d(_AdaptiveAvgPool, nn.AdaptiveAvgPool1d, rank=1): ...


class AdaptiveAvgPool2d(_AdaptiveAvgPool, nn.AdaptiveAvgPool2d, rank=2): ...


class AdaptiveAvgPool3d(_AdaptiveAvgPool, nn.AdaptiveAvgPool3d, rank=3): ...


class MaxUnpool1d(_MaxUnpool, nn.MaxUnpool1d, rank=1): ...


class MaxUnpool2d(_MaxUnpool, nn.MaxUnpool2d, rank=2): ...


class MaxUnpool3d(_MaxUnpool, nn.MaxUnpool3d, rank=3): ...
