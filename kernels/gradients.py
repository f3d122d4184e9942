"""`vjp` and `jvp`, and the base class of the rules behind them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import Operand, check_cast, operand
from adjoint_kernels.dispatch import Operation, apply, as_tuple, conform, is_ragged, is_variadic, packed
from adjoint_kernels.geometry import Array, Spec
from adjoint_kernels.kinds import cast, common_kind, constant, kind_of, namespace, spec_of
from adjoint_kernels.op import bind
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


def _differentiate(
    op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Derivative[Any], dict[int, Operand]]:
    """Run the forward pass. Also returns the operands that have a gradient, by place."""
    (operation, operands, _), arrays, out = bind(op, args, kwargs)
    rule = rule_for(operation)
    if not (kind := common_kind(arrays)).differentiable:
        raise TypeError(f"vjp and jvp cannot be used with {kind.name} arrays")
    if is_ragged(operation):
        raise TypeError(f"{op.__name__} has no gradient, since the length of its result depends on the data")
    if out is not None:
        raise TypeError("out= cannot be used under vjp or jvp")
    for given in operands:
        if given.role == "data" and not dtypes.is_float(given.dtype):
            raise TypeError(f"{given.name} has dtype {given.dtype}, but must be real floating point to have a gradient")
    if not dtypes.is_float(dtype := operation.results[0].dtype):
        raise TypeError(f"a result of dtype {dtype} has no gradient: arg and logical reducers are not differentiable")
    if rule is None:
        raise TypeError(f"{op.__name__} has no gradient")
    with common_kind(arrays).located(arrays):
        derivative = rule(operation, arrays)
    return derivative, {place: given for place, given in enumerate(operands) if given.role != "index"}


def _seed(name: str, value: Any, spec: Spec, like: Array) -> Array:
    """A cotangent or tangent of exactly `spec`. Only a scalar broadcasts: anything else may be on a wrong axis."""
    seed = operand(name, value, weak=spec.dtype)
    check_cast(name, seed.dtype, spec.dtype)
    if seed.shape not in ((), spec.shape):
        raise ValueError(f"{name} has shape {seed.shape}, but must have shape {spec.shape}")
    with np.errstate(over="ignore"):
        array = cast(constant(seed.array, like) if seed.literal else seed.array, spec.dtype)
    kind = common_kind([array, like])
    return array if seed.shape == spec.shape else kind.xp.broadcast_to(array, spec.shape)


def _one_each(name: str, values: Any, names: Sequence[str]) -> Sequence[Any]:
    if not isinstance(values, tuple | list):
        raise TypeError(f"{name} must be a tuple with one entry for each of ({', '.join(names)})")
    if len(values) != len(names):
        raise ValueError(f"{name} has {len(values)} entries, but needs one for each of ({', '.join(names)})")
    return values


def vjp(op: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """Run `op(*args, **kwargs)`, and return its result with a function from a cotangent to the gradients.

    There is one gradient for each differentiable operand, in signature order. The pullback reuses what the
    forward pass found and can be called many times. It holds the operands by reference.

    >>> result, pullback = vjp(reduce_window, [1.0, 3.0, 2.0], "max", 2)
    >>> result, pullback([10.0, 1.0])
    (array([3., 3.]), (array([ 0., 11.,  0.]),))
    """
    derivative, operands = _differentiate(op, args, kwargs)
    places = [place for place, given in operands.items() if given.role == "data"]
    specs, like = derivative.values, derivative.outputs[0]

    def pullback(cotangent: Any) -> tuple[Any, ...]:
        if is_variadic(derivative.operation):
            cotangent = _one_each("cotangent", cotangent, [f"result[{i}]" for i in range(len(specs))])
        else:
            cotangent = [cotangent]
        held = [_seed("cotangent", value, spec, like) for value, spec in zip(cotangent, specs, strict=True)]
        gradients = {}
        for place, gradient in zip(
            places, derivative.pullback(places, packed(derivative.operation, held)), strict=True
        ):
            gradients[place] = kind_of(gradient).owned(gradient, held)
            held.append(gradients[place])
        return tuple(map(gradients.get, operands))

    # The pullback reads the positions unchecked, so a caller that gets them too must get its own.
    results = as_tuple(derivative.result)
    positions = [kind_of(array).owned(array, [array]) for array in results[len(specs) :]]
    return packed(derivative.operation, [*results[: len(specs)], *positions]), pullback


def jvp(op: Callable[..., Any], tangents: Sequence[Any], /, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
    """Run `op(*args, **kwargs)`, and return its result with the result's tangent.

    `tangents` has one entry for each differentiable operand, in signature order. None is zero.

    >>> jvp(reduce_window, ([10.0, 20.0, 30.0],), [1.0, 3.0, 2.0], "max", 2)
    (array([3., 3.]), array([20., 20.]))
    """
    derivative, operands = _differentiate(op, args, kwargs)
    tangents = _one_each("tangents", tangents, [given.name for given in operands.values()])
    seeds = {}
    for (place, given), tangent in zip(operands.items(), tangents, strict=True):
        if tangent is not None and given.role == "constant":
            raise TypeError(f"{given.name} is constant, so its tangent must be None")
        if tangent is not None:
            spec = Spec(given.shape, given.dtype)
            seeds[place] = _seed(f"the tangent of {given.name}", tangent, spec, derivative.outputs[0])
    pushed = derivative.pushforward([seeds.get(place) for place in range(len(derivative.given))])
    owned = [kind_of(array).owned(array, seeds.values()) for array in pushed]
    return derivative.result, packed(derivative.operation, owned)
