"""With the real CuPy and NVRTC, which need no GPU."""

import concurrent.futures
import inspect
import re
import subprocess
import sys
from pathlib import Path

import cupy
import cupyx.scipy.ndimage
import pytest

import adjoint_kernels as K
from adjoint_kernels.backends.cuda import blas, device
from adjoint_kernels.backends.cuda.arguments import SOURCES
from adjoint_kernels.backends.cuda.catalogue import KERNELS, source

without_gpu = pytest.mark.skipif(bool(K.available_backends()["cuda"]), reason="there is a GPU")
_USAGE = r"properties for kernel_(\d+)\s+.*?(\d+) bytes stack frame, (\d+) bytes spill stores"


@pytest.mark.parametrize("file", sorted(path.name for path in SOURCES.glob("*.cu")))
def test_every_kernel_compiles_and_stays_in_registers(file):
    kernels = [kernel for kernel in KERNELS if KERNELS[kernel].file == file]

    def compile_for(architecture):
        return device.compile_source(source(kernels), architecture, "--ptxas-options=-v")

    with concurrent.futures.ThreadPoolExecutor() as pool:
        for code, log in pool.map(compile_for, (80, 90)):
            usage = {
                kernels[int(number)]: (int(stack), int(spills)) for number, stack, spills in re.findall(_USAGE, log)
            }
            assert code.startswith(b"\x7fELF") and "warning" not in log, log
            assert sorted(usage) == sorted(kernels) != []
            assert {kernel: used for kernel, used in usage.items() if any(used)} == {}


def test_denormals_are_kept_and_nothing_is_fused():
    text = 'extern "C" __global__ void kernel(float* x) { x[0] = x[1] * x[2] + x[3]; }'
    program = device.nvrtc.createProgram(text, "kernel.cu", (), ())
    device.nvrtc.compileProgram(program, device.OPTIONS)
    assert re.findall(rb"(?:mul|add|fma)\S*\.f32", device.nvrtc.getPTX(program)) == [b"mul.rn.f32", b"add.rn.f32"]


def test_a_failed_compilation_says_why():
    with pytest.raises(K.BackendError, match=r"sm_10: .*architecture"):
        device.compile_source("", 10)


def test_cupy_has_what_the_stand_in_takes_for_granted():
    """The stand-in checks functions and methods as they are called. These are the classes and attributes."""
    assert cupy.ndarray.__module__ == "cupy"
    assert "(shape, dtype=float, memptr=None, strides=None," in cupy.ndarray.__doc__
    assert {"ptr", "device_id"} <= set(dir(cupy.cuda.MemoryPointer))
    assert {"id", "compute_capability", "__enter__", "synchronize"} <= set(dir(cupy.cuda.Device))
    assert {"record", "synchronize"} <= set(dir(cupy.cuda.Event))
    assert callable(cupy.cuda.get_elapsed_time) and callable(cupy.add.at) and callable(cupy.cuda.function.Function)
    for name in ("maximum_filter", "uniform_filter", "median_filter", "gaussian_filter", "correlate"):
        inspect.signature(getattr(cupyx.scipy.ndimage, name)).bind("input", "size", mode="constant")


def test_cublas_is_missing_or_has_what_is_called():
    functions = ("cublasCreate_v2", "cublasSetMathMode", "cublasSetStream_v2", "cublasSetWorkspace_v2")
    functions += ("cublasGemmEx", "cublasGemmStridedBatchedEx")
    assert blas.is_installed() == all(hasattr(blas._library(), name) for name in functions)


def test_our_cuda_folders_do_not_hide_nvidias_package():
    folders = [str(SOURCES.parent), str(Path(__file__).parents[2])]
    subprocess.run([sys.executable, "-c", f"import sys; sys.path[:0] = {folders}; import cuda.pathfinder"], check=True)


@without_gpu
def test_asking_for_cuda_without_a_gpu():
    with pytest.raises(K.BackendError, match=r"finds no NVIDIA GPU.*available: cpu"), K.use_backend("cuda"):
        pass


def test_asking_for_cuda_without_cupy(monkeypatch):
    from adjoint_kernels.backends import cuda

    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(K.BackendError, match=r"needs CuPy.*cuda13"):
        cuda.load()
