import ctypes

import numpy as np
import pytest
from simulator import library, mock_runtime

from adjoint_kernels.backends.cuda.arguments import WORDS
from adjoint_kernels.backends.cuda.catalogue import KERNELS

_LIBRARY = library.Library((), options=())


def _bind(kernel, blocks, arguments):
    """Any kernel that is not named as one of ours does nothing."""
    if kernel not in KERNELS:
        return lambda: None
    argument = np.frombuffer(ctypes.string_at(arguments[0], 8 * WORDS[KERNELS[kernel].struct]), np.uint8)
    return lambda: _LIBRARY.launch(kernel, blocks, argument, False)


mock_runtime.install(_bind)


@pytest.fixture(autouse=True)
def _simulated_kernels(monkeypatch):
    from adjoint_kernels.backends.cuda import blas, device

    monkeypatch.setattr(device, "machine_code", lambda text, architecture: library.kernel_of(text).encode())
    monkeypatch.setattr(blas, "_library", lambda: None)  # the real one would find no driver
    mock_runtime.log.clear()
    mock_runtime.capturing.clear()
