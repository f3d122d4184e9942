import contextlib
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import COMPLEXES, FLOATS, LAYOUTS, REALS, assert_close, assert_same, sample
from support.window_loops import geometries, loop_windows

import adjoint_kernels as K
from adjoint_kernels import dtypes
from adjoint_kernels.dtypes import is_float

REDUCERS = ["sum", "prod", "max", "min", "mean", "logsumexp", "any", "all", "argmax", "argmin"]
REDUCERS += ["nansum", "nanmean", "nanmax", "nanmin"]
seeds = st.integers(0, 2**32)


def result_dtype(reducer, dtype):
    if reducer in ("any", "all", "argmax", "argmin"):
        return np.dtype(np.int64 if "arg" in reducer else bool)
    if is_float(dtype) or dtype.kind == "c" or reducer.endswith(("max", "min")):
        return dtype
    return np.dtype(np.float64) if reducer.endswith(("mean", "logsumexp")) else np.sum(np.zeros(1, dtype)).dtype


@given(geometries(), st.sampled_from(REALS), st.sampled_from(list(LAYOUTS)), seeds)
def test_every_reducer_matches_plain_loops(backend, geometry, dtype, layout, seed):
    rng = np.random.default_rng(seed)
    x = LAYOUTS[layout](sample(rng, geometry.shape, dtype, ties=seed % 2, special=seed % 3 == 0))
    for reducer in rng.choice(REDUCERS, 4, replace=False).tolist():
        got = K.reduce_window(x, reducer, **geometry.options)
        assert got.dtype == result_dtype(reducer, dtype)
        with np.errstate(over="ignore"):
            want = loop_windows(x.astype(dtype), reducer, geometry, got.dtype).astype(got.dtype)
        assert_close(got, want, scale=8 if is_float(dtype) else 8 * 2.0 ** (8 * dtype.itemsize))


@given(geometries(), st.sampled_from(["sum", "prod", "max", "min", "logsumexp", "nansum", "nanmax"]), seeds)
def test_init_is_combined_once(backend, geometry, reducer, seed):
    x = sample(np.random.default_rng(seed), geometry.shape, "float64", special=seed % 2)
    got = K.reduce_window(x, reducer, **geometry.options, init=0.5)
    assert_close(got, loop_windows(x, reducer, geometry, x.dtype, init=0.5), scale=8)


@given(geometries(), st.sampled_from(COMPLEXES), seeds)
def test_complex_sums_and_means(backend, geometry, dtype, seed):
    x = sample(np.random.default_rng(seed), geometry.shape, dtype)
    for reducer, init in [("sum", None), ("sum", 1 - 2j), ("mean", None)]:
        got = K.reduce_window(x, reducer, **geometry.options, init=init)
        assert got.dtype == dtype
        assert_close(got, loop_windows(x, reducer, geometry, dtype, init), scale=8)


@given(geometries(), st.sampled_from(["int8", "float32", "complex128"]), seeds)
def test_transpose_matches_plain_loops(backend, geometry, dtype, seed):
    shape, windows = geometry.windows()
    cotangent = sample(np.random.default_rng(seed), shape, dtype)
    want = np.zeros(geometry.shape, result_dtype("sum", cotangent.dtype))
    for place, taps in windows:
        for tap in taps:
            want[tap] += cotangent[place]
    got = K.reduce_window_transpose(cotangent, geometry.shape, **geometry.options)
    assert got.dtype == want.dtype
    assert_close(got, want, scale=8)


@pytest.mark.parametrize(
    ("x", "arguments", "options", "want"),
    [
        (np.ones((2, 2048)), ("sum", (2, 1), (2, 1)), {"base_dilation": (1, 2)}, [[2, 0] * 2047 + [2]]),
        (np.r_[np.nan, np.ones(4095)], ("max", 4096), {}, [np.nan]),
        (np.zeros(65), ("sum", 65), {"init": 1}, [1]),
        ([1, np.nan, 1, 1, 1, 1, 1], ("mean", 3), {}, [np.nan, np.nan, 1, 1, 1]),
        ([1, 1e17, 1, 1, 1], ("sum", 2), {}, [1e17, 1e17, 2, 2]),
        ([2**53 + 1, 0], ("max", 2), {}, [2**53 + 1]),
        ([-0.0, 0.0, -0.0], ("argmax", 2), {}, [0, 1]),
        ([0.0, -0.0, 0.0], ("argmin", 2), {}, [0, 1]),
        ([1, 2, 3], ("sum", 2, 1, "SAME"), {}, [3, 5, 3]),
        ([1, 2, 3], ("SUM", 2, 1, "same_lower"), {}, [1, 3, 5]),
        ([1, 2, 3], ("sum", 4), {}, []),
        ([1, 2, 3], ("sum", 2**40, 1, "same"), {}, [6, 6, 6]),
        ([1.0, 2.0, 3.0], ("max", 2, 2**62), {}, [2]),
        ([1.0, 2.0], ("sum", 2, 2**40), {"base_dilation": 2**40, "window_dilation": 2**40}, [3]),
        ([1.0, 2.0], ("sum", 3, 1), {"base_dilation": 2**41 + 2, "window_dilation": 2**40 + 1}, [3]),
        ([1000.0, 1000.0], ("logsumexp", 2), {}, [1000 + math.log(2)]),
        (np.uint8([200, 100]), ("sum", 2), {"dtype": "UInt8"}, [44]),
        (np.uint8([200, 100]), ("max", 2), {"dtype": float}, [200]),
        (3.0, ("max", ()), {}, 3),
    ],
)
def test_known_values(backend, x, arguments, options, want):
    got = K.reduce_window(x, *arguments, **options)
    assert_same(got, np.array(want, got.dtype))


