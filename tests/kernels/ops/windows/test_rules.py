import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FLOATS, LAYOUTS, assert_close, assert_gradients, assert_same, sample
from support.window_loops import geometries, reduce_terms

import adjoint_kernels as K

DIFFERENTIABLE = ["sum", "prod", "max", "min", "mean", "logsumexp", "nansum", "nanmean", "nanmax", "nanmin"]
seeds = st.integers(0, 2**32)


@given(geometries(largest=5), st.sampled_from(DIFFERENTIABLE), seeds)
def test_gradients_match_differences_and_are_adjoint(backend, geometry, reducer, seed):
    rng = np.random.default_rng(seed)
    x = sample(rng, geometry.shape, "float64")
    if reducer.startswith("nan"):
        x[rng.random(x.shape) < 0.3] = np.nan
    init = 0.3 if seed % 3 == 0 and not reducer.endswith("mean") else None
    assert_gradients(rng, K.reduce_window, (x, reducer), [0], **geometry.options, init=init)


@given(geometries(largest=5), seeds)
def test_the_transpose_has_gradients_too(backend, geometry, seed):
    rng = np.random.default_rng(seed)
    cotangent = sample(rng, geometry.windows()[0], "float64")
    assert_gradients(rng, K.reduce_window_transpose, (cotangent, geometry.shape), [0], **geometry.options)


@given(geometries(), st.sampled_from(["max", "min"]), st.sampled_from(list(LAYOUTS)), seeds)
def test_the_first_extreme_takes_the_gradient(backend, geometry, reducer, layout, seed):
    rng = np.random.default_rng(seed)
    x = sample(rng, geometry.shape, ties=True, special=True)
    shape, windows = geometry.windows()
    cotangent, want = sample(rng, shape, ties=True), np.zeros_like(x)
    for place, taps in windows:
        if taps:
            want[taps[reduce_terms(f"arg{reducer}", [x[tap].item() for tap in taps], x.dtype)]] += cotangent[place]
    assert_same(K.vjp(K.reduce_window, LAYOUTS[layout](x), reducer, **geometry.options)[1](cotangent)[0], want)


@pytest.mark.parametrize(
    ("x", "arguments", "options", "want"),
    [
        ([1.0, 2, 3], ("max", 2), {"window_dilation": 2}, [0, 0, 1]),
        ([2.0, 0, 3], ("prod", 2), {}, [0, 5, 0]),
        ([0.0, 0, 3], ("prod", 3), {}, [0, 0, 0]),
        ([2.0, 3, np.inf, 4, 5], ("prod", 2, 3), {}, [3, 2, 0, 5, 4]),
        (3.0, ("max", ()), {}, 1),
        ([1.0, 1, 2], ("max", 2), {"init": 1}, [0, 0, 1]),
        ([-np.inf, -np.inf, 0], ("logsumexp", 2), {}, [0, 0, 1]),
        ([1e30, 1e30], ("logsumexp", 2), {}, [0.5, 0.5]),
        ([np.nan, np.nan, 1], ("nanmean", 2), {}, [0, 0, 1]),
        ([np.nan, np.nan, 1], ("nanmax", 2), {}, [0, 0, 1]),
        ([1.0, 2], ("mean", 2, 1, 2), {}, [1.5, 1.5]),
    ],
)
def test_known_gradients(backend, x, arguments, options, want):
    assert_same(K.vjp(K.reduce_window, x, *arguments, **options)[1](1)[0], np.array(want, float))


@pytest.mark.parametrize("dtype", FLOATS[:3])
@pytest.mark.parametrize("reducer", ["sum", "mean", "max", "logsumexp", "nanmean"])
@pytest.mark.parametrize("padding", ["valid", "same"])
def test_gradients_keep_the_dtype_and_round_once(backend, rng, dtype, reducer, padding):
    def derivatives(x):
        result, pullback = K.vjp(K.reduce_window, x, reducer, 300, padding=padding)
        tangent = K.jvp(K.reduce_window, (np.ones_like(x),), x, reducer, 300, padding=padding)[1]
        return pullback(np.ones_like(result))[0], tangent

    x = sample(rng, 900, dtype)
    for got, want in zip(derivatives(x), derivatives(x.astype(np.float64)), strict=True):
        assert got.dtype == dtype
        assert_close(got, want)


@pytest.mark.parametrize("change", [1, 2**40, -(2**40)])
@pytest.mark.parametrize("op", [K.max_pool_with_indices, K.adaptive_max_pool_with_indices])
def test_the_indices_are_the_callers_to_change(backend, op, change):
    (_, indices), pullback = K.vjp(op, [[[5.0, 1.0, 7.0, 2.0]]], (2,))
    indices += change
    assert pullback([[[1.0, 10.0]]])[0].tolist() == [[[1, 0, 10, 0]]]


def test_the_pullback_does_not_search_again():
    x = np.array([1.0, 5.0, 2.0])
    _, pullback = K.vjp(K.reduce_window, x, "max", 3)
    x[0] = 9
    assert pullback([1.0])[0].tolist() == pullback([1.0])[0].tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("x", "reducer", "options", "message"),
    [
        ([1, 2], "sum", {}, "x has dtype int64"),
        ([1j, 2], "sum", {}, "x has dtype complex128"),
        ([1.0, 2], "sum", {"dtype": complex}, "it is not real"),
        ([1.0, 2], "argmax", {}, "not differentiable"),
        ([1.0, 2], "any", {}, "not differentiable"),
        ([1.0, 2], "sum", {"out": np.empty(1)}, "out="),
        ([1.0, 2], K.Reducer(np.add, 0), {}, "no pullback"),
    ],
)
def test_what_has_no_gradient_is_refused(x, reducer, options, message):
    with pytest.raises(TypeError, match=message):
        K.vjp(K.reduce_window, x, reducer, 2, **options)
    with pytest.raises(TypeError, match=message):
        K.jvp(K.reduce_window, (None,), x, reducer, 2, **options)


def test_cotangents_and_tangents_are_checked():
    x = np.ones((3, 3))
    with pytest.raises(ValueError, match=r"cotangent has shape \(2,\), but must have shape \(2, 2\)"):
        K.vjp(K.reduce_window, x, "sum", (2, 2))[1](np.ones(2))
    with pytest.raises(TypeError, match=r"tangents must be a tuple with one entry for each of \(x\)"):
        K.jvp(K.reduce_window, x, x, "sum", (2, 2))
    with pytest.raises(TypeError, match="op must be one of this library's ops"):
        K.vjp(np.sum, x)
    assert_same(K.jvp(K.reduce_window, (None,), x, "sum", (2, 2))[1], np.zeros((2, 2)))
