"""Which backends exist, and which one a call asks for."""

import contextlib
import functools
import os
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple

from adjoint_kernels.lazy import import_module
from adjoint_kernels.registry import discovery
from adjoint_kernels.registry.protocol import Backend, BackendError, check_interface

_BUILT_IN = ("cpu", "cuda", "reference")

# What the innermost `use_backend` block chose. "auto" overrides the environment; None defers to it.
chosen: ContextVar[Backend | str | None] = ContextVar("adjoint_kernels.backend", default=None)


class Availability(NamedTuple):
    """True if the backend is usable here; otherwise `reason` says why not."""

    usable: bool
    reason: str = ""

    def __bool__(self) -> bool:
        return self.usable

    def __str__(self) -> str:
        return "usable" if self.usable else f"unusable: {self.reason}"


@functools.cache
def _load(name: str) -> Backend:
    if name not in _BUILT_IN:
        return discovery.load(name)
    backend: Backend = import_module(f"adjoint_kernels.backends.{name}").load()
    return backend


def _availability(name: str) -> Availability:
    try:
        _load(name)
    except BackendError as error:
        return Availability(False, str(error))
    return Availability(True)


def available_backends() -> dict[str, Availability]:
    """Each backend's name, with whether it is usable here and, if not, why. Imports every plugin.

    >>> print(available_backends()["cpu"])
    usable
    """
    found = {name: _availability(name) for name in _BUILT_IN}
    for name, claims in discovery.installed().items():
        if name in (*_BUILT_IN, "auto"):
            for origin in map(discovery.origin, claims):
                found[f"{name} (from {origin})"] = Availability(False, f"a plugin cannot take the name {name!r}")
        else:
            found[name] = _availability(name)
    return found


def named(name: str) -> Backend:
    try:
        return _load(name)
    except BackendError as error:
        raise BackendError(f"cannot use backend {name!r}: {error} ({_alternatives(name)})") from error


def _alternatives(name: str) -> str:
    """CUDA and plugins can take seconds to load, so they are only named."""
    usable = ", ".join(other for other in ("cpu", "reference") if _availability(other))
    untried = ", ".join(sorted({"cuda", *discovery.installed()} - {name, "auto", "cpu", "reference"}))
    return f"available: {usable}" + f"; not tried: {untried}" * bool(untried)


def resolve(name: str | Backend) -> Backend | str:
    """The backend that a user means, or "auto"."""
    if not isinstance(name, str):
        return check_interface(name)
    name = name.strip().lower()
    return "auto" if name in ("", "auto") else named(name)


@functools.cache
def _from_environment() -> Backend | str:
    try:
        return resolve(os.environ.get("KERNELS_BACKEND", ""))
    except BackendError as error:
        raise BackendError(f"KERNELS_BACKEND: {error}") from error


def requested() -> Backend | None:
    """The backend that was asked for, or None where the arrays' device decides."""
    backend = chosen.get() or _from_environment()
    return None if isinstance(backend, str) else backend


def use_backend(name: str | Backend) -> contextlib.AbstractContextManager[None]:
    """Run the calls in this block, in this thread or task, on the backend of that name, or on that backend object.

    >>> with use_backend("reference"):
    ...     explain(reduce_window, [1, 2, 3], "sum", 2).backend
    'reference'
    """
    return _choosing(resolve(name))  # a bad name fails here, even if the caller forgets `with`


@contextlib.contextmanager
def _choosing(backend: Backend | str) -> Iterator[None]:
    token = chosen.set(backend)
    try:
        yield
    finally:
        chosen.reset(token)
