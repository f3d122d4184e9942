"""An operation as JSON, since a graph's nodes take only plain values. The text means the same in any process."""

import dataclasses
import functools
import json
from typing import Any, NamedTuple, get_args

import numpy as np

from adjoint_kernels.arguments import dtype_argument
from adjoint_kernels.ops.bags.embedding import ByParts
from adjoint_kernels.ops.bags.sparse import SparseBagScatter
from adjoint_kernels.ops.dense.axes import Expand
from adjoint_kernels.ops.dense.batched import BatchedProduct
from adjoint_kernels.ops.dense.layer import OfTransposes
from adjoint_kernels.ops.dense.squeezed import Squeezed
from adjoint_kernels.ops.indexing.packed import Grouping
from adjoint_kernels.ops.indexing.scatters import FlatGather
from adjoint_kernels.ops.indexing.segments import FilledPositions
from adjoint_kernels.ops.indexing.statistics import AtLeast
from adjoint_kernels.ops.integer_means import IntegerMean
from adjoint_kernels.ops.moments.rules import MomentSlopes
from adjoint_kernels.ops.notation.evaluation import Evaluation
from adjoint_kernels.ops.notation.syntax import Access, Arithmetic, Constant, Problem, Statement, Variable
from adjoint_kernels.ops.windows.complex_parts import ComplexSum, InParts
from adjoint_kernels.ops.windows.correlation import KeptWeights
from adjoint_kernels.ops.windows.floods import Flooding
from adjoint_kernels.ops.windows.quantiles import QuantileTerms
from adjoint_kernels.ops.windows.slopes import WindowSlopes
from adjoint_kernels.ops.windows.transposes import Transposed
from adjoint_kernels.primitives import AxisReduce, BagDots, BagReduce, Gather, Matmul, Primitive, Scatter, WindowReduce
from adjoint_kernels.primitives.borders import Border
from adjoint_kernels.primitives.composites import Operation
from adjoint_kernels.primitives.correlation import Weights
from adjoint_kernels.primitives.geometry import Along, Bags, Bins, Rows, Sliding, Spec
from adjoint_kernels.primitives.graphs import Edges
from adjoint_kernels.primitives.heights import Heights
from adjoint_kernels.primitives.ranges import Bounds
from adjoint_kernels.primitives.resampling import Sampling, Spline, Stretch
from adjoint_kernels.primitives.scans import Series
from adjoint_kernels.primitives.statistics import Statistic
from adjoint_kernels.reducers import REDUCERS

VERSION = 3  # version 2 lacks some records' last fields, and version 1 is an operation alone, with no number

# The records that a stored program can hold, by the names that it has for them. Neither those nor the order of a
# record's fields may change without a new version.
_RECORDS = {
    f"{group}.{cls.__name__}": cls
    for group, classes in {
        "geometry": (Along, Bags, Bins, Border, Heights, Rows, Sliding, Spec, Weights),
        "primitives": get_args(Primitive),
        "scans": (Series,),
        "statistics": (Statistic,),
        "ops.axes": (Expand, Squeezed),
        "ops.dense": (BatchedProduct, OfTransposes),
        "ops.bags": (ByParts,),
        "ops.bag_rules": (BagDots,),
        "ops.indexing": (FlatGather, Grouping),
        "graphs": (Edges,),
        "resampling": (Sampling, Spline, Stretch),
        "ranges": (Bounds,),
        "ops.notation.evaluation": (Evaluation,),
        "ops.notation.syntax": (Access, Arithmetic, Constant, Problem, Statement, Variable),
        "ops.moments": (MomentSlopes,),
        "ops.integer_means": (IntegerMean,),
        "ops.segments": (AtLeast, FilledPositions),
        "ops.sparse_bags": (SparseBagScatter,),
        "ops.windows": (ComplexSum, Flooding, InParts, KeptWeights, QuantileTerms, Transposed, WindowSlopes),
    }.items()
    for cls in classes
}
_NAMES = {cls: name for name, cls in _RECORDS.items()}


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
    if node["version"] not in (2, VERSION):
        raise ValueError(f"this program has nodes of version {node['version']!r}; upgrade adjoint-kernels to run it")
    return Node(_decoded(node["operation"]), _decoded(node["operands"]))


def _from_version_1(operation: Any) -> Node:
    """It lists no operands. But an op's first is never cast or broadcast, unless it is an index or meets a `dtype=`."""
    first, *others = operation.operands
    is_exact = isinstance(operation, Gather | BagReduce | Matmul | Evaluation)
    if isinstance(operation, Scatter):
        is_exact = operation.fill is None and operation.dtype.kind != "c"
    elif isinstance(operation, AxisReduce | WindowReduce):
        is_exact = operation.dtype.kind != "c" and not REDUCERS[operation.reducer].selects
    return Node(operation, (first if is_exact else None, *[None] * len(others)))


def _fields(cls: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else list(cls._fields)


def _encoded(value: Any) -> Any:
    cls = type(value)
    if cls in _NAMES:
        return {_NAMES[cls]: [_encoded(getattr(value, field)) for field in _fields(cls)]}
    if isinstance(value, np.dtype):
        return {"dtype": [value.name]}
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    if isinstance(value, bytes):
        return {"bytes": [value.hex()]}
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
    if name == "bytes":
        return bytes.fromhex(*fields)
    record = _RECORDS[name](*_decoded(fields))
    if isinstance(record, WindowSlopes) and REDUCERS[record.window.reducer].is_moment:  # as 0.2.0 stored it
        return MomentSlopes(record.window, (0,), record.backwards)
    return record
