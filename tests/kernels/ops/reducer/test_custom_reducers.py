"""User-defined reductions."""

import functools
import math
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_close, assert_gradients, assert_same, sample
from support.window_loops import geometries

import adjoint_kernels as K
from adjoint_kernels.ops.reducer import tiles

seeds = st.integers(0, 2**32)


def compose(f, g):
    """Affine maps (slope, shift), first f and then g: associative, but not commutative."""
    return f[0] * g[0], f[1] * g[0] + g[1]


def compose_pullback(f, g, d):
    return (d[0] * g[0], d[1] * g[0]), (d[0] * f[0] + d[1] * f[1], d[1])


AFFINE = K.Reducer(compose, (1, 0), compose_pullback)
PRODUCT = K.Reducer(np.multiply, 1, lambda a, b, d: (d * b, d * a))


@given(geometries(), seeds)
def test_taps_are_combined_in_row_major_order(geometry, seed):
    rng = np.random.default_rng(seed)
    x = rng.choice([-1, 1], geometry.shape), rng.integers(-9, 9, geometry.shape)
    init = [None, (-1, 5), np.array([-1, 5])][seed % 3]
    slopes, shifts = K.reduce_window(x, AFFINE, **geometry.options, init=init)
    shape, windows = geometry.windows()
    assert slopes.shape == shifts.shape == shape
    for place, taps in windows:
        want = functools.reduce(compose, [(x[0][tap], x[1][tap]) for tap in taps], (1, 0) if init is None else init)
        assert (slopes[place], shifts[place]) == tuple(want)


@given(geometries(largest=5), seeds)
def test_gradients(geometry, seed):
    rng = np.random.default_rng(seed)
    x = sample(rng, geometry.shape, "float64")
    assert_gradients(rng, K.reduce_window, (x, PRODUCT), [0], **geometry.options, init=2 if seed % 2 else None)


@given(geometries(largest=4), seeds)
def test_variadic_gradients(geometry, seed):
    rng = np.random.default_rng(seed)
    x, tangents = (tuple(sample(rng, geometry.shape, "float64") for _ in range(2)) for _ in range(2))
    result, pushed = K.jvp(K.reduce_window, tangents, x, AFFINE, **geometry.options)
    ahead, behind = (
        K.reduce_window(tuple(a + step * t for a, t in zip(x, tangents, strict=True)), AFFINE, **geometry.options)
        for step in (1e-6, -1e-6)
    )
    np.testing.assert_allclose(pushed, np.subtract(ahead, behind) / 2e-6, 1e-4, 1e-5)
    cotangents = tuple(sample(rng, part.shape, "float64") for part in result)
    gradients = K.vjp(K.reduce_window, x, AFFINE, **geometry.options)[1](cotangents)
    np.testing.assert_allclose(np.vdot(gradients, tangents), np.vdot(cotangents, pushed), 1e-9, 1e-9)


@pytest.mark.parametrize("window", [2, 7, 64, 1000])
def test_calls_grow_with_the_logarithm_of_the_window(rng, window):
    calls = []
    counting = K.Reducer(lambda a, b: calls.append(1) or a + b, 0, lambda a, b, d: (d, d))
    x = sample(rng, 3000, "float64")
    result, pullback = K.vjp(K.reduce_window, x, counting, window, padding="same")
    pullback(result)
    assert len(calls) == math.ceil(math.log2(window))
    assert_close(result, K.reduce_window(x, "sum", window, padding="same"), scale=window)


def test_padding_contributes_nothing_even_with_a_false_identity():
    assert K.reduce_window([1, 2], K.Reducer(np.add, 100), 2, padding=2).tolist() == [100, 1, 3, 2, 100]


def test_half_types_are_combined_in_float32():
    assert_same(K.reduce_window(np.float16([2048, 1, 1]), K.Reducer(np.add, 0), 3), np.float16([2050]))


def test_the_result_is_never_the_input():
    x = np.arange(3)
    assert not np.shares_memory(K.reduce_window(x, K.Reducer(np.add, 0), 1), x)


