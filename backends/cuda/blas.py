"""Calls of cuBLAS, in the library that CuPy finds. CuPy's own binding would refuse them while a graph is captured.

The handles are our own, so that no mode that a program sets on CuPy's can change a result. cuBLAS repeats its bits
only if a handle serves one stream.
"""

import ctypes
import functools
import importlib
import threading
import weakref
from collections.abc import Sequence
from ctypes import c_int, c_void_p
from typing import Any

import cupy
import numpy as np

from adjoint_kernels.backends.cuda.program import Gemm, Matrix
from adjoint_kernels.plugin import BackendError, dtypes

# Members of cudaDataType_t, cublasComputeType_t and cublasGemmAlgo_t.
_TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 14}
_COMPUTE_TYPES = {"float32": 68, "float64": 70}
_DEFAULT_ALGORITHM = -1


@functools.cache
def _library() -> Any:
    """None if it is not installed."""
    finder = importlib.import_module("cuda.pathfinder")
    try:
        return ctypes.CDLL(finder.load_nvidia_dynamic_lib("cublas").abs_path)
    except finder.DynamicLibNotFoundError:
        return None


def is_installed() -> bool:
    return _library() is not None


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_library(), name)(*arguments):
        raise BackendError(f"{name} failed with cublasStatus_t {status}")


class _Handle:
    def __init__(self) -> None:
        self.pointer = c_void_p()
        _call("cublasCreate_v2", ctypes.pointer(self.pointer))
        weakref.finalize(self, _call, "cublasDestroy_v2", self.pointer).atexit = False


@functools.lru_cache(maxsize=32)
def _handle(thread: int, device: int, stream: int | None) -> _Handle:
    return _Handle()


def multiply(gemm: Gemm, addresses: Sequence[int], is_capturing: bool) -> None:
    """On the current stream. No handle can be made during a capture, so every call sees to it that one is ready."""
    owner, stream = (threading.get_ident(), cupy.cuda.runtime.getDevice()), cupy.cuda.get_current_stream().ptr
    for_graphs, working = _handle(*owner, None), dtypes.working(gemm.source)
    handle = for_graphs if is_capturing else _handle(*owner, stream)
    alpha, beta = np.array(1, working), np.array(gemm.adds, working)

    def described(matrix: Matrix, dtype: dtypes.DType) -> tuple[c_void_p, c_int, c_int]:
        place, offset = matrix.values
        return c_void_p(addresses[place] + offset), c_int(_TYPES[dtype.name]), c_int(matrix.leading)

    _call("cublasSetStream_v2", handle.pointer, c_void_p(stream))
    _call(
        "cublasGemmEx",
        handle.pointer,
        *map(c_int, (gemm.a.transposed, gemm.b.transposed, gemm.m, gemm.n, gemm.k)),
        c_void_p(alpha.ctypes.data),
        *described(gemm.a, gemm.source),
        *described(gemm.b, gemm.source),
        c_void_p(beta.ctypes.data),
        *described(Matrix(gemm.result, False, gemm.m), working),
        c_int(_COMPUTE_TYPES[working.name]),
        c_int(_DEFAULT_ALGORITHM),
    )
