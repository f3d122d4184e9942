"""Many threads, forks, long runs and short memory."""

import contextlib
import ctypes
import itertools
import os
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fuzz.draw import Draw
from fuzz.recipes import RECIPES
from support import bits, python, threads
from support.processes import EACH_FAMILY, on_linux, with_fork, with_plain_malloc

import adjoint_kernels as K


def test_eight_threads_make_generated_calls():
    """They share the arrays, and meet in the caches both when a call is new and when it is known."""
    names = [name for name in RECIPES if name not in ("parser", "settings")]
    calls = [RECIPES[name](Draw(seed, 3000 if seed else 100_000)) for seed in range(8) for name in names]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with threads(2), ThreadPoolExecutor(8) as pool:
            found = list(pool.map(lambda _: [hash(tuple(bits(call.run()))) for call in calls], range(8)))
    finally:
        sys.setswitchinterval(interval)
    assert found == 8 * [[hash(tuple(bits(call.run()))) for call in calls]]


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs a free-threaded Python")
def test_no_module_turns_the_gil_back_on():
    assert python(EACH_FAMILY + "    import sys; print(work(), sys._is_gil_enabled())") == "True False"


def test_eight_threads_overflow_the_caches():
    ones = np.ones(18_000)

    def work(first):
        return all(K.sum(ones[:size]) == size for size in range(first, 18_000, 4))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))


@with_fork
def test_forks_while_another_thread_is_in_a_kernel():
    code = """
    import signal, threading
    work()
    threading.Thread(target=lambda: all(iter(work, False)), daemon=True).start()
    statuses = set()
    for _ in range(10):
        if not (child := os.fork()):
            signal.alarm(100)
            os._exit(not work())
        statuses.add(os.waitpid(child, 0)[1])
    print(statuses, work(), flush=True)
    os._exit(0)
    """
    assert python(EACH_FAMILY + code, KERNELS_NUM_THREADS="3", PYTHONWARNINGS="ignore") == "{0} True"


@on_linux
def test_no_family_starts_more_threads_than_threadpoolctl_allows():
    code = """
    import threadpoolctl
    before = len(os.listdir("/proc/self/task"))
    for limit in (1, 2, None):
        with threadpoolctl.threadpool_limits(limit, "openmp"):
            print(max(call().size and len(os.listdir("/proc/self/task")) for call, _ in calls) - before + 1)
    """
    assert python(EACH_FAMILY + code, OMP_NUM_THREADS="4").split() == ["1", "2", "4"]


@on_linux
def test_helpers_are_not_pinned_beside_a_caller_that_torch_has_pinned():
    code = """
    import time, torch
    work()
    time.sleep(0.5)  # on a busy machine the helper may not have started yet
    print(max(len(os.sched_getaffinity(int(thread))) for thread in os.listdir("/proc/self/task")))
    """
    environment = {"OMP_NUM_THREADS": "2", "OMP_PROC_BIND": "true", "OPENBLAS_NUM_THREADS": "1"}
    assert python(EACH_FAMILY + code, **environment) == str(len(os.sched_getaffinity(0)))


