import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_close, assert_same, python, sample, threads
from support.interop_cases import DENSE, LOOKUPS, OTHERS, WINDOWS, assert_equal, parts

import adjoint_kernels as K

CASES = WINDOWS | LOOKUPS | DENSE | OTHERS
SEEDS = st.integers(0, 2**32)


def chunked(rng, array):
    """Uneven chunks, some of them empty."""
    edges = (np.sort(rng.integers(0, n + 1, rng.integers(0, 4))) for n in array.shape)
    chunks = tuple(tuple(np.diff([0, *inner, n]).tolist()) for inner, n in zip(edges, array.shape, strict=True))
    return da.from_array(array, chunks)


def computed(lazy):
    """Block by block, so that each must have the shape that its array declares."""
    for array in parts(lazy):
        blocks = dask.get(dict(array.dask), list(dask.core.flatten(array.__dask_keys__())))
        for number, block in zip(np.ndindex(array.numblocks), blocks, strict=True):
            assert (block.shape, block.dtype) == (tuple(map(tuple.__getitem__, array.chunks, number)), array.dtype)
    return tuple(map(np.asarray, dask.compute(*parts(lazy), scheduler="sync")))


def assert_matches(rng, function, *arrays):
    want = parts(function(*arrays))
    for got, wanted in zip(computed(function(*(chunked(rng, array) for array in arrays))), want, strict=True):
        assert got.dtype == wanted.dtype
        assert_close(got, wanted, scale=30)


@pytest.mark.parametrize("name", CASES)
def test_chunks_give_what_arrays_give(name, rng):
    for _ in range(2):
        assert_matches(rng, CASES[name], *CASES[name].arrays)


@given(SEEDS, st.sampled_from(["sum", "max", "mean", "argmax", "argmin", "nanmean", "prod", "all"]))
def test_any_window_on_any_chunks(seed, reducer):
    rng = np.random.default_rng(seed)
    rank = rng.integers(1, 3)
    x = sample(rng, rng.integers(0, 14, rank), rng.choice(["float32", "float64", "int8"]), ties=True, special=True)
    window, strides, base, dilation = (rng.integers(1, most, rank).tolist() for most in (7, 4, 4, 3))
    padding = rng.integers(-2, 8, (rank, 2)).tolist()
    options = {"base_dilation": base, "window_dilation": dilation}
    assert_matches(rng, lambda x: K.reduce_window(x, reducer, window, strides, padding, **options), x)


@settings(max_examples=30)
@given(
    SEEDS, st.sampled_from(["sum", "prod", "mean", "max", "min", "replace"]), st.sampled_from(["wrap", "clip", "drop"])
)
def test_any_scatter_on_any_chunks(seed, reducer, mode):
    rng = np.random.default_rng(seed)
    dtype = rng.choice(["float16", "float64"] if reducer == "mean" else ["float16", "float64", "int16", "bool"])
    target, updates = (sample(rng, shape, dtype, ties=True, special=True) for shape in ((2, 5), (2, 3, 4)))
    index, options = rng.integers(-2, 7, (3, 4)), {"axis": 1, "mode": mode}
    own = bool(rng.integers(2))
    assert_matches(rng, lambda *x: K.scatter_reduce(*x, reducer, include_self=own, **options), target, index, updates)
    segments = {"replace": "argmax", "prod": "logsumexp"}.get(reducer, reducer)
    assert_matches(rng, lambda *x: K.segment_reduce(*x, 5, segments, **options), updates, index)


def test_gather_keeps_every_bit(rng):
    table = np.array([-0.0, np.nan, 1.0, -np.inf])
    (got,) = computed(K.gather(da.from_array(table, 1), [3, 0, 1, 0]))
    assert got.tobytes() == table[[3, 0, 1, 0]].tobytes()


