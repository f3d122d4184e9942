"""The places where another library's function can be replaced, and put back."""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

Function: TypeAlias = Callable[..., Any]
Undo: TypeAlias = Callable[[], None]
_Function = TypeVar("_Function", bound=Function)

_originals: dict[Function, Function] = {}


class Seam(Protocol):
    def original(self) -> Function:
        """What to pass calls on to. It must still be the original after `replace`."""

    def replace(self, original: Function, stand_in: Function) -> Undo: ...


class Attribute(NamedTuple):
    """A function of a module, however a program has imported it, or a method, as in "Class.method"."""

    module: str
    path: str

    def __str__(self) -> str:
        return f"{self.module}.{self.path}"

    def original(self) -> Function:
        owner, name = self._place()
        found: Function = getattr(owner, name)
        return _copy(found) if _can_swap_code(owner, found) else found

    def replace(self, original: Function, stand_in: Function) -> Undo:
        owner, name = self._place()
        functools.update_wrapper(stand_in, original)
        if isinstance(owner, type):
            return override(owner, name, stand_in)
        if _can_swap_code(owner, found := getattr(owner, name)):
            return _swap_code(found, original, stand_in)
        return rebind(name, original, stand_in if isinstance(original, FunctionType) else _Builtin(stand_in))

    def _place(self) -> tuple[Any, str]:
        *classes, name = self.path.split(".")
        return functools.reduce(getattr, classes, importlib.import_module(self.module)), name


def original_of(function: Function) -> Function:
    """Of a module's function, whether or not that is patched."""
    return _originals.get(function, function)


def unseen_by_warnings(function: _Function) -> _Function:
    """A warning still names the program's own line, since `stacklevel` skips the frames of any file so named."""
    function.__code__ = function.__code__.replace(co_filename="<adjoint_kernels.patch, as importlib._bootstrap>")
    return function


def override(owner: type, name: str, stand_in: Function) -> Undo:
    own = vars(owner).get(name)
    setattr(owner, name, staticmethod(stand_in) if isinstance(own, staticmethod) else stand_in)
    return lambda: delattr(owner, name) if own is None else setattr(owner, name, own)


def _can_swap_code(owner: Any, function: Function) -> bool:
    return isinstance(owner, ModuleType) and isinstance(function, FunctionType) and not function.__closure__


def _copy(function: Any) -> Function:
    copy = FunctionType(function.__code__, function.__globals__, function.__name__, function.__defaults__)
    copy.__kwdefaults__, copy.__annotations__ = function.__kwdefaults__, function.__annotations__
    return copy


@unseen_by_warnings
def _detour(*args: Any, _stand_in: Function, **kwargs: Any) -> Any:
    return _stand_in(*args, **kwargs)


def _swap_code(function: Any, original: Any, stand_in: Function) -> Undo:
    """The function stays the same object, so every reference to it is patched, and it pickles as before."""
    attributes = function.__dict__
    function.__dict__ = {"__wrapped__": original, "__signature__": inspect.signature(function), **attributes}
    function.__kwdefaults__ = {**(original.__kwdefaults__ or {}), "_stand_in": stand_in}
    function.__code__ = _detour.__code__.replace(co_name=function.__name__)
    _originals[function] = original

    def undo() -> None:
        function.__code__, function.__kwdefaults__ = original.__code__, original.__kwdefaults__
        function.__dict__ = attributes
        del _originals[function]

    return undo


class _Builtin(staticmethod):  # type: ignore[type-arg]
    """As a compiled function does, it pickles by name, and does not become a method of a class that holds it."""

    def __reduce__(self) -> str:
        return self.__qualname__


def rebind(name: str, original: Function, stand_in: Function) -> Undo:
    """In every module that has imported it."""

    def exchange(old: Function, new: Function) -> None:
        for module in list(sys.modules.values()):
            if type(module) is ModuleType and module.__dict__.get(name) is old:  # a look would load a lazy one
                setattr(module, name, new)

    exchange(original, stand_in)
    _originals[stand_in] = original  # for good, since a program may keep the stand-in
    return functools.partial(exchange, stand_in, original)
