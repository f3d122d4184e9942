"""All that the backend asks of CuPy: compiling, memory and launches. Only a GPU can run this file in earnest.

Everything goes to the current stream. CuPy's pool keeps a free list for each stream, so scratch memory that is
dropped while kernels still use it is next handed to work that is queued behind them.
"""

import contextlib
import functools
import hashlib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cupy
import numpy as np
from cupy.cuda import nvrtc

from adjoint_kernels.backends.cuda.arguments import SOURCES
from adjoint_kernels.backends.cuda.catalogue import THREADS, source
from adjoint_kernels.backends.cuda.program import Launch
from adjoint_kernels.plugin import BackendError

OPTIONS = (
    "--std=c++17",
    "--ftz=false",
    "--fmad=false",  # the only fused multiply-adds are those in the source
    "--device-as-default-execution-space",  # NVRTC 12 otherwise takes generic lambdas for host functions
)


def require() -> None:
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise BackendError(f"CuPy finds no NVIDIA GPU with a driver that it can use ({error})") from error
    if count == 0:
        raise BackendError("CuPy finds no NVIDIA GPU")
    try:
        nvrtc.getVersion()
    except (ImportError, RuntimeError) as error:
        raise BackendError(f"CuPy cannot load NVRTC, which the extras cuda12 and cuda13 install ({error})") from error


def compile_source(text: str, architecture: int, *options: str) -> tuple[bytes, str]:
    """The machine code and the compiler's log. CuPy's own RawModule would flush denormals to zero."""
    program = nvrtc.createProgram(text, "kernel.cu", (), ())
    try:
        nvrtc.compileProgram(program, (*OPTIONS, f"-I{SOURCES}", f"--gpu-architecture=sm_{architecture}", *options))
        return nvrtc.getCUBIN(program), nvrtc.getProgramLog(program)
    except nvrtc.NVRTCError as error:
        raise BackendError(f"NVRTC cannot compile for sm_{architecture}: {nvrtc.getProgramLog(program)}") from error
    finally:
        nvrtc.destroyProgram(program)


def machine_code(kernel: str, architecture: int) -> bytes:
    """Compiled on first use, and kept on disk where that is possible."""
    text = source([kernel])
    digest = hashlib.sha256(repr((text, architecture, OPTIONS, nvrtc.getVersion())).encode())
    for path in sorted(SOURCES.glob("*.cu*")):
        digest.update(path.read_bytes())
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "adjoint-kernels")
    cached = folder / f"{digest.hexdigest()}.cubin"
    with contextlib.suppress(OSError):
        return cached.read_bytes()
    code, _ = compile_source(text, architecture)
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
            draft.write(code)
        os.replace(draft.name, cached)
    return code


@functools.cache
def _function(kernel: str, device: int) -> Any:
    module = cupy.cuda.Module()
    module.load(machine_code(kernel, int(cupy.cuda.Device(device).compute_capability)))
    return module.get_function("kernel_0")


def run(launches: Sequence[Launch], addresses: Sequence[int], scratch_bytes: Sequence[int] = ()) -> None:
    """Whatever can fail comes before the first launch."""
    device = cupy.cuda.runtime.getDevice()
    functions = [_function(launch.kernel, device) for launch in launches]
    scratch = list(map(cupy.cuda.alloc, scratch_bytes))
    addresses = [*addresses, *(memory.ptr for memory in scratch)]
    for function, launch in zip(functions, launches, strict=True):
        function((launch.blocks,), (THREADS,), (launch.argument.bound(addresses),))


def finds_fault(checks: Sequence[Launch], addresses: Sequence[int]) -> bool:
    """The one place that waits for the device."""
    fault = cupy.zeros((), np.int32)
    run(checks, [*addresses, fault.data.ptr])
    return bool(fault.get())
