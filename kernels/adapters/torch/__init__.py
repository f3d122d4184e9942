"""PyTorch tensors. Importing this registers the ops of `torch.ops.adjoint_kernels`."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._pytree import SequenceKey, register_pytree_node, tree_leaves, tree_map_only

from adjoint_kernels.adapters.operations import PORTABLE, Recording, recording
from adjoint_kernels.adapters.torch import autocast, autograd, calls, library, views
from adjoint_kernels.adapters.torch.call_text import name_of
from adjoint_kernels.adapters.torch.sizes import example, sized
from adjoint_kernels.arrays.kinds import NUMPY, Kind, Placeholder, PublicCall, together
from adjoint_kernels.dispatch import conform
from adjoint_kernels.dtypes import DType
from adjoint_kernels.op import bind
from adjoint_kernels.ops.dense.axes import Expand
from adjoint_kernels.ops.dense.squeezed import Squeezed
from adjoint_kernels.ops.indexing.packed import PackedIndex, flattened, unflattened
from adjoint_kernels.ops.packing import kept_with_panels
from adjoint_kernels.ops.ranges import bounds
from adjoint_kernels.ops.reducer.folds import Fold
from adjoint_kernels.primitives.composites import Operation, as_tuple, packed
from adjoint_kernels.primitives.geometry import Array, Spec, repeats
from adjoint_kernels.pyx import crossing

_IN_TENSOR_OPS = frozenset((*PORTABLE, Fold))


def _register(holder: type, flatten: Any, unflatten: Any, **options: Any) -> None:
    """Lets PyTorch's tracers see the arrays within an argument."""

    def with_keys(value: Any) -> tuple[list[tuple[Any, Array]], Any]:
        arrays, rest = flatten(value)
        return [(SequenceKey(place), array) for place, array in enumerate(arrays)], rest

    name = f"adjoint_kernels.{holder.__name__}"
    register_pytree_node(
        holder, flatten, unflatten, serialized_type_name=name, flatten_with_keys_fn=with_keys, **options
    )


_register(PackedIndex, flattened, unflattened)
_register(bounds.Ranges, bounds.flattened, bounds.unflattened, to_dumpable_context=list, from_dumpable_context=tuple)


def _results(operation: Any, operands: Sequence[Array]) -> Sequence[Tensor]:
    if type(operation) not in _IN_TENSOR_OPS and crossing.are_plain_on_cpu(operands):
        return autograd.direct_call(operation).results(operands)
    operands = together(operands)
    if type(operation) in _IN_TENSOR_OPS:
        operands = list(map(library.guarded, operands)) if torch._C._is_tracing() else operands
        if type(operation) is Fold:
            return _folded(operation, operands)
        return as_tuple(operation.run(*conform(operation, operands, KIND)))
    views.check_place(operands)
    forward = recording(operation)
    if crossing.is_transforming() and not _is_functionalizing():
        return tuple(library.Transformable.apply(forward, *operands))[: forward.results]
    return library.run(forward.operation if crossing.is_recorded(operands) else operation, operands)[: forward.results]


def _is_functionalizing() -> bool:
    """That transform takes a library op as it is, and refuses an `autograd.Function`."""
    innermost = torch._C._functorch.peek_interpreter_stack()
    return innermost is not None and innermost.key() == torch._C._functorch.TransformType.Functionalize


def _folded(operation: Fold, operands: Sequence[Tensor]) -> Sequence[Tensor]:
    """A `Reducer`'s functions get tensors. Autograd differentiates `combine` itself, unless there is a pullback."""
    views.check_place(operands)
    if operation.reducer.pullback is None:
        return library.run(operation, operands)
    return tuple(library.Transformable.apply(Recording(operation, len(operands), False), *operands))


def _check_out(tensors: Sequence[Tensor], out: Sequence[Tensor]) -> None:
    views.check_place(tensors)
    if crossing.is_recorded(tensors):
        raise TypeError("out= cannot be used where autograd is recording; leave it out, or use torch.no_grad()")
    if any(map(_repeats, out)):
        raise ValueError("out is an expanded tensor, whose elements share memory")
    if not torch.is_inference_mode_enabled() and any(tensor.is_inference() for tensor in out):
        raise RuntimeError("out is an inference tensor, which can be written only under torch.inference_mode()")


def _fill(operation: Operation, operands: Sequence[Tensor], out: Sequence[Tensor]) -> None:
    _check_out(tensors := (*operands, *out), out)
    has_memory = not any(tensor.is_meta or tensor.is_conj() or tensor.is_neg() for tensor in out)
    if has_memory and crossing.are_unobserved(tensors) and not isinstance(operation, Fold | Squeezed):
        views.run_into(operation, operands, out)
        torch.autograd.graph.increment_version(out)
        return
    for destination, result in zip(out, _results(operation, operands), strict=True):
        destination.copy_(result)


