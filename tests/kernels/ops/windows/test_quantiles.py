"""Median filters, against sorted windows."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import assert_same, sample

import adjoint_kernels as K


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "uint16", "int32", "uint64", "float32", "float64"])
@pytest.mark.parametrize("window", [(3, 3), (5, 5), (7, 7), (3, 9), (13, 13), (3, 3, 3)])
def test_medians_match_sorted_windows(cpu, rng, dtype, window):
    x = sample(rng, (41, 83) if len(window) == 2 else (9, 11, 37), dtype)
    windows = sliding_window_view(np.pad(x, [(n // 2,) * 2 for n in window], "edge"), window).reshape(*x.shape, -1)
    got = K.reduce_window(x, "median", window, padding="same", pad_mode="edge", dtype=x.dtype)
    assert_same(got, np.sort(windows)[..., windows.shape[-1] // 2])


def test_a_nan_spoils_only_its_own_medians(cpu, rng):
    x = rng.standard_normal((40, 60, 3)).astype("float32")
    x[rng.random(x.shape) < 0.004] = np.nan
    for side in (3, 5, 9, 15):
        want = np.median(sliding_window_view(x, (side, side), (0, 1)), (3, 4))
        assert_same(K.reduce_window(x, "median", side, axis=(0, 1)), want)
