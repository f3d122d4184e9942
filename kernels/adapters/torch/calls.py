"""The library op `adjoint_kernels::call`: a call of a public op, whose geometry is worked out each time that it runs.

One node therefore serves every shape. Its gradient is one node too, `adjoint_kernels::call_backward`.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from adjoint_kernels.adapters.operations import recording, unread
from adjoint_kernels.adapters.torch import autograd, library, views
from adjoint_kernels.adapters.torch.call_text import from_text, to_text
from adjoint_kernels.adapters.torch.sizes import example, sized, symbol
from adjoint_kernels.arrays.kinds import Placeholder
from adjoint_kernels.op import bind
from adjoint_kernels.primitives.composites import Operation, is_ragged
from adjoint_kernels.primitives.geometry import Layout
from adjoint_kernels.pyx import crossing


def _bound(text: str, tensors: Sequence[Any], sizes: Sequence[int]) -> tuple[Operation, Sequence[Any]]:
    bound, operands, _ = bind(*from_text(text, tensors, sizes))
    return bound.operation, operands


def placeholder(tensor: Tensor) -> Placeholder:
    dtype = views.checked_dtype(tensor)  # first, since it refuses a tensor that has no shape
    return Placeholder(tuple(map(sized, tensor.shape)), dtype, tensor)


def _traced(
    text: str, tensors: Sequence[Tensor], sizes: Sequence[Any]
) -> tuple[Operation, list[int | None], list[Any]]:
    """The operation on symbolic sizes, each operand's place among the tensors, and the operands."""
    stand_ins = list(map(placeholder, tensors))
    operation, operands = _bound(text, stand_ins, list(map(sized, sizes)))
    numbers = {id(each): number for number, each in enumerate(stand_ins)}
    return operation, [numbers.get(id(x)) for x in operands], list(operands)


def _example_layout(operand: Any) -> Layout:
    if not isinstance(operand, Placeholder):
        return Layout(operand.shape, operand.dtype, operand.strides)
    return Layout(tuple(map(example, operand.shape)), operand.dtype, tuple(map(example, operand.source.stride())))


def _empty(shape: Sequence[Any], order: Sequence[int] | None, dtype: torch.dtype, like: Tensor) -> Tensor:
    axes = list(range(len(shape)) if order is None else order)
    return torch.empty_permuted(list(map(symbol, shape)), axes, dtype=dtype, device=like.device)


@torch.library.custom_op(
    "adjoint_kernels::call",
    mutates_args=(),
    schema="(str text, Tensor[] tensors, SymInt[] sizes, bool records) -> Tensor[]",
    tags=library.TAGS,
)
def call_op(text: str, tensors: list[Tensor], sizes: list[int], records: bool) -> list[Tensor]:
    """With `records`, the results are followed by what the gradient needs the forward pass to find."""
    operation, operands = _bound(text, tensors, sizes)
    return library.results(recording(operation).operation if records else operation, operands)


@call_op.register_fake
def _fake_results(text: str, tensors: list[Tensor], sizes: list[Any], records: bool) -> list[Tensor]:
    operation, _, operands = _traced(text, tensors, sizes)
    specs = (recording(operation).operation if records else operation).results
    order = library.results_order(operation, list(map(_example_layout, operands)))
    first = [torch.library.get_ctx().new_dynamic_size()] if is_ragged(operation) else []
    return [_empty((*first, *shape[len(first) :]), order, crossing.torch_dtype(t), tensors[0]) for shape, t in specs]


@call_op.register_vmap
def _mapped(info: Any, axes: Any, text: str, tensors: list[Tensor], sizes: list[int], records: bool) -> Any:
    def run(*members: Tensor) -> list[Tensor]:
        operation, operands = _bound(text, members, sizes)
        return list(library.run(recording(operation).operation if records else operation, operands))

    results = torch.vmap(run, tuple(axes[1]))(*tensors)
    return results, [0] * len(results)