def test_many_short_calls_on_more_threads_than_cores():
    """Most helpers come too late, and must then leave alone both that call and the next."""
    x = np.arange(2**18)
    with threads(16):
        assert all(K.sum(x[first:]) == (2**18 + first - 1) * (2**18 - first) // 2 for first in [0, 9, 99_999] * 1000)


@on_linux
@with_plain_malloc
@pytest.mark.parametrize("count", [10_000, pytest.param(1_000_000, marks=pytest.mark.heavy)])
def test_calls_with_changing_shapes_do_not_leak(count):
    """What is kept on purpose is dropped before each count. A leak of one small object in four calls would show."""
    if not hasattr(ctypes.CDLL(None), "mallinfo2"):
        pytest.skip("needs glibc 2.33")
    code = f"""
    import contextlib, ctypes, gc, itertools, sys
    from adjoint_kernels.pyx import runtime
    class Heap(ctypes.Structure):
        _fields_ = [("before", ctypes.c_size_t * 4), ("mapped", ctypes.c_size_t), ("between", ctypes.c_size_t * 2),
                    ("used", ctypes.c_size_t), ("after", ctypes.c_size_t * 2)]
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Heap
    ones, zeros = np.ones(15_000, "float32"), np.zeros(3000, int)
    ops = [
        lambda x, index: K.reduce_window(x, "sum", (2, 2), padding="same"),
        lambda x, index: K.vjp(K.adaptive_max_pool, x[None], (1,))[1](1),
        lambda x, index: K.scatter_add(x, index, x, out=np.empty_like(x)),
        lambda x, index: K.embedding_bag(x, index[None]),
        lambda x, index: K.gather(x, index - 1),
        lambda x, index: K.fully_connected(x, x[:2]),
        lambda x, index: K.mean(x, 1),
        lambda x, index: K.sum(x, 0.5),
    ]
    # NumPy keeps freed blocks of each size up to 1 kB, so even a mask of the rows is larger than that.
    shapes = ((1 + step % 5, 2999 - step // 5 % 1900) for step in itertools.count())
    def memory_after(count):
        for columns, rows in itertools.islice(shapes, count // 16):
            for op in ops + ops:
                with contextlib.suppress(IndexError, TypeError):
                    op(ones[: rows * columns].reshape(rows, columns), zeros[:rows])
        runtime.forget()
        gc.collect()
        heap = mallinfo()
        return np.array([sys.getallocatedblocks(), heap.used + heap.mapped])
    before = memory_after(10_000)
    print(*memory_after({count}) - before)
    """
    objects, heap_bytes = map(int, python(code, timeout=1000).split())
    assert objects < 2500 and heap_bytes < 500_000


@on_linux
@with_plain_malloc
def test_memory_that_runs_out_in_a_threaded_kernel_is_a_memory_error():
    """The result is there already, so it is scratch that fails. The limit then rises until the call has enough."""
    code = """
    import contextlib, ctypes, os, resource
    size = 2**20
    x, index = np.ones(size, "float32"), np.random.default_rng(0).permutation(size)
    square, table = x.reshape(1024, 1024), np.zeros((size // 8, 8), "float32")
    calls = [
        (K.reduce_window, (square, "max", (31, 31)), np.zeros((994, 994), "float32")),
        (K.segment_sum, (x, index, size), np.zeros_like(x)),
        (K.segment_reduce, (x, index, size, "logsumexp"), np.zeros_like(x)),
        (K.scatter_add, (table, index[index < size // 8], np.float32(1)), table),
        (K.fully_connected, (square[:256], square / 1024), np.zeros((256, 1024), "float32")),
        (K.mean, (np.ones((256, 32768), "float32"), 0), np.zeros(32768, "float32")),
    ]
    def starve(op, args, out):
        K.sum(x)  # starts the threads
        K.explain(op, *args, out=out)
        with contextlib.suppress(MemoryError):
            K.segment_sum([], [], 2**50)  # failing, it gives back the blocks that were kept
        limit = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGESIZE")
        malloc = ctypes.CDLL(None).malloc
        malloc.restype = ctypes.c_void_p
        resource.setrlimit(resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))
        while malloc(8192):
            pass
        for failures in range(100):
            try:
                op(*args, out=out)
            except MemoryError:
                assert out.max() == 0, "out was written"
                resource.setrlimit(resource.RLIMIT_AS, (limit + int(2**16 * 1.3**failures), resource.RLIM_INFINITY))
            else:
                return failures > 0 and out.min() == out.max() == 1
    for call in calls:
        if not (child := os.fork()):
            print(starve(*call), flush=True)
            os._exit(0)
        os.waitpid(child, 0)
    """
    printed = python(code, KERNELS_NUM_THREADS="3", PYTHONWARNINGS="ignore")
    assert printed.split() == ["True"] * 6


@contextlib.contextmanager
def meddling(array, *states):
    """Another thread keeps changing `array`. NumPy works without the GIL, so it does so while kernels run."""
    done = threading.Event()

    def meddle():
        for state in itertools.takewhile(lambda _: not done.is_set(), itertools.cycle(states)):
            np.positive(state, out=array)  # unlike memcpy, it never leaves an element half written

    with ThreadPoolExecutor(1) as pool:
        meddler = pool.submit(meddle)
        try:
            yield
        finally:
            done.set()
            meddler.result()


@pytest.mark.parametrize("wild", [False, True])
@pytest.mark.parametrize(("size", "width"), [(50, 1), (50, 20), (30_000, 1), (5000, 24), (400_000, 1)])
def test_an_index_that_another_thread_changes_causes_no_stray_access(cpu, rng, size, width, wild):
    """A sort that counted one index and placed another would overrun, even if both were valid."""
    count = 20_000
    index = rng.integers(0, size, count)
    states = [index.copy(), np.full(count, size - 1), np.sort(index)]
    states += [np.full(count, size), np.full(count, -1), np.full(count, 2**40)] * wild
    rows, weights = np.ones((count, width), "float32"), np.ones(count, "float32")
    fenced = np.full((size + 2, width), -7, "float32")
    table, wide = fenced[1:-1], np.broadcast_to(index[:, None], rows.shape)
    calls = [
        lambda mode: K.gather(table, index, mode=mode),
        lambda mode: K.segment_sum(rows, index, size, mode=mode, out=table),
        lambda mode: K.segment_reduce(rows, index, size, "logsumexp", mode=mode, fill_value=0, out=table),
        lambda mode: K.scatter_reduce(table, index, rows, "max", mode=mode, out=table),
        lambda mode: K.scatter_along_axis(table, wide, rows, 0, mode=mode, out=table),
        lambda mode: K.max_pool_backward(rows[None], wide[None], (1, size, width), channels_last=True, out=table[None]),
        lambda mode: K.embedding_bag(table, index, [0, 9], weights=weights, mode=mode),
        lambda mode: K.vjp(K.embedding_bag, table, index[:, None], mode=mode)[1](rows)[0],
    ]
    with threads(2), meddling(index, *states):
        for call, mode in itertools.product(calls, ("raise", "drop", "wrap")):
            table[...] = 1
            with contextlib.suppress(*[IndexError] * wild):
                result = call(mode)
                assert result.min() >= 0 and result.max() <= count + 1
    assert (fenced[[0, -1]] == -7).all()


def test_offsets_that_another_thread_changes_cause_no_stray_access(cpu):
    table, index, offsets = np.ones((9, 8)), np.zeros(20_000, int), np.arange(20_000)
    with threads(2), meddling(offsets, offsets.copy(), offsets // 2, offsets[::-1] * 2**30):
        for _ in range(20):
            with contextlib.suppress(ValueError, IndexError):
                assert K.embedding_bag(table, index, offsets).sum() == 8 * 20_000