@pytest.mark.parametrize("window", [3, 10, 100])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("outlier", [np.nan, np.inf, 1e17])
def test_an_outlier_stays_in_its_own_windows(backend, window, axis, outlier):
    x = np.ones((230, 230), np.float32)
    x[110, 110] = outlier
    total = K.reduce_window(x, "sum", window, axis=axis)
    assert np.count_nonzero(total != window) == window


@pytest.mark.parametrize("dtype", FLOATS[:2])
def test_half_types_round_once(backend, dtype):
    x = np.tile(np.array([0, 1], dtype), 4096)
    assert K.reduce_window(x, "mean", 4096, 2048).astype(float).tolist() == [0.5] * 3
    assert K.reduce_window_transpose(x[:4096], 8191, 4096)[4095] == 2048


def test_axis_gives_the_order_of_arguments_but_not_of_positions(backend, rng):
    x = sample(rng, (4, 3, 6))
    assert_same(K.reduce_window(x, "sum", (4, 2), axis=(-1, 0)), K.reduce_window(x, "sum", (2, 1, 4)))
    everywhere = np.unravel_index(K.reduce_window(x, "argmax", (2, 1, 4)), x.shape)
    assert_same(K.reduce_window(x, "argmax", (4, 2), axis=(2, 0)), everywhere[0] * 6 + everywhere[2])


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_the_result_keeps_the_memory_order(backend, order):
    x = np.ones((4, 5, 6)).transpose(order)
    assert np.argsort(K.reduce_window(x, "max", (2, 2, 2)).strides).tolist() == np.argsort(x.strides).tolist()


def test_broadcast_input(backend, rng):
    x = np.broadcast_to(sample(rng, (1, 40, 1)), (3, 40, 20))
    for window in [(2, 3, 1), (1, 12, 7)]:
        assert_same(K.reduce_window(x, "argmax", window), K.reduce_window(x.copy(), "argmax", window))


@pytest.mark.parametrize(
    ("error", "message", "arguments", "options"),
    [
        (ValueError, "bare integer 3.*axis=", ("max", 3), {}),
        (ValueError, "reducer must be one of", ("mode", (2, 2)), {}),
        (TypeError, r"or Reducer\(combine, identity\)", (np.add, (2, 2)), {}),
        (TypeError, "window must be an integer, not 2.0", ("max", (2.0, 2)), {}),
        (ValueError, "window must be at least 1", ("max", (0, 2)), {}),
        (ValueError, "window has length 3", ("max", (2, 2, 2)), {}),
        (ValueError, "strides must be at least 1", ("max", (2, 2), 0), {}),
        (ValueError, "padding must be one of", ("max", (2, 2), 1, "full"), {}),
        (ValueError, r"\(low, high\) pair", ("max", (2, 2), 1, [(1, 2, 3), 0]), {}),
        (ValueError, r"pass \[\(2, 0\)\]", ("max", 3, 1, (2, 0)), {"axis": 0}),
        (ValueError, "axis 2 is out of range", ("max", 2), {"axis": 2}),
        (ValueError, "names an axis twice", ("max", 2), {"axis": (1, -1)}),
        (ValueError, "takes no init", ("mean", (2, 2)), {"init": 0}),
        (TypeError, "init has dtype float64", ("sum", (2, 2)), {"init": 0.5}),
        (ValueError, "init is 300, which does not fit in int8", ("max", (2, 2)), {"init": 300}),
        (TypeError, "dtype is int32, but must be floating", ("logsumexp", (2, 2)), {"dtype": "int32"}),
        (ValueError, "overflows 64 bits", ("max", (2, 2)), {"base_dilation": 2**62}),
        (ValueError, "overflows 64 bits", ("max", (2, 2), 1, 2**40), {}),
        (ValueError, "overflows 64 bits", ("max", (2**64, 2)), {}),
        (MemoryError, "allocate", ("max", (1, 1), 1, 2**28), {}),
    ],
)
def test_bad_arguments(error, message, arguments, options):
    with pytest.raises(error, match=message):
        K.reduce_window(np.ones((4, 4), np.int8), *arguments, **options)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.ma.array([1, 2], mask=[0, 1]), "masked array"),
        (["a", "b"], "x has dtype <U1"),
        ([1j, 2], "x has dtype complex128"),
        (np.array([1, 2], "datetime64[s]"), "x has dtype datetime64"),
    ],
)
def test_unsupported_input(x, message):
    with pytest.raises(TypeError, match=message):
        K.reduce_window(x, "max", 2)


def test_a_long_double_is_taken_only_where_it_is_a_double():
    x = np.array([1, 2], np.longdouble)
    dtypes.kind.cache_clear()
    with contextlib.nullcontext() if x.itemsize == 8 else pytest.raises(TypeError, match="64 bits at most"):
        assert K.reduce_window(x, "sum", 2) == 3
    assert K.reduce_window(x.astype("float64"), "sum", 2) == 3


def test_transpose_checks_the_cotangent():
    with pytest.raises(ValueError, match=r"cotangent has shape \(3,\).*give shape \(4,\)"):
        K.reduce_window_transpose(np.ones(3), 5, 2)
