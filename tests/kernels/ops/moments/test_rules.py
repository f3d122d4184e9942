"""The derivatives of every statistic of moments."""

import numpy as np
import pytest
import torch
from support import assert_gradients, peak_bytes
from support.moments import EXACT, FORMS, arrays_for, as_argument

import adjoint_kernels as K
from adjoint_kernels.adapters import text
from adjoint_kernels.ops.moments import rules
from adjoint_kernels.ops.windows.slopes import WindowSlopes
from adjoint_kernels.primitives import WindowReduce
from adjoint_kernels.primitives.geometry import Sliding

INDEX = np.array([0, 2, 0, 2, 2, 0, 3, 0, 2, 0, 9, 2, 0])
CALLS = {
    "series": (K.reduce_window, (6,), {"axis": 0, "padding": "causal", "min_count": 4, "ddof": 1}),
    "constant": (K.reduce_window, ((3, 2), (2, 1), "same"), {"pad_mode": "constant", "pad_value": 2}),
    "wrapped": (K.reduce_window, (K.Footprint([[1, 1], [0, 1], [1, 1], [1, 0]]), 1, "same"), {"pad_mode": "wrap"}),
    "axis": (K.reduce, (0,), {"min_count": 13}),
    "ranges": (K.reduce_ranges, (K.rolling_ranges(6, by=INDEX % 2),), {"min_count": 4}),
    "segments": (K.segment_reduce, (INDEX, 4), {"mode": "drop", "min_count": 2, "ddof": 1}),
}


def called(name, reducer, arrays, through=lambda op, *args, **options: op(*args, **options)):
    op, args, options = CALLS[name]
    args = (*args, reducer) if op is K.segment_reduce else (reducer, *args)
    return through(op, as_argument(arrays), *args, **options)


def terms_for(rng, reducer, shape=(13, 2)):
    arrays = arrays_for(reducer, lambda: rng.standard_normal(shape))
    if reducer.startswith("nan"):
        arrays[0][4, 0] = arrays[-1][7, 1] = np.nan
    return arrays


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("reducer", FORMS)
def test_both_modes_match_differences(backend, rng, name, reducer):
    arrays = terms_for(rng, reducer)
    tangents = [rng.standard_normal(x.shape) for x in arrays]
    result, pushed = called(name, reducer, arrays, lambda op, *args, **options: K.jvp(op, tangents, *args, **options))
    ahead, behind = (
        called(name, reducer, [x + step * t for x, t in zip(arrays, tangents, strict=True)]) for step in (1e-6, -1e-6)
    )
    np.testing.assert_allclose(pushed, np.where(result == result, (ahead - behind) / 2e-6, 0), 1e-5, 1e-6)
    cotangent = rng.standard_normal(result.shape)
    gradients = called(name, reducer, arrays, K.vjp)[1](np.where(result == result, cotangent, np.nan))
    np.testing.assert_allclose(sum(map(np.vdot, gradients, tangents)), np.vdot(cotangent, pushed), 1e-10)


@pytest.mark.parametrize("name", ["constant", "segments"])
@pytest.mark.parametrize("reducer", FORMS[1::2])
def test_second_derivatives(rng, name, reducer):
    tensors = [torch.tensor(x, requires_grad=True) for x in terms_for(rng, reducer)]
    assert torch.autograd.gradgradcheck(
        lambda *arrays: called(name, reducer, arrays).nan_to_num(), tensors, check_fwd_over_rev=True, fast_mode=True
    )


def test_a_variance_of_equal_terms_is_curved():
    hessian = torch.autograd.functional.hessian(lambda x: K.reduce_window(x, "var", 2)[0], torch.ones(2))
    assert hessian.tolist() == [[0.5, -0.5], [-0.5, 0.5]]


@pytest.mark.parametrize("reducer", EXACT)
def test_levels_and_scales_that_change_cost_a_gradient_no_digits(cpu, rng, reducer):
    """Far from each step, the gradient is that of the same terms about 0."""
    levels, scales = np.repeat([[0, 1e6, -3e4, 2.0**40], [1, 1, 2.0**-6, 2.0**22]], 200, 1)
    arrays = arrays_for(reducer, lambda: levels + scales * rng.standard_normal(800))
    got, want = (
        K.vjp(K.reduce_window, as_argument([x - origin for x in arrays]), reducer, 20)[1](1.0) for origin in (0, levels)
    )
    for own, other in zip(got, want, strict=True):
        own, other = (gradient.reshape(4, 200)[:, 20:-20] for gradient in (own, other))
        assert (abs(own - other).max(1) <= 1e-7 * abs(other).max(1)).all()


@pytest.mark.parametrize("reducer", ["var", "std", "skew", "kurtosis", "corr"])
def test_equal_terms_pass_no_gradient_and_an_infinity_spoils_only_its_windows(backend, rng, reducer):
    arrays = arrays_for(reducer, lambda: rng.standard_normal(20))
    arrays[0][:8], arrays[0][-1] = 0.1, np.inf
    for gradient in K.vjp(K.reduce_window, as_argument(arrays), reducer, 4)[1](1.0):
        assert not gradient[:5].any() and np.isfinite(gradient[:-4]).all() and np.isnan(gradient[-4:]).all()


def test_each_array_of_a_pair_gets_a_gradient_of_its_own_shape_and_dtype(backend, rng):
    x, y = rng.standard_normal((9, 3)), rng.standard_normal((9, 1)).astype("float32")
    got = K.vjp(K.reduce_window, (x, y), "cov", 4, axis=0)[1](1.0)
    want = K.vjp(K.reduce_window, (x, y.repeat(3, 1).astype("float64")), "cov", 4, axis=0)[1](1.0)
    assert (got[1].shape, got[1].dtype) == (y.shape, y.dtype)
    np.testing.assert_allclose(np.hstack(got), np.hstack([want[0], want[1].sum(1, keepdims=True)]), 1e-5, 1e-6)
    assert K.vjp(K.reduce_window, (np.arange(9), y[:, 0]), "corr", 4, wrt=1)[1](1.0)[0] is None


@pytest.mark.parametrize("pad_mode", [None, "reflect", "wrap", "constant"])
@pytest.mark.parametrize(("shape", "window", "strides"), [((300,), (4,), 1), ((70, 50), (3, 2), (2, 1))])
def test_blocks_give_the_whole(cpu, rng, monkeypatch, pad_mode, shape, window, strides):
    monkeypatch.setattr(rules, "_BLOCK", 16)
    x = np.asfortranarray(rng.standard_normal(shape))
    assert_gradients(rng, K.reduce_window, [x, "std", window, strides, 2], [0], pad_mode=pad_mode, pad_value=0)


def test_a_gradient_takes_little_memory_beside_itself(cpu, rng):
    x = rng.standard_normal(2_000_000)
    result, pullback = K.vjp(K.reduce_window, x, "std", 50)
    assert peak_bytes(lambda: pullback(result))[1] < 2 * x.nbytes


def test_a_stored_derivative_of_a_variance_opens():
    window = WindowReduce((Sliding(5, 3, 3),), "std", np.dtype("float32"), np.dtype("float32"))
    stored = WindowSlopes(window, True)
    assert text.from_text(text.to_text(stored, stored.operands)) == ((window, (0,), True), stored.operands)