@torch.library.custom_op(
    "adjoint_kernels::call_backward",
    mutates_args=(),
    schema="(str text, Tensor[] tensors, SymInt[] sizes, Tensor?[] outputs, Tensor?[] cotangents, str wanted)"
    " -> Tensor[]",
    tags=library.TAGS,
)
def backward_op(
    text: str, tensors: list[Tensor], sizes: list[int], outputs: list[Any], cotangents: list[Any], wanted: str
) -> list[Tensor]:
    """`wanted` lists, for each gradient, its operand's place and the order of its axes in memory."""
    (operation, operands), (places, orders) = _bound(text, tensors, sizes), zip(*json.loads(wanted), strict=True)
    held = [x for x in (*tensors, *cotangents) if x is not None]
    found: list[Tensor] = []
    for gradient, order in zip(autograd.pull(operation, operands, outputs, places, cotangents), orders, strict=True):
        found.append(library.laid_out(gradient, order, [*held, *found]))
    return found


@backward_op.register_fake
def _fake_gradients(
    text: str, tensors: list[Tensor], sizes: list[Any], outputs: list[Any], cotangents: list[Any], wanted: str
) -> list[Tensor]:
    operands = _traced(text, tensors, sizes)[2]
    sources = [(operands[place].source, order) for place, order in json.loads(wanted)]
    return [_empty(x.shape, order, x.dtype, x) for x, order in sources]


def _set_up(ctx: Any, inputs: tuple[str, list[Tensor], list[Any], bool], output: list[Tensor]) -> None:
    """A graph that was traced without gradients records nothing, and then the rule runs the forward pass again."""
    text, tensors, sizes, records = inputs
    operation, numbers, operands = _traced(text, tensors, sizes)
    wanted, forward = [n is not None and tensors[n].requires_grad for n in numbers], recording(operation)
    has_outputs = records or forward.operation == operation
    spared = [numbers[place] for place in unread(operation, tuple(wanted))] if has_outputs else []
    ctx.text, ctx.sizes = text, sizes
    ctx.spared = {n: (tensors[n].shape, tensors[n].dtype) for n in spared if n is not None}
    ctx.wanted = [
        (n, place, _example_layout(operands[place]).order) for place, n in enumerate(numbers) if wanted[place]
    ]
    ctx.set_materialize_grads(False)
    kept = [None if n in ctx.spared else tensor for n, tensor in enumerate(tensors)]
    ctx.save_for_backward(*kept, *crossing.kept_outputs(forward, output if has_outputs else ()))


def _backward(context: Any, cotangents: list[Tensor | None]) -> tuple[Any, ...]:
    count, given = len(context.needs_input_grad[1]), [each for each in cotangents if each is not None]
    found: list[Tensor | None] = [None] * count
    if given and context.wanted:
        tensors, outputs = list(context.saved_tensors[:count]), list(context.saved_tensors[count:])
        for number, (shape, dtype) in context.spared.items():
            tensors[number] = given[0].new_zeros((), dtype=dtype).expand(shape)
        numbers, places, orders = zip(*context.wanted, strict=True)
        if torch.is_grad_enabled():  # the rule's own steps can be differentiated again
            operation, operands = _bound(context.text, tensors, context.sizes)
            gradients = autograd.pull(operation, operands, outputs, places, cotangents)
        else:
            wanted = json.dumps(list(zip(places, orders, strict=True)))
            gradients = backward_op(context.text, tensors, context.sizes, outputs, cotangents, wanted)
        for number, gradient in zip(numbers, gradients, strict=True):
            found[number] = gradient
    return None, found, None if context.sizes else [], None


call_op.register_autograd(_backward, setup_context=_set_up)


def run(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Sequence[Tensor]:
    """All the outputs of the node for this call, which has no `out`."""
    text, tensors, sizes = to_text(function, args, kwargs)
    views.check_place(tensors)
    outputs: Sequence[Tensor] = call_op(text, tensors, sizes, crossing.is_recorded(tensors))
    return outputs
