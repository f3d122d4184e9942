"""`reduce`, against NumPy and SciPy, and against one window over the whole of the axes."""

import functools
import itertools
import warnings
from fractions import Fraction

import dask.array as da
import numpy as np
import pytest
import scipy.special
import scipy.stats
from support import (
    LAYOUTS,
    REALS,
    TINY_MACHINE,
    assert_close,
    assert_gradients,
    assert_same,
    assert_same_bits_at_any_thread_count,
    before_an_unreadable_page,
    peak_bytes,
    sample,
)

import adjoint_kernels as K
from adjoint_kernels.backends.cpu import CpuBackend
from adjoint_kernels.reducers import REDUCERS, offered_by

NAMES = [name for name in offered_by("axes") if REDUCERS[name].arrays == 1]
QS = (0.9, 0.05, 0.5, 0.5, 1, 0.3)


def _nanargmax(rows):
    return np.where((rows == rows).any(-1), np.where(rows == rows, rows, -np.inf).argmax(-1), -1)


def _nanquantiles(rows):
    ordered, last = np.sort(rows), np.maximum((rows == rows).sum(-1, keepdims=True) - 1, 0)
    ends = [[np.take_along_axis(ordered, side(q * last).astype(int), -1) for side in (np.floor, np.ceil)] for q in QS]
    return np.stack([(low + (high - low) * (q * last % 1))[..., 0] for q, (low, high) in zip(QS, ends, strict=True)])


# Each reduces the last axis of float64 rows.
PEERS = {
    **{
        name: functools.partial(getattr(np, name), axis=-1)
        for name in ("max", "min", "argmax", "argmin", "var", "median", "any", "nansum", "nanmean", "nanstd", "nanmin")
    },
    "count": lambda rows: (rows == rows).sum(-1),
    "logsumexp": functools.partial(scipy.special.logsumexp, axis=-1),
    "nanargmax": _nanargmax,
    K.Quantile(QS, skip_nan=True): _nanquantiles,
}


def as_rows(x, axes):
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    return x.transpose(*kept, *axes).reshape(*[x.shape[axis] for axis in kept], -1).astype(float)


def with_gaps(rng, x, share=0.05):
    return np.where(rng.random(x.shape) < share, np.nan, x).astype(x.dtype)


def subsets(rank):
    return [axes for count in range(rank + 1) for axes in itertools.combinations(range(rank), count)]


@pytest.mark.parametrize("reducer", PEERS, ids=str)
def test_against_peers_at_sizes_that_reach_every_loop(cpu, rng, reducer):
    for _ in range(50):
        size, rank = np.exp(rng.uniform(2, 11.5)), rng.integers(1, 4)
        shape = [max(round(size**share), 1) for share in rng.dirichlet([1] * rank)]
        x = abs(sample(rng, shape, "float64") * 30).round(rng.choice([-1, 5]))
        x = x.astype(rng.choice(["float32", "float32", "float64", "uint8", "int16", "int32", "int64"]))
        x = with_gaps(rng, x, rng.choice([0, 0.001, 0.05, 0.9])) if x.dtype.kind == "f" else x
        x = LAYOUTS[rng.choice(["C", "C", "Fortran", "permuted", "sliced", "reversed"])](x)
        axes = tuple(axis for axis in range(rank) if rng.random() < 0.55)
        with warnings.catch_warnings(action="ignore"), K.use_backend(CpuBackend(cpu, [None, TINY_MACHINE][x.size % 2])):
            assert_close(K.reduce(x, reducer, axes), PEERS[reducer](as_rows(x, axes)), 30)


