"""The functions as ops of `torch.ops.adjoint_kernels`, for TorchScript. Import this before you load a saved script."""

import functools
import inspect
import linecache
from collections.abc import Callable
from typing import Any

import torch

from adjoint_kernels.dropin import torch_scatter

# Each parameter's type in a schema, and in a script.
_TYPES = {
    **dict.fromkeys(("src", "index", "indptr"), ("Tensor", "torch.Tensor")),
    "dim": ("int", "int"),
    "out": ("Tensor?", "torch.Tensor | None"),
    "dim_size": ("int?", "int | None"),
    "reduce": ("str", "str"),
    "eps": ("float", "float"),
    "unbiased": ("bool", "bool"),
}
_library = torch.library.Library("adjoint_kernels", "FRAGMENT")


def _define(function: Callable[..., Any]) -> None:
    """Autograd sees the calls that it makes. A script's optimiser must assume that it writes to its arguments."""
    name, signature = function.__name__, inspect.signature(function)
    parameters = ", ".join(f"{_TYPES[each][0]} {each}" for each in signature.parameters)
    results = "(Tensor, Tensor)" if "_min" in name or "_max" in name else "Tensor"
    _library.define(f"{name}({parameters}) -> {results}", alias_analysis="CONSERVATIVE")
    _library.impl(name, function, "CompositeImplicitAutograd")


@functools.cache
def scriptable(function: Callable[..., Any]) -> Any:
    """A typed function that calls its op. The compiler takes only source text, which it finds in `linecache`."""
    name, parameters = function.__name__, inspect.signature(function).parameters
    typed = (
        f"{each}: {_TYPES[each][1]}" + ("" if given.default is given.empty else f" = {given.default!r}")
        for each, given in parameters.items()
    )
    lines = [
        f"def {name}({', '.join(typed)}):\n",
        f"    return torch.ops.adjoint_kernels.{name}({', '.join(parameters)})\n",
    ]
    file, scope = f"<{__name__}.{name}>", {"__name__": __name__, "torch": torch}
    linecache.cache[file] = (0, None, lines, file)
    exec(compile("".join(lines), file, "exec"), scope)
    return scope[name]


for _function in {getattr(torch_scatter, name) for name in torch_scatter.RUNS_HERE}:
    _define(_function)
