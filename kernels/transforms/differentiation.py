"""`vjp` and `jvp`: they check what the caller gives, and leave the mathematics to the operation's rule."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import Operand, PerAxis, check_cast, integer, is_sequence, operand
from adjoint_kernels.arrays.kinds import Kind, cast, common_kind
from adjoint_kernels.dispatch.gradients import Derivative, rule_for, value_specs
from adjoint_kernels.op import Bound, bind
from adjoint_kernels.primitives.composites import is_ragged, is_variadic, packed
from adjoint_kernels.primitives.geometry import Array, Spec
from adjoint_kernels.pyx.runtime import standard_arithmetic
from adjoint_kernels.reducers import REDUCERS


class _Signature(NamedTuple):
    """What goes into a call's derivative and what comes out, whatever the arrays hold."""

    kind: Kind
    rule: type[Derivative[Any]]
    operands: dict[int, Operand]
    """By place, those that have an entry among the gradients and the tangents."""
    places: list[int]
    """Those of them that are wanted, and are not constants."""
    values: list[Spec]
    results: int
    entries: list[int | tuple[int, ...]]
    """The place of each entry among the gradients, or the places of an argument that is a tuple of arrays."""


def vjp(
    op: Callable[..., Any], /, *args: Any, wrt: PerAxis | None = None, **kwargs: Any
) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """Run `op(*args, **kwargs)`, and return its result with a function from a cotangent to the gradients.

    There is one gradient for each differentiable operand, in signature order. The pullback reuses what the
    forward pass found and can be called many times. It holds the operands by reference.
    `wrt` lists the places of the gradients that are wanted. The others are None, and need not be floating point.

    >>> result, pullback = vjp(reduce_window, [1.0, 3.0, 2.0], "max", 2)
    >>> result, pullback([10.0, 1.0])
    (array([3., 3.]), (array([ 0., 11.,  0.]),))
    """
    derivative, (kind, _, _, places, values, count, entries) = _differentiate(op, args, kwargs, wrt)
    operation, outputs = derivative.operation, derivative.outputs

    def pullback(cotangent: Any) -> tuple[Any, ...]:
        if is_variadic(operation):
            parts = _one_each("cotangent", cotangent, [f"result[{i}]" for i in range(count)])
            held = [_seed("cotangent", part, spec, outputs[0]) for part, spec in zip(parts, values, strict=True)]
            seed = tuple(held)
        else:
            held = [seed := _seed("cotangent", cotangent, values[0], outputs[0])]
        first = len(held)
        for gradient in derivative.pullback(places, seed):
            held.append(kind.owned(gradient, held))
        if places == entries:
            return tuple(held[first:])
        found = dict(zip(places, held[first:], strict=True))
        return tuple(
            tuple(map(found.get, entry)) if isinstance(entry, tuple) and entry[0] in found else found.get(entry)  # type: ignore[arg-type]
            for entry in entries
        )

    if count == 1 and not is_variadic(operation):
        return outputs[0], pullback
    # The pullback reads the positions unchecked, so a caller that gets them too must get its own.
    positions = [kind.owned(array, [array]) for array in outputs[len(values) : count]]
    return packed(operation, [*outputs[: len(values)], *positions]), pullback


def jvp(op: Callable[..., Any], tangents: Sequence[Any], /, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
    """Run `op(*args, **kwargs)`, and return its result with the result's tangent.

    `tangents` has one entry for each differentiable operand, in signature order. None is zero.

    >>> jvp(reduce_window, ([10.0, 20.0, 30.0],), [1.0, 3.0, 2.0], "max", 2)
    (array([3., 3.]), array([20., 20.]))
    """
    derivative, (kind, _, operands, _, _, count, entries) = _differentiate(op, args, kwargs)
    operation, outputs = derivative.operation, derivative.outputs
    names, flat, seeds = _names(entries, operands), [], {}
    for entry, name, tangent in zip(entries, names, _one_each("tangents", tangents, names), strict=True):
        if isinstance(entry, int) or tangent is None:
            flat += [tangent] * len(_members(entry))
        else:
            flat += _one_each(f"the tangent of {name}", tangent, _names(entry, operands))
    for (place, given), tangent in zip(operands.items(), flat, strict=True):
        if tangent is not None and given.role == "constant":
            raise TypeError(f"{given.name} is constant, so its tangent must be None")
        if tangent is not None:
            seeds[place] = _seed(f"the tangent of {given.name}", tangent, Spec(given.shape, given.dtype), outputs[0])
    pushed = derivative.pushforward([seeds.get(place) for place in range(len(derivative.given))])
    owned = [kind.owned(array, seeds.values()) for array in pushed]
    return packed(operation, outputs[:count]), packed(operation, owned)


def _differentiate(
    op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], wrt: Any = None
) -> tuple[Derivative[Any], _Signature]:
    """Run the forward pass."""
    bound, arrays, out = bind(op, args, kwargs)
    if out is not None:
        raise TypeError("out= cannot be used under vjp or jvp")
    if wrt is not None:
        wrt = tuple([integer("wrt", place) for place in (wrt if is_sequence(wrt) else (wrt,))])
    if (signature := bound.signatures.get(wrt)) is None:
        signature = bound.signatures[wrt] = _signature(op.__name__, bound, wrt)
    with bound.kind.located(arrays):
        return signature.rule(bound.operation, arrays), signature


