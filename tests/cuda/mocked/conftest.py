import functools

import pytest
from simulator import library, mock_runtime


@functools.cache
def _library(kernel):
    return library.Library([kernel], sanitized=False)


mock_runtime.install(lambda kernel, blocks, argument: _library(kernel).launch_at(kernel, blocks, argument, False))


@pytest.fixture(autouse=True)
def _simulated_kernels(monkeypatch):
    from adjoint_kernels.backends.cuda import device

    monkeypatch.setattr(device, "machine_code", lambda kernel, architecture: kernel.encode())
    mock_runtime.log.clear()
    mock_runtime.capturing.clear()
