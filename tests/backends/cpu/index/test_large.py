"""The cpu backend's index kernels at sizes that reach each way of sharing out the work, and their limits."""

import contextlib
import threading
import time

import numpy as np
import pytest
from support import (
    FLOATS,
    TINY_MACHINE,
    assert_same,
    assert_same_bits_at_any_thread_count,
    before_an_unreadable_page,
    sample,
    threads,
)

import adjoint_kernels as K
from adjoint_kernels.backends.cpu import CpuBackend

# Updates, slots and the shape of a row.
SHAPES = {
    "chunks": (150_000, 100, ()),
    "chunks of short rows": (60_000, 3000, (3,)),
    "chunks of wide rows": (8000, 10, (20,)),
    "tables with empty slots": (20_000, 2000, (19,)),
    "large table": (100_000, 400_000, ()),
    "large table of short rows": (30_000, 100_000, (3,)),
    "large table of longer rows": (10_000, 35_000, (5,)),
    "wide rows": (12_000, 5000, (24,)),
    "sparse": (12_000, 300_000, ()),
}


def ids(rng, kind, count, size):
    if kind == "skewed":
        return rng.permutation(size)[(size ** rng.random(count)).astype(np.int64) - 1]
    index = rng.integers(0, size, count)
    if kind == "uniform":
        return index
    index.sort()
    if kind == "a straggler":
        index[-count // 7] = 0
    elif kind == "a runaway":
        index[count // 7] = size - 1
    elif kind == "a step back":
        index[count // 9] = max(index[count // 9] - 6000, 0)
    elif kind == "padded":
        index[rng.random(count) < 0.3] = -1
    return index


@pytest.mark.parametrize("kind", ["uniform", "skewed", "sorted", "a straggler", "a runaway", "a step back", "padded"])
@pytest.mark.parametrize("shape", SHAPES)
def test_sums_are_right_and_have_the_same_bits_at_any_thread_count_and_in_place(cpu, rng, shape, kind):
    count, size, row = SHAPES[shape]
    index, updates, target = ids(rng, kind, count, size), sample(rng, (count, *row)), sample(rng, (size, *row))
    kept, columns = index >= 0, updates.reshape(count, -1).T
    wanted = target + np.stack([np.bincount(index[kept], c[kept], size) for c in columns], 1).reshape(target.shape)
    result = K.scatter_add(target, index, updates, mode="drop")
    assert np.abs(result - wanted).max() < 1e-3
    assert_same_bits_at_any_thread_count(lambda: K.scatter_add(target, index, updates, mode="drop"))
    assert K.scatter_add(target, index, updates, mode="drop", out=target).tobytes() == result.tobytes()


@pytest.mark.parametrize("reducer", ["mean", "max", "argmin", "replace", "logsumexp"])
@pytest.mark.parametrize("shape", SHAPES)
def test_other_reducers(cpu, rng, shape, reducer):
    count, size, row = SHAPES[shape]
    count //= 2
    index, data = ids(rng, "skewed", count, size), sample(rng, (count, *row), ties=True)

    def call():
        if reducer == "replace":
            return K.scatter_reduce(np.full((size, *row), 9, "float32"), index, data, reducer)
        return K.segment_reduce(data, index, size, reducer, fill_value=9)

    with K.use_backend("reference"):
        wanted = call()
    assert np.abs(call() - wanted).max() < 1e-5
    assert_same_bits_at_any_thread_count(call)


@pytest.mark.parametrize("reducer", ["sum", "mean", "max", "replace"])
@pytest.mark.parametrize(
    ("shape", "count"),
    [((50, 3), 9000), ((17_000, 20), 3000), ((300, 9001), 5), ((3, 200, 7), 2)],
    ids=["narrow", "tall", "sparse", "sparse planes"],
)
def test_columns_with_an_index_of_their_own(cpu, rng, shape, count, reducer):
    target, looked_up = sample(rng, shape), (*shape[:-2], count, shape[-1])
    index, updates = rng.integers(-1, shape[-2] + 1, looked_up), sample(rng, looked_up)

    def call(mode="drop", out=None):
        return K.scatter_along_axis(target, index, updates, -2, reducer, mode=mode, out=out)

    with K.use_backend("reference"):
        wanted = call()
    result = call()
    assert np.abs(result - wanted).max() < 1e-4
    assert_same_bits_at_any_thread_count(call)
    index.flat[-1], last = shape[-2], index.flat[-1]
    with pytest.raises(IndexError, match="outside the valid range"):
        call("raise", target)
    index.flat[-1] = last
    assert call(out=target).tobytes() == result.tobytes()


@pytest.mark.parametrize("layout", ["first", "last", "last view"])
@pytest.mark.parametrize(
    ("shape", "jitter"), [((1, 1, 400_000), 900), ((1, 20, 9000), 150), ((3, 5, 20_000), 20_000), ((40, 30, 49), 49)]
)
def test_pool_gradients(cpu, rng, shape, jitter, layout):
    size, count = shape[2], shape[2] // 3
    index = np.clip(3 * np.arange(count) + rng.integers(-jitter, jitter, (*shape[:2], count)), -1, size - 1)
    cotangent = sample(rng, index.shape, ties=True)
    slots = (np.arange(shape[0] * shape[1]).reshape(*shape[:2], 1) * size + index)[index >= 0]
    wanted = np.bincount(slots, cotangent[index >= 0], np.prod(shape)).reshape(shape).astype("float32")
    if layout != "first":
        index, cotangent, wanted = (array.transpose(0, 2, 1).copy() for array in (index, cotangent, wanted))
    if layout == "last view":
        index, cotangent, wanted = (array.transpose(0, 2, 1) for array in (index, cotangent, wanted))
    for count in (1, 2, 5):
        with threads(count):
            assert np.array_equal(
                K.max_pool_backward(cotangent, index, wanted.shape, channels_last=layout == "last"), wanted
            )


@pytest.mark.parametrize(
    ("count", "size", "row"),
    [(20_000_000, 1, ()), (2_000_000, 1_500_000, ()), (300_000, 3_000_000, ()), (500_000, 5000, (8,))],
)
def test_a_hot_slot_stays_accurate(cpu, count, size, row):
    index, updates = np.broadcast_to(np.int8(0), count), np.broadcast_to(np.float32(0.1), (count, *row))
    np.testing.assert_allclose(K.segment_sum(updates, index, size)[0], count / 10, 1e-5)


@pytest.mark.parametrize("dtype", FLOATS[:3])
def test_a_long_bag_stays_accurate_and_rounds_once(cpu, dtype):
    table = np.full((2, 9), 0.1, dtype)
    mean = K.embedding_bag(table, np.ones((1, 500_000), np.int32), reducer="mean")
    np.testing.assert_allclose(mean.astype(float), table[:1].astype(float), 1e-5)


def test_gathers_and_bags_on_many_threads(cpu, rng):
    table, index = sample(rng, (3000, 40)), rng.integers(0, 3000, (300, 50))
    weights, offsets = sample(rng, index.size), np.array([0, 0, 7, 9000, 9001, 15_000])
    assert_same(K.gather(table, index), table[index])
    assert_same(K.embedding_bag(table, index, reducer="max"), table[index].max(1))
    assert_same_bits_at_any_thread_count(lambda: K.embedding_bag(table, index.ravel(), offsets, weights=weights))


def test_gather_from_a_large_fortran_table(cpu, rng):
    table, index = np.arange(700_000, dtype="float32").reshape(35, -1).T, rng.integers(-500, 20_000, 20_000)
    assert_same(K.gather(table, index, mode="drop"), table[index] * (index >= 0)[:, None])


@pytest.mark.parametrize(("width", "dtype"), [(64, "float32"), (75, "float64")])
def test_results_too_large_for_the_caches(cpu, rng, width, dtype):
    rows, index = sample(rng, (500, width), dtype), rng.integers(0, 500, 70_000)
    assert np.array_equal(K.gather(rows, index), rows[index])
    named = rng.choice(70_000, 500, replace=False)
    sums = K.segment_sum(rows, named, 70_000)
    assert np.array_equal(sums[named], rows)
    assert np.count_nonzero(sums) == rows.size


def test_scalar_results_too_large_for_the_caches(cpu, rng):
    count = 3_000_001
    for index in (np.arange(count) * 3 // 2, np.arange(count) * 7919 % (count * 3 // 2)):
        sums = K.segment_sum(np.float32(1) + index.astype("float32"), index, count * 3 // 2 + 1)
        assert np.count_nonzero(sums) == count
        assert np.array_equal(sums[index[::97]], index[::97] + 1)


@pytest.mark.parametrize("bad", [-1, 2**40])
@pytest.mark.parametrize("kind", ["uniform", "sorted"])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_bad_last_index_is_named_and_nothing_is_written(cpu, rng, shape, kind, bad):
    count, size, row = SHAPES[shape]
    index, updates, target = (
        ids(rng, kind, count, size),
        np.ones((count, *row), "float32"),
        np.ones((size, *row), "float32"),
    )
    index[-1], table = bad, 2 * target.reshape(size, -1)
    for call in (
        lambda: K.segment_sum(updates, index, size),
        lambda: K.segment_sum(updates, index, size, out=target),
        lambda: K.scatter_add(target, index, updates, out=target),
        lambda: K.gather(2 * target, index, out=updates),
        lambda: K.embedding_bag(table, index, np.arange(count), out=updates.reshape(count, -1)),
    ):
        with pytest.raises(IndexError, match=rf"index\[{count - 1}\] is {bad}"):
            call()
    assert (target == 1).all()
    assert (updates == 1).all()


@pytest.mark.parametrize("row", [(), (16,)])
def test_in_place_touches_only_the_named_slots(cpu, rng, row):
    """The table is 2**40 rows that overlap in a few pages, so a pass over it would never end."""
    memory, index = np.zeros((2**12, *row), "float32"), rng.integers(0, 2**10, (4, 1000))
    table = np.lib.stride_tricks.as_strided(memory, (2**10,) * 4 + row, memory.strides[:1] * 4 + memory.strides[1:])
    with threads(1):
        K.scatter_reduce(table, tuple(index), np.float32(3), "max", out=table)
    assert set(np.nonzero(memory)[0]) == set(index.sum(0))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("width", [1, 3, 7, 13, 70])
def test_nothing_past_the_end_of_an_array_is_touched(cpu, rng, width, dtype):
    index = before_an_unreadable_page(np.append(rng.integers(0, 700, 99), 699))
    table, rows = (before_an_unreadable_page(sample(rng, (n, width), dtype, ties=True)) for n in (700, 100))
    assert_same(K.gather(table, index, out=rows), table[index])
    assert_same(K.embedding_bag(table, index[:, None], out=rows), table[index])
    wanted = table.copy()
    assert_same(K.scatter_reduce(table, index, rows, "max", out=table), wanted)


@pytest.mark.parametrize("shape", SHAPES)
def test_an_index_that_changes_during_a_call_gives_a_result_or_an_error(cpu, rng, shape):
    count, size, row = SHAPES[shape]
    index, updates, done = ids(rng, "uniform", count, size), np.ones((count, *row), "float32"), threading.Event()
    table = np.ones((size, *row), "float32")

    def meddle():
        while not done.is_set():
            index[count // 2 :] ^= 2**40
            time.sleep(1e-5)

    meddler = threading.Thread(target=meddle)
    meddler.start()
    try:
        for _ in range(3):
            assert K.segment_sum(updates, index, size, mode="drop").sum(dtype=float) <= updates.size
            with contextlib.suppress(IndexError):
                assert K.gather(table, index, out=updates).all()
    finally:
        done.set()
        meddler.join()


@pytest.mark.parametrize(("shape", "count"), [((7, 3, 1030), 4), ((2, 400, 1027), 130), ((2, 9000, 19), 3000)])
def test_a_last_block_of_channels_that_is_narrower(cpu, rng, shape, count):
    pooled = (shape[0], count, shape[2])
    index = np.arange(count)[:, None] * (shape[1] - 3) // count + rng.integers(3, size=pooled)
    cotangent, wanted = sample(rng, pooled, ties=True), np.zeros(shape, "float32")
    np.add.at(wanted, (np.arange(shape[0])[:, None, None], index, np.arange(shape[2])), cotangent)
    assert np.array_equal(K.max_pool_backward(cotangent, index, shape, channels_last=True), wanted)


@pytest.mark.parametrize("shape", [(0, 5), (2, 5, 0), (0, 5, 3)])
def test_a_bad_index_is_refused_even_with_an_empty_result(cpu, shape):
    for call in (lambda x: K.gather(x, [5], axis=1), lambda x: K.scatter_add(x, [5], 1.0, axis=1)):
        with pytest.raises(IndexError, match=r"index\[0\] is 5"):
            call(np.zeros(shape))


@pytest.mark.parametrize(
    "call",
    [
        lambda table, index: K.gather(table, index),
        lambda table, index: K.gather(table[:, None], (index, [0])),
        lambda table, index: K.scatter_add(table, index, 1.0, out=table),
        lambda table, index: K.scatter_reduce(table, index, table[:2], "max"),
        lambda table, index: K.segment_sum(table[:2], index, 3),
        lambda table, index: K.segment_reduce(table[:2], index, 3, "argmax", fill_value=0),
        lambda table, index: K.embedding_bag(table, [index]),
        lambda table, index: K.embedding_bag(table.astype(complex), index, [0]),
        lambda table, index: K.embedding_bag_backward(table[:1], [index], 3),
        lambda table, index: K.vjp(K.gather, table, index),
        lambda table, index: K.define("O(i, r) = M(I(i), r)", "M", "I")(table, index),
        lambda table, index: K.define("O(I(i), r) +=! D(i, r)", "D", "I")(table[:2], index, shape=(3, 0)),
        lambda table, index: K.define("O(i) +=! M(I(i), r)", "M", "I")(table, index),
    ],
)
def test_a_bad_index_is_refused_even_for_rows_of_no_width(backend, call):
    call(np.zeros((3, 0)), [0, 2])
    with pytest.raises(IndexError, match="is 3, outside"):
        call(np.zeros((3, 0)), [0, 3])


@pytest.mark.parametrize("kind", ["skewed", "sorted", "padded"])
@pytest.mark.parametrize("row", [(), (3,), (20,)])
def test_large_tables_stay_accurate_however_their_slots_are_shared_out(cpu, rng, row, kind):
    index, updates = ids(rng, kind, 60_000, 7), np.full((60_000, *row), 0.1, "float32")
    updates[::50] = sample(rng, updates[::50].shape)
    wanted = np.stack([updates[index == slot].sum(0, "float64") for slot in range(7)])
    with K.use_backend(CpuBackend(cpu, TINY_MACHINE, "two halves of the updates")):
        assert np.allclose(K.segment_sum(updates, index, 7, mode="drop"), wanted, rtol=2e-5)
        assert_same_bits_at_any_thread_count(lambda: K.segment_sum(updates, index, 7, mode="drop"))


def test_explain_names_the_kernel_that_runs_at_each_thread_count(cpu, rng, monkeypatch):
    index, updates, made = rng.integers(0, 100, 60_000), sample(rng, 60_000), []
    backend = CpuBackend(cpu, TINY_MACHINE, "two halves of the updates")
    compiled = backend.target.compiled("index")
    for words, name in (("two large tables", "private_tables"), ("partition by destination", "partition")):
        make = getattr(compiled, name)
        monkeypatch.setattr(compiled, name, lambda *plan, words=words, make=make: made.append(words) or make(*plan))
    for count in (1, 8, 2, 4, 9, 32):  # the kernel for each count is made as it first runs
        with K.use_backend(backend), threads(count):
            algorithm = K.explain(K.segment_sum, updates, index, 100).algorithm
            K.segment_sum(updates, index, 100)
        assert [words for words in set(made) if words in algorithm] == [made[-1]]
        assert ("partition" in algorithm) == (count >= 8)


@pytest.mark.parametrize("reducer", ["max", "nanmin", "argmax", "nanlast", "nanmean", "var", "nanstd"])
@pytest.mark.parametrize("kind", ["skewed", "sorted", "padded"])
@pytest.mark.parametrize(("size", "row"), [(3, ()), (40, (3,)), (400, ()), (3000, ()), (30, (20,))])
def test_tables_that_follow_the_thread_count_change_no_bit(cpu, rng, size, row, kind, reducer):
    index, data = ids(rng, kind, 9000, size), sample(rng, (9000, *row), ties=True)
    data[data > 0] = rng.choice([0.0, -0.0], (data > 0).sum())
    data[rng.random(data.shape) < 2e-4] = np.nan

    def call():
        """Which NaN comes out is no part of the contract."""
        return np.nan_to_num(K.segment_reduce(data, index, size, reducer, mode="drop", fill_value=9), nan=99)

    with K.use_backend("reference"):
        wanted = call()
    with K.use_backend(CpuBackend(cpu, TINY_MACHINE)):
        np.testing.assert_allclose(call(), wanted, 1e-5, 1e-6)
        assert_same_bits_at_any_thread_count(call)


@pytest.mark.parametrize("kind", ["uniform", "sorted", "a straggler", "padded"])
@pytest.mark.parametrize("size", [1, 50, 12_000])
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_medians_whichever_sort_the_thread_count_picks(cpu, rng, dtype, size, kind):
    index, data = ids(rng, kind, 70_000, size), rng.integers(-999, 999, 70_000).astype(dtype)
    order = np.lexsort((data, index))
    starts = np.searchsorted(index[order], np.arange(size + 1))
    has_terms, middles = starts[1:] > starts[:-1], starts[:-1] + starts[1:] - 1
    wanted = data[order[middles // 2]] / 2 + data[order[-(-middles // 2) % len(data)]] / 2

    def call():
        return K.segment_reduce(data, index, size, "median", mode="drop")

    assert np.array_equal(call(), np.where(has_terms, wanted, np.nan), equal_nan=True)
    assert_same_bits_at_any_thread_count(call)


@pytest.mark.parametrize("dtype", ["float16", "float32", "int64"])
@pytest.mark.parametrize(("planes", "size", "count"), [(8, 1, 64), (11, 30, 1001), (70, 300, 5000)])
def test_gather_of_columns(cpu, rng, planes, size, count, dtype):
    table, index = before_an_unreadable_page(sample(rng, (planes, size), dtype)), rng.integers(-1, size, count)
    for workers in (1, 5):
        with threads(workers):
            assert_same(K.gather(table, index, axis=1, mode="wrap"), table[:, index])
            assert_same(K.gather(table, index, axis=1, mode="drop"), np.where(index < 0, 0, table[:, index]))
    index[-1] = size
    with pytest.raises(IndexError, match="outside the valid range"):
        K.gather(table, index.clip(0), axis=1)
