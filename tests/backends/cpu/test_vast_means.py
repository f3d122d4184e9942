"""A mean does not overflow where its sum does."""

import ml_dtypes
import numpy as np
import pytest
from support import assert_same, peak_bytes

import adjoint_kernels as K
from adjoint_kernels.dropin import bottleneck

MEANS = {
    "window": lambda x: K.reduce_window(x, "mean", (3, 4), padding="same"),
    "nan window": lambda x: K.reduce_window(x, "nanmean", 16, axis=0, min_count=2),
    "constant border": lambda x: K.reduce_window(x, "mean", (2, 2), 1, 1, pad_mode="constant", pad_value=x[0, 0]),
    "pool": lambda x: K.avg_pool(x[None, None], 2),
    "axes": lambda x: K.mean(x, 1),
    "segments": lambda x: K.segment_reduce(x, np.arange(len(x)) % 4, 4, "mean"),
    "bags": lambda x: K.embedding_bag(x, [[0, 1], [2, 3]], reducer="mean"),
    "weighted bags": lambda x: K.embedding_bag(x, [[0, 1]], reducer="mean", weights=np.ones((1, 2), x.dtype)),
    "weighted edges": lambda x: K.aggregate(x, [0, 1], [0, 0], 1, "mean", weights=np.array([0.5, 1.5], x.dtype)),
    "scatter": lambda x: K.scatter_reduce(x[:5], np.arange(len(x)) % 4, x, "mean"),
    "scatter along an axis": lambda x: K.scatter_along_axis(x[:2], np.zeros(x.shape, int), x, 0, "mean"),
    "move_mean": lambda x: bottleneck.move_mean(x, 4, 1),
}


@pytest.mark.parametrize("name", MEANS)
@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float32, np.float64])
def test_the_mean_of_the_lowest_value_is_that_value(cpu, name, dtype):
    lowest = ml_dtypes.finfo(dtype).min
    for shape in ((16, 8), (512, 256)):
        found = MEANS[name](np.full(shape, lowest, dtype))
        np.testing.assert_allclose((found / lowest).astype(float), 1, rtol=1e-5)


def test_a_scatter_into_a_strided_target(cpu):
    lowest, whole = np.finfo("float32").min, np.full((2, 4), 7, "float32")
    target = whole[:, ::2]
    K.scatter_reduce(target, [0, 0], np.float32([[lowest, 1], [lowest, 3]]), "mean", include_self=False, out=target)
    assert whole.tolist() == [[lowest, 7, 2, 7], [7, 7, 7, 7]]


@pytest.mark.parametrize("slots", [3, 5000])
@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float32, np.float64, np.complex64])
@pytest.mark.parametrize("form", ["rows", "packed", "elements"])
def test_a_scatter_in_place_that_includes_its_target(cpu, rng, form, dtype, slots):
    lowest, index = ml_dtypes.finfo(dtype).min, np.array([2, 0, 2, -1, 1, 2])
    target, updates = rng.random((slots, 8)).astype(dtype)[:, ::2], rng.random((6, 4)).astype(dtype)
    target[2], updates[[0, 2], :3] = lowest, lowest / 2

    def scatter(**options):
        if form == "elements":
            return K.scatter_along_axis(target, np.tile(index[:, None], 4), updates, 0, "mean", mode="drop", **options)
        named = K.pack_index(index, slots, mode="drop") if form == "packed" else index
        return K.scatter_reduce(target, named, updates, "mean", mode="drop", **options)

    want = scatter()
    assert scatter(out=target) is target and np.isfinite(want).all()
    assert_same(target, want)


def test_a_scatter_in_place_does_not_copy_a_large_target(cpu):
    target = np.zeros(2**24, "float32")
    _, peak = peak_bytes(lambda: K.scatter_reduce(target, [1, 1], np.float32([4, 5]), "mean", out=target))
    assert target[:3].tolist() == [0, 3, 0] and peak < target.nbytes // 4


def test_a_weighted_mean_beyond_the_range_is_infinite(cpu):
    table = np.full((2, 1), np.finfo("float32").min)
    assert K.embedding_bag(table, [[0, 1]], reducer="mean", weights=np.float32([[2, 2]])).item() == -np.inf


def test_the_other_means_keep_their_bits(cpu, rng):
    x = rng.random(300_000).astype("float32")
    want = K.reduce_window(x, "mean", 4)
    x[-8:-4], x[-1] = np.finfo("float32").min, np.inf
    found = K.reduce_window(x, "mean", 4)
    assert_same(found[:-8], want[:-8])
    assert np.isfinite(found[:-1]).all() and found[-1] == np.inf
