"""Borders of windows, footprints and weighted windows, against padded copies and SciPy."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given
from hypothesis import strategies as st
from support import assert_close, assert_same, assert_same_bits_at_any_thread_count, sample
from support.filters import MODES, SCIPY_MODES, disk
from support.window_loops import geometries

import adjoint_kernels as K
from adjoint_kernels.reducers import REDUCERS, offered_by


def padded(x, padding, mode, value=0):
    filled = np.pad(x, np.maximum(padding, 0), mode, **({"constant_values": value} if mode == "constant" else {}))
    return filled[
        tuple(
            slice(max(-low, 0), max(n + min(high, 0), 0)) for n, (low, high) in zip(filled.shape, padding, strict=True)
        )
    ]


@given(geometries((1, 3)), st.sampled_from(MODES), st.sampled_from(offered_by("windows")), st.integers(0, 99))
def test_a_border_is_what_np_pad_gives(backend, geometry, mode, reducer, seed):
    if 0 in geometry.shape:
        return
    x = sample(np.random.default_rng(seed), geometry.shape, "float64", ties=True, special=seed % 2)
    options, value = geometry.options | {"base_dilation": 1}, 1 * (mode == "constant")
    arrays = (x, np.flip(x))[: REDUCERS[reducer].arrays]
    filled = tuple(padded(each, geometry.padding, mode, value) for each in arrays)
    terms, filled = (arrays, filled) if len(arrays) > 1 else (x, filled[0])
    got = K.reduce_window(terms, reducer, **options, pad_mode=mode, pad_value=value)
    want = K.reduce_window(filled, reducer, **options | {"padding": 0})
    if "arg" in reducer:
        sources = padded(np.arange(x.size).reshape(x.shape), geometry.padding, mode, -1)
        want = np.append(sources, -1)[want]
    assert_close(got, want, 100)


@given(geometries((1, 3)), st.sampled_from(MODES), st.integers(0, 99))
def test_the_transpose_is_exact(backend, geometry, mode, seed):
    if 0 in geometry.shape:
        return
    rng = np.random.default_rng(seed)
    x, mask = rng.integers(-9, 9, geometry.shape), rng.random(geometry.window) < 0.8
    window = K.Footprint(mask) if mask.any() else geometry.window
    options = geometry.options | {"window": window, "base_dilation": 1, "pad_mode": mode}
    sums = K.reduce_window(x, "sum", **options)
    seeds = rng.integers(-9, 9, sums.shape)
    assert np.vdot(sums, seeds) == np.vdot(x, K.reduce_window_transpose(seeds, x.shape, **options))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "int64"])
@pytest.mark.parametrize(("shape", "radius"), [((300, 350), 1), ((150, 210), 9), ((30, 35, 70), 2)])
def test_large_filters_match_scipy(cpu, rng, dtype, shape, radius):
    x, mask = (rng.random(shape) * 250).astype(dtype), disk(radius, len(shape))
    for mode, box in zip(MODES, (False, True, False, True, True), strict=True):
        window, options = mask.shape if box else K.Footprint(mask), {"padding": "same", "pad_mode": mode}
        theirs = {"footprint": mask | box, "mode": SCIPY_MODES[mode]}
        assert_same(K.reduce_window(x, "max", window, **options), scipy.ndimage.maximum_filter(x, **theirs))
        sums = scipy.ndimage.correlate(x.astype(float), mask | box, mode=SCIPY_MODES[mode])
        np.testing.assert_allclose(K.reduce_window(x, "mean", window, **options), sums / (mask | box).sum(), 1e-5)


def test_large_borders_give_the_positions_of_their_sources(cpu, rng):
    x = rng.integers(0, 3, (300, 400)).astype("float32")
    for mode in MODES:
        sources = padded(np.arange(x.size).reshape(x.shape), [(2, 2)] * 2, mode, -1)
        want = sources.ravel()[K.reduce_window(padded(x, [(2, 2)] * 2, mode), "argmin", (5, 5))]
        assert_same(K.reduce_window(x, "argmin", (5, 5), padding="same", pad_mode=mode), want)


def test_no_padded_copy_is_made(cpu, rng):
    x = rng.standard_normal((1500, 1500), "float32")
    out = np.empty_like(x)
    tracemalloc.start()
    for reducer in ("sum", "median", "std"):
        K.reduce_window(x, reducer, (3, 3), padding="same", pad_mode="wrap", out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4


def test_the_same_bits_at_any_thread_count(cpu, rng):
    x, weights = rng.standard_normal((3, 200, 300), "float32"), rng.standard_normal((3, 5, 5), "float32")
    options = {"padding": "same", "axis": (1, 2), "pad_mode": "reflect"}
    assert_same_bits_at_any_thread_count(lambda: K.reduce_window(x, "sum", K.Footprint(disk(4)), **options))
    assert_same_bits_at_any_thread_count(lambda: K.vjp(K.correlate, x, weights, **options)[1](x))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: K.Footprint(np.zeros((2, 2))), ValueError, "needs a tap"),
        (lambda x: K.reduce_window(x, "max", K.Footprint([1, 0, 1])), ValueError, r"mask has shape \(3,\)"),
        (
            lambda x: K.reduce_window(x, "max", (2, 2), pad_mode="mirror"),
            ValueError,
            "pad_mode must be one of.*'mirror'",
        ),
        (lambda x: K.reduce_window(x, "max", (2, 2), base_dilation=2, pad_mode="edge"), ValueError, "base_dilation"),
        (lambda x: K.reduce_window(x, "max", (2, 2), padding=1, pad_value=3), ValueError, "pad_mode='constant'"),
        (lambda x: K.reduce_window(x[:0], "max", (1, 1), padding=1, pad_mode="wrap"), ValueError, "axis 0 is empty"),
        (lambda x: K.correlate(x, np.ones(3)), ValueError, r"weights has shape \(3,\), but must have rank 2"),
        (lambda x: K.correlate(x, (np.ones(3),)), ValueError, "separable filter takes 2"),
        (lambda x: K.correlate(x, np.ones((3, 2)), axis=1), ValueError, "does not broadcast"),
        (lambda x: K.correlate(x, np.ones((0, 2))), ValueError, "needs a tap"),
        (lambda x: K.correlate(x, np.ones((2, 2)), dtype="int32"), TypeError, "does not cast"),
    ],
)
def test_errors_name_their_cause(call, error, words):
    with pytest.raises(error, match=words):
        call(np.ones((4, 5)))


@pytest.mark.parametrize("mode", MODES)
def test_a_window_far_larger_than_the_image_takes_little_memory(cpu, rng, mode):
    image, bell, options = rng.random((9, 8)), rng.random(20_001), {"padding": "same", "pad_mode": mode}
    for op, each in ((K.correlate, bell), (partial(K.reduce_window, reducer="mean"), len(bell))):
        name = "weights" if op is K.correlate else "window"
        in_turn = op(op(image, **{name: each}, axis=0, **options), **{name: each}, axis=1, **options)
        np.testing.assert_allclose(op(image, **{name: (each, each)}, **options), in_turn)
