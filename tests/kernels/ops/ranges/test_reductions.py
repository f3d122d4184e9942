"""`reduce_ranges`, against a window over each range, and against NumPy."""

import numpy as np
import pytest
from support import (
    LAYOUTS,
    REALS,
    TINY_MACHINE,
    assert_close,
    assert_same,
    assert_same_bits_at_any_thread_count,
    peak_bytes,
    sample,
)
from support.range_loops import random_bounds, rows_of

import adjoint_kernels as K
from adjoint_kernels.backends.cpu import CpuBackend
from adjoint_kernels.reducers import REDUCERS, offered_by

NUMPY = {"sum": np.sum, "nanmean": np.nanmean, "max": np.max, "std": np.std, "nanmedian": np.nanmedian}


def by_windows(arrays, reducer, ranges, **options):
    """Each range's rows are put at the end of a line of their own, which one window covers."""
    found = []
    for rows in rows_of(ranges):
        terms = tuple(x[rows] for x in arrays)
        with K.use_backend("reference"):
            (one,) = K.reduce_window(
                terms if len(terms) > 1 else terms[0],
                reducer,
                max(len(rows), 1),
                padding=[(not rows, 0)],
                axis=0,
                **options,
            )
        found.append(np.array([*rows, -1])[one] if "arg" in str(reducer) else one)
    return np.stack(found)


@pytest.mark.parametrize("reducer", [*offered_by("series"), K.Quantile(0.3), K.Quantile(0.7, "higher", True)], ids=str)
def test_each_range_is_a_window(backend, rng, reducer):
    count = REDUCERS[reducer].arrays if isinstance(reducer, str) else 1
    for dtype in ("float64", "float32", rng.choice(REALS[:7])):
        arrays = tuple(sample(rng, (40, 2), dtype, ties=dtype != "float64", special=True) for _ in range(count))
        x = arrays if count > 1 else arrays[0]
        for ranges in (K.Ranges(*random_bounds(rng, 40, 15)), K.rolling_ranges(5, by=rng.integers(0, 3, 40))):
            got = K.reduce_ranges(x, reducer, ranges)
            options = {"min_count": int(rng.integers(4))} if got.dtype.kind == "f" else {}
            got, want = K.reduce_ranges(x, reducer, ranges, **options), by_windows(arrays, reducer, ranges, **options)
            assert got.dtype == want.dtype
            is_product = str(reducer).endswith("cov") and x[0].dtype.kind in "iu"  # which cancels vast deviations
            assert_close(got, want, scale=30 * (x[0].std() * x[1].std() if is_product else 1))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("reducer", NUMPY)
@pytest.mark.parametrize("window", [2, 30, 700, 7000, None])
@pytest.mark.parametrize("machine", [None, TINY_MACHINE], ids=["usual", "tiny"])
def test_one_huge_group_among_small_ones(cpu, rng, reducer, window, machine):
    by = np.where(rng.random(30_000) < 0.8, 500, rng.integers(0, 1000, 30_000))
    x = np.where(rng.random(30_000) < 0.1 * ("nan" in reducer), np.nan, rng.standard_normal(30_000))
    ranges, rows = K.rolling_ranges(window, by=by), rng.integers(0, 30_000, 60)
    want = [NUMPY[reducer](x[: row + 1][by[: row + 1] == by[row]][-(window or 0) :]) for row in rows]
    with K.use_backend(CpuBackend(cpu, machine)):
        assert_close(K.reduce_ranges(x, reducer, ranges)[rows], want, scale=1000)
        assert_same_bits_at_any_thread_count(lambda: K.reduce_ranges(x, reducer, ranges))


@pytest.mark.parametrize("reducer", ["nansum", "mean", "argmax", "nanargmin", "logsumexp", "median"])
def test_long_ranges_that_jump(cpu, rng, reducer):
    x = sample(rng, (700, 3), "float64", ties=True, special="nan" in reducer)
    options = {} if "arg" in reducer else {"min_count": 50}
    for count in (1, 5, 60):
        ranges = K.Ranges(*np.sort(rng.integers(0, [[350], [701]], (2, count))).clip([[0], [350]]))
        with K.use_backend("reference"):
            want = K.reduce_ranges(x, reducer, ranges, **options)
        with K.use_backend(CpuBackend(cpu, TINY_MACHINE)):
            assert_close(K.reduce_ranges(x, reducer, ranges, **options), want, scale=100)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_any_axis_and_layout(backend, rng, layout, axis):
    x = sample(rng, (21, 21, 21), "int16")
    for ranges in (K.Ranges(*random_bounds(rng, 21, 9)), K.rolling_ranges(3, by=rng.integers(0, 3, 21))):
        want = np.stack([x.take(rows, axis).sum(axis) for rows in rows_of(ranges)], axis)
        assert_same(K.reduce_ranges(LAYOUTS[layout](x), "sum", ranges, axis=axis), want)
        out = LAYOUTS["sliced"](np.zeros_like(want))
        assert K.reduce_ranges(x, "sum", ranges, axis=axis, out=out) is out
        assert_same(out, want)


