"""The statistics of segments, against exact arithmetic and NumPy's own functions."""

import math
import statistics
import warnings
from fractions import Fraction

import dask.array as da
import jax
import numpy as np
import pytest
import torch
from support import (
    FLOATS,
    TINY_MACHINE,
    assert_close,
    assert_gradients,
    assert_same,
    assert_same_bits_at_any_thread_count,
    sample,
)

import adjoint_kernels as K
from adjoint_kernels.backends.cpu import CpuBackend
from adjoint_kernels.reducers import offered_by

METHODS = ("linear", "lower", "higher", "nearest", "midpoint")
SPREADS = ("var", "std", "nanvar", "nanstd")
NEW = (*SPREADS, "median", "nanmedian", "nansum", "nanmean", "nanmax", "nanmin")
DIFFERENTIABLE = (*NEW, K.Quantile(0.3), K.Quantile(0.8, "nearest"), K.Quantile(0.6, "midpoint", skip_nan=True))
FOLDING = ("private tables", "partition by destination", "sort by destination")


def by_numpy(function, data, index, size, empty=np.nan):
    with warnings.catch_warnings(action="ignore"):
        groups = (data[index == slot] for slot in range(size))
        return np.array([function(group, axis=0) if len(group) else np.full(data.shape[1:], empty) for group in groups])


def gappy(rng, shape, reducer):
    data = rng.standard_normal(shape)
    skips_nan = getattr(reducer, "skip_nan", False) or str(reducer).startswith("nan")
    return np.where(rng.random(shape) < 0.2 * skips_nan, np.nan, data)


def test_segments_take_every_reducer_that_windows_take():
    assert offered_by("segments") == offered_by("windows")


@pytest.mark.parametrize("reducer", NEW)
@pytest.mark.parametrize("shape", [(300,), (300, 19)])
def test_they_are_numpys(backend, rng, reducer, shape):
    data, index = sample(rng, shape, "float64", special=False), rng.integers(0, 40, 300)
    data[rng.random(shape) < 0.1], data[index == 3] = np.nan, np.nan
    want = by_numpy(getattr(np, reducer), data, index, 41, 0 if reducer == "nansum" else np.nan)
    assert_close(K.segment_reduce(data, index, 41, reducer), want)
    assert_close(K.segment_reduce(data.T.copy(), index, 41, reducer, axis=-1), want.T)


def test_counts_positions_and_truth(backend):
    data, index = np.array([np.nan, 2, 2, np.nan, -np.inf, np.nan, 0]), [0, 0, 0, 1, 2, 2, 4]
    assert_same(K.segment_reduce(data, index, 5, "count"), np.array([2, 0, 1, 0, 1]))
    assert_same(K.segment_reduce(data, index, 5, "nanargmax"), np.array([1, -1, 4, -1, 6]))
    assert_same(K.segment_reduce(data, index, 5, "nanargmin", fill_value=9), np.array([1, -1, 4, 9, 6]))
    assert_same(K.segment_reduce(data, index, 5, "any"), np.array([True, True, True, False, False]))
    assert_same(K.segment_reduce(data, index, 5, "all"), np.array([True, True, True, True, False]))


def test_integers_give_floats_unless_one_term_is_read(backend):
    data, index = np.array([2**62 + 1, 2**62 + 3, 7, 2], np.uint64), [0, 0, 1, 1]
    assert_same(K.segment_reduce(data, index, 3, K.Quantile(0.5, "higher")), np.array([2**62 + 3, 7, 0], np.uint64))
    assert_same(K.segment_reduce(data, index, 3, "nanmedian"), np.array([2.0**62, 4.5, np.nan]))
    assert_same(K.segment_reduce(data[2:], index[2:], 2, "var"), np.array([np.nan, 6.25]))
    assert_same(K.segment_reduce(data, index, 3, "count"), np.array([2, 2, 0]))


