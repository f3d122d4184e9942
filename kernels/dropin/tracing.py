"""Lets `torch.compile` take a drop-in function whole, as it takes an op."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec

from adjoint_kernels.lazy import loaded

Parameters = ParamSpec("Parameters")

# Their values shape the call, or it writes to them.
_NEEDED_AT_ONCE = ("footprint", "structure", "index", "output", "distances")


def traceable(function: Callable[Parameters, Any]) -> Callable[Parameters, Any]:
    """An array for one of those arguments breaks the graph instead."""
    code = inspect.unwrap(function).__code__
    names = code.co_varnames[: code.co_argcount]

    @functools.wraps(function)
    def public(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        if hasattr(loaded.torch, "compiler") and loaded.torch.compiler.is_dynamo_compiling():
            from adjoint_kernels.adapters.torch_compile import call_outside_graph, is_array, trace

            given = dict(zip(names, args, strict=False)) | kwargs
            breaks = any(is_array(given.get(name)) for name in _NEEDED_AT_ONCE)
            return (call_outside_graph if breaks else trace)(function, args, kwargs)
        return function(*args, **kwargs)

    return public