@pytest.mark.parametrize("reducer", ["argmax", "var", "nanmean", "nanmin"])
def test_coarsening_by_a_reshape(cpu, rng, reducer):
    for side, dtype in itertools.product((2, 3, 4), ("float32", "float64", "uint8")):
        for shape, axes in [((9, side, 301, side), (1, 3)), ((301, side, 5 * side), (1,))]:
            x = before_an_unreadable_page(rng.integers(0, 99, shape).astype(dtype))
            assert_close(K.reduce(x, reducer, axes), PEERS[reducer](as_rows(x, axes)), 30)
    assert "gathered" in K.explain(K.reduce, x, reducer, axes).algorithm


@pytest.mark.parametrize("reducer", [*NAMES, K.Quantile(0.3, "nearest"), K.Quantile(QS)], ids=str)
def test_it_gives_what_one_window_gives(backend, rng, reducer):
    for dtype, axes in zip(REALS, itertools.cycle(subsets(3))):
        x = sample(rng, (3, 4, 5), dtype, ties=True, special=True)
        x = x >> 40 if x.dtype in ("int64", "uint64") else x
        with K.use_backend("reference"):
            want = K.reduce_window(x, reducer, [x.shape[axis] for axis in axes], axis=axes)
        got = K.reduce(x, reducer, axes[::-1], keepdims=True)
        assert got.dtype == want.dtype
        assert_close(got, want, 10)


@pytest.mark.parametrize("reducer", NAMES)
def test_an_empty_axis_gives_what_an_empty_window_gives(backend, reducer):
    for dtype in ("float32", "int16"):
        x = np.ones((2, 0), dtype)
        assert_same(K.reduce(x, reducer, 1), K.reduce_window(x, reducer, 1, 1, [(0, 1)], axis=1)[:, 0])


@pytest.mark.parametrize("reducer", [name for name in NAMES if REDUCERS[name].gradient])
def test_too_few_terms_give_nan_and_no_gradient(backend, reducer):
    x = np.array([[1, 5, 2, 4.5], [np.nan, 3, np.nan, 7]]) if "nan" in reducer else np.array([[1, 5, 2, 4.5]])
    for least in (3, 5):
        result, pullback = K.vjp(K.reduce, x, reducer, 1, min_count=least)
        is_enough = (x == x).sum(1) >= least
        assert_same(result, np.where(is_enough, K.reduce(x, reducer, 1), np.nan))
        assert not pullback(1.0)[0][~is_enough].any()


def test_positions_are_row_major_in_any_layout_and_the_first_wins(backend, rng):
    x = sample(rng, (7, 9, 40), ties=True)
    for layout, axes in itertools.product(LAYOUTS.values(), subsets(3)):
        assert_same(K.reduce(layout(x), "argmin", axes), np.asarray(as_rows(x, axes).argmin(-1)))


@pytest.mark.parametrize("shape", [(40_000,), (3000, 3), (700, 50), (50, 700)])
def test_a_variance_loses_nothing_to_a_large_mean_or_a_far_first_term(cpu, rng, shape):
    noise = rng.integers(-1000, 1000, shape)
    noise[0] = 10**6
    want = np.apply_along_axis(
        lambda line: float(np.var(line.astype(object) * Fraction(1))), 0, noise[:, :2] if noise.ndim > 1 else noise
    )
    for x, tolerance in ((noise + 1e12, 1e-14), (np.float32(noise + 2**23), 2e-7), (noise + 2**62, 1e-14)):
        np.testing.assert_allclose(K.reduce(x, "var", 0).ravel()[:2], want, tolerance)
    for value in (0.1, 1e308, np.float32(-3.4e38), 2**63 - 1):
        assert not K.reduce(np.full(shape, value), "nanstd", 0).any()


def test_a_result_has_the_same_bits_whatever_its_neighbours_hold(cpu, rng):
    x = rng.random((900, 40))
    spoilt = np.where(np.arange(40) % 3, with_gaps(rng, x, 0.9), x)
    for reducer in ("nanvar", "nanmean", "logsumexp"):
        assert_same(K.reduce(spoilt, reducer, 0)[::3], K.reduce(x, reducer, 0)[::3])


