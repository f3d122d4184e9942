"""`@op` makes a public function from one that only validates its arguments and describes the work."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, ParamSpec

import numpy as np

from adjoint_kernels import registry
from adjoint_kernels.arguments import Operand, check_size
from adjoint_kernels.arrays.conversion import means_more
from adjoint_kernels.arrays.kinds import NUMPY, Kind, Resident, common_kind, kind_of, leader, spec_of, together
from adjoint_kernels.dispatch import apply, direct_launch
from adjoint_kernels.dispatch.launches import Launch
from adjoint_kernels.lazy import import_module, loaded
from adjoint_kernels.primitives.composites import Operation, is_variadic
from adjoint_kernels.primitives.geometry import Array
from adjoint_kernels.pyx.calls import CallCache

Parameters = ParamSpec("Parameters")


class Call(NamedTuple):
    """What an op's body returns: an operation, its operands in order, and the caller's `out`."""

    operation: Operation
    operands: tuple[Operand, ...]
    out: Any = None


class Bound:
    """A checked call, apart from its arrays. All arguments of the same kinds, layouts and values share one."""

    def __init__(self, operation: Operation, operands: Sequence[Operand], kind: Kind, launch: Launch | None) -> None:
        self.operation, self.kind = operation, kind
        self.operands = [operand._replace(array=None) for operand in operands]
        self.literals = [place for place, operand in enumerate(operands) if operand.literal]
        self.launch = launch  # set if one kernel call on NumPy arrays is all that it takes
        self.shortcut = kind.shortcut(operation)
        self.signatures: dict[Any, Any] = {}  # of the derivatives that have been asked for


def op(describe: Callable[Parameters, Call]) -> Callable[Parameters, Any]:
    """The body runs once for each combination of layouts and option values; later calls go straight to the kernel.

    So it may read its operands' shapes and dtypes, never their contents.
    """

    describe.__annotations__["return"] = Any  # what `help` shows should be true of the public function

    @functools.wraps(describe)
    def public(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        if hasattr(loaded.torch, "compiler") and loaded.torch.compiler.is_dynamo_compiling():
            from adjoint_kernels.adapters.torch_compile import trace

            return trace(public, args, kwargs)
        return calls.run(args, kwargs)

    calls = CallCache(
        functools.partial(_bind, describe),
        functools.partial(_run, public),
        registry.chosen,
        functools.partial(_divert, public),
    )
    public.calls = calls  # type: ignore[attr-defined]
    return public


def bind(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Bound, Sequence[Array], Any]:
    """Check a call of a public op without running it. Returns it with its operand arrays and its `out`."""
    calls = getattr(function, "calls", None)
    if not isinstance(calls, CallCache):
        raise TypeError(_why_no_op(function))
    bound, arrays, out = calls.bind(args, kwargs)
    return bound, together(arrays), out


def _why_no_op(function: Any) -> str:
    name, module = getattr(function, "__name__", ""), str(getattr(function, "__module__", ""))
    if name in ("pack_index", "pack_weights"):
        return (
            f"{name} only prepares an argument: it runs no backend's kernel to explain, and has no gradient; "
            "pass the op that takes its result"
        )
    if module.startswith("adjoint_kernels.dropin."):
        return f"{name} is a drop-in, which may call several ops; pass one op, such as reduce_window"
    return f"op must be one of this library's ops, such as reduce_window, not {function!r}"


def _run(public: Any, bound: Bound, arrays: list[Array], out: Any, args: Any, kwargs: Any) -> Any:
    if isinstance(bound.kind, Resident):
        return apply(bound.operation, *arrays, out=out)
    return bound.kind.call((public, args, kwargs), bound.operation, arrays, out)


def _divert(public: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """PyTorch's symbols must not be checked as they stand, which would fix their values."""
    for value in (*args, *kwargs.values()):
        for leaf in value if isinstance(value, tuple) else (value,):
            if type(leaf).__module__.startswith("torch"):
                return import_module("adjoint_kernels.adapters.torch").traced(public, args, kwargs)
    return NotImplemented


def _bind(
    describe: Callable[..., Call], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Bound, list[Array], Any]:
    operation, operands, out = describe(*args, **kwargs)
    for shape, dtype in operation.results:
        check_size("the result", shape, dtype)
    for operand, (shape, dtype) in zip(operands, operation.operands, strict=True):
        check_size(operand.name, shape, dtype)
    arrays = [operand.array for operand in operands]
    if isinstance(kind := kind_of(like := leader(arrays)), Resident):
        arrays = [operand.beside(like) for operand in operands]
        common_kind(arrays, [operand.name for operand in operands])
    else:  # NumPy arrays join a framework's only as each call runs, so that the call can be remembered
        own = [operand for operand in operands if type(operand.array) is not np.ndarray]
        common_kind([operand.array for operand in own], [operand.name for operand in own])
    if out is not None:
        out = _checked_out(out, operation, kind)
    return Bound(operation, operands, kind, direct_launch(operation, arrays, out)), arrays, out


def _checked_out(out: Any, operation: Operation, kind: Kind) -> tuple[Array, ...]:
    specs = operation.results
    if not kind.takes_out:
        raise TypeError(f"out= cannot be used with {kind.name} arrays, which are never written to")
    several = len(specs) > 1 or is_variadic(operation)
    if several and not (isinstance(out, tuple | list) and len(out) == len(specs)):
        raise TypeError(f"out must be a tuple of {len(specs)} arrays, one for each result")
    destinations = tuple(out) if several else (out,)
    for array, wanted in zip(destinations, specs, strict=True):
        cls: type = type(array)
        if not isinstance(array, kind.classes) or (kind is NUMPY and means_more(cls)):
            raise TypeError(f"out must be a {kind.name} array like the operands, not {cls.__name__}")
        shape, dtype = spec_of(array)
        if shape != wanted.shape:
            raise ValueError(f"out has shape {shape}, but the result has shape {wanted.shape}")
        if dtype != wanted.dtype:
            raise TypeError(f"out has dtype {dtype}, but the result has dtype {wanted.dtype}")
    return destinations
