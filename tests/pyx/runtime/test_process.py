"""The library shares its process with others: their floating-point modes, threads, forks and limits."""

import pytest
from support import python
from support.processes import EACH_FAMILY, on_linux, with_fork, with_plain_malloc

DENORMALS = """
    tiny = np.full(2**21, 71362, "int32").view("float32")  # 1e-40
    rising, index = (np.arange(2**21, dtype="int32") % 2 + 1).view("float32"), np.arange(2**21) // 2
    def kept_everywhere():
        results = [
            K.reduce_window(tiny, "sum", 2),
            K.reduce_window(np.zeros(4, "float32"), "sum", 2, init=tiny[0]),
            K.reduce_window(tiny, K.Reducer(np.add, 0), 2),
            K.vjp(K.reduce_window, tiny, "nanmean", 2)[1](tiny[1:])[0],
            K.jvp(K.segment_reduce, (tiny,), tiny, index, 2**20, "logsumexp")[1],
            K.scatter_add(np.zeros(2**20, "float32"), index, np.array(1e-40)),
            K.fully_connected(tiny.reshape(-1, 64), np.ones((8, 64), "float32")),
            K.pack_weights(np.full((2, 2), 1e-40), dtype="float32").unpack(),
            K.mean(tiny.reshape(-1, 64), 1),
        ]
        return all(x.view("int32").all() for x in results) and (K.reduce_window(rising, "argmax", 2) % 2).all()
"""


def test_threads_started_under_jax_keep_denormals():
    code = """
    import jax
    jax.jit(lambda x: K.max_pool(x, 2))(np.ones((8, 8, 256, 256), "float32")).block_until_ready()
    print(kept_everywhere(), jax.jit(lambda x: K.reduce_window(x, "sum", 2))(tiny).view("int32").all())
    """
    assert python(DENORMALS + code, KERNELS_NUM_THREADS="3") == "True True"


def test_denormals_are_kept_whatever_torch_has_set_and_its_mode_stays():
    code = """
    import torch
    torch.set_flush_denormal(True)
    torch.ones(2**20).exp()  # its threads start in that mode
    on_tensors = K.reduce_window(torch.from_numpy(tiny), "sum", 2).view(torch.int32).all().item()
    still_flushes = not (torch.from_numpy(tiny) * 2).view(torch.int32).any()
    print(kept_everywhere(), on_tensors, still_flushes)
    """
    assert python(DENORMALS + code, OMP_NUM_THREADS="2") == "True True True"


@on_linux
def test_the_rounding_mode_is_neither_used_nor_changed():
    code = """
    import ctypes, platform
    libm, toward_zero = ctypes.CDLL("libm.so.6"), 0xC00 if platform.machine() == "x86_64" else 0xC00000
    x = np.random.default_rng(0).random(2**20, "float32")
    libm.fesetround(toward_zero)
    got, truncated = K.reduce_window(x, "mean", 7, axis=0), x / np.float32(7)
    libm.fesetround(0)
    print((got == K.reduce_window(x, "mean", 7)).all(), (truncated != x / np.float32(7)).any())
    """
    assert python(code) == "True True"


@on_linux
def test_only_calls_on_tensors_use_the_threads_of_torch():
    code = """
    import torch
    count = lambda: len(os.listdir("/proc/self/task"))
    tensor = torch.from_numpy(x).exp()
    before = count()
    K.sum(tensor, 0)
    with_tensor = count()
    print(with_tensor - before, work() and count() - with_tensor)
    """
    assert python(EACH_FAMILY + code, OMP_NUM_THREADS="2", OMP_WAIT_POLICY="passive") == "0 1"


@on_linux
@with_plain_malloc
def test_a_call_on_torch_tensors_survives_when_no_thread_can_start():
    code = """
    import os, resource, torch
    x = torch.from_numpy(np.ones((512, 512), "float32"))
    K.sum(x[:2, :2], 0), K.explain(K.sum, x, 0)
    used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGESIZE")
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**21, resource.RLIM_INFINITY))
    print(K.sum(x, 0)[0].item())
    resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)  # PyTorch imports modules at exit
    """
    assert python(code, OMP_NUM_THREADS="2") == "512.0"