def test_min_count_counts_only_the_terms_that_are_not_passed_over(backend):
    data, index = np.array([1, np.nan, 2, 4, np.nan]), [0, 0, 1, 1, 2]
    assert_same(K.segment_reduce(data, index, 4, "nansum", fill_value=-1), np.array([1.0, 6, 0, -1]))
    assert_same(K.segment_reduce(data, index, 4, "nansum", min_count=1), np.array([1, 6, np.nan, np.nan]))
    assert_same(K.segment_reduce(data, index, 4, "nanmax", min_count=2, fill_value=-1), np.array([-1.0, 4, -1, -1]))
    result, pullback = K.vjp(K.segment_reduce, [np.inf, 2, 3], [0, 1, 1], 2, "prod", min_count=2)
    assert (result.tolist()[1], pullback([np.nan, 1])[0].tolist()) == (6, [0, 3, 2])


def exact_variance(terms):
    return float(statistics.variance(map(Fraction, terms.tolist())))


@pytest.mark.parametrize("kernel", FOLDING)
@pytest.mark.parametrize(("dtype", "offset", "error"), [("float32", 1e5, 1e-6), ("float64", 1e9, 1e-11)])
def test_a_variance_survives_offsets_outliers_and_infinities(cpu, rng, kernel, dtype, offset, error):
    index = rng.integers(0, 5, 4000)
    data = (offset + rng.standard_normal(4000)).astype(dtype)
    data[np.argmax(index == 1)] = 1e17
    data[index == 2] = 0.1
    data[np.argmax(index == 3) if dtype == "float32" else np.flatnonzero(index == 3)[-1]] = np.inf
    for order in (slice(None), np.argsort(index, kind="stable")):
        with K.use_backend(CpuBackend(cpu, TINY_MACHINE, kernel)):
            got = K.segment_reduce(data[order], index[order], 5, "var", ddof=1)
        np.testing.assert_allclose(got[[0, 1, 4]], [exact_variance(data[index == slot]) for slot in (0, 1, 4)], error)
        assert got[2] == 0 and np.isnan(got[3])


def test_a_first_term_that_is_an_outlier_costs_a_long_segment_no_digits(cpu):
    data, count = np.full(4_000_000, 0.1), 2_000_000
    data[:2] = 1000.3
    want = (Fraction(1000.3) - Fraction(0.1)) ** 2 * (count - 1) / count**2
    np.testing.assert_allclose(K.segment_reduce(data, np.arange(2 * count) % 2, 2, "var"), float(want), 1e-10)


@pytest.mark.parametrize("method", METHODS)
def test_quantiles_of_short_and_long_segments(cpu, rng, method):
    index = rng.permutation(np.repeat(np.arange(9), [1, 2, 7, 25, 100, 512, 513, 5000, 9000]))
    for data in (rng.standard_normal(len(index)), rng.integers(0, 4, len(index)) * 1.0, np.arange(len(index)) * 1.0):
        for q in (0, 0.01, 0.5, 0.77, 1):
            want = by_numpy(lambda x, axis, q=q: np.quantile(x, q, axis, method=method), data, index, 9)
            assert_close(K.segment_reduce(data, index, 9, K.Quantile(q, method)), want)


def test_a_sample_that_misses_the_quantile_costs_only_time(cpu):
    data = np.full(2**13, np.nan)
    data[1::16], data[::16] = np.arange(512), 1e6 + np.arange(512)  # the sample sees far more of the second
    data[2::16] = data[6::16] = -1
    assert K.segment_reduce(data, np.zeros(len(data), int), 1, K.Quantile(0.6, skip_nan=True)) == pytest.approx(
        np.nanquantile(data, 0.6)
    )


def test_quantiles_between_infinities(backend):
    data = [-np.inf, np.inf, 1, np.inf, np.inf, np.inf, -np.inf, 5, np.inf]
    got = K.segment_reduce(data, [0, 0, 1, 1, 2, 2, 3, 3, 3], 4, "median")
    assert_same(got, np.array([np.nan, np.inf, np.inf, 5]))


