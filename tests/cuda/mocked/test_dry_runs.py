"""The public calls on the real CuPy, with no kernel run. CuPy still checks each call, and decides shapes and dtypes."""

import functools
import re

import cupy
import public_calls
import pytest
from public_calls import EVERY, PLAIN

from adjoint_kernels.backends.cuda import device

# Without those that read computed values, to learn a size or to check them.
CALLS = [entry for entry in EVERY if not re.search(r"bag_backward|_coo|_csr|max=!", entry[0])]


@functools.cache
def _idle_module():
    module = cupy.cuda.Module()
    module.load(b"idle")
    return module


@pytest.fixture(autouse=True)
def _idle_kernels(monkeypatch):
    """Memory is not pooled, so that every result is the zeros of a new allocation."""
    monkeypatch.setattr(device, "_function", lambda text, device: _idle_module().get_function("kernel_0"))
    monkeypatch.setattr(cupy.cuda.compiler, "_compile_module_with_cache", lambda *args, **options: _idle_module())
    monkeypatch.setattr(cupy, "sort", cupy.copy)  # these two would call into Thrust
    monkeypatch.setattr(cupy, "argsort", lambda a, kind=None: cupy.zeros(a.shape, "int64"))
    accelerator = cupy._core._accelerator
    accelerator.set_routine_accelerators([])
    accelerator.set_reduction_accelerators([])
    with cupy.cuda.using_allocator(None):
        yield


@pytest.mark.parametrize("name, call, calls", CALLS, ids=[name for name, *_ in CALLS])
def test_the_results_have_the_shapes_and_dtypes_of_the_reference(name, call, calls):
    op, args, options = call
    found = public_calls.outcomes(op, *public_calls.mapped(cupy.asarray, (args, options)), calls is not PLAIN)
    for got, want in zip(found, public_calls.wanted(*call, calls is not PLAIN), strict=True):
        assert (type(got), got.shape, got.dtype) == (cupy.ndarray, want.shape, want.dtype)


def test_a_call_that_needs_no_check_copies_nothing_from_the_host(monkeypatch):
    """A graph could not capture such a copy."""
    from adjoint_kernels.arrays.cupy_kind import KIND

    def check(op, args, options, differentiable):
        args, options = public_calls.mapped(cupy.asarray, (args, options))
        with monkeypatch.context() as patch:
            patch.setattr(KIND, "from_host", None)
            op(*args, **options)

    assert public_calls.all_pass(check, public_calls.capturable())
