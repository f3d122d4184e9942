"""Compiling, memory and launches, through CuPy. Only a GPU can run this file in earnest.

Everything goes to the current stream. CuPy's pool keeps a free list for each stream, so scratch memory that is
dropped while kernels still use it is next handed to work that is queued behind them.
"""

import contextlib
import functools
import hashlib
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cupy
import numpy as np
from cupy.cuda import nvrtc

from adjoint_kernels.backends.cuda import blas
from adjoint_kernels.backends.cuda.arguments import SOURCES
from adjoint_kernels.backends.cuda.catalogue import THREADS, source, variant_source
from adjoint_kernels.backends.cuda.program import Gemm, Launch
from adjoint_kernels.plugin import BackendError

OPTIONS = (
    "--std=c++17",
    "--ftz=false",
    "--fmad=false",  # the only fused multiply-adds are those in the source
    "--device-as-default-execution-space",  # NVRTC 12 otherwise takes generic lambdas for host functions
)
_OLDEST_ARCHITECTURE = 70  # for __grid_constant__
_DIGEST_BYTES = hashlib.sha256().digest_size
MOST_VARIANTS = 256  # in a process. Each takes a few tenths of a second to compile, once.
LEAST_VARIANT_BLOCKS = 32  # fewer leave most of a GPU idle, and take little longer than their launch

_variants: set[str] = set()


def _architecture(device: int) -> int:
    """What to compile for. A GPU also runs the code of an earlier one that has the same major version."""
    own, offered = int(cupy.cuda.Device(device).compute_capability), nvrtc.getSupportedArchs()
    capability = f"GPU {device} has compute capability {own / 10}"
    if own < _OLDEST_ARCHITECTURE:
        raise BackendError(f"{capability}, and the kernels need 7.0 or later")
    if not (usable := [each for each in offered if own // 10 * 10 <= each <= own]):
        version = ".".join(map(str, nvrtc.getVersion()))
        remedy = "the extra cuda12 has an older one" if own < min(offered) else "install a newer one"
        raise BackendError(f"{capability}, which NVRTC {version} cannot compile for; {remedy}")
    return int(max(usable))


def require() -> None:
    """That the kernels can be compiled for some GPU."""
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
    for device in range(1, count):
        with contextlib.suppress(BackendError):
            _architecture(device)
            return
    _architecture(0)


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


def machine_code(text: str, architecture: int) -> bytes:
    """Compiled on first use, and kept on disk where that is possible. The driver trusts what it loads, so a file
    ends with the digest of its code, and one that fails it is compiled again."""
    digest = hashlib.sha256(repr((text, architecture, OPTIONS, nvrtc.getVersion())).encode())
    for path in sorted(SOURCES.glob("*.cu*")):
        digest.update(path.read_bytes())
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "adjoint-kernels")
    cached = folder / f"{digest.hexdigest()}.cubin"
    with contextlib.suppress(OSError):
        stored = cached.read_bytes()
        if hashlib.sha256(code := stored[:-_DIGEST_BYTES]).digest() == stored[-_DIGEST_BYTES:]:
            return code
    code, _ = compile_source(text, architecture)
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
            draft.write(code + hashlib.sha256(code).digest())
        os.replace(draft.name, cached)
    return code


def source_for(launch: Launch) -> str:
    """The variant that is compiled for what the launch's plan knows, or else the general kernel. Their bits agree."""
    if launch.blocks >= LEAST_VARIANT_BLOCKS:
        variant = variant_source(launch.kernel, launch.argument.known)
        if variant in _variants or len(_variants) < MOST_VARIANTS:
            _variants.add(variant)
            return variant
    return source([launch.kernel])


@functools.cache
def _function(text: str, device: int) -> Any:
    module = cupy.cuda.Module()
    module.load(machine_code(text, _architecture(device)))
    return module.get_function("kernel_0")


def _is_capturing() -> bool:
    stream = cupy.cuda.get_current_stream()
    return bool(stream.ptr and stream.is_capturing())


def _allocator() -> Callable[[int], Any]:
    """A graph must own its scratch memory, which CuPy's pool would hand on. PyTorch's allocator knows of graphs."""
    is_pooled = _is_capturing() and isinstance(getattr(cupy.cuda.get_allocator(), "__self__", 0), cupy.cuda.MemoryPool)
    allocate: Callable[[int], Any] = cupy.cuda.malloc_async if is_pooled else cupy.cuda.alloc
    return allocate


class Queue:
    """Steps that run in order. It keeps the arguments that it last packed, as a loop tends to get the same memory."""

    def __init__(self, steps: Sequence[Launch | Gemm], scratch_bytes: Sequence[int] = ()) -> None:
        self.steps, self.scratch_bytes = steps, scratch_bytes
        self._last: tuple[object, list[Callable[[], object]]] = (None, [])

    @functools.cached_property
    def _sources(self) -> list[str]:
        return [source_for(step) if isinstance(step, Launch) else "" for step in self.steps]

    def _bound(self, step: Launch | Gemm, text: str, device: int, addresses: Sequence[int]) -> Callable[[], object]:
        if isinstance(step, Gemm):
            return lambda: blas.multiply(step, addresses)
        arguments = (step.argument.bound(addresses),)
        return functools.partial(_function(text, device), (step.blocks,), (THREADS,), arguments)

    def run(self, addresses: Sequence[int]) -> None:
        """Compiling and allocating, which can fail, come before the first launch."""
        scratch = list(map(_allocator(), self.scratch_bytes)) if self.scratch_bytes else []
        key = (cupy.cuda.runtime.getDevice(), [*addresses, *(memory.ptr for memory in scratch)])
        known, calls = self._last
        if key != known:
            calls = [self._bound(step, text, *key) for step, text in zip(self.steps, self._sources, strict=True)]
            self._last = key, calls
        for call in calls:
            call()


def finds_fault(checks: Queue, addresses: Sequence[int]) -> bool:
    """The one place that waits for the device."""
    if _is_capturing():
        raise BackendError(
            "this call waits for the device to check its indices or offsets, so a CUDA graph cannot capture it; "
            'pass mode="drop", "clip" or "wrap", or an index from pack_index'
        )
    fault = cupy.zeros((), np.int32)
    checks.run([*addresses, fault.data.ptr])
    return bool(fault.get())