@pytest.mark.parametrize("reducer", ["sum", "mean", "var", "logsumexp"])
@pytest.mark.parametrize("outlier", [1e17, np.inf, np.nan])
def test_an_outlier_leaves_no_trace(cpu, rng, reducer, outlier):
    x = rng.standard_normal(20_000)
    for window in (5, 6000):
        ranges, spoilt = (
            K.rolling_ranges(window, times=np.arange(len(x))),
            np.where(np.arange(len(x)) == 7000, outlier, x),
        )
        clean = np.r_[:7000, 7000 + window : len(x)]
        assert_same(K.reduce_ranges(spoilt, reducer, ranges)[clean], K.reduce_ranges(x, reducer, ranges)[clean])


def test_results_are_accurate(cpu, rng):
    everything = K.rolling_ranges(None, times=np.arange(300_000))
    assert_close(K.reduce_ranges(np.full(300_000, 0.1, "float32"), "mean", everything), np.full(300_000, 0.1))
    assert not K.reduce_ranges(np.full(300_000, 0.1), "var", everything).any()
    x = rng.standard_normal(300_000)
    np.testing.assert_allclose(K.reduce_ranges(x + 1e6, "std", everything)[[9, -1]], [x[:10].std(), x.std()], 1e-9)


def test_large_integers_are_exact(backend):
    x, both = np.array([2**60, 2**60 + 10]), K.Ranges([0], [2])
    assert K.reduce_ranges(x, "std", both).tolist() == [5]
    assert K.reduce_ranges((np.append(x, 0), [0, 2, np.nan]), "nancov", K.Ranges([0], [3])).tolist() == [5]
    for reducer in ("mean", "median"):
        assert K.reduce_ranges(x, reducer, both, dtype="int64").tolist() == [2**60 + 5]
    assert K.reduce_ranges(np.uint64([1, 2**64 - 1]), "max", both).tolist() == [2**64 - 1]


def test_several_quantiles_complex_terms_and_nothing(backend, rng):
    x, ranges = sample(rng, (3, 9), "complex128"), K.Ranges([0, 2], [5, 9])
    want = np.stack([np.quantile(x.real[:, rows], [0.9, 0.2], 1) for rows in rows_of(ranges)], -1)
    assert_close(K.reduce_ranges(x.real, K.Quantile([0.9, 0.2]), ranges, axis=1), want)
    assert_close(K.reduce_ranges(x, "mean", ranges, axis=1), np.stack([x[:, :5].mean(1), x[:, 2:].mean(1)], 1))
    assert K.reduce_ranges(x, "sum", K.Ranges([], [])).shape == (0, 9)
    assert_same(K.reduce_ranges(np.empty(0, "int8"), "max", K.Ranges([0], [0])), np.int8([-128]))


def test_memory_is_a_few_numbers_for_each_row(cpu, rng):
    x, times, by = rng.standard_normal(200_000), np.arange(200_000), rng.integers(0, 50, 200_000)
    assert peak_bytes(lambda: K.reduce_ranges(x, "std", K.rolling_ranges(9000, times=times, by=by)))[1] < 3 * x.nbytes


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: K.reduce_ranges(np.ones(3), "sum", K.Ranges([0], [4])), ValueError, "end at 4, but x has 3"),
        (lambda: K.reduce_ranges(np.ones(3), "sum", K.rolling_ranges(2, by=[0, 0])), ValueError, "made for 2 rows"),
        (lambda: K.reduce_ranges(np.ones(3), "sum", ([0], [1])), TypeError, "must come from Ranges"),
        (lambda: K.reduce_ranges(1.0, "sum", K.Ranges([0], [1])), ValueError, "axis 0 is out of range"),
        (lambda: K.reduce_ranges([1], "replace", K.Ranges([0], [1])), ValueError, "reducer must be one of"),
        (lambda: K.reduce_ranges([1], "sum", K.Ranges([0], [1]), min_count=1), TypeError, "floating result"),
    ],
)
def test_bad_arguments_are_refused(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_nothing_is_read_from_an_empty_array(cpu):
    """Its strides are 0, as a broadcast's are. Only a sanitizer would see the read."""
    found = K.reduce_ranges(np.empty((3, 0), "float32"), "nanmin", K.Ranges([0], [0]), axis=1)
    assert found.shape == (3, 1) and np.isnan(found).all()
