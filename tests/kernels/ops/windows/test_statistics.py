"""Moving variances and quantiles against exact arithmetic, and against pandas."""

import math
import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import LAYOUTS, assert_gradients, assert_same, sample
from support.window_loops import geometries

import adjoint_kernels as K

METHODS = ("linear", "lower", "higher", "nearest", "midpoint")
NAN, INF = math.nan, math.inf


def exact_variance(terms, ddof):
    if len(terms) <= ddof or not all(map(math.isfinite, terms)):
        return NAN
    exact = list(map(Fraction, terms))
    mean = sum(exact) / len(exact)
    return float(sum((term - mean) ** 2 for term in exact) / (len(exact) - ddof))


def exact_quantile(terms, q, method):
    if not terms or any(term != term for term in terms):
        return NAN
    place, ordered = (len(terms) - 1) * q, sorted(terms)
    low, high = ordered[math.floor(place)], ordered[math.ceil(place)]
    if method in ("lower", "higher", "nearest") or place % 1 == 0:
        return {"higher": high, "nearest": ordered[round(place)]}.get(method, low)
    if math.isinf(low) or math.isinf(high):
        return low + high
    return float(Fraction(low) + (Fraction(high) - Fraction(low)) * Fraction(place % 1 if method == "linear" else 0.5))


def by_loops(x, geometry, statistic, skips_nan, min_count):
    shape, windows = geometry.windows()
    result = np.empty(shape)
    for place, taps in windows:
        terms = [float(x[tap]) for tap in taps if x[tap] == x[tap] or not skips_nan]
        result[place] = statistic(terms) if len(terms) >= (min_count or 0) else NAN
    return result


@given(geometries(), st.booleans(), st.integers(0, 2), st.sampled_from([None, 1, 3]), st.integers(0, 99))
def test_variances_match_exact_arithmetic(backend, geometry, skips_nan, ddof, min_count, seed):
    x = sample(np.random.default_rng(seed), geometry.shape, "float64", ties=seed % 2, special=seed % 3 == 0) + 1e6
    want = by_loops(x, geometry, lambda terms: exact_variance(terms, ddof), skips_nan, min_count)
    for name, wanted in (("var", want), ("std", np.sqrt(want))):
        got = K.reduce_window(x, "nan" * skips_nan + name, **geometry.options, ddof=ddof, min_count=min_count)
        np.testing.assert_allclose(got, wanted, 1e-12)


@given(
    geometries(),
    st.sampled_from(METHODS),
    st.floats(0, 1),
    st.booleans(),
    st.sampled_from([None, 2]),
    st.integers(0, 99),
)
def test_quantiles_match_exact_arithmetic(backend, geometry, method, q, skips_nan, min_count, seed):
    x = sample(np.random.default_rng(seed), geometry.shape, "float64", ties=seed % 2, special=seed % 3 == 0)
    want = by_loops(x, geometry, lambda terms: exact_quantile(terms, q, method), skips_nan, min_count)
    got = K.reduce_window(x, K.Quantile(q, method, skips_nan), **geometry.options, min_count=min_count)
    np.testing.assert_allclose(got, want, 1e-14, 1e-15)


@pytest.mark.parametrize(("dtype", "offset", "error"), [("float32", 1e5, 1e-6), ("float64", 1e6, 1e-11)])
@pytest.mark.parametrize("window", [2, 50, 3000])
def test_a_large_mean_an_outlier_and_an_infinity_leave_no_trace(cpu, rng, dtype, offset, error, window):
    x = (rng.standard_normal(20_000) + offset).astype(dtype)
    x[[2999, 6500, 9000]], x[13_000:17_000] = (1e17, INF, NAN), x[13_000]
    got = K.reduce_window(x, "var", window)
    for start in (*range(0, len(got), 1499), 2999, 3000, 6500, 6501, 9000, 9001):
        np.testing.assert_allclose(got[start], exact_variance(x[start : start + window].tolist(), 0), error)
    assert not got[13_000 : 17_001 - window].any()


def test_a_long_window_that_starts_at_an_outlier_keeps_its_digits(cpu):
    x = np.full(400_000, 0.1)
    x[[199_999, 200_000]] = 1e9, 1e9
    np.testing.assert_allclose(K.reduce_window(x, "var", 200_000)[[0, -1]], (1e9 - 0.1) ** 2 * 199_999 / 4e10, 1e-10)


def test_the_deviation_that_a_running_sum_gets_wrong(backend):
    got = K.reduce_window([4e9, 1, NAN, 2, 3, 4], "nanstd", 5, padding="causal", ddof=1, min_count=3)
    assert got[-1] == pytest.approx(math.sqrt(5 / 3), 1e-15) and np.isnan(got[:3]).all()


@pytest.mark.parametrize("method", METHODS)
def test_quantiles_match_pandas(cpu, rng, method):
    x = np.where(rng.random(3000) < 0.2, NAN, 1e9 + rng.standard_normal(3000) * 1e-3)
    x[::500] = -1e300, 0.0, -0.0, 1e300, 5e-324, 1
    for window in (7, 300):
        got = K.reduce_window(x, K.Quantile(0.3, method, True), window, padding="causal", min_count=3)
        np.testing.assert_allclose(got, pd.Series(x).rolling(window, 3).quantile(0.3, method), 1e-15)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same(cpu, rng, layout):
    x = sample(rng, (40, 50), ties=True, special=True)
    for reducer in ("nanmedian", "count", "nanargmax"):
        assert_same(*(K.reduce_window(each, reducer, (3, 4), padding="same") for each in (LAYOUTS[layout](x), x)))


