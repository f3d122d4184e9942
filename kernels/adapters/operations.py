"""What the adapters ask of an operation, whichever it is."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from adjoint_kernels.dispatch.gradients import Derivative, per_operation, rule_for
from adjoint_kernels.dtypes import is_float
from adjoint_kernels.lazy import cached_property
from adjoint_kernels.ops.dense.axes import Expand
from adjoint_kernels.ops.dense.squeezed import Squeezed
from adjoint_kernels.ops.indexing.scatters import FlatGather
from adjoint_kernels.ops.indexing.segments import FilledPositions
from adjoint_kernels.ops.windows.complex_parts import ComplexSum, InParts
from adjoint_kernels.primitives.composites import Operation
from adjoint_kernels.primitives.geometry import Array, Spec
from adjoint_kernels.primitives.resampling import Distances

# Their `run` keeps to what gradient rules may use, so it takes arrays of any kind.
PORTABLE = (ComplexSum, Expand, FilledPositions, FlatGather, InParts, Squeezed)


@dataclass(frozen=True)  # not a tuple, which `torch.func` would take apart
class Recording:
    """How to run an operation whose derivative will be wanted."""

    operation: Operation
    """It gives what the rule needs to know, after the results."""
    results: int
    reads_result: bool

    @cached_property
    def is_small(self) -> bool:
        """Whether a gradient takes only tens of microseconds."""
        return sum(math.prod(shape) for shape, _ in (*self.operation.operands, *self.operation.results)) < 2**17

    @cached_property
    def rule(self) -> type[Derivative[Any]]:
        return required_rule(self.operation)

    @cached_property
    def unread(self) -> Callable[[tuple[bool, ...]], frozenset[int]]:
        """It spares each call the hashing of the operation."""
        return functools.cache(functools.partial(unread, self.operation))


@per_operation
def recording(operation: Operation) -> Recording:
    rule, results = rule_for(operation), operation.results
    if rule is None or not is_float(results[0].dtype):
        return Recording(operation, len(results), False)
    return Recording(rule.recording(operation), len(results), rule.reads_result(operation))


@per_operation
def unread(operation: Operation, wanted: tuple[bool, ...]) -> frozenset[int]:
    """The places of the operands whose values play no part in the wanted gradients."""
    rule, places = rule_for(operation), [place for place, is_wanted in enumerate(wanted) if is_wanted]
    return frozenset(rule.ignores(operation, places) if rule else ())


@functools.lru_cache(maxsize=1024)
def stand_in(spec: Spec) -> Array:
    """For an operand that is unread."""
    return np.broadcast_to(np.zeros((), spec.dtype), spec.shape)


@per_operation
def required_rule(operation: Operation) -> type[Derivative[Any]]:
    if any(spec.dtype.kind == "c" for spec in operation.results):
        raise TypeError("a complex result has no gradient here: take the real and imaginary parts one at a time")
    if isinstance(operation, Distances):
        raise TypeError("distance_transform has no gradient: give it a mask of bool, such as x != 0")
    if (rule := rule_for(operation)) is None:
        raise TypeError("embedding_bag_backward has no gradient, since the length of its result depends on the data")
    return rule


def with_rank(array: Array, spec: Spec, leading: int = 0) -> Array:
    """`array` with the axes of length 1 that broadcasting it to `spec` would add, after its `leading` axes."""
    missing = len(spec.shape) + leading - array.ndim
    return array[(slice(None),) * leading + (None,) * missing] if missing else array
