"""What the routes for PyTorch share: conditions on tensors, and running an op into memory that PyTorch owns."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from adjoint_kernels.lazy import import_module
from adjoint_kernels.patching.routes import Arguments, Condition, Route
from adjoint_kernels.patching.tables.torch.seam import CpuKernel

FLOATS = torch.float32, torch.float64
_FEWEST_VALUES = 2**17  # with fewer, planning and making a call cost more than a kernel can save


def route(name: str, translation: Callable[[Arguments], Any], *conditions: Condition) -> Route:
    seam = CpuKernel(name)
    return Route(f"torch.{name.partition('.')[0]}", seam, seam.parameters, conditions, translation)


def large(values: Callable[[Arguments], int], fewest: int = _FEWEST_VALUES) -> Condition:
    return Condition("small", lambda call: values(call) >= fewest, is_for_speed=True)


def faster(holds: Callable[[Arguments], object]) -> Condition:
    return Condition("as fast in PyTorch", holds, is_for_speed=True)


def floats(*names: str, dtypes: tuple[torch.dtype, ...] = FLOATS) -> Condition:
    """They have one dtype, and none is empty or a scalar. An optional one may be None."""

    def holds(call: Arguments) -> bool:
        tensors = [tensor for name in names if (tensor := getattr(call, name)) is not None]
        dtype = tensors[0].dtype
        return dtype in dtypes and all(x.dtype is dtype and is_plain(x) for x in tensors)

    return Condition("an unusual tensor", holds)


def is_plain(tensor: Tensor) -> bool:
    """A subclass that has a dispatch of its own may have no memory."""
    is_memory = tensor.is_cpu and type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__
    return is_memory and tensor.ndim > 0 and tensor.numel() > 0


def is_index(tensor: Tensor) -> bool:
    return tensor.dtype in (torch.int64, torch.int32) and is_plain(tensor)


def has_channels_first(tensor: Tensor) -> bool:
    """If so, PyTorch never takes its strides for those of channels last."""
    return bool(tensor.stride(-1) < tensor.stride(1))


def per_axis(values: list[int], rank: int) -> tuple[int, ...]:
    return tuple(values * rank if len(values) == 1 else values)


@functools.cache
def _eager() -> ModuleType:
    return import_module("adjoint_kernels.adapters.torch_eager")


def computed(op: Callable[..., Any], *args: Any, **options: Any) -> Any:
    return _eager().computed(op, *args, **options)


def gradient(op: Callable[..., Any], *args: Any, **options: Any) -> Any:
    return _eager().gradient(op, *args, **options)


def on_arrays(op: Callable[..., Any], *args: Any, **options: Any) -> Any:
    return _eager().on_arrays(op, *args, **options)
