"""What the tests of every op share."""

import contextlib
import ctypes
import mmap
import os
import subprocess
import sys
import textwrap
import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
from numpy.lib.array_utils import byte_bounds

import adjoint_kernels as K
from adjoint_kernels.backends.cpu.machine import Machine
from adjoint_kernels.dtypes import is_float
from adjoint_kernels.primitives.composites import as_tuple
from adjoint_kernels.pyx import runtime

ROOT = Path(__file__).parents[2]
TESTS = ROOT / "tests"
EXAMPLES = int(os.environ.get("EXAMPLES", "60"))  # how many cases a test draws
_BUILT = os.environ.get("KERNELS_BUILD_ISAS", "").lower().replace(",", " ").split()
ISAS = [isa for isa in runtime.supported_isas() if isa in _BUILT or not _BUILT]  # the best is last

FLOATS = [np.dtype(t) for t in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)]
INTEGERS = [np.dtype(f"{sign}int{bits}") for bits in (8, 16, 32, 64) for sign in ("", "u")]
REALS = [np.dtype(bool), *INTEGERS, *FLOATS]
COMPLEXES = [np.dtype(np.complex64), np.dtype(np.complex128)]


def sample(rng, shape, dtype="float32", ties=False, special=False):
    """Random values over the dtype's range; few distinct ones with `ties`; some NaN and infinities with `special`."""
    dtype = np.dtype(dtype)
    if dtype.kind == "c":
        return np.asarray(rng.standard_normal(shape) + 1j * rng.standard_normal(shape), dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if not is_float(dtype):
        info = np.iinfo(dtype)
        if ties:
            return np.asarray(rng.choice(np.array([info.min, 0, 1, info.max], dtype), shape))
        return np.asarray(rng.integers(info.min, info.max, shape, dtype, endpoint=True))
    values = rng.integers(-2, 3, shape).astype(float) if ties else rng.standard_normal(shape)
    if special:
        values = np.where(rng.random(shape) < 0.1, rng.choice([np.nan, np.inf, -np.inf, -np.inf], shape), values)
    return np.asarray(values).astype(dtype)


def _unaligned(x):
    result = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    result[...] = x
    return result


def _sliced(x):
    result = np.zeros([2 * n + 1 for n in x.shape], x.dtype)[(*[slice(1, None, 2)] * x.ndim, ...)]
    result[...] = x
    return result


def _permuted(x):
    order = np.roll(np.arange(x.ndim), -1)
    return x.transpose(order).copy().transpose(np.argsort(order))


def _read_only(x):
    result = x.copy()
    result.flags.writeable = False
    return result


# Each gives an array equal to its argument, held another way.
LAYOUTS = {
    "C": lambda x: x.copy(),
    "Fortran": lambda x: x.copy("F"),
    "permuted": _permuted,
    "sliced": _sliced,
    "reversed": lambda x: np.flip(np.flip(x).copy()) if x.ndim else x,
    "unaligned": _unaligned,
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()) if x.dtype.isbuiltin == 1 else x,
    "read-only": _read_only,
}


def pick(rng, options):
    options = list(options)
    return options[rng.integers(len(options))]


def held(rng, array):
    """The array in a random layout."""
    return LAYOUTS[pick(rng, ["C"] * 3 + list(LAYOUTS))](array)


def _forbid(address, size):
    if sys.platform == "win32":
        no_access, before = 1, ctypes.c_uint32()
        assert ctypes.windll.kernel32.VirtualProtect(address, size, no_access, ctypes.byref(before))
    else:
        assert ctypes.CDLL(None).mprotect(address, size, 0) == 0


