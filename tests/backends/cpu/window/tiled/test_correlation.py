"""A wide separable correlation, or one along a short axis, gives what the plain kernel does at far less cost."""

import numpy as np
import pytest
from support import assert_same, assert_same_bits_at_any_thread_count, peak_bytes
from support.filters import MODES

import adjoint_kernels as K
from adjoint_kernels.backends.cpu import CpuBackend

BORDERS = [{}, {"pad_mode": "constant", "pad_value": 3}, *({"pad_mode": mode} for mode in MODES)]


def in_one_pass(isa, *args, **options):
    with K.use_backend(CpuBackend(isa, forced="weighted taps in register blocks")):
        return K.correlate(*args, **options)


@pytest.mark.parametrize("border", BORDERS)
def test_taps_that_read_the_same_input_are_folded(cpu, rng, border):
    for size, taps, padding, stride in [
        (1, 40, (19, 20), 1),
        (2, 31, (30, 0), 1),
        (3, 50, (20, 40), 2),
        (6, 99, (70, 70), 3),
    ]:
        call = rng.integers(-9, 9, (4000, size)), rng.integers(-9, 9, taps), stride, [padding]
        assert "folded" in K.explain(K.correlate, *call, axis=1, **border).algorithm
        assert_same(K.correlate(*call, axis=1, **border), in_one_pass(cpu, *call, axis=1, **border))


def test_folded_weights_of_both_signs_keep_the_nan_of_an_infinity(cpu):
    x, weights = np.ones((4000, 1)), np.r_[-1.0, np.ones(39)]
    x[7] = np.inf
    options = {"padding": "same", "axis": 1, "pad_mode": "edge"}
    assert "folded" in K.explain(K.correlate, x, weights, **options).algorithm
    assert_same(K.correlate(x, weights, **options), np.where(x == 1, 38.0, np.nan))


@pytest.mark.parametrize("border", BORDERS)
def test_a_wide_filter_takes_one_axis_and_then_the_others(cpu, rng, border):
    x, weights = rng.integers(0, 9, (20, 30, 40)), tuple(rng.integers(-3, 4, taps) for taps in (19, 25, 33))
    want = in_one_pass(cpu, x, weights, (1, 2, 1), "same", **border)
    with K.use_backend(CpuBackend(cpu, forced="a correlation along one axis, then the others")):
        assert_same(K.correlate(x, weights, (1, 2, 1), "same", **border), want)


def test_a_wide_filter_of_a_volume_goes_slab_by_slab(rng):
    x, weights = rng.random((200, 128, 128)), tuple(rng.random(taps) for taps in (41, 81, 101))
    options, out = {"padding": "same", "pad_mode": "reflect"}, np.empty_like(x)
    assert "one axis, then the others" in K.explain(K.correlate, x, weights, **options).algorithm
    assert peak_bytes(lambda: K.correlate(x, weights, out=out, **options))[1] < x.nbytes / 2
    want = x
    for axis, own in enumerate(weights):
        want = K.correlate(want, own, axis=axis, **options)
    np.testing.assert_allclose(out, want, rtol=1e-13)
    assert_same_bits_at_any_thread_count(lambda: K.correlate(x[:60], weights, **options))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
@pytest.mark.parametrize("channels", [1, 2, 4])
def test_taps_a_vector_apart_share_their_loads(cpu, rng, dtype, channels):
    x, weights = rng.integers(-9, 9, (3, 701, channels)).astype(dtype), rng.integers(-9, 9, 45).astype(dtype)
    for options in ({"padding": "same"}, {"strides": 2}, {"window_dilation": 3}):
        found = K.correlate(x, weights, axis=1, **options)
        with K.use_backend("reference"):
            assert_same(found, K.correlate(x, weights, axis=1, **options))