def test_half_precision_rounds_once():
    ones = da.ones((1, 4096), dtype=np.float16, chunks=(1, 1000)) / 3
    want = K.sum(ones.compute(), 1)
    assert_same(K.sum(ones, 1).compute(), want)
    assert_same(K.segment_sum(ones[0], da.zeros(4096, dtype=int, chunks=700), 1).compute(), want)
    assert_same(K.fully_connected(ones, da.ones_like(ones)).compute()[0], want)


def test_a_block_reads_only_its_halo_and_keeps_the_chunks():
    read = []
    x = da.arange(100.0, chunks=10).map_blocks(lambda block: read.append(block[0]) or block, meta=np.empty(0))
    moving = K.reduce_window(x, "mean", 25, padding="same")
    assert moving.chunks == x.chunks and not read
    moving.blocks[5].compute(scheduler="sync")
    assert sorted(read) == [30, 40, 50, 60, 70]


def test_different_calls_have_different_keys():
    x = da.arange(1, 7, chunks=2)
    reducers = ["sum", "prod", K.Reducer(lambda a, b: a, 0), K.Reducer(lambda a, b: b, 0)]
    results = dask.compute(*(K.reduce_window(x, reducer, 6) for reducer in reducers))
    assert [result.item() for result in results] == [21, 720, 1, 6]


def test_a_task_takes_one_thread():
    seen = set()
    watching = K.Reducer(lambda a, b: seen.add(K.get_num_threads()) or a, 0)
    with threads(4):
        for scheduler in ("threads", "sync"):
            K.reduce_window(da.ones(8, chunks=4), watching, 2).compute(scheduler=scheduler)
        assert seen == {1} and K.get_num_threads() == 4


def test_on_two_worker_processes():
    names = ["window mean", "max_pool_with_indices", "gather", "scatter max", "segment mean", "fully_connected", "sum"]
    lazy = [CASES[name](*(da.from_array(x, 3) for x in CASES[name].arrays)) for name in names]
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster):
        for name, result in zip(names, dask.compute(*lazy), strict=True):
            assert_equal(result, CASES[name]())


def test_a_bad_index_is_named_at_compute_time():
    lazy = K.segment_sum(da.ones(6, chunks=2), da.from_array([0, 1, 0, 1, 1, 7], 4), 2)
    with pytest.raises(IndexError, match=r"index\[5\] is 7, outside the valid range \[0, 2\)"):
        lazy.compute()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: K.reduce_window(x, "sum", 0), ValueError, "window must be at least 1"),
        (lambda x: K.sum(x[x > 0]), ValueError, "compute_chunk_sizes"),
        (lambda x: K.sum(da.ma.masked_less(x, 0)), TypeError, "MaskedArray"),
        (lambda x: K.sum(x, out=x[0]), TypeError, "out= cannot be used with Dask"),
        (lambda x: K.vjp(K.sum, x), TypeError, "vjp and jvp cannot be used with Dask"),
        (lambda x: K.embedding_bag(x[None], [[0]]), TypeError, "do not take Dask arrays"),
    ],
)
def test_refusals_come_at_once(call, error, message):
    with pytest.raises(error, match=message):
        call(da.ones(4, chunks=2))


@pytest.mark.parametrize("reducer", ["mean", "argmax"])
def test_a_window_over_many_chunks_reads_each_a_few_times(rng, reducer):
    x = rng.integers(0, 99, (300, 2)).astype("float64")
    lazy = K.reduce_window(da.from_array(x, chunks=(1, 2)), reducer, 60, axis=0)
    assert lazy.chunks[0] == (1,) * 241
    assert sum(map(len, lazy.dask.get_all_dependencies().values())) < 8 * len(x)
    assert np.array_equal(lazy.compute(), K.reduce_window(x, reducer, 60, axis=0))


def test_expression_arrays_are_refused():
    code = "import dask.array as da\nK.sum(da.ones(4))"
    assert "array.query-planning" in python(code, DASK_ARRAY__QUERY_PLANNING="True").splitlines()[-1]
