"""PyTorch tensors. Importing this registers `torch.ops.adjoint_kernels.apply`."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from adjoint_kernels.adapters.operations import PORTABLE, Recording, recording
from adjoint_kernels.adapters.torch import library, views
from adjoint_kernels.arrays.kinds import NUMPY, Kind, together
from adjoint_kernels.dispatch import conform
from adjoint_kernels.dtypes import DType
from adjoint_kernels.ops.reducer.folds import Fold
from adjoint_kernels.primitives.composites import Operation, as_tuple, packed
from adjoint_kernels.primitives.geometry import Array, Spec, repeats

_PLAIN = (Tensor, torch.nn.Parameter)


def _transforming() -> bool:
    """Whether a tensor may carry a derivative that `requires_grad` does not show."""
    return bool(forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active())


def _unobserved(tensors: Sequence[Tensor]) -> bool:
    """Whether they are just memory, with no tracer, mode or subclass that must see the call."""
    for tensor in tensors:
        if type(tensor) not in _PLAIN:
            return False
    watched = torch._C._len_torch_dispatch_stack() or torch._C._is_tracing()
    return not (watched or _transforming() or torch.overrides.has_torch_function(tensors))


def _dense_on_cpu(tensors: Sequence[Tensor]) -> bool:
    for tensor in tensors:  # noqa: SIM110  (a generator would cost a tenth of the call)
        if not tensor.is_cpu or tensor.layout is not torch.strided:
            return False
    return True


def _recorded(tensors: Sequence[Tensor]) -> bool:
    return torch.is_grad_enabled() and True in [tensor.requires_grad for tensor in tensors]


def _results(operation: Any, operands: Sequence[Tensor]) -> Sequence[Tensor]:
    tensors = [x for x in operands if type(x) is not np.ndarray]
    traced_through = type(operation) in PORTABLE or type(operation) is Fold
    is_plain = not traced_through and _dense_on_cpu(tensors) and _unobserved(tensors)
    if is_plain and not _recorded(tensors):
        return views.run_on_cpu(operation, operands)
    operands = together(operands)
    if traced_through:
        operands = list(map(library.guarded, operands)) if torch._C._is_tracing() else operands
        if type(operation) is Fold:
            return _folded(operation, operands)
        return as_tuple(operation.run(*conform(operation, operands, KIND)))
    if is_plain:
        forward = recording(operation)
        outputs: Sequence[Tensor] = library.run_direct(forward, *operands)
        return outputs[: forward.results]
    views.check_place(operands)
    forward = recording(operation)
    if _transforming():
        return tuple(library.Transformable.apply(forward, *operands))[: forward.results]
    return library.run(forward.operation if _recorded(operands) else operation, operands)[: forward.results]


def _folded(operation: Fold, operands: Sequence[Tensor]) -> Sequence[Tensor]:
    """A `Reducer`'s functions get tensors. Autograd differentiates `combine` itself, unless there is a pullback."""
    views.check_place(operands)
    if operation.reducer.pullback is None:
        return library.run(operation, operands)
    return tuple(library.Transformable.apply(Recording(operation, len(operands), False), *operands))


def _fill(operation: Operation, operands: Sequence[Tensor], out: Sequence[Tensor]) -> None:
    tensors = (*operands, *out)
    views.check_place(tensors)
    if _recorded(tensors):
        raise TypeError("out= cannot be used where autograd is recording; leave it out, or use torch.no_grad()")
    if any(map(_repeats, out)):
        raise ValueError("out is an expanded tensor, whose elements share memory")
    has_memory = not any(tensor.is_meta or tensor.is_conj() or tensor.is_neg() for tensor in out)
    if has_memory and _unobserved(tensors) and not isinstance(operation, Fold):
        views.run_into(operation, operands, out)
        torch.autograd.graph.increment_version(out)
        return
    for destination, result in zip(out, _results(operation, operands), strict=True):
        destination.copy_(result)


def _repeats(tensor: Tensor) -> bool:
    return repeats(tensor.shape, tensor.stride())


class _PyTorch(Kind):
    name, xp, classes = "PyTorch", torch, (Tensor,)

    def spec(self, array: Array) -> Spec:
        if array.is_nested:
            raise TypeError("a nested tensor has no one shape; pass its .to_padded_tensor(value), or its .values()")
        if hasattr(array, "get_mask"):
            raise TypeError(f"a {type(array).__name__} means more than its values; pass its .to_tensor(value)")
        return views.spec_of(array)

    def cast(self, array: Array, dtype: DType) -> Array:
        return array.to(views.torch_dtype(dtype))

    def constant(self, values: Any, like: Array) -> Array:
        view = np.asarray(values).view()
        if (layout := NUMPY.layout(view)) is None or min(layout.strides, default=0) < 0:
            view = view.astype(NUMPY.spec(view).dtype)
        try:  # PyTorch warns of read-only memory, and packed weights must not be copied
            view.flags.writeable = True
        except ValueError:
            view = view.copy()
        tensor = views.from_numpy(view)
        return tensor if like.is_cpu else tensor.to(like.device)

    def resident(self, array: Array, name: str) -> Array:
        if _recorded([array]) or forward_ad.unpack_dual(array).tangent is not None:
            raise TypeError(f"{name} is taken as a constant, so its gradient would be lost; pass {name}.detach()")
        views.check_place([array])
        if array.is_cuda:
            torch.cuda.current_stream(array.device).synchronize()  # the caller reads it on CuPy's stream
            return views.to_cupy(array)
        return views.to_numpy(array)

    def owned(self, array: Array, others: Iterable[Array]) -> Array:
        shared = _repeats(array) or any(torch._C._is_alias_of(array, other) for other in others)
        return array.clone() if shared else array

    def apply(self, operation: Any, operands: Sequence[Array], out: Any) -> Any:
        if out is not None:
            _fill(operation, together(operands), out)
        return packed(operation, out or _results(operation, operands))


KIND = _PyTorch()
