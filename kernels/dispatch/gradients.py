"""The base class of gradient rules, which serve `vjp` and `jvp` as well as PyTorch and JAX."""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.kinds import cast, common_kind, kind_of, namespace, spec_of
from adjoint_kernels.dispatch import apply, conform, conformed
from adjoint_kernels.lazy import cached_property, import_module
from adjoint_kernels.primitives import AxisReduce
from adjoint_kernels.primitives.composites import Operation, as_tuple, each_quantile, packed
from adjoint_kernels.primitives.geometry import Array, Spec, replaced
from adjoint_kernels.pyx.runtime import per_operation as per_operation
from adjoint_kernels.pyx.runtime import standard_arithmetic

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

    @classmethod
    def ignores(cls, operation: Differentiated, places: Sequence[int]) -> Iterable[int]:
        """The operands of which the gradients for `places` need only the shape and the dtype."""
        return ()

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

    @cached_property
    def operands(self) -> list[Array]:
        return conform(self.operation, self.given, common_kind(self.given))

    @property
    def result(self) -> Any:
        return packed(self.operation, self.outputs[: len(self.operation.results)])

    def pullback(self, places: Sequence[int], cotangent: Any) -> list[Array]:
        given, kind = self.given, kind_of(self.given[0])
        with standard_arithmetic(), kind.located((given[0], *as_tuple(cotangent))):
            gradients = list(self.gradients(places, cotangent))
            for number, place in enumerate(places):
                if gradients[number].shape != given[place].shape or gradients[number].dtype != given[place].dtype:
                    gradients[number] = _fit(gradients[number], kind.spec(given[place]))
            return gradients

    def pushforward(self, tangents: Sequence[Array | None]) -> tuple[Array, ...]:
        kind, values = kind_of(self.given[0]), value_specs(self.operation)
        moved = [tangent for tangent in tangents if tangent is not None]
        with standard_arithmetic(), kind.located((self.given[0], *moved)):
            if not moved:
                return tuple(map(kind.xp.zeros_like, self.outputs[: len(values)]))
            declared = [
                tangent if tangent is None else conformed(tangent, spec, kind)
                for tangent, spec in zip(tangents, self.operation.operands, strict=True)
            ]
            return tuple(map(_fit, as_tuple(self.tangent(declared)), values))


class Multilinear(Derivative[Differentiated]):
    """For an operation that is linear in each operand on its own, so that no gradient reads its own operand."""

    @classmethod
    def ignores(cls, operation: Differentiated, places: Sequence[int]) -> Iterable[int]:
        return places if len(places) == 1 else ()

    def tangent(self, tangents: Sequence[Array | None]) -> Array:
        return by_linearity([self.operation] * len(tangents), self.given, tangents)


class OfEachQuantile(Derivative[Any]):
    """For an operation of several q, by the rules of its parts."""

    @cached_property
    def parts(self) -> list[Derivative[Any]]:
        return [Derivative.rules[type(one)].specialised(one)(one, self.given) for one in each_quantile(self.operation)]

    def gradient(self, place: int, cotangent: Array) -> Array:
        wide = dtypes.working(self.operation.results[0].dtype)
        return total(cast(part.gradient(place, cotangent[number, ...]), wide) for number, part in enumerate(self.parts))

    def tangent(self, tangents: Sequence[Array | None]) -> Array:
        pushed = [part.tangent(tangents) for part in self.parts]
        return namespace(pushed[0]).stack(pushed)


def total(terms: Iterable[Array]) -> Array:
    """Unlike `sum`, it makes no pass to add the first term to 0."""
    return functools.reduce(operator.add, terms)


def by_linearity(operations: Sequence[Any], operands: Sequence[Array], tangents: Sequence[Array | None]) -> Array:
    """The tangent of what is linear in each operand, given for each the operation that takes its tangent."""
    moved = (place for place, tangent in enumerate(tangents) if tangent is not None)
    return total(apply(operations[place], *replaced(operands, place, tangents[place])) for place in moved)


def value_specs(operation: Operation) -> list[Spec]:
    """The results that have a cotangent: all but positions."""
    return [spec for spec in operation.results if dtypes.is_float(spec.dtype)]


def _fit(array: Array, spec: Spec) -> Array:
    """Sum over the axes along which an array of `spec` was broadcast, and round to its dtype."""
    if array.shape == spec.shape:
        return cast(array, spec.dtype)
    shape, dtype = spec_of(array)
    padded = (1,) * (len(shape) - len(spec.shape)) + spec.shape
    axes = tuple(axis for axis, n in enumerate(padded) if n != shape[axis])
    return apply(AxisReduce(shape, axes, "sum", dtype, spec.dtype), array).reshape(spec.shape)


def rule_for(operation: Operation) -> type[Derivative[Any]] | None:
    if each_quantile(operation) and not isinstance(operation, AxisReduce):  # whose own rule takes them all at once
        return OfEachQuantile
    if type(operation) not in Derivative.rules:
        import_module("adjoint_kernels.public")  # which registers them all
    rule = Derivative.rules.get(type(operation))
    return rule and rule.specialised(operation)
