"""Plugins: the backends that other distributions register as entry points. None is imported before it is used."""

from __future__ import annotations

from typing import TYPE_CHECKING

from adjoint_kernels.registry.protocol import API_VERSION, Backend, BackendError, check_interface

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "adjoint_kernels.backends"


def installed() -> dict[str, list[EntryPoint]]:
    """Each registered name, in lower case, with all the entry points that claim it."""
    from importlib.metadata import entry_points  # slow to import

    claims: dict[str, list[EntryPoint]] = {}
    for entry in sorted(entry_points(group=GROUP), key=lambda entry: (entry.name.lower(), origin(entry))):
        claims.setdefault(entry.name.lower(), []).append(entry)
    return claims


def origin(entry: EntryPoint) -> str:
    """The distribution to upgrade or uninstall."""
    return str(entry.dist.name) if entry.dist else entry.value


def load(name: str) -> Backend:
    """The plugin of that name. Whatever is wrong with it is a `BackendError`."""
    claims = installed().get(name, [])
    if not claims:
        raise BackendError("no backend has this name")
    if len(claims) > 1:
        raise BackendError(f"{' and '.join(map(origin, claims))} claim the same name; keep only one installed")
    try:
        return _construct(claims[0])
    except BackendError:
        raise
    except (Exception, SystemExit) as error:
        raise BackendError(f"{origin(claims[0])} failed to load: {type(error).__name__}: {error}") from error


def _construct(entry: EntryPoint) -> Backend:
    plugin = entry.load()
    version = getattr(plugin, "api_version", None)
    if version is None:
        raise BackendError(f"{entry.value} of {origin(entry)} has no api_version; this library's is {API_VERSION}")
    if version != API_VERSION:  # before it is called: how a plugin is made belongs to the version too
        raise BackendError(f"{origin(entry)} is built for API version {version!r}, but this library's is {API_VERSION}")
    backend = check_interface(plugin())
    if backend.name.lower() != entry.name.lower():
        raise BackendError(f"{origin(entry)} registers it as {entry.name!r}, but it calls itself {backend.name!r}")
    return backend