def traced(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The call as one node that serves every shape, if a tracer is watching and that can be. Else NotImplemented."""
    leaves = tree_leaves((args, kwargs))
    if proxies := [leaf for leaf in leaves if isinstance(leaf, torch.fx.Proxy)]:
        return proxies[0].tracer.create_proxy("call_function", function, args, kwargs)
    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    if not tensors or crossing.are_unobserved(tensors) or crossing.is_transforming() or name_of(function) is None:
        return NotImplemented
    if function.__name__ in autocast.NAMES and (cast := autocast.call(function, args, kwargs)) is not NotImplemented:
        return cast
    stand_ins = tree_map_only(Tensor, calls.placeholder, tree_map_only(torch.SymInt, sized, (args, kwargs)))
    bound, operands, out = bind(function, *stand_ins)
    operation: Any = bound.operation
    if Placeholder not in map(type, operands) or (type(operation) is Fold and not _is_opaque(operation)):
        return NotImplemented
    if type(operation) is Squeezed:  # which holds a `Fold`
        return NotImplemented
    if type(operation) is Expand:  # which is a view
        return functools.reduce(torch.unsqueeze, operation.axes, operands[0].source)
    if out is not None:
        _check_out(tensors, out := [each.source for each in out])
    results = calls.run(function, args, {name: value for name, value in kwargs.items() if name != "out"})
    results = results[: len(operation.results)]
    return packed(operation, results if out is None else list(map(Tensor.copy_, out, results)))


def _is_opaque(operation: Fold) -> bool:
    """A stored program cannot hold functions, and without a pullback autograd must see what `combine` does."""
    is_stored = torch.compiler.is_exporting() or torch._C._is_tracing()
    return operation.reducer.pullback is not None and not is_stored


def _repeats(tensor: Tensor) -> bool:
    return repeats(tuple(map(example, tensor.shape)), tuple(map(example, tensor.stride())))


class _PyTorch(Kind):
    name, xp, classes = "PyTorch", torch, (Tensor,)

    def spec(self, array: Array) -> Spec:
        views.checked_dtype(array)
        return crossing.spec_of(array)

    def dtype(self, array: Array) -> DType:
        return views.checked_dtype(array)

    def cast(self, array: Array, dtype: DType) -> Array:
        return array.to(crossing.torch_dtype(dtype))

    def constant(self, values: Any, like: Array) -> Array:
        view = np.asarray(values).view()
        if (layout := NUMPY.layout(view)) is None or min(layout.strides, default=0) < 0:
            view = view.astype(NUMPY.spec(view).dtype)
        try:  # PyTorch warns of read-only memory, and packed weights must not be copied
            view.flags.writeable = True
        except ValueError:
            view = view.copy()
        tensor = crossing.from_numpy(view)
        if like.is_cpu:
            return tensor
        upload = functools.partial(tensor.to, like.device)
        if not crossing.are_unobserved([like]):
            return upload()
        with torch.inference_mode(False):  # a later call may be recorded
            return kept_with_panels(values, like.device, upload)

    def resident(self, array: Array, name: str) -> Array:
        if crossing.is_recorded([array]) or forward_ad.unpack_dual(array).tangent is not None:
            raise TypeError(f"{name} is taken as a constant, so its gradient would be lost; pass {name}.detach()")
        views.check_place([array])
        return crossing.to_numpy(array.cpu() if array.is_cuda else array)

    def detached(self, array: Array) -> Array:
        return array.detach()

    def may_overlap(self, a: Array, b: Array) -> bool:
        return not crossing.are_plain_on_cpu([a, b]) or NUMPY.may_overlap(*(crossing.to_numpy(x) for x in (a, b)))

    def owned(self, array: Array, others: Iterable[Array]) -> Array:
        shared = _repeats(array) or any(torch._C._is_alias_of(array, other) for other in others)
        return array.clone() if shared else array

    def shortcut(self, operation: Any) -> crossing.DirectCall | None:
        return None if type(operation) in _IN_TENSOR_OPS else autograd.direct_call(operation)

    def call(self, call: PublicCall, operation: Any, operands: Sequence[Array], out: Any) -> Any:
        found: Any = NotImplemented
        if call[0].__name__ in autocast.NAMES and torch._C._is_any_autocast_enabled():
            found = autocast.call(*call)
        if found is NotImplemented and not crossing.are_plain_on_cpu(operands):
            found = traced(*call)
        return self.apply(operation, operands, out) if found is NotImplemented else found

    def apply(self, operation: Any, operands: Sequence[Array], out: Any) -> Any:
        if out is not None and (type(operation) is Fold or not crossing.fill_on_cpu(operation, operands, out)):
            _fill(operation, together(operands), out)
        return packed(operation, out or _results(operation, operands))

    def on_views(
        self, function: Callable[..., Any], arrays: tuple[Any, ...], out: Any, options: tuple[Any, ...]
    ) -> Any:
        return crossing.call_on_views(function, arrays, out, options)


KIND = _PyTorch()
