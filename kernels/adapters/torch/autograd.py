"""How autograd gets an operation's gradients and tangents."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from adjoint_kernels.adapters.operations import required_rule
from adjoint_kernels.arrays.kinds import together
from adjoint_kernels.dispatch.gradients import Derivative
from adjoint_kernels.primitives.composites import Operation, is_variadic
from adjoint_kernels.primitives.geometry import Spec
from adjoint_kernels.pyx import crossing


def derivative_on_tensors(
    operation: Operation, operands: Sequence[Any], outputs: Sequence[Any], like: Tensor
) -> Derivative[Any]:
    given = [
        like.new_zeros((), dtype=crossing.torch_dtype(x.dtype)).expand(x.shape) if type(x) is Spec else x
        for x in operands
    ]
    return required_rule(operation)(operation, together([*given, like])[:-1], outputs or None)


def pull(
    operation: Operation,
    operands: Sequence[Any],
    outputs: Sequence[Tensor | None],
    places: Sequence[int],
    cotangents: Sequence[Tensor | None],
) -> list[Tensor]:
    """The gradients by PyTorch's ops and ours, so that they can be differentiated or traced."""
    given = crossing.given(cotangents)
    cotangent: Any = given[0]
    if any(map(_is_vectorized, given)):
        return _pull_each(operation, operands, outputs, places, cotangents)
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


def tangents(context: Any, seeds: Sequence[Tensor | None]) -> tuple[Tensor | None, ...]:
    operation = context.recording.operation
    if operation.results[0].dtype.kind in "biu":
        return (None,)
    like = next(seed for seed in seeds if seed is not None)
    derivative = derivative_on_tensors(operation, *crossing.saved(context), like)
    pairs = zip(seeds, derivative.given, strict=True)
    pushed = derivative.pushforward([tangent if x.is_floating_point() else None for tangent, x in pairs])
    return *pushed, *[None] * (len(operation.results) - len(pushed))


def _will_be_used(node: Any) -> bool:
    """`autograd.grad` may want fewer gradients than the forward pass allowed for. Asking can take 30 µs."""
    try:
        return node is not None and bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:  # as it answers for a leaf that was asked for
        return True


class Direct(torch.autograd.Function):
    """For plain CPU tensors: the derivative without the dispatcher, at a fraction of its cost per call."""

    forward = staticmethod(crossing.direct_forward)

    @staticmethod
    def backward(context: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        wanted = context.needs_input_grad[1:]
        if not context.recording.is_small and sum(wanted) > 1:
            nodes = (node for node, _ in context.next_functions if node is not None)
            wanted = [is_wanted and _will_be_used(next(nodes)) for is_wanted in wanted]
        return None, *crossing.gradients(context, wanted, cotangents, pull)


# PyTorch's wrappers round these two serve options that are not used here, and would cost a fifth of the call.
Direct._backward_cls.apply = Direct.backward
direct_call = functools.partial(crossing.DirectCall, super(torch.autograd.Function, Direct).apply)
