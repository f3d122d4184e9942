"""Calls of cuBLAS, through CuPy's binding.

The handles are our own, so that no mode that a program sets on CuPy's can change a result. cuBLAS repeats its bits
only if a handle serves one stream.
"""

import functools
import threading
import weakref
from collections.abc import Sequence

import cupy
import numpy as np

from adjoint_kernels.backends.cuda.program import Gemm, Matrix
from adjoint_kernels.plugin import dtypes

_TYPES = {"float16": "CUDA_R_16F", "bfloat16": "CUDA_R_16BF", "float32": "CUDA_R_32F", "float64": "CUDA_R_64F"}


@functools.cache
def is_installed() -> bool:
    try:
        return bool(cupy.cuda.cublas)  # CuPy loads the library on first access
    except ImportError:
        return False


class _Handle:
    def __init__(self) -> None:
        self.pointer = cupy.cuda.cublas.create()
        weakref.finalize(self, cupy.cuda.cublas.destroy, self.pointer).atexit = False


@functools.lru_cache(maxsize=32)
def _handle(thread: int, device: int, stream: int | None) -> _Handle:
    return _Handle()


def multiply(gemm: Gemm, addresses: Sequence[int], is_capturing: bool) -> None:
    """On the current stream. No handle can be made during a capture, so every call sees to it that one is ready."""
    cublas, runtime, working = cupy.cuda.cublas, cupy.cuda.runtime, dtypes.working(gemm.source)
    owner = threading.get_ident(), runtime.getDevice()
    for_graphs = _handle(*owner, None)
    handle = for_graphs if is_capturing else _handle(*owner, cupy.cuda.get_current_stream().ptr)
    alpha, beta = np.array(1, working), np.array(gemm.adds, working)

    def described(matrix: Matrix, dtype: dtypes.DType) -> tuple[int, int, int]:
        place, offset = matrix.values
        return addresses[place] + offset, getattr(runtime, _TYPES[dtype.name]), matrix.leading

    cublas.gemmEx(
        handle.pointer,
        *(cublas.CUBLAS_OP_T if matrix.transposed else cublas.CUBLAS_OP_N for matrix in (gemm.a, gemm.b)),
        *(gemm.m, gemm.n, gemm.k),
        alpha.ctypes.data,
        *described(gemm.a, gemm.source),
        *described(gemm.b, gemm.source),
        beta.ctypes.data,
        *described(Matrix(gemm.result, False, gemm.m), working),
        cublas.CUBLAS_COMPUTE_64F if working == dtypes.FLOAT64 else cublas.CUBLAS_COMPUTE_32F,
        cublas.CUBLAS_GEMM_DEFAULT,
    )
