"""What a library's table is made of, and the function that stands in for one of the library's."""

import functools
import inspect
import re
import threading
from collections.abc import Callable, Sequence
from time import perf_counter
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol, TypeAlias

from adjoint_kernels.patching.seams import Function, Seam, unseen_by_warnings

Arguments: TypeAlias = SimpleNamespace
"""A call's arguments as attributes, by their parameters' names and with the defaults filled in.

A condition may convert them, or add to them, for what follows it. The original is given the call as it was made.
"""


class Condition(NamedTuple):
    otherwise: str
    """Why a call is passed on if this does not hold, in a few words for the report."""
    holds: Callable[[Arguments], object]
    is_for_speed: bool = False
    """`always` waives it. A call that fails it is passed on whole, with the calls that the original makes."""


class Route(NamedTuple):
    name: str
    """For the report. It starts with the library's name, and routes may share one."""
    seam: Seam
    parameters: str
    """As in a `def`. They must be named as the original's are, and their defaults count only if it shows none."""
    conditions: Sequence[Condition]
    translation: Callable[[Arguments], Any]
    """Gives what the original would. If it raises, it must have changed nothing, since the call is then passed on."""


class PassOn(Exception):
    """For a translation to raise, with a few words for the report, if it finds a reason only as it works."""


class Switch(Protocol):
    """What a library's routes are told by the patches in force, and what they tell them."""

    always: bool

    @property
    def is_on(self) -> bool: ...

    def count(self, name: str, reason: str | None, seconds: float) -> None: ...


class _Thread(threading.local):
    bypassed: object = None
    """The route whose translation is running, or all of them."""


_thread, _ALL = _Thread(), object()


def stand_in(route: Route, original: Function, switch: Switch) -> Function:
    """Raises LookupError if the original has other parameters than the route expects."""
    binder = functools.cache(functools.partial(_binder, _signature(route, original)))

    @unseen_by_warnings
    def routed(*args: Any, **kwargs: Any) -> Any:
        outer = _thread.bypassed
        if outer is _ALL or outer is route or not switch.is_on:
            return original(*args, **kwargs)
        start, reason, is_small = perf_counter(), None, False
        try:
            try:
                call = binder()(*args, **kwargs)
                for otherwise, holds, is_for_speed in route.conditions:
                    if not (is_for_speed and switch.always) and not holds(call):
                        reason, is_small = otherwise, is_for_speed
                        break
                else:
                    _thread.bypassed = route
                    return route.translation(call)
            except Exception as error:
                reason = _reason_for(error)
            _thread.bypassed = _ALL if is_small else outer
            return original(*args, **kwargs)
        finally:
            _thread.bypassed = outer
            switch.count(route.name, reason, perf_counter() - start)

    return routed


def _reason_for(error: Exception) -> str:
    """Bad arguments are left for the original to refuse, in its own words."""
    if isinstance(error, PassOn):
        return str(error)
    from adjoint_kernels import registry

    if isinstance(error, registry.protocol.BackendError):
        registry.requested()  # which raises if the backend that was asked for cannot be used at all
        return "not in the backend"
    return f"{type(error).__name__} here"


def _signature(route: Route, original: Function) -> inspect.Signature:
    try:
        signature = inspect.signature(original)
    except ValueError:  # it is compiled, and shows none
        return inspect.signature(eval(f"lambda {route.parameters}: None"))
    if list(signature.parameters) != (names := re.findall(r"(?:^|,) *\**(\w+)", route.parameters)):
        raise LookupError(f"{route.seam} takes ({', '.join(signature.parameters)}), not ({', '.join(names)})")
    return signature


def _binder(signature: inspect.Signature) -> Callable[..., Arguments]:
    """A function with those parameters, since Python binds ten times as fast as `Signature.bind`."""
    found = signature.parameters.values()
    bare = inspect.Signature([each.replace(default=each.empty, annotation=each.empty) for each in found])
    fields = ", ".join(f"{name}={name}" for name in signature.parameters)
    bind: Callable[..., Arguments] = eval(f"lambda {str(bare)[1:-1]}: Arguments({fields})", {"Arguments": Arguments})
    optional = [each for each in found if each.default is not each.empty]
    bind.__defaults__ = tuple(each.default for each in optional if each.kind is not each.KEYWORD_ONLY)
    bind.__kwdefaults__ = {each.name: each.default for each in optional if each.kind is each.KEYWORD_ONLY}
    return bind
