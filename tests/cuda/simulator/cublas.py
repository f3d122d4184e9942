"""What the backend uses of cuBLAS, on host memory. The arguments are ctypes' values, and each call returns a status."""

import ctypes

import ml_dtypes
import numpy as np
from cupy.cuda import runtime

CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_64F = 68, 70
_DTYPES = {
    runtime.CUDA_R_16F: np.float16,
    runtime.CUDA_R_16BF: ml_dtypes.bfloat16,
    runtime.CUDA_R_32F: np.float32,
    runtime.CUDA_R_64F: np.float64,
}


def cublasCreate_v2(handle):
    handle.contents.value = 1
    return 0


def cublasDestroy_v2(handle):
    return int(handle.value != 1)


def cublasSetStream_v2(handle, stream):
    return int(handle.value != 1)


def _matrix(address, dtype, rows, columns, leading):
    assert leading >= rows > 0 and columns > 0
    size = np.dtype(dtype).itemsize
    memory = (ctypes.c_char * (((columns - 1) * leading + rows) * size)).from_address(address)
    return np.ndarray((rows, columns), dtype, memory, strides=(size, leading * size))


def cublasGemmEx(*arguments):
    _, transa, transb, m, n, k, alpha, A, Atype, lda, B, Btype, ldb, beta, C, Ctype, ldc, compute, _ = (
        argument.value for argument in arguments
    )
    working = {CUBLAS_COMPUTE_32F: np.float32, CUBLAS_COMPUTE_64F: np.float64}[compute]
    assert Atype == Btype and _DTYPES[Ctype] == working and (working == np.float64) == (_DTYPES[Atype] == np.float64)
    a = _matrix(A, _DTYPES[Atype], k, m, lda).T if transa else _matrix(A, _DTYPES[Atype], m, k, lda)
    b = _matrix(B, _DTYPES[Btype], n, k, ldb).T if transb else _matrix(B, _DTYPES[Btype], k, n, ldb)
    c, (alpha, beta) = _matrix(C, working, m, n, ldc), (_matrix(at, working, 1, 1, 1).item() for at in (alpha, beta))
    with np.errstate(all="ignore"):
        c[...] = alpha * (a.astype(working) @ b.astype(working)) + (beta * c if beta else 0)
    return 0
