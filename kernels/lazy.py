"""Values and modules that are made on first use, in ways that a fork at any moment cannot leave locked."""

import importlib
import os
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class cached_property(Generic[Value]):
    """As in `functools`, whose version in Python 3.11 has one lock for all instances."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self.compute.__name__] = self.compute(instance)
        return value


# A fork waits for an import in another thread, which the child would otherwise find half done and locked.
_importing = threading.RLock()
if sys.platform != "win32":
    os.register_at_fork(
        before=_importing.acquire, after_in_parent=_importing.release, after_in_child=_importing.release
    )


def import_module(name: str) -> ModuleType:
    with _importing:
        return importlib.import_module(name)


class _Loaded:
    """The modules that have been imported, as attributes. `torch.compile` reads those singly, whereas it would list
    `sys.modules`, and fail if an import came meanwhile."""

    torch: Any = None


loaded = _Loaded()
loaded.__dict__ = sys.modules
