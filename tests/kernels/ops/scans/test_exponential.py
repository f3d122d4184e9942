"""`exponential_mean` against pandas."""

import numpy as np
import pandas
import pytest
from support import assert_gradients, assert_same
from support.series import by_lines, gappy, random_series

import adjoint_kernels as K

pytestmark = pytest.mark.parametrize("adjust", [False, True])
NAN, INF = np.nan, np.inf


def by_pandas(alpha, adjust, min_count=0):
    return lambda steps, x: pandas.Series(x).ewm(alpha=alpha, adjust=adjust, min_periods=min_count).mean()


def test_it_is_that_of_pandas(backend, rng, adjust):
    for draw in range(24):
        shape, options = random_series(rng)
        x, alpha = gappy(rng, shape, (0, 0.1, 0.6)[draw % 3]), (0.01, 0.3, 0.99, 1)[draw % 4]
        got = K.exponential_mean(x.copy("CF"[draw % 2]), alpha, **options, adjust=adjust, min_count=draw % 5)
        np.testing.assert_allclose(got, by_lines(by_pandas(alpha, adjust, draw % 5), x, **options), 1e-12, 1e-14)


@pytest.mark.parametrize("shape", [(100_000,), (30_000, 2)])
@pytest.mark.parametrize("alpha", [1e-4, 0.4])
def test_long_series_with_long_gaps(cpu, rng, adjust, shape, alpha):
    x = gappy(rng, shape, 0.01) + 3
    x[:2000] = x[9000:21_000] = NAN
    x[22_000:] = np.nan_to_num(x[22_000:])
    want = by_lines(by_pandas(alpha, adjust), x, axis=0)
    np.testing.assert_allclose(K.exponential_mean(x, alpha, 0, adjust=adjust), want, 1e-10, 1e-12)


@pytest.mark.parametrize("value", [0.1, 101325.3, -1.7e308])
def test_the_mean_of_equal_terms_is_that_term(cpu, rng, adjust, value):
    x = np.where(rng.random(100_000) < 0.05, NAN, value)
    x[0] = x[50_000:] = value
    assert_same(K.exponential_mean(x, 0.003, adjust=adjust), np.full(len(x), value))


def test_an_infinity_is_a_term_and_nothing_overflows(backend, adjust):
    x = np.concatenate([[1, INF], np.ones(3000), [NAN, -INF, 1]])
    assert_same(K.exponential_mean(x, 0.5, adjust=adjust), np.array([1, *[INF] * 3002, NAN, NAN]))
    assert np.isfinite(K.exponential_mean([1.7e308, -1.7e308] * 20, 0.1, adjust=adjust)).all()


def test_an_outlier_fades_with_its_weight(backend, adjust):
    x = np.ones(200)
    x[3] = 1e17
    np.testing.assert_allclose(K.exponential_mean(x, 0.9, adjust=adjust)[40:], 1, 1e-14)


def test_gradients(backend, rng, adjust):
    for draw in range(8):
        shape, options = random_series(rng)
        arguments = [gappy(rng, shape), (0.2, 1)[draw == 7]]
        assert_gradients(rng, K.exponential_mean, arguments, [0], **options, adjust=adjust, min_count=draw % 4)


def test_bad_arguments_are_named(adjust):
    for alpha, error in [(0, ValueError), (1.5, ValueError), (NAN, ValueError), ("a", TypeError), ([0.5], TypeError)]:
        with pytest.raises(error, match="alpha must be"):
            K.exponential_mean([1.0], alpha, adjust=adjust)
    with pytest.raises(ValueError, match="min_count must be at least 0"):
        K.exponential_mean([1.0], 0.5, adjust=adjust, min_count=-1)
