"""Windows over whole axes, with those axes left out of their results. Their gradient rules are the windows' own."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from adjoint_kernels.dispatch import apply
from adjoint_kernels.dispatch.gradients import Derivative, per_operation, rule_for
from adjoint_kernels.lazy import cached_property
from adjoint_kernels.primitives import AxisReduce, Primitive, WindowReduce
from adjoint_kernels.primitives.composites import is_variadic
from adjoint_kernels.primitives.geometry import Array, Shape, Spec


class Squeezed(NamedTuple):
    """An operation whose results lose `axes`, which have length 1. They are counted from the end, and so negative."""

    inner: Any
    axes: Shape

    @property
    def algorithm(self) -> str:
        return "whole windows" if isinstance(self.inner, Primitive) else self.inner.algorithm

    @property
    def variadic(self) -> bool:
        return is_variadic(self.inner)

    @property
    def operands(self) -> tuple[Spec, ...]:
        return self.inner.operands  # type: ignore[no-any-return]

    @property
    def results(self) -> tuple[Spec, ...]:
        return tuple(
            Spec(tuple(n for axis, n in enumerate(shape, -len(shape)) if axis not in self.axes), dtype)
            for shape, dtype in self.inner.results
        )

    @property
    def primitives(self) -> tuple[Primitive, ...]:
        return (self.inner,) if isinstance(self.inner, Primitive) else self.inner.primitives

    def run(self, *operands: Array) -> Any:
        return self.squeezed(apply(self.inner, *operands))

    def squeezed(self, values: Any) -> Any:
        return tuple(map(self.squeezed, values)) if isinstance(values, tuple) else values[self._subscript(0)]

    def restored(self, values: Any) -> Any:
        """The inverse of `squeezed`. A result that was not kept stays None."""
        if isinstance(values, tuple | list):
            return tuple(map(self.restored, values))
        return None if values is None else values[self._subscript(None)]

    def _subscript(self, entry: int | None) -> tuple[Any, ...]:
        return ..., *[entry if axis in self.axes else slice(None) for axis in range(min(self.axes, default=0), 0)]


def squeezing(inner: Any, reduced: Shape, rank: int, keepdims: bool) -> Squeezed:
    return Squeezed(inner, () if keepdims else tuple(axis - rank for axis in reduced))


@per_operation
def _as_window(operation: AxisReduce | Squeezed) -> tuple[Squeezed, type[Derivative[Any]]]:
    if isinstance(operation, AxisReduce):
        operation = squeezing(operation.window, operation.axes, len(operation.shape), operation.keepdims)
    rule = rule_for(operation.inner)
    assert rule is not None
    return operation, rule


@per_operation
def _recording(operation: AxisReduce | Squeezed) -> AxisReduce | Squeezed:
    squeezed, rule = _as_window(operation)
    recorded = rule.recording(squeezed.inner)
    if isinstance(operation, AxisReduce) and isinstance(recorded, WindowReduce):
        return operation._replace(returns=recorded.returns)
    return squeezed._replace(inner=recorded)


class OfWindow(Derivative[AxisReduce | Squeezed], of=Squeezed):
    @classmethod
    def recording(cls, operation: AxisReduce | Squeezed) -> AxisReduce | Squeezed:
        return _recording(operation)

    @classmethod
    def reads_result(cls, operation: AxisReduce | Squeezed) -> bool:
        squeezed, rule = _as_window(operation)
        return rule.reads_result(squeezed.inner)

    @classmethod
    def ignores(cls, operation: AxisReduce | Squeezed, places: Sequence[int]) -> Iterable[int]:
        squeezed, rule = _as_window(operation)
        return rule.ignores(squeezed.inner, places)

    @cached_property
    def window(self) -> tuple[Squeezed, Derivative[Any]]:
        squeezed, rule = _as_window(self.operation)
        return squeezed, rule(squeezed.inner, self.given, squeezed.restored(self.outputs))

    def gradient(self, place: int, cotangent: Any) -> Array:
        return self.gradients([place], cotangent)[0]

    def gradients(self, places: Sequence[int], cotangent: Any) -> Sequence[Array]:
        squeezed, derivative = self.window
        return derivative.gradients(places, squeezed.restored(cotangent))

    def tangent(self, tangents: Sequence[Array | None]) -> Any:
        squeezed, derivative = self.window
        return squeezed.squeezed(derivative.tangent(tangents))
