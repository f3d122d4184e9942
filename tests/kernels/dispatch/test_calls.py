"""What holds for every call: the warm path, `out=`, threads and forks."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import ISAS, LAYOUTS, assert_same, python, sample
from support.processes import with_fork

import adjoint_kernels as K
from adjoint_kernels.op import bind
from adjoint_kernels.plugin import Plan
from adjoint_kernels.pyx import runtime


def test_a_warm_call_still_checks_types():
    x = np.ones((1, 1, 4))
    K.max_pool(x, (2,), ceil_mode=True)
    with pytest.raises(TypeError, match="kernel_size"):
        K.max_pool(x, (2.0,), ceil_mode=True)
    with pytest.raises(TypeError, match="ceil_mode"):
        K.max_pool(x, (2,), ceil_mode=1.0)


def test_a_warm_call_reads_mutable_options_again():
    x, window, init = np.arange(5.0), [2], np.array(1.0)
    assert K.reduce_window(x, "sum", window, init=init).tolist() == [2, 4, 6, 8]
    init[...] = 10
    assert K.reduce_window(x, "sum", window, init=init).tolist() == [11, 13, 15, 17]
    K.reduce_window(x, "sum", window)
    window[0] = 4
    assert K.reduce_window(x, "sum", window).tolist() == [6, 10]


def test_a_warm_call_tells_repeated_operands_from_distinct_ones():
    a, b = np.eye(2), np.full((2, 2), 3.0)
    assert_same(K.fully_connected(a, a), a)
    assert_same(K.fully_connected(a, b), b)


def test_a_warm_call_tells_layouts_apart(rng):
    x = sample(rng, (6, 6))
    for layout in [*LAYOUTS.values()] * 2:
        assert_same(K.reduce_window(layout(x), "max", (2, 3)), K.reduce_window(x.tolist(), "max", (2, 3), dtype="f4"))


def test_a_result_does_not_depend_on_earlier_calls():
    code = "print([K.segment_reduce([1.0], [0], 2, 'max', fill_value=zero).tolist() for zero in {}][{}])"
    assert python(code.format([0.0, -0.0], 1)) == python(code.format([-0.0, 0.0], 0)) == "[1.0, 0.0]"


MASKED = np.ma.array([1, 2], mask=[0, 1])


class Variable:
    def __array__(self, dtype=None, copy=None):
        return MASKED


@pytest.mark.parametrize("x", [[MASKED], [[MASKED], [[3, 4]]], [([1, np.ma.masked],)], Variable()])
def test_a_mask_is_never_lost(x):
    with pytest.raises(TypeError, match="x is a masked array"):
        K.sum(x)
    with pytest.raises(TypeError, match="index is a masked array"):
        K.gather([0, 1, 2, 3, 4], x)


@pytest.mark.parametrize(("x", "shown"), [(None, "None"), ([2**64], r"\[18446744073709551616\]"), ({1}, r"\{1\}")])
def test_what_is_no_array_is_shown(x, shown):
    with pytest.raises(TypeError, match=f"x must be an array of numbers of at most 64 bits, not {shown}"):
        K.sum(x)


@pytest.mark.parametrize("dtype", ["Float32", "f4", ">f4", np.float32, np.dtype("f"), np.dtypes.Float32DType])
def test_a_dtype_has_many_spellings(dtype):
    assert_same(K.sum([1, 2], dtype=dtype), np.array(3, np.float32))


def test_subclasses_and_memory_maps_give_plain_arrays(tmp_path):
    mapped = np.memmap(tmp_path / "x", np.float32, "w+", shape=(3, 3))
    mapped[...] = 1
    result = K.reduce_window(mapped, "sum", (2, 2))
    assert type(result) is np.ndarray and (result == 4).all()


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "read-only"])
def test_out_of_any_layout_is_filled_and_returned(backend, rng, layout):
    x, out = sample(rng, (9, 40)), LAYOUTS[layout](np.zeros((8, 38), np.float32))
    assert K.reduce_window(x, "max", (2, 3), out=out) is out
    assert_same(out.astype(np.float32), K.reduce_window(x, "max", (2, 3)))


def test_out_may_overlap_the_input(backend):
    x = np.arange(100.0)
    want = K.reduce_window(x, "sum", 3)
    assert_same(K.reduce_window(x, "sum", 3, out=x[2:]), want)


@pytest.mark.parametrize(
    ("error", "message", "out"),
    [
        (ValueError, r"out has shape \(3,\)", np.zeros(3)),
        (TypeError, "out has dtype float32", np.zeros(2, np.float32)),
        (TypeError, "out must be a NumPy array", [0.0, 0.0]),
        (TypeError, "out must be a NumPy array", np.ma.zeros(2)),
        (ValueError, "read-only", LAYOUTS["read-only"](np.zeros(2))),
    ],
)
def test_bad_out(error, message, out):
    K.reduce_window(np.ones(3), "sum", 2, out=np.zeros(2))
    with pytest.raises(error, match=message):
        K.reduce_window(np.ones(3), "sum", 2, out=out)


def test_a_warm_call_checks_out_again():
    memory, ids = np.arange(4000.0), np.arange(999, -1, -1)
    x, apart, overlapping, frozen = memory[:1000], memory[1000:2000], memory[500:1500], memory[3000:]
    frozen.flags.writeable = False
    for out in (apart, apart, overlapping):
        want = x[ids]
        assert K.gather(x, ids, out=out) is out
        assert_same(out, want)
    with pytest.raises(ValueError, match="read-only"):
        K.gather(x, ids, out=frozen)
    for updates in (apart, apart, overlapping):
        want = x + updates[ids]
        assert_same(K.scatter_add(x, ids, updates, out=x), want)


def test_out_must_not_be_broadcast():
    out = np.lib.stride_tricks.as_strided(np.zeros(1), (2,), (0,))
    with pytest.raises(ValueError, match="share memory"):
        K.sum(np.ones((3, 2)), 0, out=out)
    with pytest.raises(ValueError, match="share memory"):
        K.scatter_add(out, np.array([0, 1]), np.ones(2), out=out)
    assert not out.any()


def test_out_for_two_results():
    x, out = np.array([[[1, 3, 2, 0]]]), (np.zeros((1, 1, 2), int), np.zeros((1, 1, 2), int))
    values, indices = K.max_pool_with_indices(x, (2,), out=out)
    assert values is out[0] and indices is out[1] and np.ravel(out).tolist() == [3, 2, 1, 2]
    with pytest.raises(ValueError, match="overlap each other"):
        K.max_pool_with_indices(x, (2,), out=(values, values))
    with pytest.raises(TypeError, match="tuple of 2"):
        K.max_pool_with_indices(x, (2,), out=values)


def test_large_results_are_ordinary_arrays():
    first, second = (K.reduce_window(np.full(100_000, value), "sum", 2) for value in (1.0, 2.0))
    first.resize(300_000, refcheck=False)
    assert first.flags.owndata and first.sum() == 2 * 99_999 and (second == 4).all()


def test_eight_threads_call_at_once(rng):
    inputs = [sample(rng, (2, 8, 40 + n, 90)) for n in range(8)]

    def work(x):
        return [K.vjp(K.max_pool, x, size, 2)[1](1)[0].tobytes() for size in (2, 3, 7) * 3]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, inputs)) == list(map(work, inputs))


@with_fork
def test_a_forked_child_can_use_threads():
    code = """
        import os
        x = np.ones((1000, 1000))
        work = lambda: K.reduce_window(x, "sum", (3, 3)).sum() == 9 * 998**2
        work()
        if not (child := os.fork()):
            os._exit(not work())
        print(os.waitpid(child, 0)[1], work())
    """
    assert python(code, KERNELS_NUM_THREADS="3", PYTHONWARNINGS="ignore") == "0 True"


def test_the_instruction_set_can_be_capped():
    assert python("print(K.explain(K.sum, [1.0]))", KERNELS_ISA=ISAS[0].title()).endswith(f"[{ISAS[0]}]")
    assert "KERNELS_ISA must be one of" in python("K.sum([1.0])", KERNELS_ISA="sse9")


def test_importing_loads_no_optional_library():
    heavy = {"torch", "jax", "dask", "cupy", "ml_dtypes", "importlib.metadata", "numpy.ma"}
    assert (
        python(f"import sys; print({heavy} & set(sys.modules), K.__all__ == sys.modules['adjoint_kernels'].__all__)")
        == "set() True"
    )


def test_numbers_and_lists_among_the_operands_are_remembered_by_value():
    index = np.array([0, 2, 2])
    for _ in range(2):
        assert [K.segment_sum(term, index, 3).tolist() for term in (1, 2.5)] == [[1, 0, 2], [2.5, 0, 5]]
        view = K.expand_dims([1, 2], 0)
        assert view.tolist() == [[1, 2]]
        view[...] = 9
    assert bind(K.segment_sum, (1, index, 3), {})[0] is bind(K.segment_sum, (1, index, 3), {})[0]


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
@pytest.mark.parametrize("shape", [(130, 257), (3, 70, 131), (1100, 17), (65, 600)])
def test_a_large_out_in_another_order(cpu, rng, dtype, shape):
    x, out = rng.integers(0, 200, shape).astype(dtype), np.empty(shape, dtype, "F")
    assert np.array_equal(K.reduce_window(x, "max", 1, axis=0, out=out), x)
    assert np.array_equal(K.sum(out, (), dtype=dtype), x)


class Idle:
    """It counts the plans that it makes, which do nothing."""

    name, device, plans = "idle", "cpu", 0

    def plan(self, task):
        self.plans += 1
        return Plan("nothing", lambda *arrays: None)


def plans_in_second_round(call, lengths):
    x = np.ones(lengths + 8)
    runtime.forget()
    with K.use_backend(backend := Idle()):
        for _ in range(2):
            backend.plans = 0
            for length in range(lengths):
                call(x[: length + 8])
    return backend.plans


@pytest.mark.parametrize(
    "call",
    [
        lambda x: K.reduce_window(x, "nanmean", 5),
        lambda x: K.reduce_window(x, "max", 5, dtype="float32"),
        lambda x: K.vjp(K.reduce_window, x, "sum", 5)[1](x[4:]),
    ],
    ids=["direct", "cast first", "gradient"],
)
def test_thousands_of_lengths_are_each_planned_once(call):
    assert plans_in_second_round(call, 3000) == 0


def test_a_loop_over_too_many_lengths_still_finds_most_plans():
    assert 0 < plans_in_second_round(K.sum, 18_000) < 4000
