"""Means and quantiles of integers lose no digit."""

from fractions import Fraction

import dask.array as da
import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view

import adjoint_kernels as K


def drawn(dtype, size, seed=0):
    """Values from the whole range, its very ends, and runs of large ones that lie close together."""
    rng, limits = np.random.default_rng(seed), np.iinfo(dtype)
    x = rng.integers(limits.min, limits.max, size, dtype, endpoint=True)
    x[: size // 4] = limits.max - rng.integers(0, 9, size // 4, dtype)
    x[-size // 4 :] = limits.min + rng.integers(0, 9, len(x[-size // 4 :]), dtype)
    return x


def saturated(values, dtype):
    return [min(max(round(value), np.iinfo(dtype).min), np.iinfo(dtype).max) for value in values]


def quantile(terms, q):
    terms, place = sorted(terms), (len(terms) - 1) * q
    low = int(place)
    return terms[low] + (terms[min(low + 1, len(terms) - 1)] - terms[low]) * Fraction(place - low)


def test_times_in_nanoseconds(backend):
    x = np.array([2**60, 2**60 + 10])
    for reducer in ("mean", "nanmean", "median", K.Quantile(0.5, "midpoint")):
        assert K.reduce_window(x, reducer, 2, dtype="int64").tolist() == [2**60 + 5]


@pytest.mark.parametrize("dtype", ["int64", "uint64", "int32"])
@pytest.mark.parametrize("source", ["int64", "uint64"])
@pytest.mark.parametrize("window", [2, 7, 64])
def test_windows(backend, source, dtype, window):
    x = drawn(source, 300)
    terms = sliding_window_view(x, window).tolist()
    means = [Fraction(sum(each), window) for each in terms]
    assert K.reduce_window(x, "mean", window, dtype=dtype).tolist() == saturated(means, dtype)
    for q in (0.5, 0.3, 1e-5):
        wanted = saturated([quantile(each, q) for each in terms], dtype)
        assert K.reduce_window(x, K.Quantile(q), window, dtype=dtype).tolist() == wanted


def test_padding_and_borders_of_a_mean(backend):
    x = np.array([2**62 + 1, 2**62 + 4])
    assert K.reduce_window(x, "mean", 2, padding=2, dtype="int64").tolist() == [0, x[0], x[0] + 1, x[1], 0]
    padded = K.reduce_window(x, "mean", 2, padding=1, dtype="int64", pad_mode="constant", pad_value=2**62 + 7)
    assert (padded - 2**62).tolist() == [4, 2, 6]


def test_a_long_mean_of_32_bits():
    x = np.full(2**22 + 1, 2**32 - 2, "uint32")
    x[: 2**21 + 1] += 1
    assert K.reduce_window(x, "mean", len(x), dtype="uint32").tolist() == [2**32 - 1]


def test_a_lazy_mean():
    x = drawn("uint64", 100)
    lazy = K.reduce_window(da.from_array(x, 30), "mean", 5, dtype="uint64")
    assert lazy.compute().tolist() == K.reduce_window(x, "mean", 5, dtype="uint64").tolist()


def test_a_mapped_mean_of_tensors():
    x = drawn("int64", 40).reshape(2, 20)
    mapped = torch.vmap(lambda row: K.reduce_window(row, "mean", 5, dtype="int64"))(torch.tensor(x))
    assert mapped.tolist() == K.reduce_window(x, "mean", 5, axis=1, dtype="int64").tolist()


def test_a_floating_quantile_rounds_only_once(backend):
    x = np.array([-(2**62), 2**62 + 3])
    assert K.reduce_window(x, "median", 2).tolist() == [1.5]
    assert K.segment_reduce(x, [0, 0], 1, "median").tolist() == [1.5]
