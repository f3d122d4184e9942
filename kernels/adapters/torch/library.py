"""The one `torch.library` op, `adjoint_kernels::apply`, which runs any operation; and the ways to differentiate it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from adjoint_kernels.adapters.batching import at_once, in_front
from adjoint_kernels.adapters.operations import Recording, recording, required_rule
from adjoint_kernels.adapters.torch import views
from adjoint_kernels.adapters.torch.text import from_text, to_text
from adjoint_kernels.arrays.kinds import kind_of
from adjoint_kernels.dispatch import conform
from adjoint_kernels.dispatch.gradients import Derivative
from adjoint_kernels.dispatch.launches import task_for
from adjoint_kernels.ops.dense.axes import Expand
from adjoint_kernels.ops.reducer.folds import Fold
from adjoint_kernels.primitives import Primitive
from adjoint_kernels.primitives.composites import Operation, as_tuple, is_ragged, is_variadic
from adjoint_kernels.primitives.geometry import Layout, Spec


@torch.library.custom_op("adjoint_kernels::apply", mutates_args=(), schema="(str text, Tensor[] operands) -> Tensor[]")
def library_op(text: str, operands: list[Tensor]) -> list[Tensor]:
    operation = _checked(text, operands)
    if is_ragged(operation):
        run = views.run_ragged_on_gpu if operands[0].is_cuda else views.run_on_cpu
        return list(run(operation, operands))
    layouts = _result_layouts(operation, operands)
    if operands[0].is_cuda:
        out = [views.empty(layout, operands[0]) for layout in layouts]
        views.run_into(operation, operands, out)
        return out
    results = views.run_on_cpu(operation, operands)
    return list(map(_laid_out, [results[0].clone()] if isinstance(operation, Expand) else results, layouts))


@library_op.register_fake
def _placeholders(text: str, operands: list[Tensor]) -> list[Tensor]:
    operation = _checked(text, operands)
    if not is_ragged(operation):
        return [views.empty(layout, operands[0]) for layout in _result_layouts(operation, operands)]
    length = torch.library.get_ctx().new_dynamic_size()
    return [operands[0].new_empty((length, *shape[1:]), dtype=views.torch_dtype(t)) for shape, t in operation.results]


def _checked(text: str, operands: Sequence[Tensor]) -> Operation:
    """A traced program may be given other tensors, which the operation would silently cast and broadcast."""
    node = from_text(text)
    for tensor, traced in zip(operands, node.operands, strict=True):
        if traced not in (None, given := views.spec_of(tensor)):
            raise (ValueError if given.dtype == traced.dtype else TypeError)(
                f"this program was traced with a tensor of shape {traced.shape} and dtype {traced.dtype}, "
                f"but was given shape {given.shape} and dtype {given.dtype}; trace it again"
            )
    return node.operation


def guarded(tensor: Tensor) -> Tensor:
    """A copy, through a node that checks it. `torch.jit.trace` would fix its sizes in slices and reshapes."""
    shape, dtype = views.spec_of(tensor)
    return run(Expand(shape, (), dtype), [tensor])[0]


def _result_layouts(operation: Operation, operands: Sequence[Tensor]) -> tuple[Layout, ...]:
    """A compiler plans by these, so the results must have exactly them."""
    if not isinstance(operation, Primitive):
        return tuple(map(Layout.dense, operation.results))
    return task_for(operation, tuple(map(_broadcast_layout, operands, operation.operands)), False, False).results


def _broadcast_layout(tensor: Tensor, spec: Spec) -> Layout:
    return Layout(tuple(tensor.shape), spec.dtype, tuple(map(int, tensor.stride()))).broadcast_to(spec.shape)


def _laid_out(tensor: Tensor, layout: Layout) -> Tensor:
    return tensor if tensor.stride() == layout.strides else views.empty(layout, tensor).copy_(tensor)


@library_op.register_vmap
def _mapped(info: Any, axes: Any, text: str, operands: list[Tensor]) -> tuple[list[Tensor], list[int]]:
    operation, (moved, mapped, size) = from_text(text).operation, in_front(operands, axes[1], torch.movedim)
    if is_ragged(operation):
        raise TypeError("embedding_bag_backward cannot be mapped, since the length of its result depends on the data")
    if found := at_once(operation, moved, mapped, size):
        whole, batched, axis = found
        return list(run(whole, batched)), [axis] * len(whole.results)
    batch = ([x[i] if is_mapped else x for x, is_mapped in zip(moved, mapped, strict=True)] for i in range(size))
    results = list(map(torch.stack, zip(*(run(operation, each) for each in batch), strict=True)))
    return results, [0] * len(results)


def run(operation: Operation, operands: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """A `Reducer` holds the user's functions, which no text can: it runs as the calls that it makes."""
    if isinstance(operation, Fold):
        return as_tuple(operation.run(*conform(operation, operands, kind_of(operands[0]))))
    return tuple(library_op(to_text(operation, tuple(map(views.spec_of, operands))), list(operands)))


