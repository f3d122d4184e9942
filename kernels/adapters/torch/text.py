"""An operation as JSON, since a graph's nodes take only plain values. The text means the same in any process."""

import dataclasses
import functools
import importlib
import json
from typing import Any

import numpy as np

from adjoint_kernels.arguments import dtype_argument
from adjoint_kernels.composites import Operation

_PACKAGE = "adjoint_kernels."


@functools.lru_cache(maxsize=1024, typed=True)
def to_text(operation: Operation) -> str:
    return json.dumps(_encoded(operation), separators=(",", ":"))


@functools.lru_cache(maxsize=1024)
def from_text(text: str) -> Operation:
    operation: Operation = _decoded(json.loads(text))
    return operation


def _fields(cls: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else list(cls._fields)


def _encoded(value: Any) -> Any:
    cls = type(value)
    if cls.__module__.startswith(_PACKAGE):
        name = f"{cls.__module__.removeprefix(_PACKAGE)}.{cls.__name__}"
        return {name: [_encoded(getattr(value, field)) for field in _fields(cls)]}
    if isinstance(value, np.dtype):
        return {"dtype": [value.name]}
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    return list(map(_encoded, value)) if isinstance(value, tuple) else value


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_decoded, value))
    if not isinstance(value, dict):
        return value
    ((name, fields),) = value.items()
    if name == "dtype":
        return dtype_argument(fields[0], "buifc")
    if name == "complex":
        return complex(*fields)
    module, _, attribute = name.rpartition(".")
    cls = getattr(importlib.import_module(_PACKAGE + module), attribute)
    return cls(**dict(zip(_fields(cls), _decoded(fields), strict=True)))  # only a record has fields
