"""One line to speed up a PyTorch model: `accelerate(model)`.

It takes the routes of `patch("torch")`, but only within the calls of marked modules and within their gradients.
A module holds nothing but its mark, so that no copy of it can lead back to the original.
"""

import bisect
import functools
import threading
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import nn

from adjoint_kernels.patching.routes import stand_in
from adjoint_kernels.patching.tables import LIBRARIES, routes_of

Model = TypeVar("Model", bound=nn.Module)

_MARK = "_adjoint_kernels"
_MOST_BOUNDS = 2**16  # the gradients of older calls are left to PyTorch


def accelerate(model: Model) -> Model:
    """The same model, whose calls and gradients run here wherever `patch("torch")` would have them do so.

    No module changes its class, parameters or hooks. A copy or a pickle of the model is accelerated too.

    >>> import torch
    >>> accelerate(torch.nn.Sequential(torch.nn.MaxPool1d(2)))(torch.tensor([[1.0, 3.0, 2.0, 0.0]]))
    tensor([[3., 2.]])
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    for module in model.modules():
        vars(module)[_MARK] = Mark()
    return model


class Mark:
    """Pickles of accelerated models hold this name, and loading one makes a mark afresh."""

    def __init__(self) -> None:
        _install()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Mark, ()


class _Scope(threading.local):
    """The routes' switch. Autograd numbers each thread's nodes in turn, and runs those for the CPU on that thread."""

    always = False

    def __init__(self) -> None:
        self.is_in_call = False
        self.bounds: list[int] = []
        """The numbers at which the nodes of each marked call start and end."""

    @property
    def is_on(self) -> bool:
        if self.is_in_call:
            return True
        node = torch._C._current_autograd_node()
        return node is not None and bisect.bisect(self.bounds, node._sequence_nr()) % 2 == 1

    def count(self, name: str, reason: str | None, seconds: float) -> None:
        """Only a patch has a report."""

    def run(self, call: Callable[[], Any]) -> Any:
        start, self.is_in_call = torch._C._autograd._get_sequence_nr(), True
        try:
            return call()
        finally:
            end, self.is_in_call = torch._C._autograd._get_sequence_nr(), False
            if end > start:
                self.bounds += start, end
                del self.bounds[:-_MOST_BOUNDS]


@functools.cache
def _install() -> None:
    try:
        LIBRARIES["torch"].check_version()
    except LookupError as refusal:
        warnings.warn(f"accelerate leaves PyTorch alone: {refusal}", stacklevel=4)
        return
    from adjoint_kernels.patching.tables.torch.seam import CpuKernel, keep_from_compiler

    scope, call_module = _Scope(), nn.Module._call_impl
    for route in routes_of("torch"):
        assert isinstance(route.seam, CpuKernel)
        route.seam.keep(stand_in(route, route.seam.original(), scope))

    def _call_impl(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or _MARK not in self.__dict__ or scope.is_in_call:
            return call_module(self, *args, **kwargs)
        return scope.run(functools.partial(call_module, self, *args, **kwargs))

    for function in (_call_impl, _Scope.run):
        keep_from_compiler(function, and_its_calls=False)
    nn.Module._call_impl = _call_impl


def __getattr__(name: str) -> type:
    """Release 0.2.0 gave each layer a subclass of its own name, which pickles hold. It loads as the layer, marked."""
    layer = getattr(nn, name, None)
    if not (isinstance(layer, type) and issubclass(layer, nn.Module)):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def set_state(self: nn.Module, state: dict[str, Any]) -> None:
        self.__class__ = layer
        self.__setstate__({**state, _MARK: Mark()})

    return type(name, (layer,), {"__setstate__": set_state})
