"""An operation as the text of an XLA custom call, and from that text back to a function that runs it.

The text is two lines of JSON: its version, the backend and the results' dtypes; then the operation and its operands.
"""

import contextlib
import json
import uuid
from collections.abc import Sequence

from adjoint_kernels import registry
from adjoint_kernels.adapters.buffers import Fill, filler
from adjoint_kernels.adapters.text import from_text, to_text
from adjoint_kernels.arguments import dtype_argument
from adjoint_kernels.dtypes import DType
from adjoint_kernels.primitives.composites import Operation
from adjoint_kernels.primitives.geometry import Spec
from adjoint_kernels.pyx.runtime import per_operation
from adjoint_kernels.registry.protocol import Backend, BackendError

TARGET = "adjoint_kernels"
VERSION = 1

# Backends that no name finds. A compiled program may run at any time, so they are never dropped.
_objects: dict[str, Backend] = {}
_OBJECT = "object "


def call_text(operation: Operation, given: tuple[Spec, ...], held: Sequence[DType], backend: Backend | None) -> bytes:
    header = {"version": VERSION, "backend": _name_of(backend), "results": [dtype.name for dtype in held]}
    return f"{json.dumps(header, separators=(',', ':'))}\n{to_text(operation, given)}".encode()


def _prepare(text: bytes) -> tuple[Fill, tuple[Spec, ...], tuple[Spec, ...]]:
    first, _, second = text.decode().partition("\n")
    header = json.loads(first)
    if header["version"] != VERSION:
        raise ValueError(f"this program has calls of version {header['version']!r}; upgrade adjoint-kernels to run it")
    operation, operands = from_text(second)
    given, pairs = tuple(filter(None, operands)), zip(operation.results, header["results"], strict=True)
    wanted = tuple(Spec(spec.shape, dtype_argument(name, "buifc")) for spec, name in pairs)
    return filler(operation, given, wanted, _backend_of(header["backend"])), given, wanted


prepared = per_operation(_prepare, makes_plans=True)


def _name_of(backend: Backend | None) -> str | None:
    if backend is None:
        return None
    with contextlib.suppress(BackendError):
        if registry.named(backend.name) is backend:
            return backend.name
    for name, known in list(_objects.items()):
        if known == backend:
            return name
    name = _OBJECT + uuid.uuid4().hex  # so that no other process's cache or export is mistaken for this one's
    _objects[name] = backend
    return name


def _backend_of(name: str | None) -> Backend | None:
    if name is None:
        return None
    if not name.startswith(_OBJECT):
        return registry.named(name)
    if name not in _objects:
        raise BackendError("this program was traced on a backend object of another process; choose a backend by name")
    return _objects[name]
