"""Every statistic of moments, on windows, segments and axes, against exact arithmetic."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from support import LAYOUTS, TINY_MACHINE, assert_same, assert_same_bits_at_any_thread_count, sample
from support.moments import EXACT, FORMS, arrays_for, as_argument, exactly
from support.window_loops import geometries

import adjoint_kernels as K
from adjoint_kernels.backends.cpu import CpuBackend
from adjoint_kernels.reducers import REDUCERS


def assert_near(got, want, error=1e-10):
    np.testing.assert_allclose(got, want, error, error)


def moving(reducer, arrays, window, starts, **options):
    return [exactly(reducer, [x[max(at, 0) : at + window].tolist() for x in arrays], **options) for at in starts]


def by_segment(reducer, arrays, index, size, **options):
    return [exactly(reducer, [x[index == slot].tolist() for x in arrays], **options) for slot in range(size)]


def test_every_statistic_of_moments_has_an_exact_form():
    assert set(FORMS) == {name for name, reducer in REDUCERS.items() if reducer.is_moment}


@given(geometries(), st.sampled_from(FORMS), st.integers(0, 1), st.sampled_from([0, 3]), st.integers(0, 99))
def test_windows_of_any_geometry(backend, geometry, reducer, ddof, min_count, seed):
    rng, (shape, windows) = np.random.default_rng(seed), geometry.windows()
    arrays = arrays_for(reducer, lambda: sample(rng, geometry.shape, "float64", seed % 2, seed % 3 == 0) + 1e6)
    want = [exactly(reducer, [[float(x[tap]) for tap in taps] for x in arrays], ddof, min_count) for _, taps in windows]
    got = K.reduce_window(as_argument(arrays), reducer, **geometry.options, ddof=ddof, min_count=min_count)
    assert_near(got, np.reshape(want, shape))


@pytest.mark.parametrize("reducer", FORMS)
@pytest.mark.parametrize("window", [9, 300, 1030])
def test_a_large_mean_an_outlier_and_an_infinity_leave_no_trace_in_a_series(cpu, rng, reducer, window):
    arrays = arrays_for(reducer, lambda: 1e6 + rng.standard_normal(5000))
    arrays[0][[899, 3000]], arrays[-1][2000], arrays[-1][4000:4400] = (1e17, np.nan), np.inf, 0.1
    ends = [0, 3, window - 1, *(at + more for at in (899, 2000, 3000) for more in (0, window - 1, window)), 4399, 4999]
    got = K.reduce_window(as_argument(arrays), reducer, window, padding="causal", ddof=1)
    assert_near(got[ends], moving(reducer, arrays, window, [end - window + 1 for end in ends], ddof=1), 1e-9)


@pytest.mark.parametrize("reducer", FORMS)
@pytest.mark.parametrize("kernel", ["private tables", "partition by destination", "sort by destination"])
def test_segments_in_any_order(cpu, rng, reducer, kernel):
    index = rng.permutation(np.repeat(np.arange(8), [0, 1, 2, 3, 4, 30, 30, 600]))
    arrays = arrays_for(reducer, lambda: 1e6 + rng.standard_normal(len(index)))
    arrays[0][index == 5], arrays[-1][np.argmax(index == 6)] = 0.1, np.nan
    want = np.array(by_segment(reducer, arrays, index, 8, ddof=1))
    with K.use_backend(CpuBackend(cpu, TINY_MACHINE, kernel)):
        for order in (slice(None), np.argsort(index, kind="stable")):
            for width in (1, 19):
                data = as_argument([x[order, None].repeat(width, 1) for x in arrays])
                assert_near(K.segment_reduce(data, index[order], 8, reducer, ddof=1), want[:, None].repeat(width, 1))


def test_the_deviation_of_two_large_integers(backend):
    assert K.reduce_window(np.array([2**60, 2**60 + 10]), "std", 2).tolist() == [5]
    assert (
        K.reduce_window(np.array([2**60]), "std", 2, padding=[(0, 1)], pad_mode="constant", pad_value=2**60 + 10) == 5
    )


@pytest.mark.parametrize("reducer", EXACT)
@pytest.mark.parametrize(("dtype", "origin"), [("int64", -(2**63)), ("int64", 2**60), ("uint64", 2**64 - 4000)])
def test_large_integers_are_subtracted_before_they_round(backend, rng, reducer, dtype, origin):
    arrays = arrays_for(reducer, lambda: rng.integers(0, 3000, 60).astype(dtype) + np.array(origin, dtype))
    arrays[0][20:30], arrays[0][-1], index = arrays[0][20], np.iinfo(dtype).max // 2, np.arange(60) // 10
    assert_near(K.reduce_window(as_argument(arrays), reducer, 5), moving(reducer, arrays, 5, range(56)))
    want, chunked = by_segment(reducer, arrays, index, 6), [da.from_array(x, 7) for x in arrays]
    assert_near(K.segment_reduce(as_argument(arrays), index, 6, reducer), want)
    assert_near(K.segment_reduce(as_argument(chunked), index, 6, reducer).compute(scheduler="sync"), want)
    for terms in (arrays, chunked):
        assert_near(K.reduce(as_argument([x.reshape(6, 10) for x in terms]), reducer, 1), want)
        assert_near(K.reduce(as_argument([x[:19] for x in terms]), reducer), moving(reducer, arrays, 19, [0]))


def test_times_in_nanoseconds_beside_prices(backend, rng):
    arrays = 2**60 + rng.integers(0, 99, 40).cumsum(), sample(rng, (40,), "float32")
    arrays[1][7], index = np.nan, np.arange(40) % 3
    for pair in (arrays, arrays[::-1]):
        assert_near(K.reduce_window(pair, "nancov", 6), moving("nancov", pair, 6, range(35)))
        assert_near(K.segment_reduce(pair, index, 3, "nancorr"), by_segment("nancorr", pair, index, 3))
        assert_near(K.reduce(pair, "nancov"), moving("nancov", pair, 40, [0]))


@pytest.mark.parametrize("reducer", FORMS)
def test_chunks_merge(rng, reducer):
    index = rng.integers(0, 6, 90)
    arrays = arrays_for(reducer, lambda: 1e9 + rng.standard_normal(90))
    arrays[0][index == 1], arrays[-1][np.argmax(index == 2)], arrays[0][np.argmax(index == 3)] = 0.1, np.nan, np.inf
    chunked = as_argument([da.from_array(x, length) for x, length in zip(arrays, (7, 20), strict=False)])
    got = K.segment_reduce(chunked, index, 7, reducer, ddof=1, min_count=4).compute(scheduler="sync")
    assert_near(got, by_segment(reducer, arrays, index, 7, ddof=1, min_count=4))
    got = K.reduce_window(chunked, reducer, 9).compute(scheduler="sync")
    assert_near(got, K.reduce_window(as_argument(arrays), reducer, 9))
    chunked = as_argument([da.from_array(x.reshape(9, 10), (4, 3)) for x in arrays])
    got = K.reduce(chunked, reducer, 1, min_count=10).compute(scheduler="sync")
    assert_near(got, moving(reducer, arrays, 10, range(0, 90, 10), min_count=10))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_arrays_of_a_pair_may_differ_in_layout_and_broadcast(cpu, rng, layout):
    x, y, index = sample(rng, (40, 21), "float64"), sample(rng, (40, 21)), rng.integers(0, 4, 40)
    for other in (LAYOUTS[layout](y), y[:, :1]):
        plain = np.broadcast_to(other, x.shape).astype("float64", order="C")
        for call in (
            lambda pair: K.reduce_window(pair, "cov", 5, axis=0),
            lambda pair: K.reduce_window(pair, "cov", (3, 4), padding="same"),
            lambda pair: K.reduce_window(pair, "cov", 2, 15, axis=0),  # which reads only an excerpt
            lambda pair: K.segment_reduce(pair, index, 4, "cov"),
        ):
            for pair in ((x, other), (other, x)):
                assert_near(call(pair), call((x, plain)), 1e-13)


@pytest.mark.parametrize("reducer", ["skew", "kurtosis"])
def test_the_bias_is_scipys_and_its_correction_is_that_of_pandas(backend, rng, reducer):
    x = rng.exponential(size=200)
    windows = np.lib.stride_tricks.sliding_window_view(x, 12)
    assert_near(K.reduce_window(x, reducer, 12), getattr(scipy.stats, reducer)(windows, 1))
    want = getattr(pd.Series(x).rolling(12, 1), reducer[:4])()
    assert_near(K.reduce_window(x, reducer, 12, padding="causal", ddof=1), want, 1e-8)
    with pytest.raises(ValueError, match=f"ddof is 2, but for reducer '{reducer}' it must be 0, or 1"):
        K.reduce_window(x, reducer, 12, ddof=2)


def test_a_correlation_stays_within_its_bounds(backend, rng):
    x = rng.standard_normal(500)
    for slope in (3.7, -0.3):
        found = K.reduce_window((x, slope * x), "corr", 4) * np.sign(slope)
        assert found.max() <= 1 and found.min() > 1 - 1e-12
    assert_same(K.reduce_window((x[:3], 2.0), "corr", 3), np.array([np.nan]))


@pytest.mark.parametrize("reducer", EXACT)
def test_the_same_bits_at_any_thread_count(cpu, rng, reducer):
    terms, index = as_argument(arrays_for(reducer, lambda: rng.standard_normal(200_000))), rng.integers(0, 50, 200_000)
    assert_same_bits_at_any_thread_count(lambda: K.reduce_window(terms, reducer, 30))
    assert_same_bits_at_any_thread_count(lambda: K.segment_reduce(terms, index, 50, reducer))


@pytest.mark.parametrize(
    ("terms", "error", "words"),
    [
        (np.ones((2, 3)), TypeError, "needs x to be a tuple of two arrays, but it is a ndarray"),
        ((np.ones(3),) * 3, TypeError, "but it has 3"),
        ((np.ones(3), np.ones(4)), ValueError, r"\(3,\) and \(4,\), which do not broadcast"),
        ((np.ones(3), np.ones(3, complex)), TypeError, r"x\[1\] has dtype complex128"),
    ],
)
def test_a_bad_pair_is_refused(terms, error, words):
    with pytest.raises(error, match=words):
        K.reduce_window(terms, "cov", 2, axis=-1)


@pytest.mark.parametrize(("reducer", "scale"), [("skew", 1e-110), ("kurtosis", 1e-100)])
def test_powers_that_underflow_give_nan_and_no_wrong_number(cpu, rng, reducer, scale):
    x = rng.exponential(size=64)
    assert np.isnan(K.reduce(x * scale, reducer))
    assert np.isnan(K.reduce_window(x * scale, reducer, 20)).all()
    np.testing.assert_allclose(K.reduce(x * 1e-60, reducer), K.reduce(x, reducer))


def test_a_pair_of_two_dtypes_is_explained(cpu):
    pair = np.ones((4, 3), "int16"), np.ones((4, 3), "float32")
    assert K.explain(K.reduce, pair, "cov", 0).backend == "cpu"
