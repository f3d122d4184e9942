"""Dilated windows slide in strands."""

import numpy as np
import pytest
from support import assert_same, threads

import adjoint_kernels as K


@pytest.mark.parametrize("pad_mode", [None, "wrap"])
@pytest.mark.parametrize(
    ("shape", "window", "strides", "dilation"),
    [((3001,), (101,), 1, 2), ((4000,), (9,), 2, 7), ((500, 21), (15, 1), 1, 30), ((50, 61), (3, 3), 1, 2)],
)
def test_quantiles_and_their_gradients(cpu, rng, shape, window, strides, dilation, pad_mode):
    x = rng.integers(0, 50, shape).astype("float32")

    def both_ways():
        options = {"window_dilation": dilation, "pad_mode": pad_mode}
        medians, pullback = K.vjp(K.reduce_window, x, "median", window, strides, "same", **options)
        return K.reduce_window(x, "median", window, strides, "same", **options), medians, pullback(1)[0]

    with threads(2):
        found = both_ways()
    with K.use_backend("reference"):
        for got, wanted in zip(found, both_ways(), strict=True):
            assert_same(got, wanted)


@pytest.mark.parametrize("pad_mode", [None, "reflect"])
def test_a_long_dilated_median_slides(pad_mode):
    options = {"padding": "same", "window_dilation": 2, "pad_mode": pad_mode}
    assert "in 2 strands" in K.explain(K.reduce_window, np.empty(200_000), "median", 5001, **options).algorithm