def test_counts_and_positions_pass_over_nan(backend):
    x = [NAN, NAN, 2.0, NAN, 2.0, -INF]
    assert_same(K.reduce_window(x, "count", 2), np.array([0, 1, 1, 1, 2]))
    assert_same(K.reduce_window(x, "nanargmax", 3), np.array([2, 2, 2, 4]))
    assert_same(K.reduce_window(x, "nanargmin", 2), np.array([-1, 2, 2, 4, 5]))
    assert_same(K.reduce_window([3, 1], "count", 2, padding=2), np.array([0, 1, 2, 1, 0]))


def test_integer_results_round_to_even_and_saturate(backend):
    x = np.array([0, 1, 2, 3, 300, 400], np.int16)
    for reducer in ("mean", "median"):
        assert_same(
            K.reduce_window(x, reducer, 2, padding=[(2, 0)], dtype="uint8"), np.uint8([0, 0, 0, 2, 2, 152, 255])
        )
    large = np.array([2**62 + 1, 2**62 + 3, 2**62 + 7])
    assert_same(K.reduce_window(large, "median", 2, dtype="int64"), np.array([2**62 + 2, 2**62 + 5]))
    assert_same(K.reduce_window(large, K.Quantile(0.5, "higher"), 2), large[1:])
    assert K.reduce_window(x, "median", 3).dtype == K.reduce_window(x > 1, "var", 3).dtype == np.float64


def test_a_vast_window_costs_no_more_than_its_terms(cpu):
    for reducer, want in (("median", 2.0), ("var", 14 / 9)):
        np.testing.assert_allclose(K.reduce_window([1.0, 4.0, 2.0], reducer, 10**15, padding="same"), [want] * 3)


@pytest.mark.parametrize(
    "reducer", ["var", "nanstd", "median", "nanmedian", K.Quantile(0.3), "nanmean", "nanmax", "prod"]
)
@pytest.mark.parametrize(
    "options", [{}, {"min_count": 5}, {"pad_mode": "reflect"}, {"pad_mode": "constant", "pad_value": 2}]
)
def test_gradients(backend, rng, reducer, options):
    x = rng.standard_normal((6, 7))
    if str(reducer).startswith("nan"):
        x[rng.random(x.shape) < 0.2] = NAN
    assert_gradients(rng, K.reduce_window, [x, reducer, (2, 3), (1, 2), "same"], [0], **options)


def test_what_passes_no_gradient(backend):
    def gradient(x, reducer, **options):
        result, pullback = K.vjp(K.reduce_window, x, reducer, 3, **options)
        return pullback(np.ones_like(result))[0].tolist()

    assert gradient([1e9] * 4, "std") == gradient([0.1] * 4, "var") == [0] * 4
    assert gradient([1.0, 2.0, 4.0], "var", ddof=3) == gradient([1.0, NAN, 4.0], "nansum", min_count=3) == [0] * 3
    assert gradient([5.0, 5.0, 5.0], "median") == [0, 1, 0]
    assert gradient([5.0, NAN, 5.0], K.Quantile(0.25, skip_nan=True)) == [0.75, 0, 0.25]
    assert np.isfinite(gradient([INF, 1.0, 2.0, 4.0, 7.0, 3.0], "std")[3:]).all()


def test_a_gradient_keeps_its_digits_beside_a_large_mean(cpu, rng):
    x = (1e5 + rng.standard_normal(500)).astype("float32")
    gradients = [K.vjp(K.reduce_window, each, "std", 20)[1](1.0)[0] for each in (x, x.astype("float64") - 1e5)]
    np.testing.assert_allclose(*gradients, atol=1e-6)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: K.Quantile(1.5), ValueError, "between 0 and 1"),
        (lambda: K.Quantile("half"), TypeError, "q must be one real number"),
        (lambda: K.Quantile(0.5, "cubic"), ValueError, "method must be one of"),
        (lambda: K.reduce_window([1, 2], "sum", 2, min_count=1), TypeError, "floating result"),
        (lambda: K.reduce_window([1.0], "sum", 1, min_count=-1), ValueError, "min_count must be at least 0"),
        (lambda: K.reduce_window([1.0], "mean", 1, ddof=1), ValueError, "ddof"),
        (lambda: K.reduce_window([1.0], "var", 1, ddof=10**400), ValueError, "ddof must be finite"),
        (lambda: K.reduce_window([1.0], "median", 1, dtype="int32"), TypeError, "dtype"),
        (lambda: K.reduce_window([1.0], "var", 1, init=0), ValueError, "no init"),
    ],
)
def test_errors_name_their_cause(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_a_quantile_is_a_value():
    assert pickle.loads(pickle.dumps(K.Quantile(np.float32(0.5), "LOWER"))) == K.Quantile(0.5, "lower")
    assert [K.reduce_window([1.0, 3.0], K.Quantile(q), 2).item() for q in (0.25, 0.75)] == [1.5, 2.5]


@pytest.mark.parametrize("reducer", ["var", "nanstd"])
def test_a_variance_overflows_to_infinity_and_underflows_to_zero(backend, reducer):
    pairs = np.array([[1e200, -1e200], [1e-170, 2e-170], [3, np.inf]])
    ids = np.arange(3).repeat(2)
    for found in K.reduce_window(pairs, reducer, 2, axis=1)[:, 0], K.segment_reduce(pairs.ravel(), ids, 3, reducer):
        assert_same(found, np.array([np.inf, 0, np.nan]))
        assert not np.signbit(found[1])
