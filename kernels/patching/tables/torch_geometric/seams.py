"""A seam that PyTorch's compilers do not see."""

import functools
from typing import Any

import torch

from adjoint_kernels.patching.seams import Attribute, Function, Undo, override, rebind, unseen_by_warnings


class Eager(Attribute):
    """`torch.compile`, `torch.export` and TorchScript are given the original.

    The function is replaced, and its code is left alone, since `torch.compile` remembers each function's parameters.
    """

    def original(self) -> Function:
        found: Function = getattr(*self._place())
        return found

    def replace(self, original: Function, stand_in: Function) -> Undo:
        @functools.wraps(original)
        @unseen_by_warnings
        def unless_compiling(*args: Any, **kwargs: Any) -> Any:
            return (original if torch.compiler.is_compiling() else stand_in)(*args, **kwargs)

        vars(unless_compiling)["__prepare_scriptable__"] = lambda: original
        owner, name = self._place()
        if isinstance(owner, type):
            return override(owner, name, unless_compiling)
        return rebind(name, original, unless_compiling)