def test_equal_terms_rank_by_position(backend):
    _, pullback = K.vjp(K.segment_reduce, np.ones(1203), np.arange(1203) // 1200, 2, "median")
    assert {place: value for place, value in enumerate(pullback([2, 5])[0]) if value} == {599: 1, 600: 1, 1201: 5}


@pytest.mark.parametrize("reducer", DIFFERENTIABLE, ids=str)
@pytest.mark.parametrize("options", [{}, {"min_count": 3, "fill_value": 0}], ids=["plain", "min_count"])
def test_gradients(backend, rng, reducer, options):
    options = options | ({"ddof": 1} if reducer in SPREADS else {})
    arguments = gappy(rng, (2, 24, 3), reducer), rng.integers(-1, 7, 24), 8, reducer
    assert_gradients(rng, K.segment_reduce, arguments, [0], axis=1, mode="drop", **options)


def test_no_deviation_and_no_freedom_pass_no_gradient(backend):
    _, pullback = K.vjp(K.segment_reduce, np.float32([0.1, 0.1, 0.1, 5, 1, 3]), [0, 0, 0, 1, 2, 2], 3, "std", ddof=1)
    assert_close(pullback([1, 1, 1])[0], [0, 0, 0, 0, -math.sqrt(0.5), math.sqrt(0.5)])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_variances_gradient_is_centred(backend, rng, dtype):
    data, index = (1e5 if dtype.itemsize > 2 else 20) + rng.standard_normal(50), np.zeros(50, int)
    exact = data.astype(dtype).astype(float)
    gradient = K.vjp(K.segment_reduce, data.astype(dtype), index, 1, "var")[1]([25])[0]
    assert_close(gradient, (exact - exact[0]) - (exact - exact[0]).mean())


@pytest.mark.parametrize("reducer", ["nanmean", "nanstd", "nanmedian"])
def test_the_same_bits_at_any_thread_count(cpu, rng, reducer):
    data, index = gappy(rng, 200_000, reducer), (300 ** rng.random(200_000)).astype(int)
    assert_same_bits_at_any_thread_count(lambda: K.segment_reduce(data, index, 300, reducer))


@pytest.mark.parametrize(
    "reducer", ["std", "nanvar", "nanmean", "nanmax", "nanmedian", K.Quantile(0.8, "lower")], ids=str
)
def test_pytorch_and_jax(rng, reducer):
    data, index = gappy(rng, (12, 2), reducer), rng.integers(0, 3, 12)

    def call(x):
        return K.segment_reduce(x, index, 4, reducer, min_count=2, fill_value=0)

    want = K.vjp(K.segment_reduce, data, index, 4, reducer, min_count=2, fill_value=0)[1](1.0)[0]
    assert_close(np.asarray(jax.jit(jax.grad(lambda x: call(x).sum()))(data.astype("float32"))), want)
    tensor = torch.tensor(data, requires_grad=True)
    assert_close(torch.autograd.grad(call(tensor).sum(), tensor)[0].numpy(), want)
    assert torch.autograd.gradgradcheck(call, tensor, fast_mode=False)


@pytest.mark.parametrize("reducer", [*NEW, "count", "any", "nanargmin"])
def test_dask_merges_chunks(rng, reducer):
    data, index = 1e9 + gappy(rng, (60, 4), "nan"), rng.integers(0, 9, 60)
    data[index == 2], data[np.argmax(index == 4), 0] = np.nan, np.inf
    extras = [{"fill_value": 1}] + [{"min_count": 5}] * (reducer in NEW) + [{"ddof": 1}] * (reducer in SPREADS)
    for options in extras:
        options = {"fill_value": True} if reducer == "any" else options
        lazy = K.segment_reduce(da.from_array(data, (17, 3)), index, 10, reducer, **options)
        want = K.segment_reduce(data, index, 10, reducer, **options)
        assert lazy.dtype == want.dtype
        np.testing.assert_allclose(lazy.compute(scheduler="synchronous"), want, 1e-12)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"reducer": "mean", "ddof": 1}, ValueError, "ddof is 1, but reducer 'mean' takes none"),
        ({"reducer": "max", "min_count": 1}, TypeError, "needs a floating result, not one of int64"),
        ({"reducer": "var", "min_count": -1}, ValueError, "min_count must be at least 0"),
        ({"reducer": "mode"}, ValueError, "reducer must be one of .*'nanmedian'"),
    ],
)
def test_bad_options_are_named(options, error, message):
    with pytest.raises(error, match=message):
        K.segment_reduce([1, 2], [0, 0], 1, **options)


def test_a_count_keeps_every_bit_of_its_fill(backend):
    assert K.segment_reduce([1.0, np.nan], [0, 2], 3, "count", fill_value=2**61 + 1).tolist() == [1, 2**61 + 1, 0]
