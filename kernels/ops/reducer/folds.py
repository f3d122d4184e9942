"""The operation that runs a `Reducer` over windows, and its gradient rule."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import check_cast, dtype_argument, is_sequence, operand, scalar
from adjoint_kernels.arrays.kinds import cast, kind_of, namespace, spec_of
from adjoint_kernels.dispatch.gradients import Derivative
from adjoint_kernels.dtypes import DType, Scalar
from adjoint_kernels.lazy import cached_property
from adjoint_kernels.op import Call
from adjoint_kernels.ops.reducer import Reducer
from adjoint_kernels.ops.reducer.steps import Arrays, Monoid, Step, steps
from adjoint_kernels.primitives.composites import as_tuple, packed
from adjoint_kernels.primitives.geometry import Array, Shape, Spec, WindowAxis
from adjoint_kernels.pyx.runtime import standard_arithmetic


class Fold(NamedTuple):
    """A `Reducer` over windows. `dtypes`, `identity` and `init` have an entry for each component."""

    axes: tuple[WindowAxis, ...]
    reducer: Reducer
    dtypes: tuple[DType, ...]
    identity: tuple[Scalar, ...]
    init: tuple[Scalar, ...] | None

    @property
    def variadic(self) -> bool:
        return isinstance(self.reducer.identity, tuple)

    @property
    def operands(self) -> tuple[Spec, ...]:
        return tuple(Spec(tuple(axis.size for axis in self.axes), dtypes.working(dtype)) for dtype in self.dtypes)

    @property
    def results(self) -> tuple[Spec, ...]:
        return tuple(Spec(tuple(axis.outputs for axis in self.axes), dtype) for dtype in self.dtypes)

    @property
    def algorithm(self) -> str:
        return "whole-array calls of combine, doubling the span along each axis"

    @property
    def primitives(self) -> tuple[()]:
        return ()

    def steps(self) -> list[Step]:
        return steps(self.axes, Monoid(self._combine, self._pullback), self.identity, self.init)

    def run(self, *operands: Array) -> Any:
        folded = functools.reduce(lambda x, step: step.forward(x), self.steps(), operands)
        return packed(self, self.finished(folded, operands))

    def finished(self, folded: Arrays, operands: Sequence[Array]) -> list[Array]:
        return [kind_of(x).owned(cast(x, dtype), operands) for x, dtype in zip(folded, self.dtypes, strict=True)]

    def _combine(self, a: Arrays, b: Arrays) -> Arrays:
        return self._checked("combine", self.reducer.combine(packed(self, a), packed(self, b)), a)

    def _pullback(self, a: Arrays, b: Arrays, cotangent: Arrays) -> tuple[Arrays, Arrays]:
        assert self.reducer.pullback is not None
        pair = self.reducer.pullback(packed(self, a), packed(self, b), packed(self, cotangent))
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(f"the reducer's pullback must return a pair (da, db), not {type(pair).__name__}")
        return self._checked("pullback", pair[0], a), self._checked("pullback", pair[1], a)

    def _checked(self, function: str, returned: Any, like: Arrays) -> Arrays:
        name = f"the result of the reducer's {function}"
        parts = []
        for part, model in zip(_components(name, returned, len(like), self.variadic), like, strict=True):
            (shape, dtype), given = spec_of(model), operand(name, part, "buifc", weak=spec_of(model).dtype)
            check_cast(name, given.dtype, dtype)
            if given.shape != shape and (function == "combine" or given.shape):
                raise ValueError(f"{name} has shape {given.shape} for arrays of shape {shape}: it must be elementwise")
            array = cast(given.beside(model), dtype)
            parts.append(array if given.shape == shape else namespace(array).broadcast_to(array, shape))
        return tuple(parts)


def _components(name: str, value: Any, count: int, variadic: bool) -> Sequence[Any]:
    if not variadic:
        return (value,)
    if not isinstance(value, tuple | list) or len(value) != count:
        raise TypeError(f"{name} must be a tuple of {count}, like the reducer's identity")
    return value


def describe_fold(
    x: Any, reducer: Reducer, geometry: Callable[[Shape], tuple[WindowAxis, ...]], init: Any, dtype: Any
) -> Call:
    if not callable(reducer.combine) or not (reducer.pullback is None or callable(reducer.pullback)):
        raise TypeError(f"the reducer's combine and pullback must be functions, but it is {reducer!r}")
    variadic = isinstance(reducer.identity, tuple)
    count = len(reducer.identity) if variadic else 1
    if count == 0:
        raise ValueError("the reducer's identity is an empty tuple, but needs an entry for each array of x")
    parts = _components("x", x, count, variadic)
    operands = tuple(operand(f"x[{place}]" if variadic else "x", part) for place, part in enumerate(parts))
    if len(shapes := {given.shape for given in operands}) > 1:
        raise ValueError(f"the arrays of x must have one shape, but have {[given.shape for given in operands]}")
    results = tuple(given.dtype if dtype is None else dtype_argument(dtype) for given in operands)
    for given, result in zip(operands, results, strict=True):
        check_cast(given.name, given.dtype, result)

    def numbers(name: str, values: Any) -> tuple[Scalar, ...]:
        values = list(values) if variadic and is_sequence(values) else values
        return tuple(map(functools.partial(scalar, name), _components(name, values, count, variadic), results))

    start = None if init is None else numbers("init", init)
    return Call(Fold(geometry(shapes.pop()), reducer, results, numbers("identity", reducer.identity), start), operands)


class FoldDerivative(Derivative[Fold], of=Fold):
    """Keeps what went into each step, and runs the steps' derivatives over it."""

    @cached_property
    def tape(self) -> tuple[list[tuple[Step, Arrays]], Arrays]:
        if self.operation.reducer.pullback is None:
            raise TypeError("the reducer has no pullback, so it has no gradient; give Reducer a third argument")
        entries, x = [], tuple(self.operands)
        for step in self.operation.steps():
            entries.append((step, x))
            x = step.forward(x)
        return entries, x

    def forward(self) -> Sequence[Array]:
        with standard_arithmetic():
            entries, folded = self.tape
            return self.operation.finished(folded, [*self.given, *(x for _, saved in entries for x in saved)])

    def gradients(self, places: Sequence[int], cotangent: Any) -> Sequence[Array]:
        flowing = tuple(map(cast, as_tuple(cotangent), (spec.dtype for spec in self.operation.operands)))
        for step, x in reversed(self.tape[0]):
            flowing = step.pull(x, flowing)
        return [flowing[place] for place in places]

    def tangent(self, tangents: Sequence[Array | None]) -> Any:
        pairs = zip(tangents, self.operands, strict=True)
        flowing = tuple(namespace(x).zeros_like(x) if tangent is None else tangent for tangent, x in pairs)
        for step, x in self.tape[0]:
            flowing = step.push(x, flowing)
        return packed(self.operation, flowing)
