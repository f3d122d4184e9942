"""The scan kernels at sizes that reach blocks, threads and each way of finding groups."""

import numpy as np
import pandas
import pytest
from support import assert_same, assert_same_bits_at_any_thread_count, before_an_unreadable_page
from support.series import by_lines, gappy, plain_recurrence

import adjoint_kernels as K

LONG = [((300_001,), 0), ((60_001, 3), 0), ((700, 333), 0), ((700, 333), 1), ((3, 40, 1100), 1)]


@pytest.mark.parametrize(("shape", "axis"), LONG)
@pytest.mark.parametrize("reverse", [False, True])
def test_long_series_are_right_and_have_the_same_bits_at_any_thread_count(cpu, rng, shape, axis, reverse):
    x, flip = rng.standard_normal(shape), (lambda array: np.flip(array, axis)) if reverse else np.asarray
    gaps, options = gappy(rng, shape, 0.9, "float32"), {"axis": axis, "reverse": reverse}
    for name, ufunc, terms in [
        ("sum", np.add, x),
        ("sum", np.add, (x * 99).astype("int16")),
        ("prod", np.multiply, 1 + x / 100),
        ("nanmax", np.fmax, gaps),
        ("logsumexp", np.logaddexp, x * 9),
    ]:
        np.testing.assert_allclose(
            K.scan(terms, name, **options), flip(ufunc.accumulate(flip(terms), axis)), 1e-9, 1e-9
        )
    winners = K.scan(np.round(x), "argmax", **options)
    assert_same(np.take_along_axis(np.round(x), winners, axis), K.scan(np.round(x), "max", **options))
    assert_same_bits_at_any_thread_count(
        lambda: (
            *(K.scan(x, name, **options) for name in ("sum", "logsumexp", "var")),
            *K.vjp(K.recurrence, x, np.cos(x), **options)[1](x),
            K.exponential_mean(x, 0.01, axis),
        )
    )


@pytest.mark.parametrize("shape", [(6_000_000,), (500_000, 9)])
def test_float32_sums_do_not_drift(cpu, shape):
    tenth = np.float32(0.1)
    got = K.scan(np.broadcast_to(tenth, shape), "sum", 0).reshape(shape[0], -1)[::1001, -1]
    np.testing.assert_allclose(got, np.arange(1, shape[0] + 1, 1001) * float(tenth), 1e-7)


def test_a_large_mean_costs_a_long_variance_no_digits(cpu, rng):
    x = rng.standard_normal(200_000) + 1e6
    np.testing.assert_allclose(K.scan(x, "var", ddof=1), pandas.Series(x - 1e6).expanding().var(), 1e-9)


def _growth_after_zeros(x, decay):
    x[:-50], decay[:] = 0, 1e5


def _growth_that_cancels(x, decay):
    x[:], decay[:] = -2, 3
    x[0] = 1


def _bursts_of_growth(x, decay):
    decay[50_000:50_005], decay[50_005:50_010] = 1e-80, 1e80
    x[50_000:50_010] = 0
    x[49_999] = 1e200


def _terms_near_overflow(x, decay):
    x[:], decay[:] = np.tile([-1.2e308, 1.2e308, 1.2e308, -1.2e308], len(x) // 4), 1


def _a_huge_start(x, decay):
    x[:], decay[:] = 0, 0.9
    x[0] = 1e300


def _an_infinity(x, decay):
    x[7], decay[:] = np.inf, 0.5


@pytest.mark.parametrize(
    "spoil",
    [_growth_after_zeros, _growth_that_cancels, _bursts_of_growth, _terms_near_overflow, _a_huge_start, _an_infinity],
)
def test_a_recurrence_is_the_plain_loop_where_regrouping_is_not(cpu, rng, spoil):
    x, decay = rng.uniform(1, 2, 80_000), rng.uniform(0, 1, 80_000)
    spoil(x, decay)
    want = by_lines(plain_recurrence, x, decay, axis=0)
    found = [K.recurrence(x, decay), K.recurrence(np.stack([x, x], 1), decay[:, None], 0)[:, 1]]
    found += [K.recurrence(x[::-1], decay[::-1], reverse=True)[::-1]]
    for got in found + [K.recurrence(x, float(decay[0]))] * bool((decay == decay[0]).all()):
        np.testing.assert_allclose(got, want, 1e-11, 1e-300)


@pytest.mark.parametrize("start", [[0.0], [1e-300, 1e200, 1e200, 1e-100, 0.0], [1e300, 1e-200, 1e-200, 1e100, 0.0]])
def test_a_product_overflows_only_where_the_plain_loop_does(cpu, start):
    x = np.concatenate([start, np.full(100_000, 2.0)])
    np.testing.assert_allclose(K.scan(x, "prod"), np.cumprod(x), 1e-14)


@pytest.mark.parametrize("shape", [(100_000,), (40_000, 3)])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
def test_a_term_changes_no_bit_before_it_or_beside_it(cpu, rng, shape, value):
    x = rng.uniform(0.999, 1.001, shape)
    spoilt = x.copy()
    spoilt.reshape(len(x), -1)[20_005, 0] = value
    for run in (
        *(lambda terms, name=name: K.scan(terms, name, 0) for name in ("sum", "prod", "logsumexp")),
        lambda terms: K.recurrence(terms, 0.99, 0),
        lambda terms: K.recurrence(x, terms - 0.5, 0),
        lambda terms: K.exponential_mean(terms, 0.01, 0),
    ):
        got, want = (run(terms).reshape(len(x), -1) for terms in (spoilt, x))
        assert_same(got[:20_005], want[:20_005])
        assert_same(got[:, 1:], want[:, 1:])


@pytest.mark.parametrize("columns", [1, 3, 20])
@pytest.mark.parametrize("groups", [2, 700, 30_000])
@pytest.mark.parametrize(
    "arrange", [np.asarray, np.sort, lambda labels: np.sort(labels)[::-1], lambda labels: labels << 44]
)
def test_each_way_of_finding_groups(cpu, rng, columns, groups, arrange):
    rows = 100_000 // columns
    x, labels = rng.integers(-9, 9, (rows, columns)).astype("float32"), arrange(rng.integers(-1, groups - 1, rows))
    assert_same(K.scan(x, "sum", 0, by=labels), pandas.DataFrame(x).groupby(labels).cumsum().to_numpy())
    assert_same(K.scan(x, "sum", 0, by=labels, reverse=True), K.scan(x[::-1], "sum", 0, by=labels[::-1])[::-1])
    assert_same_bits_at_any_thread_count(lambda: K.recurrence(x, 0.9, 0, by=labels))


@pytest.mark.parametrize("length", [1, 7, 17, 67])
def test_nothing_past_the_end_of_an_array_is_touched(cpu, length):
    x, out = (before_an_unreadable_page(np.ones((3, length), "float32")) for _ in range(2))
    labels = before_an_unreadable_page(np.arange(length, dtype="int8") % 2)
    for axis, reverse in np.ndindex(2, 2):
        assert K.recurrence(x, x, axis, reverse=reverse, out=out).max() == x.shape[axis]
    assert K.scan(x, "sum", 1, by=labels, out=out).max() == (length + 1) // 2


def test_explain_names_the_way(cpu):
    assert K.explain(K.scan, np.ones(10**6), "sum").algorithm.startswith("prefixes along lines, in blocks of")
    assert "blocks" not in K.explain(K.recurrence, np.ones(10**6), 1.01).algorithm
    assert K.explain(K.scan, np.ones((3, 9)), "max", 0, by=[0, 1, 0]).algorithm.startswith(
        "a series in each lane, by group"
    )
