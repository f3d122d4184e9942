"""The seam in PyTorch's dispatcher: the kernel that an ATen op has for dense CPU tensors."""

import functools
import warnings
from typing import Any

import torch
from torch._C import DisableTorchFunction, DispatchKey, DispatchKeySet
from torch._C._dynamo import eval_frame

from adjoint_kernels.patching.seams import Function, Undo, unseen_by_warnings

_PORTABLE_KEYS = (
    DispatchKey.CompositeExplicitAutogradNonFunctional,
    DispatchKey.CompositeExplicitAutograd,
    DispatchKey.CompositeImplicitAutograd,
)


def keep_from_compiler(function: Function, and_its_calls: bool) -> None:
    """`torch.compile` would compile any function that is called between its graphs. Its own decorators import it."""
    skip, usual = eval_frame._FrameAction.SKIP, eval_frame._FrameAction.DEFAULT
    strategy = eval_frame._FrameExecStrategy(skip, skip if and_its_calls else usual)
    eval_frame.set_code_exec_strategy(function.__code__, strategy)


class CpuKernel:
    """The patch and `accelerate` may both stand in for one. The patch then comes first, since it takes more calls."""

    def __init__(self, name: str) -> None:
        packet, _, overload = name.partition(".")
        self._name, self._op = name, getattr(getattr(torch.ops.aten, packet), overload or "default")
        self._stand_ins: list[Function] = []
        self._library: Any = None
        # A kernel for all devices comes to the same code, and unlike `call_boxed` lets other threads run meanwhile.
        if keys := list(filter(self._op.has_kernel_for_dispatch_key, _PORTABLE_KEYS)):
            self._original = functools.partial(self._op._op_dk, keys[0])
        else:
            kernel = torch.library.get_kernel(self._op, "CPU")
            self._original = functools.partial(kernel.call_boxed, DispatchKeySet(DispatchKey.CPU))

    @property
    def parameters(self) -> str:
        """As in a `def`. The dispatcher leaves out arguments that have their defaults."""
        return ", ".join(
            f"{each.name}={each.default_value!r}" if each.has_default_value() else each.name
            for each in self._op._schema.arguments
        )

    def original(self) -> Function:
        return self._original

    def replace(self, original: Function, stand_in: Function) -> Undo:
        self._stand_ins.insert(0, stand_in)
        self._register()
        return functools.partial(self._remove, stand_in)

    def keep(self, stand_in: Function) -> None:
        """For good, and for whenever there is no other."""
        self._stand_ins.append(stand_in)
        self._register()

    def _remove(self, stand_in: Function) -> None:
        self._stand_ins.remove(stand_in)
        if not self._stand_ins:
            self._library._destroy()
            self._library = None

    def _register(self) -> None:
        if self._library is not None:
            return

        @unseen_by_warnings
        def kernel(*args: Any, **kwargs: Any) -> Any:
            with DisableTorchFunction():  # subclasses and modes have seen the call already
                return next(iter(self._stand_ins), self._original)(*args, **kwargs)

        keep_from_compiler(kernel, and_its_calls=True)
        self._library = torch.library.Library("aten", "IMPL")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            self._library.impl(self._name, kernel, "CPU")
