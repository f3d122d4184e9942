"""The library op `adjoint_kernels::apply`, which runs one operation of fixed shapes.

It serves what is not a public call: the steps of a gradient rule or of a `Reducer`, and `torch.func`'s transforms.
"""

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from adjoint_kernels.adapters.batching import at_once, in_front
from adjoint_kernels.adapters.operations import Recording, recording
from adjoint_kernels.adapters.text import from_text, to_text
from adjoint_kernels.adapters.torch import autograd, views
from adjoint_kernels.arrays.kinds import kind_of
from adjoint_kernels.dispatch import conform
from adjoint_kernels.dispatch.launches import result_order
from adjoint_kernels.ops.dense.axes import Expand
from adjoint_kernels.ops.reducer.folds import Fold
from adjoint_kernels.primitives import Primitive
from adjoint_kernels.primitives.composites import Operation, as_tuple, is_ragged
from adjoint_kernels.primitives.geometry import Layout
from adjoint_kernels.pyx import crossing

# A call may wait to check its indices, or upload a constant. Inductor therefore keeps these ops out of its CUDA graphs.
TAGS = (torch.Tag.cudagraph_unsafe,)


@torch.library.custom_op(
    "adjoint_kernels::apply", mutates_args=(), schema="(str text, Tensor[] operands) -> Tensor[]", tags=TAGS
)
def library_op(text: str, operands: list[Tensor]) -> list[Tensor]:
    return results(_checked(text, operands), operands)


def results(operation: Operation, operands: Sequence[Tensor]) -> list[Tensor]:
    """As a library op must give them: in new memory, and in just the layouts that a compiler was told of."""
    if is_ragged(operation):
        return list((views.run_ragged_on_gpu if operands[0].is_cuda else crossing.run_on_cpu)(operation, operands))
    order = results_order(operation, list(map(_layout, operands)))
    if isinstance(operation, Fold | Expand):
        found = as_tuple(operation.run(*conform(operation, operands, kind_of(operands[0]))))
        return [laid_out(each, order, operands) for each in found]
    if not operands[0].is_cuda:
        return [laid_out(each, order) for each in crossing.run_on_cpu(operation, operands)]
    out = [views.empty(Layout.dense(spec, order), operands[0]) for spec in operation.results]
    views.run_into(operation, operands, out)
    return out


def results_order(operation: Operation, operands: Sequence[Layout]) -> Sequence[int] | None:
    if not isinstance(operation, Primitive):
        return None
    pairs = zip(operands, operation.operands, strict=True)
    return result_order(operation, tuple(x.broadcast_to(tuple(map(operator.index, spec.shape))) for x, spec in pairs))


def _layout(tensor: Tensor) -> Layout:
    return Layout(*crossing.spec_of(tensor), tuple(map(int, tensor.stride())))


def laid_out(tensor: Tensor, order: Sequence[int] | None, apart_from: Sequence[Tensor] = ()) -> Tensor:
    layout = Layout.dense(crossing.spec_of(tensor), order)
    is_own = not any(torch._C._is_alias_of(tensor, other) for other in apart_from)
    return tensor if is_own and tensor.stride() == layout.strides else views.empty(layout, tensor).copy_(tensor)


@library_op.register_fake
def _placeholders(text: str, operands: list[Tensor]) -> list[Tensor]:
    operation = _checked(text, operands)
    if not is_ragged(operation):
        order = results_order(operation, list(map(_layout, operands)))
        return [views.empty(Layout.dense(spec, order), operands[0]) for spec in operation.results]
    length = torch.library.get_ctx().new_dynamic_size()
    return [
        operands[0].new_empty((length, *shape[1:]), dtype=crossing.torch_dtype(t)) for shape, t in operation.results
    ]


def _checked(text: str, operands: Sequence[Tensor]) -> Operation:
    """A traced program may be given other tensors, which the operation would silently cast and broadcast."""
    node = from_text(text)
    for tensor, traced in zip(operands, node.operands, strict=True):
        if traced not in (None, given := crossing.spec_of(tensor)):
            raise (ValueError if given.dtype == traced.dtype else TypeError)(
                f"this program was traced with a tensor of shape {traced.shape} and dtype {traced.dtype}, "
                f"but was given shape {given.shape} and dtype {given.dtype}; trace it again"
            )
    return node.operation


def guarded(tensor: Tensor) -> Tensor:
    """A copy, through a node that checks it. `torch.jit.trace` would fix its sizes in slices and reshapes."""
    shape, dtype = crossing.spec_of(tensor)
    return run(Expand(shape, (), dtype), [tensor])[0]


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
    return tuple(library_op(to_text(operation, tuple(map(crossing.spec_of, operands))), list(operands)))


def _set_up(ctx: Any, inputs: tuple[str, list[Tensor]], output: list[Tensor]) -> None:
    """A graph that was traced without gradients records nothing, and then the rule runs the forward pass again."""
    operation, operands = from_text(inputs[0]).operation, inputs[1]
    forward = recording(operation)
    found = output if forward.operation == operation else ()
    wanted = [x.requires_grad for x in operands] if found else None
    ctx.save_for_backward(*crossing.save(ctx, replace(forward, operation=operation), operands, found, wanted))


def _backward(context: Any, cotangents: list[Tensor | None]) -> tuple[None, list[Tensor | None]]:
    return None, crossing.gradients(context, context.needs_input_grad[1], cotangents, autograd.pull)


library_op.register_autograd(_backward, setup_context=_set_up)


class Transformable(torch.autograd.Function):
    """For `torch.func` and forward mode, which a library op's own autograd does not serve, and for a `Reducer`."""

    generate_vmap_rule = True

    @staticmethod
    def forward(forward: Recording, *operands: Tensor) -> tuple[Tensor, ...]:
        return run(forward.operation, operands)

    @staticmethod
    def setup_context(context: Any, inputs: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        saved = crossing.save(context, inputs[0], inputs[1:], outputs, None)
        context.save_for_backward(*saved)
        context.save_for_forward(*saved)

    @staticmethod
    def backward(context: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *crossing.gradients(context, context.needs_input_grad[1:], cotangents, autograd.pull)

    @staticmethod
    def jvp(context: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        return autograd.tangents(context, tangents)
