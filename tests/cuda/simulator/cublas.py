"""What the backend uses of cuBLAS, on host memory. The arguments are ctypes' values, and each call returns a status."""

import ctypes
import types

import ml_dtypes
import numpy as np
from cupy.cuda import runtime

CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_PEDANTIC, CUBLAS_COMPUTE_64F = 68, 69, 70
CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
_DTYPES = {
    runtime.CUDA_R_16F: np.float16,
    runtime.CUDA_R_16BF: ml_dtypes.bfloat16,
    runtime.CUDA_R_32F: np.float32,
    runtime.CUDA_R_64F: np.float64,
}
_COMPUTE_TYPES = {np.float32: CUBLAS_COMPUTE_32F_PEDANTIC, np.float64: CUBLAS_COMPUTE_64F}

handles = [None]
"""Each one's settings, and the number of products that it has made."""


def cublasCreate_v2(handle):
    handle.contents.value = len(handles)
    handles.append(types.SimpleNamespace(mode=0, workspace=None, calls=0))
    return 0


def cublasSetMathMode(handle, mode):
    handles[handle.value].mode = mode.value
    return 0


def cublasSetStream_v2(handle, stream):
    handles[handle.value].workspace = None
    return 0


def cublasSetWorkspace_v2(handle, workspace, size):
    handles[handle.value].workspace = workspace.value
    ctypes.memset(workspace.value + size.value - 1, 0, 1)  # for AddressSanitizer to judge
    return 0


def _matrices(address, dtype, rows, columns, leading, stride=0, count=1):
    assert leading >= rows > 0 and columns > 0
    size = np.dtype(dtype).itemsize
    memory = (ctypes.c_char * (((count - 1) * stride + (columns - 1) * leading + rows) * size)).from_address(address)
    return np.ndarray((count, rows, columns), dtype, memory, strides=(stride * size, size, leading * size))


def _multiply(handle, transa, transb, m, n, k, alpha, A, B, beta, C, count, compute):
    """Each matrix is its address, its type, its leading dimension and its stride from batch to batch."""
    settings, source = handles[handle], _DTYPES[A[1]]
    working = np.float64 if source == np.float64 else np.float32
    assert settings.workspace and settings.mode == CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION
    assert A[1] == B[1] and _DTYPES[C[1]] in (source, working)
    assert compute == _COMPUTE_TYPES.get(source, CUBLAS_COMPUTE_32F)
    settings.calls += 1

    def taken(matrix, rows, columns, transposed):
        address, dtype, *strides = matrix
        stored = _matrices(address, _DTYPES[dtype], *(rows, columns)[:: -1 if transposed else 1], *strides, count)
        return stored.swapaxes(1, 2) if transposed else stored

    a, b, c = taken(A, m, k, transa), taken(B, k, n, transb), taken(C, m, n, False)
    alpha, beta = (_matrices(at, working, 1, 1, 1).item() for at in (alpha, beta))
    with np.errstate(all="ignore"):
        c[...] = alpha * (a.astype(working) @ b.astype(working)) + (beta * c.astype(working) if beta else 0)
    return 0


def cublasGemmEx(*arguments):
    *head, A, Atype, lda, B, Btype, ldb, beta, C, Ctype, ldc, compute, _ = (each.value for each in arguments)
    return _multiply(*head, (A, Atype, lda, 0), (B, Btype, ldb, 0), beta, (C, Ctype, ldc, 0), 1, compute)


def cublasGemmStridedBatchedEx(*arguments):
    values = [each.value for each in arguments]
    assert len(values) == 23 and {type(arguments[place]) for place in (10, 14, 19)} == {ctypes.c_longlong}
    return _multiply(*values[:7], values[7:11], values[11:15], values[15], values[16:20], *values[20:22])
