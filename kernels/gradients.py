"""The base class of gradient rules, which serve `vjp` and `jvp` as well as PyTorch and JAX."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.composites import Operation, as_tuple, packed
from adjoint_kernels.dispatch import apply, conform
from adjoint_kernels.geometry import Array, Spec
from adjoint_kernels.kinds import cast, common_kind, kind_of, namespace, spec_of
from adjoint_kernels.primitives import AxisReduce

Differentiated = TypeVar("Differentiated", bound=Operation)


class Derivative(Generic[Differentiated]):
    """An operation's derivative at one point. `class Rule(Derivative[Gather], of=Gather)` registers a rule.

    Rules use only `apply` and the operands' `namespace`, so they serve every backend and kind of array, and
    can be differentiated again. They see operands as the operation declares them, cast and broadcast, and
    may answer in a wider dtype: `pullback` and `pushforward` restore shapes and round once.
    """

    rules: ClassVar[dict[type, type["Derivative[Any]"]]] = {}

    def __init_subclass__(cls, of: type | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if of is not None:
            Derivative.rules[of] = cls

    def __init__(
        self, operation: Differentiated, operands: Sequence[Array], outputs: Sequence[Array] | None = None
    ) -> None:
        """`outputs` are those of `recording(operation)`, for a caller that has run it already."""
        self.operation = operation
        self.given = operands
        self.outputs = self.forward() if outputs is None else outputs

    @classmethod
    def specialised(cls, operation: Differentiated) -> type["Derivative[Differentiated]"]:
        """The rule to use, for an operation whose reducers need different ones."""
        return cls

    @classmethod
    def recording(cls, operation: Differentiated) -> Operation:
        """The operation with further results after its own: what the rule needs the forward pass to find."""
        return operation

    @classmethod
    def reads_result(cls, operation: Differentiated) -> bool:
        """Whether the rule needs the floating ones of `outputs`. Otherwise a caller may give None for them."""
        return False

    def forward(self) -> Sequence[Array]:
        return as_tuple(apply(self.recording(self.operation), *self.given))

    def gradient(self, place: int, cotangent: Any) -> Array:
        """The gradient for operand number `place`."""
        raise NotImplementedError

    def tangent(self, tangents: Sequence[Array | None]) -> Any:
        """The result's tangent, given one for each operand. None is zero, and they are never all None."""
        raise NotImplementedError

    def gradients(self, places: Sequence[int], cotangent: Any) -> Sequence[Array]:
        """For a rule whose gradients share their work."""
        return [self.gradient(place, cotangent) for place in places]

    @functools.cached_property
    def operands(self) -> list[Array]:
        return conform(self.operation, self.given, common_kind(self.given))

    @property
    def result(self) -> Any:
        return packed(self.operation, self.outputs[: len(self.operation.results)])

    @property
    def values(self) -> list[Spec]:
        """The results that have a cotangent: all but positions."""
        return [spec for spec in self.operation.results if dtypes.is_float(spec.dtype)]

    def pullback(self, places: Sequence[int], cotangent: Any) -> list[Array]:
        with np.errstate(all="ignore"), kind_of(self.given[0]).located((self.given[0], *as_tuple(cotangent))):
            gradients = self.gradients(places, cotangent)
            return [_fit(g, spec_of(self.given[place])) for place, g in zip(places, gradients, strict=True)]

    def pushforward(self, tangents: Sequence[Array | None]) -> tuple[Array, ...]:
        given = [tangent for tangent in tangents if tangent is not None]
        with np.errstate(all="ignore"), kind_of(self.given[0]).located((self.given[0], *given)):
            if not given:
                return tuple(namespace(output).zeros_like(output) for output in self.outputs[: len(self.values)])
            declared = [
                tangent if tangent is None else namespace(tangent).broadcast_to(cast(tangent, dtype), shape)
                for tangent, (shape, dtype) in zip(tangents, self.operation.operands, strict=True)
            ]
            return tuple(map(_fit, as_tuple(self.tangent(declared)), self.values))


def _fit(array: Array, spec: Spec) -> Array:
    """Sum over the axes along which an array of `spec` was broadcast, and round to its dtype."""
    shape, dtype = spec_of(array)
    if shape == spec.shape:
        return cast(array, spec.dtype)
    padded = (1,) * (len(shape) - len(spec.shape)) + spec.shape
    axes = tuple(axis for axis, n in enumerate(padded) if n != shape[axis])
    return apply(AxisReduce(shape, axes, "sum", dtype, spec.dtype), array).reshape(spec.shape)


def rule_for(operation: Operation) -> type[Derivative[Any]] | None:
    rule = Derivative.rules.get(type(operation))
    return rule and rule.specialised(operation)