def test_means_and_quantiles_of_int64_are_exact(backend):
    x = np.array([[2**62, 2**62 + 10, 2**62 + 2, 2**62 + 1], [-(2**63), 2**63 - 1, 2**63 - 1, -(2**63) + 6]])
    assert K.mean(x, 1, dtype="int64").tolist() == [2**62 + 3, 1]
    assert K.reduce(x, "median", 1, dtype="int64").tolist() == [2**62 + 2, 2]
    assert K.reduce(x, K.Quantile(0.5, "lower"), 1).tolist() == [2**62 + 1, -(2**63) + 6]


@pytest.mark.parametrize("count", [700, 50_000])
def test_quantiles_of_terms_in_unusual_orders(cpu, count):
    ramp = np.arange(count, dtype="float32")
    for x in (ramp, -ramp, ramp % 2, ramp % 64, abs(ramp - count // 2), 0 * ramp, np.where(ramp % 3, np.inf, ramp)):
        q = np.linspace(0, 1, 41)
        assert_same(K.reduce(x, K.Quantile(q, "higher")), np.quantile(x, q, method="higher"))


@pytest.mark.parametrize("reducer", ["nanstd", "logsumexp", "nanargmax", "nanmedian"])
def test_same_bits_at_any_thread_count(cpu, rng, reducer):
    x = sample(rng, (30, 40, 300))
    assert_same_bits_at_any_thread_count(lambda: tuple(K.reduce(x, reducer, axes) for axes in subsets(3)[1:]))


@pytest.mark.parametrize("reducer", ["nanvar", "argmax", "max", "median"])
def test_nothing_past_the_end_of_an_array_is_touched(cpu, rng, reducer):
    for shape, axis, dtype in itertools.product(itertools.product((1, 301), (3, 13, 70)), (0, 1), ("f4", "f8", "u1")):
        x = sample(rng, shape, dtype, ties=True)
        want = K.reduce(x, reducer, axis)
        assert_same(K.reduce(before_an_unreadable_page(x), reducer, axis, out=before_an_unreadable_page(want)), want)


@pytest.mark.parametrize("reducer", ["nanstd", "argmax", "logsumexp", "nanmedian"])
def test_scratch_is_small(cpu, rng, reducer):
    x = sample(rng, (1500, 2000))
    for axis in (0, 1):
        assert peak_bytes(functools.partial(K.reduce, x, reducer, axis))[1] < x.nbytes / 8


@pytest.mark.parametrize(
    "reducer", [*(name for name in NAMES if REDUCERS[name].gradient), K.Quantile(0.3), K.Quantile(QS)], ids=str
)
def test_gradients(backend, rng, reducer):
    x = sample(rng, (4, 3, 6), "float64")
    x = with_gaps(rng, x) if "nan" in str(reducer)[:3] else x
    for axes, keepdims in (((0, 2), False), (-1, True), (None, False)):
        assert_gradients(
            rng, K.reduce, [np.asfortranarray(x) if keepdims else x, reducer, axes], [0], keepdims=keepdims
        )


@pytest.mark.parametrize("reducer", ["nansum", "nanmean", "nanstd", "var", "logsumexp", "nanmedian", "min"])
def test_gradients_of_large_arrays_in_any_layout(cpu, rng, reducer):
    x = sample(rng, (150, 37, 3), ties=reducer in ("nanmedian", "min"))
    x = with_gaps(rng, x) if "nan" in reducer else x
    for layout, axes in zip(itertools.cycle(LAYOUTS.values()), [*subsets(3), *subsets(3)[1:]]):
        result, pullback = K.vjp(K.reduce, layout(x), reducer, axes)
        cotangent = sample(rng, result.shape)
        with K.use_backend("reference"):
            (want,) = K.vjp(K.reduce, x, reducer, axes)[1](cotangent)
        assert_close(pullback(cotangent)[0], want)


def test_a_softmax_sums_to_one_however_large_its_terms(backend):
    x = np.float32([[1e30, 1e30, 0, 0], [np.inf, 1, np.inf, 0], [-np.inf] * 4, [-1e9] * 4])
    (gradient,) = K.vjp(K.reduce, np.tile(x, 1000), "logsumexp", 1)[1](1000.0)
    assert_close(gradient[:, :4], [[0.5, 0.5, 0, 0], [0.5, 0, 0.5, 0], [0] * 4, [0.25] * 4])


def test_a_reducer_of_ones_own(backend, rng):
    odds = K.Reducer(lambda a, b: a + b + a * b, 0, lambda a, b, seed: (seed * (1 + b), seed * (1 + a)))
    x = rng.random((3, 4, 5))
    assert_close(K.reduce(x, odds, (0, 2)), (1 + x).prod((0, 2)) - 1, 1000)
    assert_gradients(rng, K.reduce, [x, odds, 1], [0])
    extent = K.Reducer(lambda a, b: (np.minimum(a[0], b[0]), np.maximum(a[1], b[1])), (np.inf, -np.inf))
    assert K.reduce((x, x), extent) == (x.min(), x.max())


@pytest.mark.parametrize("reducer", [*NAMES, K.Quantile(QS, skip_nan=True)], ids=str)
def test_on_dask(rng, reducer):
    x = sample(rng, (9, 6, 5), "float64", ties=True, special=True)
    for values, axes in ((x, (0, 2)), (x, 1), (sample(rng, x.shape, "int8", ties=True), 0)):
        lazy = K.reduce(da.from_array(values, (4, 6, 2)), reducer, axes)
        want = K.reduce(values, reducer, axes)
        assert lazy.dtype == want.dtype
        assert_close(lazy.compute(scheduler="sync"), want, 10)


def test_options_on_dask(rng):
    x = with_gaps(rng, rng.random((9, 30)), 0.5)
    for reducer in ("nansum", "nanmax", "nanstd", "sum"):
        lazy = K.reduce(da.from_array(x, 4), reducer, 0, min_count=5, keepdims=True)
        assert_close(lazy.compute(), K.reduce(x, reducer, 0, min_count=5, keepdims=True))
    for whole in (sample(rng, (9, 30), "int64", ties=True), sample(rng, (9, 30), "uint8")):
        assert_same(
            K.mean(da.from_array(whole, 4), 0, dtype=whole.dtype).compute(), K.mean(whole, 0, dtype=whole.dtype)
        )


def test_a_quantile_on_dask_keeps_the_chunks_of_the_other_axes():
    assert K.reduce(da.ones((9, 6, 5), chunks=2), K.Quantile([0, 1]), 1).chunks == ((2,), (2, 2, 2, 2, 1), (2, 2, 1))


def test_a_global_pool_and_a_whole_window_take_the_same_kernels(cpu):
    x = np.ones((2, 3, 20, 20), "float32")
    assert "whole axes" in K.explain(K.adaptive_max_pool_with_indices, x, 1).algorithm
    assert "whole axes" in K.explain(K.reduce_window, x, "nanmedian", 20, axis=2).algorithm


@pytest.mark.parametrize(
    ("reducer", "options", "error", "words"),
    [
        ("rank", {}, ValueError, "reducer must be one of"),
        (np.max, {}, TypeError, "reducer must be one of"),
        ("max", {"ddof": 1}, ValueError, "takes none"),
        ("argmax", {"min_count": 1}, TypeError, "needs a floating result"),
        ("argmax", {"dtype": "int32"}, TypeError, "always gives int64"),
        ("median", {"axis": 2}, ValueError, "axis 2 is out of range"),
        ("max", {"out": np.ones(2)}, ValueError, r"the result has shape \(\)"),
    ],
)
def test_bad_arguments(reducer, options, error, words):
    with pytest.raises(error, match=words):
        K.reduce(np.ones((2, 3)), reducer, **options)
