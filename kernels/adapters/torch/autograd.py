"""What autograd keeps of an operation, and how it gets the gradients."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adjoint_kernels.adapters.operations import Recording, required_rule, unread
from adjoint_kernels.adapters.torch import views
from adjoint_kernels.arrays.kinds import NUMPY, together
from adjoint_kernels.dispatch.gradients import Derivative, per_operation
from adjoint_kernels.ops.reducer.folds import Fold
from adjoint_kernels.primitives.composites import Operation, is_variadic
from adjoint_kernels.primitives.geometry import Array, Spec
from adjoint_kernels.pyx import crossing


def save(
    context: Any,
    forward: Recording,
    operands: Sequence[Array],
    outputs: Sequence[Tensor],
    wanted: Sequence[bool] | None,
) -> list[Tensor | None]:
    """Only what the wanted gradients read, so that the rest can be freed or changed in place. None keeps all."""
    spared, saved, others = () if wanted is None else unread(forward.operation, tuple(wanted)), [], {}
    for place, x in enumerate(operands):
        if type(x) is np.ndarray or place in spared:
            others[place] = x if type(x) is np.ndarray else views.spec_of(x)
        saved.append(None if place in others else x)
    context.operation, context.others, context.count = forward.operation, others, len(operands)
    context.set_materialize_grads(False)
    return saved + kept_outputs(forward, outputs)


def kept_outputs(forward: Recording, outputs: Sequence[Tensor]) -> list[Tensor | None]:
    return [None if y.is_floating_point() and not forward.reads_result else y for y in outputs]


def _saved(context: Any) -> tuple[list[Any], list[Tensor | None]]:
    """The operands, with a `Spec` for any that was spared, and the outputs."""
    saved, count = list(context.saved_tensors), context.count
    for place, other in context.others.items():
        saved[place] = other
    return saved[:count], saved[count:]


def derivative_on_tensors(
    operation: Operation, operands: Sequence[Any], outputs: Sequence[Any], like: Tensor
) -> Derivative[Any]:
    given = [
        like.new_zeros((), dtype=views.torch_dtype(x.dtype)).expand(x.shape) if type(x) is Spec else x for x in operands
    ]
    return required_rule(operation)(operation, together([*given, like])[:-1], outputs or None)


def pull(
    operation: Operation,
    operands: Sequence[Any],
    outputs: Sequence[Tensor | None],
    places: Sequence[int],
    cotangents: Sequence[Tensor | None],
) -> list[Tensor]:
    """A gradient that nothing will differentiate or trace takes the shorter way, on arrays."""
    given = [cotangent for cotangent in cotangents if cotangent is not None]
    cotangent: Any = given[0]
    if any(map(_is_vectorized, given)):
        return _pull_each(operation, operands, outputs, places, cotangents)
    if not torch.is_grad_enabled() and type(operation) is not Fold and crossing.are_plain_on_cpu((*given, *operands)):
        return list(crossing.on_pytorch_threads(_pull_on_arrays, operation, operands, outputs, places, cotangent))
    derivative = derivative_on_tensors(operation, operands, outputs, cotangent)
    if is_variadic(operation):
        pairs = zip(cotangents, operation.results, strict=True)
        cotangent = tuple(given[0].new_zeros(spec.shape) if each is None else each for each, spec in pairs)
    return derivative.pullback(places, cotangent)


def _pull_each(
    operation: Operation,
    operands: Sequence[Any],
    outputs: Sequence[Tensor | None],
    places: Sequence[int],
    cotangents: Sequence[Tensor | None],
) -> list[Tensor]:
    """`vectorize=True` and `is_grads_batched` hand over a batch of cotangents that no op can register a rule for."""
    torch._C._vmapmode_increment_nesting()
    level = torch._C._vmapmode_decrement_nesting()
    batches = {n: torch._remove_batch_dim(x, level, 0, 0) for n, x in enumerate(cotangents) if _is_vectorized(x)}
    pulled = []
    for members in zip(*batches.values(), strict=True):
        single = dict(enumerate(cotangents)) | dict(zip(batches, members, strict=True))
        pulled.append(pull(operation, operands, outputs, places, list(single.values())))
    return [torch._add_batch_dim(torch.stack(each), 0, level) for each in zip(*pulled, strict=True)]


def _is_vectorized(cotangent: Tensor | None) -> bool:
    return cotangent is not None and bool(torch._C._functorch.is_legacy_batchedtensor(cotangent))


@per_operation
def _stand_in(spec: Spec) -> Array:
    return np.broadcast_to(np.zeros((), spec.dtype), spec.shape)


def _as_array(saved: Any) -> Array:
    return _stand_in(saved) if type(saved) is Spec else None if saved is None else crossing.to_numpy(saved)


def _pull_on_arrays(
    operation: Operation, operands: Sequence[Any], outputs: Sequence[Any], places: Sequence[int], cotangent: Tensor
) -> list[Tensor]:
    held, gradients = [seed := crossing.to_numpy(cotangent)], []
    rule = required_rule(operation)(operation, list(map(_as_array, operands)), list(map(_as_array, outputs)) or None)
    for array in rule.pullback(places, seed):
        if array is not seed:  # autograd must know of any memory that gradients share
            held.append(array := NUMPY.owned(array, held))
        gradients.append(cotangent if array is seed else crossing.from_numpy(array))
    return gradients


def gradients(context: Any, wanted: Sequence[bool], cotangents: Sequence[Tensor | None]) -> list[Tensor | None]:
    found: list[Tensor | None] = [None] * len(wanted)
    places = [place for place, is_wanted in enumerate(wanted) if is_wanted]
    if places and any(cotangent is not None for cotangent in cotangents):
        for place, gradient in zip(places, pull(context.operation, *_saved(context), places, cotangents), strict=True):
            found[place] = gradient
    return found


def tangents(context: Any, seeds: Sequence[Tensor | None]) -> tuple[Tensor | None, ...]:
    if context.operation.results[0].dtype.kind in "biu":
        return (None,)
    like = next(seed for seed in seeds if seed is not None)
    derivative = derivative_on_tensors(context.operation, *_saved(context), like)
    pairs = zip(seeds, derivative.given, strict=True)
    pushed = derivative.pushforward([tangent if x.is_floating_point() else None for tangent, x in pairs])
    return *pushed, *[None] * (len(context.operation.results) - len(pushed))


def _will_be_used(node: Any) -> bool:
    """`autograd.grad` may want fewer gradients than the forward pass allowed for. Asking can take 30 µs."""
    try:
        return node is not None and bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:  # as it answers for a leaf that was asked for
        return True


class Direct(torch.autograd.Function):
    """For plain CPU tensors: the derivative without the dispatcher, at a fraction of its cost per call."""

    @staticmethod
    def forward(context: Any, forward: Recording, *operands: Array) -> tuple[Tensor, ...]:
        outputs, context.is_small = crossing.run_on_cpu(forward.operation, operands), forward.is_small
        context.save_for_backward(*save(context, forward, operands, outputs, context.needs_input_grad[1:]))
        return outputs

    @staticmethod
    def backward(context: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        wanted = context.needs_input_grad[1:]
        if not context.is_small and sum(wanted) > 1:
            nodes = (node for node, _ in context.next_functions if node is not None)
            wanted = [is_wanted and _will_be_used(next(nodes)) for is_wanted in wanted]
        return None, *gradients(context, wanted, cotangents)


# The Python wrapper round `apply` serves only `torch.func`, and would cost a sixth of the call.
run_direct = super(torch.autograd.Function, Direct).apply