def _saved(
    context: Any, forward: Recording, operands: Sequence[Tensor], outputs: Sequence[Tensor]
) -> tuple[Tensor | None, ...]:
    """A result that the rule does not read is left out, so the caller may go on to change it in place."""
    context.operation = forward.operation
    context.set_materialize_grads(False)
    return *operands, *[None if y.is_floating_point() and not forward.reads_result else y for y in outputs]


def _derivative(context: Any) -> Derivative[Any]:
    operation, saved = context.operation, context.saved_tensors
    count = len(operation.operands)
    return required_rule(operation)(operation, saved[:count], saved[count:] or None)


def _gradients(context: Any, wanted: Sequence[bool], cotangents: Sequence[Tensor | None]) -> list[Tensor | None]:
    given = [cotangent for cotangent in cotangents if cotangent is not None]
    if not given:
        return [None] * len(wanted)
    derivative, cotangent = _derivative(context), given[0]
    if is_variadic(context.operation):
        cotangent = tuple(
            given[0].new_zeros(spec.shape) if each is None else each
            for each, spec in zip(cotangents, context.operation.results, strict=True)
        )
    places = [place for place, is_wanted in enumerate(wanted) if is_wanted]
    gradients = dict(zip(places, derivative.pullback(places, cotangent), strict=True))
    return list(map(gradients.get, range(len(wanted))))


def _set_up(ctx: Any, inputs: tuple[str, list[Tensor]], output: list[Tensor]) -> None:
    """A graph that was traced without gradients records nothing, and then the rule runs the forward pass again."""
    operation = from_text(inputs[0]).operation
    forward = recording(operation)
    found = output if forward.operation == operation else ()
    ctx.save_for_backward(*_saved(ctx, replace(forward, operation=operation), inputs[1], found))


def _backward(context: Any, cotangents: list[Tensor | None]) -> tuple[None, list[Tensor | None]]:
    return None, _gradients(context, context.needs_input_grad[1], cotangents)


library_op.register_autograd(_backward, setup_context=_set_up)


class Direct(torch.autograd.Function):  # type: ignore[misc]
    """For plain CPU tensors: the same derivative without the dispatcher, at a fraction of its cost per call."""

    @staticmethod
    def forward(context: Any, forward: Recording, *operands: Tensor) -> tuple[Tensor, ...]:
        outputs = views.run_on_cpu(forward.operation, operands)
        context.save_for_backward(*_saved(context, forward, operands, outputs))
        return outputs

    @staticmethod
    def backward(context: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *_gradients(context, context.needs_input_grad[1:], cotangents)


# The Python wrapper round `apply` serves only `torch.func`, and would cost a sixth of the call.
run_direct = super(torch.autograd.Function, Direct).apply


class Transformable(Direct):
    """For `torch.func` and forward mode, which a library op's own autograd does not serve, and for a `Reducer`."""

    generate_vmap_rule = True

    @staticmethod
    def forward(forward: Recording, *operands: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        return run(forward.operation, operands)

    @staticmethod
    def setup_context(context: Any, inputs: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        saved = _saved(context, inputs[0], inputs[1:], outputs)
        context.save_for_backward(*saved)
        context.save_for_forward(*saved)

    @staticmethod
    def jvp(context: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        if context.operation.results[0].dtype.kind in "biu":
            return (None,)
        derivative = _derivative(context)
        pairs = zip(tangents, derivative.given, strict=True)
        pushed = derivative.pushforward([tangent if x.is_floating_point() else None for tangent, x in pairs])
        return *pushed, *[None] * (len(context.operation.results) - len(pushed))
