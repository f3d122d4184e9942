"""The cuda backend: our own kernels for every primitive, compiled with NVRTC and launched through CuPy."""

import importlib

from adjoint_kernels.plugin import Backend, BackendError


def load() -> Backend:
    try:
        importlib.import_module("cupy")
    except ImportError as error:
        raise BackendError(
            f"it needs CuPy, which the extras cuda12 and cuda13 install, as in pip install '.[cuda13]' ({error})"
        ) from error
    from adjoint_kernels.backends.cuda import backend, device

    device.require()
    return backend.CudaBackend()
