"""`@op` makes a public function from one that only validates its arguments and describes the work."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec

import numpy as np

from adjoint_kernels import registry
from adjoint_kernels.arguments import Operand, check_size
from adjoint_kernels.dispatch import Launch, Operation, apply, direct_launch, is_variadic
from adjoint_kernels.geometry import Array
from adjoint_kernels.kinds import NUMPY, common_kind, constant, kind_of, spec_of
from adjoint_kernels.pyx.calls import CallCache

Parameters = ParamSpec("Parameters")


class Call(NamedTuple):
    """What an op's body returns: an operation, its operands in order, and the caller's `out`."""

    operation: Operation
    operands: tuple[Operand, ...]
    out: Any = None


class Bound(NamedTuple):
    """A checked call, apart from its arrays. It holds for all arguments of the same layouts and values."""

    operation: Operation
    operands: tuple[Operand, ...]
    launch: Launch | None
    """Set if new NumPy results and one kernel call are all that it takes."""


def op(describe: Callable[Parameters, Call]) -> Callable[Parameters, Any]:
    """The body runs once for each combination of layouts and option values; later calls go straight to the kernel.

    So it may read its operands' shapes and dtypes, never their contents.
    """
    calls = CallCache(functools.partial(_bind, describe), apply, registry.chosen)

    @functools.wraps(describe)
    def public(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        return calls.run(args, kwargs)

    public.calls = calls  # type: ignore[attr-defined]
    public.__annotations__ = {**describe.__annotations__, "return": Any}
    return public


def bind(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Bound, list[Array], Any]:
    """Check a call of a public op without running it. Returns it with its operand arrays and its `out`."""
    calls = getattr(function, "calls", None)
    if not isinstance(calls, CallCache):
        raise TypeError(f"op must be one of this library's ops, such as reduce_window, not {function!r}")
    return calls.bind(args, kwargs)


def _bind(
    describe: Callable[..., Call], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Bound, list[Array], Any]:
    operation, operands, out = describe(*args, **kwargs)
    for shape, dtype in operation.results:
        check_size("the result", shape, dtype)
    for operand, (shape, dtype) in zip(operands, operation.operands, strict=True):
        check_size(operand.name, shape, dtype)
    anchor = next((operand for operand in operands if not operand.literal), operands[0]).array
    arrays = [constant(operand.array, anchor) if operand.literal else operand.array for operand in operands]
    if out is not None:
        out = _checked_out(out, operation, arrays)
    launch = direct_launch(operation, arrays) if out is None else None
    return Bound(operation, tuple(operand._replace(array=None) for operand in operands), launch), arrays, out


def _checked_out(out: Any, operation: Operation, arrays: list[Array]) -> tuple[Array, ...]:
    specs, kind = operation.results, common_kind(arrays)
    several = len(specs) > 1 or is_variadic(operation)
    if several and not (isinstance(out, tuple | list) and len(out) == len(specs)):
        raise TypeError(f"out must be a tuple of {len(specs)} arrays, one for each result")
    destinations = tuple(out) if several else (out,)
    for array, wanted in zip(destinations, specs, strict=True):
        if kind_of(array) is not kind or (
            kind is NUMPY and (not isinstance(array, np.ndarray) or hasattr(array, "mask"))
        ):
            raise TypeError(f"out must be a {kind.name} array like the operands, not {type(array).__name__}")
        shape, dtype = spec_of(array)
        if shape != wanted.shape:
            raise ValueError(f"out has shape {shape}, but the result has shape {wanted.shape}")
        if dtype != wanted.dtype:
            raise TypeError(f"out has dtype {dtype}, but the result has dtype {wanted.dtype}")
    return destinations
