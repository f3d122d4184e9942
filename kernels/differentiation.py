"""`vjp` and `jvp`: they check what the caller gives, and leave the mathematics to the operation's rule."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import Operand, check_cast, operand
from adjoint_kernels.composites import as_tuple, is_ragged, is_variadic, packed
from adjoint_kernels.geometry import Array, Spec
from adjoint_kernels.gradients import Derivative, rule_for
from adjoint_kernels.kinds import cast, common_kind, constant, kind_of
from adjoint_kernels.op import bind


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
