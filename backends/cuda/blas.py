"""Calls of cuBLAS, in the library that CuPy finds. CuPy's own binding would refuse them while a graph is captured.

The handles are our own, so that no mode that a program sets on CuPy's can change a result. Each GPU has one, which is
never destroyed, since that would wait for the GPU. Each call brings its own workspace. So cuBLAS repeats its bits
whatever other streams do, and allocates nothing inside a graph.
"""

import ctypes
import functools
import importlib
import threading
from collections.abc import Sequence
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from typing import Any

import cupy
import numpy as np

from adjoint_kernels.backends.cuda.arguments import Pointer
from adjoint_kernels.backends.cuda.program import WORKSPACE_BYTES, Gemm, Matrix
from adjoint_kernels.plugin import BackendError, dtypes

# Members of cudaDataType_t, cublasComputeType_t, cublasGemmAlgo_t and cublasMath_t.
_TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 14}
_COMPUTE_32F, _COMPUTE_32F_PEDANTIC, _COMPUTE_64F = 68, 69, 70
_DEFAULT_ALGORITHM = -1
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16

# Only the pedantic type rules out TF32. It would also keep the half types off the tensor cores.
_COMPUTE_TYPES = {"float32": _COMPUTE_32F_PEDANTIC, "float64": _COMPUTE_64F}

_setting_up = threading.Lock()  # a handle holds a call's stream and workspace until the call is queued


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


@functools.cache
def _handle(device: int) -> c_void_p:
    handle = c_void_p()
    _call("cublasCreate_v2", ctypes.pointer(handle))
    _call("cublasSetMathMode", handle, c_int(_DISALLOW_REDUCED_PRECISION_REDUCTION))
    return handle


def multiply(gemm: Gemm, addresses: Sequence[int]) -> None:
    """On the current stream."""
    is_batched, working = gemm.batches > 1, dtypes.working(gemm.source)
    alpha, beta = np.array(1, working), np.array(gemm.adds, working)

    def address(pointer: Pointer) -> c_void_p:
        return c_void_p(addresses[pointer.place] + pointer.offset)

    def described(matrix: Matrix, dtype: dtypes.DType) -> list[object]:
        stride = [c_longlong(matrix.batch_stride)] * is_batched
        return [address(matrix.values), c_int(_TYPES[dtype.name]), c_int(matrix.leading), *stride]

    arguments = (
        *map(c_int, (gemm.a.transposed, gemm.b.transposed, gemm.m, gemm.n, gemm.k)),
        c_void_p(alpha.ctypes.data),
        *described(gemm.a, gemm.source),
        *described(gemm.b, gemm.source),
        c_void_p(beta.ctypes.data),
        *described(Matrix(gemm.result, False, gemm.m, gemm.m * gemm.n), gemm.dtype),
        *[c_int(gemm.batches)] * is_batched,
        c_int(_COMPUTE_TYPES.get(gemm.source.name, _COMPUTE_32F)),
        c_int(_DEFAULT_ALGORITHM),
    )
    with _setting_up:
        handle = _handle(cupy.cuda.runtime.getDevice())
        _call("cublasSetStream_v2", handle, c_void_p(cupy.cuda.get_current_stream().ptr))  # which drops the workspace
        _call("cublasSetWorkspace_v2", handle, address(gemm.workspace), c_size_t(WORKSPACE_BYTES))
        _call("cublasGemmStridedBatchedEx" if is_batched else "cublasGemmEx", handle, *arguments)
