"""A mean does not overflow where its sum does."""

import ml_dtypes
import numpy as np
import pytest
from support import assert_same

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
