"""Ops as PyTorch's own kernels must run: unrecorded, and into memory of PyTorch's in the order that it would choose.

It stands apart from the package `torch`, since registering that one's library ops takes most of a second.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from adjoint_kernels.adapters.operations import required_rule
from adjoint_kernels.primitives.geometry import Array, Layout, Spec
from adjoint_kernels.pyx.crossing import as_result, for_pytorch, new_tensor, run_into, spec_of, to_numpy


def computed(
    op: Any, *args: Any, order: torch.memory_format = torch.contiguous_format, out: Tensor | None = None, **options: Any
) -> Any:
    """`op(*args, **options)`, where `args` may hold tensors."""
    operation, operands = _bound(op, args, options)
    results = [new_tensor(*_layout(spec, order)) for spec in operation.results] if out is None else [out]
    run_into(operation, operands, results)
    return results[0] if len(results) == 1 else tuple(results)


def gradient(
    op: Any, *args: Any, of: int, seed: Tensor, order: torch.memory_format = torch.contiguous_format, **options: Any
) -> Tensor:
    """For the operand number `of`, if its rule needs nothing of the forward pass."""
    operation, operands = _bound(op, args, options)
    if seed.shape != operation.results[0].shape:
        raise ValueError(f"seed has shape {seed.shape}, but the result has shape {operation.results[0].shape}")
    rule = required_rule(operation)(operation, operands, ())
    with for_pytorch():
        found = as_result(*rule.pullback([of], to_numpy(seed)))
    layout = _layout(spec_of(found), order)
    return found if found.stride() == layout.strides else new_tensor(*layout).copy_(found)


def on_arrays(op: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """For results whose shapes depend on the values."""
    with for_pytorch():
        found = op(*map(_as_array, args), **{name: _as_array(x) for name, x in options.items()})
        return tuple(map(as_result, found))


def _bound(op: Any, args: tuple[Any, ...], options: dict[str, Any]) -> tuple[Any, list[Array]]:
    bound, operands, _ = op.calls.bind(tuple(map(_as_array, args)), {name: _as_array(x) for name, x in options.items()})
    return bound.operation, operands


def _as_array(value: Any) -> Any:
    return to_numpy(value) if isinstance(value, Tensor) else value


def _layout(spec: Spec, order: torch.memory_format) -> Layout:
    return Layout.dense(spec, (0, 2, 3, 1) if order is torch.channels_last else None)
