"""Ops as PyTorch's own kernels must run: unrecorded, and into memory of PyTorch's in the order that it would choose.

It stands apart from the package `torch`, since registering that one's library ops takes most of a second.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from adjoint_kernels.adapters.operations import required_rule
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dtypes import DType
from adjoint_kernels.primitives.geometry import Array, Spec
from adjoint_kernels.pyx.crossing import from_numpy, on_pytorch_threads, to_numpy
from adjoint_kernels.pyx.runtime import advise_huge_pages

_FRESH_BYTES = 32 << 20  # from which malloc always maps new pages


def computed(
    op: Any, *args: Any, order: torch.memory_format = torch.contiguous_format, out: Tensor | None = None, **options: Any
) -> Any:
    """`op(*args, **options)`, where `args` may hold tensors."""
    operation, operands = _bound(op, args, options)
    results = [_empty(spec, order) for spec in operation.results] if out is None else [out]
    on_pytorch_threads(apply, operation, *operands, out=tuple(map(to_numpy, results)))
    return results[0] if len(results) == 1 else tuple(results)


def gradient(
    op: Any, *args: Any, of: int, seed: Tensor, order: torch.memory_format = torch.contiguous_format, **options: Any
) -> Tensor:
    """For the operand number `of`, if its rule needs nothing of the forward pass."""
    operation, operands = _bound(op, args, options)
    if seed.shape != operation.results[0].shape:
        raise ValueError(f"seed has shape {seed.shape}, but the result has shape {operation.results[0].shape}")
    rule = required_rule(operation)(operation, operands, ())
    (found,) = on_pytorch_threads(rule.pullback, [of], to_numpy(seed))
    return _empty(Spec(found.shape, found.dtype), order).copy_(from_numpy(found))


def on_arrays(op: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """For results whose shapes depend on the values."""
    found = on_pytorch_threads(op, *map(_as_array, args), **{name: _as_array(x) for name, x in options.items()})
    return tuple(from_numpy(array).clone() for array in found)


def _bound(op: Any, args: tuple[Any, ...], options: dict[str, Any]) -> tuple[Any, list[Array]]:
    bound, operands, _ = op.calls.bind(tuple(map(_as_array, args)), {name: _as_array(x) for name, x in options.items()})
    return bound.operation, operands


def _as_array(value: Any) -> Any:
    return to_numpy(value) if isinstance(value, Tensor) else value


def _empty(spec: Spec, order: torch.memory_format) -> Tensor:
    tensor = torch.empty(spec.shape, dtype=_torch_dtype(spec.dtype), device="cpu", memory_format=order)
    if tensor.nbytes >= _FRESH_BYTES:  # a fault for each small page would outlast the kernel
        advise_huge_pages(to_numpy(tensor))
    return tensor


@functools.cache
def _torch_dtype(dtype: DType) -> torch.dtype:
    return getattr(torch, dtype.name)
