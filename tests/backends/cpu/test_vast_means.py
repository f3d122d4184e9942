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
    "move_mean": lambda x: bottleneck.move_mean(x, 4, 1),
}


@pytest.mark.parametrize("name", MEANS)
@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float32, np.float64])
def test_the_mean_of_the_lowest_value_is_that_value(cpu, name, dtype):
    lowest = ml_dtypes.finfo(dtype).min
    for shape in ((16, 8), (512, 256)):
        found = MEANS[name](np.full(shape, lowest, dtype))
        np.testing.assert_allclose((found / lowest).astype(float), 1, rtol=1e-5)


def test_the_other_means_keep_their_bits(cpu, rng):
    x = rng.random(300_000).astype("float32")
    want = K.reduce_window(x, "mean", 4)
    x[-8:-4], x[-1] = np.finfo("float32").min, np.inf
    found = K.reduce_window(x, "mean", 4)
    assert_same(found[:-8], want[:-8])
    assert np.isfinite(found[:-1]).all() and found[-1] == np.inf