def test_out_takes_an_array_for_each_component():
    x = np.array([2, 3, 4]), np.array([1, 1, 1])
    out = K.reduce_window(x, AFFINE, 2, padding="same", out=x)
    assert out[0] is x[0] and np.array(out).tolist() == [[6, 12, 4], [4, 5, 1]]


@pytest.mark.parametrize(
    ("error", "message", "x", "reducer"),
    [
        (TypeError, "x must be a tuple of 2", np.ones(3), AFFINE),
        (ValueError, "must have one shape", (np.ones(3), np.ones(4)), AFFINE),
        (TypeError, "must be functions", [1, 2], K.Reducer("add", 0)),
        (TypeError, "combine has dtype float64", [1, 2], K.Reducer(np.hypot, 0)),
        (ValueError, "must be elementwise", [1, 2, 3], K.Reducer(lambda a, b: (a + b).sum(), 0)),
        (TypeError, "identity has dtype float64", [1, 2], K.Reducer(np.maximum, -np.inf)),
    ],
)
def test_bad_reducers(error, message, x, reducer):
    with pytest.raises(error, match=message):
        K.reduce_window(x, reducer, 2)


@given(geometries(), seeds)
def test_tiles_change_nothing(geometry, seed):
    options = geometry.options
    add = K.Reducer(np.add, 0, lambda a, b, cotangent: (cotangent, cotangent))
    x, tangent = np.random.default_rng(seed).integers(-9, 9, (2, *geometry.shape)).astype("float64")

    def everything():
        result, pullback = K.vjp(K.reduce_window, x, add, **options)
        pushed = K.jvp(K.reduce_window, (tangent,), x, add, **options)[1]
        return K.reduce_window(x, add, **options), result, *pullback(result), pushed

    whole = everything()
    with mock.patch.object(tiles, "MOST_INPUTS", 1):
        for got, want in zip(everything(), whole, strict=True):
            assert_same(got, want)


@given(geometries(), seeds)
def test_min_count_is_that_of_the_named_reducers(geometry, seed):
    x = np.random.default_rng(seed).uniform(1, 2, geometry.shape)
    options = {**geometry.options, "min_count": seed % 5}
    with mock.patch.object(tiles, "MOST_INPUTS", [4, 2**15][seed % 2]):
        (got, pull), (want, pull_named) = (K.vjp(K.reduce_window, x, each, **options) for each in (PRODUCT, "prod"))
        np.testing.assert_allclose(got, want)
        np.testing.assert_allclose(pull(1.0)[0], pull_named(1.0)[0])
        np.testing.assert_allclose(*(K.jvp(K.reduce_window, (x,), x, each, **options)[1] for each in (PRODUCT, "prod")))


@pytest.mark.parametrize("pad_mode", [None, "edge", "constant"])
def test_min_count_with_a_footprint_and_a_border(pad_mode):
    x, options = np.arange(1.0, 7), {"window": K.Footprint([1, 0, 1, 1]), "padding": 2, "pad_mode": pad_mode}
    got, want = (K.reduce_window(x, each, **options, min_count=3) for each in (PRODUCT, "prod"))
    np.testing.assert_array_equal(got, want)


def test_the_statistics_that_a_reducer_cannot_take():
    with pytest.raises(TypeError, match="needs a floating result, not one of int64"):
        K.reduce_window(([1.0, 2.0], [1, 2]), AFFINE, 2, min_count=2)
    with pytest.raises(ValueError, match="ddof is 1, but a Reducer takes none"):
        K.reduce_window([1.0, 2.0], PRODUCT, 2, ddof=1)


@pytest.mark.parametrize("reducer", [PRODUCT, "prod", "logsumexp"])
def test_an_empty_array_lists_no_windows(reducer):
    result, pullback = K.vjp(K.reduce_window, np.ones((0, 2**50)), reducer, 3, axis=1)
    assert (result.shape, pullback(result)[0].shape) == ((0, 2**50 - 2), (0, 2**50))