def _signature(name: str, bound: Bound, wrt: tuple[int, ...] | None) -> _Signature:
    operation, kind = bound.operation, bound.kind
    if not kind.differentiable:
        raise TypeError(f"vjp and jvp cannot be used with {kind.name} arrays")
    if is_ragged(operation):
        raise TypeError(f"{name} has no gradient, since the length of its result depends on the data")
    operands = {place: given for place, given in enumerate(bound.operands) if given.role != "index"}
    entries: list[int | tuple[int, ...]] = [place for place, given in operands.items() if not given.grouped]
    entries += filter(None, [tuple(place for place, given in operands.items() if given.grouped)])
    for number in wrt or ():
        if not 0 <= number < len(entries):
            names = ", ".join(_names(entries, operands))
            raise ValueError(f"wrt has {number}, but must list places among the gradients, which are of ({names})")
    chosen = (entry for number, entry in enumerate(entries) if wrt is None or number in wrt)
    wanted = {place: operands[place] for entry in chosen for place in _members(entry)}
    for given in wanted.values():
        if not dtypes.is_float(given.dtype):
            raise TypeError(f"{given.name} has dtype {given.dtype}, but must be real floating point to have a gradient")
    if not dtypes.is_float(dtype := operation.results[0].dtype):
        cause = (
            "it is not real" if dtype.kind == "c" else "counts, positions and logical results are not differentiable"
        )
        raise TypeError(f"a result of dtype {dtype} has no gradient: {cause}")
    if (reducer := REDUCERS.get(str(getattr(operation, "reducer", "")))) and not reducer.gradient:
        raise TypeError(f"reducer {reducer.name!r} has no gradient")
    if (rule := rule_for(operation)) is None:
        raise TypeError(f"{name} has no gradient")
    places = [place for place, given in wanted.items() if given.role == "data"]
    return _Signature(kind, rule, operands, places, value_specs(operation), len(operation.results), entries)


def _members(entry: int | tuple[int, ...]) -> tuple[int, ...]:
    return (entry,) if isinstance(entry, int) else entry


def _names(entries: Sequence[int | tuple[int, ...]], operands: dict[int, Operand]) -> list[str]:
    return [operands[e].name if isinstance(e, int) else operands[e[0]].name.partition("[")[0] for e in entries]


def _seed(name: str, value: Any, spec: Spec, like: Array) -> Array:
    """A cotangent or tangent of exactly `spec`. Only a scalar broadcasts: anything else may be on a wrong axis."""
    if type(value) is type(like) is np.ndarray and (value.shape, value.dtype) == spec:
        return value
    seed = operand(name, value, weak=spec.dtype)
    check_cast(name, seed.dtype, spec.dtype)
    if seed.shape not in ((), spec.shape):
        raise ValueError(f"{name} has shape {seed.shape}, but must have shape {spec.shape}")
    with standard_arithmetic():
        array = cast(seed.beside(like), spec.dtype)
    kind = common_kind([array, like], [name, "the result"])
    return array if seed.shape == spec.shape else kind.xp.broadcast_to(array, spec.shape)


def _one_each(name: str, values: Any, names: Sequence[str]) -> Sequence[Any]:
    if not isinstance(values, tuple | list):
        raise TypeError(f"{name} must be a tuple with one entry for each of ({', '.join(names)})")
    if len(values) != len(names):
        raise ValueError(f"{name} has length {len(values)}, but needs one entry for each of ({', '.join(names)})")
    return values
