"""Segments by sorted labels stay chunked, and each chunk of the result reads only its own updates."""

import dask.array as da
import numpy as np
import pytest
from support import assert_close, sample

import adjoint_kernels as K
from adjoint_kernels.reducers import offered_by


@pytest.mark.parametrize("reducer", [*offered_by("segments"), K.Quantile(0.3, "lower")], ids=str)
def test_a_chunk_of_days_reads_only_its_own_hours(rng, reducer):
    hours, days, read = sample(rng, (240, 2), "float64", special=True), np.arange(240) // 24, set()

    def note(block, block_id):
        read.add(block_id[0])
        return block

    def daily(data):
        is_pair = str(reducer).endswith(("cov", "corr"))
        return K.segment_reduce((data, data * data) if is_pair else data, days, 10, reducer)

    lazy = daily(da.from_array(hours, (50, 2)).map_blocks(note, meta=hours[:0]))
    assert lazy.chunks == ((2, 2, 2, 2, 2), (2,)) and not read
    lazy.blocks[2].compute(scheduler="sync")
    assert read == {1, 2}
    assert_close(lazy.compute(scheduler="sync"), daily(hours), scale=30)


@pytest.mark.parametrize("mode", ["clip", "drop", "wrap"])
@pytest.mark.parametrize("reducer", ["nanmean", "argmax", "std", "median"])
def test_gaps_long_segments_and_labels_out_of_range(rng, mode, reducer):
    for _ in range(4):
        labels = np.sort(rng.choice(rng.integers(-3, 15, 5), 40)).astype("int8")
        data, chunk = sample(rng, (2, 40), "float64"), rng.integers(3, 20)
        options = {"axis": 1, "mode": mode, "min_count": None if reducer == "argmax" else 2}
        lazy = K.segment_reduce(da.from_array(data, (1, chunk)), da.from_array(labels, 30), 12, reducer, **options)
        assert_close(lazy.compute(scheduler="sync"), K.segment_reduce(data, labels, 12, reducer, **options), scale=30)


def test_a_target_keeps_its_chunks(rng):
    target, labels, updates = sample(rng, 9, "float64"), np.array([0, 0, 1, 7, 7, 7]), np.arange(6.0)
    lazy = K.scatter_add(da.from_array(target, 3), labels, da.from_array(updates, 2))
    assert lazy.chunks == ((3, 3, 3),)
    assert_close(lazy.compute(), K.scatter_add(target, labels, updates))


@pytest.mark.parametrize(
    ("labels", "words"), [([0, 0, 1, 5], r"index\[3\] is 5"), ([-1, 0, 1, 1], r"index\[0\] is -1")]
)
def test_a_bad_label_is_still_named_at_compute_time(labels, words):
    lazy = K.segment_sum(da.ones(4, chunks=2), labels, 2)
    with pytest.raises(IndexError, match=words):
        lazy.compute()


@pytest.mark.parametrize("reducer", ["skew", "sum", "median"])
@pytest.mark.parametrize("size", [10**13, 10**17])
def test_a_vast_number_of_segments_is_refused_at_once(reducer, size):
    data, index = da.ones((6, 2), chunks=(3, 1)), np.array([1, 0, 2, 2, 1, 0])
    with pytest.raises(MemoryError, match=f"its {size} slots would be cut into"):
        K.segment_reduce(data, index, size, reducer)
    assert K.segment_reduce(data, index, 10**9, reducer).shape == (10**9, 2)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("chunk", [1, 4])
def test_a_mean_does_not_overflow_where_its_sum_does(dtype, chunk):
    x, index = np.full((9, 3), np.finfo(dtype).min), np.arange(9) % 2
    x[:, 1], x[4, 2] = 1e-30, -np.inf
    for call in (
        lambda x: K.mean(x, 0),
        lambda x: K.reduce(x, "nanmean", 0),
        lambda x: K.scan(x, "mean", 0),
        lambda x: K.segment_reduce(x, index, 2, "mean"),
        lambda x: K.scatter_reduce(x[:2], index, x, "mean"),
    ):
        found = call(da.from_array(x, (chunk, 3))).compute()
        assert np.isfinite(found[..., 0]).all()
        np.testing.assert_allclose(found, call(x), rtol=1e-6)
