"""The first and the last terms of windows and segments, against plain loops."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import REALS, TINY_MACHINE, assert_gradients, assert_same, sample
from support.window_loops import geometries

import adjoint_kernels as K
from adjoint_kernels.backends.cpu import CpuBackend

ENDS = ("first", "last", "nanfirst", "nanlast")


def picked(reducer, terms, dtype):
    kept = [term for term in terms if term == term or not reducer.startswith("nan")]
    return kept[-reducer.endswith("last")] if kept else 0 if dtype.kind in "biu" else np.nan


def gappy(rng, shape, share=0.3):
    return np.where(rng.random(shape) < share, np.nan, rng.standard_normal(shape))


@given(geometries(), st.sampled_from(ENDS), st.sampled_from(REALS), st.integers(0, 99))
def test_windows_of_any_geometry_and_dtype(backend, geometry, reducer, dtype, seed):
    x, (shape, windows) = sample(np.random.default_rng(seed), geometry.shape, dtype, special=True), geometry.windows()
    want = np.array([picked(reducer, [x[tap] for tap in taps], dtype) for _, taps in windows], dtype)
    assert_same(K.reduce_window(x, reducer, **geometry.options), want.reshape(shape))


@pytest.mark.parametrize("window", [2, 7, 300])
def test_a_causal_nanlast_fills_gaps_up_to_a_limit(cpu, rng, window):
    x = gappy(rng, (3000, 3), 1 - 1 / window)
    want = pd.DataFrame(x).ffill(limit=window - 1).to_numpy()
    assert_same(K.reduce_window(x, "nanlast", window, padding="causal", axis=0), want)
    assert_same(K.reduce_window(x[::-1], "nanfirst", window, padding=[(0, window - 1)], axis=0), want[::-1])


def test_min_count_counts_every_term_of_the_window(backend):
    x = [1.0, np.nan, 3.0, 4.0, 5.0]
    assert_same(K.reduce_window(x, "nanfirst", 3, min_count=3), np.array([np.nan, np.nan, 3]))
    assert_same(K.reduce_window(x, "last", 3, padding="causal", min_count=3), np.array([np.nan, np.nan, 3, 4, 5]))


@pytest.mark.parametrize("reducer", ENDS)
@pytest.mark.parametrize("kernel", ["private tables", "sort by destination"])
@pytest.mark.parametrize("dtype", [np.dtype(name) for name in ("float32", "float64", "uint64")], ids=str)
def test_segments(cpu, rng, reducer, kernel, dtype):
    index = rng.permutation(np.repeat(np.arange(6), [0, 1, 2, 5, 40, 3000]))
    data = rng.integers(0, 2**64, (len(index), 3), dtype) if dtype.kind == "u" else gappy(rng, (len(index), 3), 0.7)
    data = data.astype(dtype)
    want = np.array([[picked(reducer, line, dtype) for line in data[index == slot].T] for slot in range(6)], dtype)
    with K.use_backend(CpuBackend(cpu, TINY_MACHINE, kernel)):
        assert_same(K.segment_reduce(data, index, 6, reducer), want)
        assert_same(K.segment_reduce(data[:, 0], index, 6, reducer), want[:, 0])
    assert_same(K.segment_reduce(da.from_array(data, (700, 2)), index, 6, reducer).compute(scheduler="sync"), want)


@pytest.mark.parametrize("reducer", ENDS)
def test_the_gradient_goes_to_that_term(backend, rng, reducer):
    x = gappy(rng, (6, 7))
    for options in ({}, {"pad_mode": "reflect"}, {"min_count": 4}):
        assert_gradients(rng, K.reduce_window, [x, reducer, (2, 3), (1, 2), "same"], [0], **options)
    assert_gradients(rng, K.segment_reduce, [x, [0, 2, 0, 2, 2, 3], 4, reducer], [0])
