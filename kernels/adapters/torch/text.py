"""An operation as JSON, since a graph's nodes take only plain values. The text means the same in any process."""

import dataclasses
import functools
import importlib
import json
from typing import Any, NamedTuple

import numpy as np

from adjoint_kernels.arguments import dtype_argument
from adjoint_kernels.composites import Operation
from adjoint_kernels.geometry import Spec
from adjoint_kernels.ops.notation.evaluation import Evaluation
from adjoint_kernels.primitives import AxisReduce, BagReduce, Gather, Matmul, Scatter, WindowReduce

VERSION = 2  # version 1 is an operation alone, with no number
_PACKAGE = "adjoint_kernels."


class Node(NamedTuple):
    operation: Operation
    operands: tuple[Spec | None, ...]
    """Those that it was traced with, where that is known."""


@functools.lru_cache(maxsize=1024, typed=True)
def to_text(operation: Operation, operands: tuple[Spec, ...]) -> str:
    node = {"version": VERSION, "operation": _encoded(operation), "operands": _encoded(operands)}
    return json.dumps(node, separators=(",", ":"))


@functools.lru_cache(maxsize=1024)
def from_text(text: str) -> Node:
    node = json.loads(text)
    if "version" not in node:
        return _from_version_1(_decoded(node))
    if node["version"] != VERSION:
        raise ValueError(f"this program has nodes of version {node['version']!r}; upgrade adjoint-kernels to run it")
    return Node(_decoded(node["operation"]), _decoded(node["operands"]))


def _from_version_1(operation: Any) -> Node:
    """It lists no operands. But an op's first is never cast or broadcast, unless it is an index or meets a `dtype=`."""
    first, *others = operation.operands
    is_exact = isinstance(operation, Gather | BagReduce | Matmul | Evaluation)
    if isinstance(operation, Scatter):
        is_exact = operation.fill is None and operation.dtype.kind != "c"
    elif isinstance(operation, AxisReduce | WindowReduce):
        is_exact = operation.dtype.kind != "c" and operation.reducer not in ("max", "min", "nanmax", "nanmin")
    return Node(operation, (first if is_exact else None, *[None] * len(others)))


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