def against_a_page(array, edge):
    """A copy with the same strides, whose lowest ("start") or highest ("end") byte is next to an unreadable one."""
    page, (low, high) = mmap.PAGESIZE, byte_bounds(array) if array.size else (array.ctypes.data,) * 2
    room = -(-(high - low) // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for fence in (0, page + room):
        _forbid(ctypes.c_void_p(memory.ctypes.data + fence), ctypes.c_size_t(page))
    start = page if edge == "start" else page + room - (high - low)
    ctypes.memmove(memory.ctypes.data + start, low, high - low)
    return np.ndarray(array.shape, array.dtype, memory, start + array.ctypes.data - low, array.strides)


def before_an_unreadable_page(array):
    """A copy in C order."""
    return against_a_page(array.copy(), "end")


def bits(result):
    return [part.tobytes() for part in as_tuple(result)]


def assert_same(got, want):
    """Equal shapes, dtypes and values, where NaN equals NaN."""
    assert isinstance(got, np.ndarray)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    wide = np.float64 if is_float(want.dtype) else want.dtype
    np.testing.assert_array_equal(got.astype(wide), want.astype(wide))


def assert_close(got, want, scale=1.0):
    """Each element is within a few roundings of `want`, for sums whose terms are about `scale` in all."""
    assert got.shape == np.shape(want)
    if not (is_float(got.dtype) or got.dtype.kind == "c"):
        return np.testing.assert_array_equal(got, want)
    eps = float(ml_dtypes.finfo(got.dtype).eps)
    wide = np.complex128 if got.dtype.kind == "c" else np.float64
    rtol, atol = (eps, 1e-5 * scale) if got.dtype.itemsize == 2 else (32 * eps, 32 * eps * scale)
    np.testing.assert_allclose(got.astype(wide), np.asarray(want).astype(wide), rtol, atol)


def assert_gradients(rng, op, arguments, differentiable, **options):
    """`jvp` matches central differences and `vjp` is its adjoint, for the float64 `arguments` at those places."""

    def values(result):
        return result[0] if isinstance(result, tuple) else result

    def moved(step):
        shifted = list(arguments)
        for place, tangent in zip(differentiable, tangents, strict=True):
            shifted[place] = arguments[place] + step * tangent
        return values(op(*shifted, **options))

    tangents = [np.asarray(rng.standard_normal(np.shape(arguments[place]))) for place in differentiable]
    result, pushed = K.jvp(op, tangents, *arguments, **options)
    again, pullback = K.vjp(op, *arguments, **options)
    for each in (result, again):
        assert_close(values(each), values(op(*arguments, **options)))
    finite = np.isfinite(values(result))
    np.testing.assert_allclose(pushed[finite], (moved(1e-7)[finite] - moved(-1e-7)[finite]) / 2e-7, 1e-4, 1e-5)
    cotangent = np.asarray(rng.standard_normal(pushed.shape))
    gradients = pullback(cotangent)
    for gradient, tangent in zip(gradients, tangents, strict=True):
        assert (gradient.shape, gradient.dtype, gradient.flags.writeable) == (tangent.shape, tangent.dtype, True)
    np.testing.assert_allclose(sum(map(np.vdot, gradients, tangents)), np.vdot(cotangent, pushed), 1e-9, 1e-9)


def peak_bytes(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def python(code, timeout=120, prelude="import numpy as np, kernels as K\n", **environment):
    """Run code in a new interpreter, and return all that it prints."""
    settings = ("KERNELS_", "OMP_", "MKL_", "MALLOC_")  # a Dask cluster leaves some of these behind
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(settings)}
    command = [sys.executable, "-P", "-c", prelude + textwrap.dedent(code)]
    done = subprocess.run(command, env=inherited | environment, capture_output=True, text=True, timeout=timeout)
    return (done.stdout + done.stderr).strip()


@contextlib.contextmanager
def threads(count):
    before = K.get_num_threads()
    K.set_num_threads(count)
    try:
        yield
    finally:
        K.set_num_threads(before)


def assert_same_bits_at_any_thread_count(call):
    def bits_on(count):
        with threads(count):
            return bits(call())

    assert bits_on(1) == bits_on(2) == bits_on(5)


# It puts many tasks, tiles, chunks and buckets into arrays that the reference can check quickly.
TINY_MACHINE = Machine(
    task_bytes=64,
    large_bytes=4096,
    first_cache_bytes=512,
    tile_bytes=4096,
    table_bytes=2048,
    run_bytes=64,
    scratch_bytes=2048,
    thread_bytes=16,
    core_cache_bytes=256,
    shared_cache_bytes=8192,
)