@with_fork
@pytest.mark.parametrize("imported", ["before", "after"])
def test_a_child_of_a_process_whose_torch_has_threads(imported):
    code = f"""
    import os, signal, torch
    x = torch.ones(1024, 1024).exp()
    if {imported == "before"}:
        import adjoint_kernels
    if not (child := os.fork()):
        signal.alarm(60)
        import adjoint_kernels as K
        os._exit(K.max_pool(x[None, None], 2)[0, 0, 0, 0].item() != x[0, 0].item())
    print(os.waitpid(child, 0)[1])
    """
    assert python(code, prelude="", OMP_NUM_THREADS="2", PYTHONWARNINGS="ignore") == "0"


@with_fork
def test_no_lock_crosses_a_fork():
    code = """
    import os, signal, threading
    x, lookup = np.ones((300, 300)), K.define("O(i) +=! X(I(i), r)", "X", "I")
    def work():
        K.vjp(K.reduce_window, x, "mean", (3, 3), padding="same")[1](x)
        K.vjp(K.segment_reduce, x, np.arange(300) % 7, 7, "mean")[1](x[:7])
        return lookup(x, [1, 2]).all()
    threading.Thread(target=lambda: all(iter(work, False)), daemon=True).start()
    statuses = set()
    for _ in range(12):
        if not (child := os.fork()):
            signal.alarm(20)
            os._exit(not work())
        statuses.add(os.waitpid(child, 0)[1])
    print(statuses, flush=True)
    os._exit(0)
    """
    assert python(code, PYTHONWARNINGS="ignore") == "{0}"


def test_a_limit_that_torch_set_before_the_import_holds():
    code = "import torch; torch.set_num_threads(1); import kernels as K; print(K.get_num_threads())"
    assert python(code, prelude="", OMP_NUM_THREADS="2") == "1"


def test_limits_hold_where_openmp_has_one_thread_anyway():
    code = """
    import dask.array as da, threadpoolctl
    with threadpoolctl.threadpool_limits(1):
        print(K.get_num_threads())
    count = K.Reducer(lambda a, b: np.full_like(a, K.get_num_threads()), 0)
    print(K.reduce_window(da.ones(2), count, 2).compute(scheduler="sync")[0], K.get_num_threads())
    """
    assert python(code, OMP_NUM_THREADS="1", KERNELS_NUM_THREADS="2").split() == ["1", "1.0", "2"]


MEMORY = """
    import os, resource
    def used(field):
        return int(open("/proc/self/statm").read().split()[field]) * os.sysconf("SC_PAGESIZE")
    def result(size):
        return K.reduce_window(np.broadcast_to(np.float32(1), size // 4), "sum", 1)
    def spare(size):
        resource.setrlimit(resource.RLIMIT_AS, (before + size, resource.RLIM_INFINITY))
    result(2**22)
    before = used(0)
"""


@on_linux
@with_plain_malloc
@pytest.mark.parametrize(
    "steps",
    [
        "result(240 << 20); spare(300 << 20); result(150 << 20)",
        "spare(300 << 20); result(240 << 20); np.ones(150 << 20, bool)",
    ],
)
def test_kept_blocks_starve_nothing(steps):
    assert python(f"{MEMORY}    {steps}; print('ran')") == "ran"


@on_linux
@with_plain_malloc
def test_growing_shapes_leave_no_more_resident_than_is_kept():
    code = """
    resident = used(1)
    for size in range(1 << 16, 30 << 20, 100_000):
        result(size)
    print(used(1) - resident >> 20)
    """
    assert int(python(MEMORY + code)) < 270


@on_linux
@with_plain_malloc
def test_scratch_does_not_multiply_an_axis_that_shrinks_by_one_that_grows():
    code = """
    import itertools
    n = 50_000
    spare(200 << 20)
    shrinks, grows, spaces, plain = (n, n, 0, 1), (1, 1, (0, n), 1), (2, 1, 0, n), (3, 2, 0, 1)
    for axes in [*itertools.permutations([shrinks, grows, plain]), *itertools.permutations([shrinks, spaces])]:
        shape, window, padding, spacing = zip(*axes)
        for reducer in ("sum", "nanmean", "argmax"):
            got = K.reduce_window(np.ones(shape, "float32"), reducer, window, padding=padding, base_dilation=spacing)
            assert got.flat[0] == {"sum": np.prod(window), "nanmean": 1, "argmax": 0}[reducer]
    print("ran")
    """
    assert python(MEMORY + code, MALLOC_ARENA_MAX="1") == "ran"  # a helper that starts late would reserve an arena
