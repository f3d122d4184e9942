"""Which dtypes exist here, and how they widen, promote and cast."""

import functools
from typing import Any, TypeAlias

import numpy as np

from adjoint_kernels.reducers import REDUCERS

DType: TypeAlias = np.dtype[Any]
Scalar: TypeAlias = bool | int | float | complex

BOOL, INT32, INT64, UINT64 = map(np.dtype, ("bool", "int32", "int64", "uint64"))
FLOAT32, FLOAT64 = map(np.dtype, ("float32", "float64"))
MEAN_SCALE = 2.0**-64  # for the terms of a sum that overflows: it leaves room, and is exact for all that matter there
_KINDS = "buifc"  # a value casts `same_kind` to its own kind and to those after it


@functools.cache
def kind(dtype: DType) -> str:
    """NumPy's one-letter kind, with bfloat16 as "f", and "?" for a dtype that no op takes."""
    if dtype.type.__name__ == "bfloat16":
        return "f"
    # By width: where a long double is no wider than a double, NumPy holds the two dtypes equal.
    is_narrow = dtype.itemsize <= (16 if dtype.kind == "c" else 8)
    return dtype.kind if dtype.kind in _KINDS and is_narrow and dtype.isbuiltin != 2 else "?"


def is_float(dtype: DType) -> bool:
    return kind(dtype) == "f"


def outgrows_floats(dtype: DType) -> bool:
    """Whether float64 would round some of its integers."""
    return dtype.kind in "iu" and dtype.itemsize == 8


def casts(source: DType, target: DType) -> bool:
    """Whether the cast is `same_kind`."""
    return _KINDS.index(kind(source)) <= _KINDS.index(kind(target))


def for_sum(dtype: DType) -> DType:
    """The dtype of a sum or a product of such values."""
    return {"b": INT64, "i": INT64, "u": UINT64}.get(kind(dtype), dtype)


def for_mean(dtype: DType) -> DType:
    """The dtype of a mean or a logsumexp of such values."""
    return dtype if kind(dtype) in "fc" else FLOAT64


def for_index(most: int) -> DType:
    """The narrower of the two dtypes that kernels read quickly, for an index with values up to `most`."""
    return INT32 if most < 2**31 else INT64


def working(dtype: DType) -> DType:
    """The dtype to compute in: float32 for the half types, which round only once, at the end."""
    return FLOAT32 if dtype.itemsize == 2 and is_float(dtype) else dtype


def real(dtype: DType) -> DType:
    """The dtype of each half of a complex number; any other dtype as it is."""
    return np.dtype(dtype.char.lower()) if dtype.kind == "c" else dtype


def promote(*dtypes: DType) -> DType:
    """NumPy's promotion, with bfloat16 meeting any other type as float32."""
    if len(set(dtypes)) == 1:
        return dtypes[0]
    return np.result_type(*(FLOAT32 if dtype.type.__name__ == "bfloat16" else dtype for dtype in dtypes))


def for_result(reducer: str, dtype: DType) -> DType:
    """The dtype of what `reducer` makes of such terms."""
    rule = REDUCERS[reducer].result
    if rule in ("widened", "floating"):
        return for_sum(dtype) if rule == "widened" else for_mean(dtype)
    if rule == "ranks":
        return working(for_mean(dtype))
    return {"same": dtype, "positions": INT64, "counts": INT64, "bool": BOOL}[rule]


@functools.cache
def identity(reducer: str, dtype: DType) -> Scalar:
    """What `reducer` gives for no terms. Where floats have NaN, integers have 0."""
    empty = REDUCERS[reducer].empty
    if kind(dtype) in "fc" or np.isfinite(empty):
        return empty
    if np.isnan(empty):
        return 0
    return empty > 0 if dtype == BOOL else np.iinfo(dtype).max if empty > 0 else np.iinfo(dtype).min
