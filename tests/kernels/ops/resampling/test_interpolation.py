import itertools
import tracemalloc

import numpy as np
import pytest
import scipy.ndimage
import torch
from support import FLOATS, INTEGERS, LAYOUTS, assert_close, assert_same, sample

import adjoint_kernels as K

MODES = ("constant", "edge", "reflect", "symmetric", "wrap")
KINDS = list(itertools.product((0, 1, 3), MODES))


def by_scipy(x, points, order, mode, value=0):
    """On a copy whose padding reaches far enough for a spline to settle."""
    padded = np.pad(x, 45, mode, **{"constant_values": value} if mode == "constant" else {})
    return scipy.ndimage.map_coordinates(padded, points + 45, order=order)


@pytest.mark.parametrize(("order", "mode"), KINDS)
def test_an_array_is_extended_as_numpy_pads_it(backend, rng, order, mode):
    value = 2.5 * (mode == "constant")
    for shape in ((1,), (2,), (3,), (23,), (1, 5), (6, 7)):
        x, points = rng.standard_normal(shape), np.round(rng.uniform(-9, 12, (len(shape), 5, 11)) * 8) / 8
        got = K.sample(x, points, order=order, pad_mode=mode, pad_value=value)
        np.testing.assert_allclose(got, by_scipy(x, points, order, mode, value), atol=1e-12)


@pytest.mark.parametrize("order", [0, 1, 3])
def test_a_volume_is_sampled_as_scipy_samples_it(backend, rng, order):
    x, points = rng.standard_normal((5, 6, 7)), rng.uniform(-8, 15, (3, 50))
    want = scipy.ndimage.map_coordinates(x, points, order=order, mode="grid-wrap")
    np.testing.assert_allclose(K.sample(x, points, order=order, pad_mode="wrap"), want, atol=1e-12)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_other_axes_are_batches_in_any_layout(cpu, rng, layout):
    x, points = rng.standard_normal((2, 5, 6, 3)), rng.uniform(-1, 6, (2, 4, 1, 9))
    want = np.array([[K.sample(image[..., colour], points) for colour in range(3)] for image in x])
    assert_close(K.sample(LAYOUTS[layout](x), LAYOUTS[layout](points), axis=(1, -2)), np.moveaxis(want, 1, -1))
    assert_close(K.sample(x, points[::-1], axis=(2, 1)), np.moveaxis(want, 1, -1))


def test_channels_that_are_last_in_memory_stay_there(cpu, rng):
    x = rng.standard_normal((2, 5, 6, 3)).transpose(0, 3, 1, 2)
    for result in (K.warp(x, np.eye(2, 3), axis=(2, 3)), K.resize(x, (5, 6), axis=(2, 3))):
        assert result.strides == x.strides
        assert_same(result, x)


@pytest.mark.parametrize(("order", "mode"), KINDS)
def test_warp_and_resize_sample_at_their_points(backend, rng, order, mode):
    x, matrix, options = (
        rng.standard_normal((3, 7, 8)),
        rng.normal(0, 1, (2, 3)),
        {"order": order, "pad_mode": mode, "axis": (1, 2)},
    )
    index = np.indices((4, 13))
    points = np.tensordot(matrix[:, :2], index, 1) + matrix[:, 2, None, None]
    assert_close(K.warp(x, matrix, (4, 13), **options), K.sample(x, points, **options), 10)
    old, new = np.reshape([7, 8], (2, 1, 1)), np.reshape([4, 13], (2, 1, 1))
    assert_close(K.resize(x, (4, 13), **options), K.sample(x, (index + 0.5) * old / new - 0.5, **options), 10)
    assert_close(
        K.resize(x, (4, 13), align_corners=True, **options), K.sample(x, index * (old - 1) / (new - 1), **options), 10
    )


def test_resize_takes_any_axes_and_agrees_with_pytorch(backend, rng):
    x = rng.standard_normal((5, 2, 6, 4, 3))
    for corners in (False, True):
        want = torch.nn.functional.interpolate(torch.tensor(x), (9, 1, 7), mode="trilinear", align_corners=corners)
        assert_close(K.resize(x, (7, 9, 1), axis=(4, 2, 3), align_corners=corners), want.numpy(), 10)
    assert_close(K.resize(x, (3, 2, 7, 9, 4)), K.resize(K.resize(x, (3, 4), axis=(0, 4)), (7, 9), axis=(2, 3)), 10)
    assert_same(K.resize([3.0, 5.0], 1, align_corners=True), np.array([3.0]))


def test_the_nearest_element_is_found_exactly(backend):
    for size, new in ((98, 49), (49, 98), (10, 15), (3000, 7), (6, 4), (1, 5)):
        assert_same(K.resize(np.arange(size), new, order=0), (2 * np.arange(new) + 1) * size // (2 * new))
    halves = np.array([[-0.5, 0.49999997, 0.5, 1.5, -0.50000006]], "float32")
    assert_same(K.sample([1, 2, 3], halves, order=0), np.array([1, 1, 2, 3, 0]))


@pytest.mark.parametrize("dtype", [bool, *INTEGERS, *FLOATS], ids=str)
def test_result_dtypes(backend, rng, dtype):
    x, is_float = sample(rng, (40,), dtype), dtype in FLOATS
    assert_same(K.sample(x, [np.arange(41) - 0.25], order=0, pad_value=x[7]), np.append(x, x[7]))
    assert_same(K.resize(x, 80, order=0), x.repeat(2))
    assert K.resize(x, 9).dtype == K.warp(x, [[1, 0]], order=3).dtype == (dtype if is_float else np.float64)
    assert_same(K.sample_transpose(x[:2], [[0, 0.25]], 1, order=0), K.sum(x[:2], keepdims=True))


def test_integer_results_round_to_even_and_saturate(backend):
    points = [[0.5, 1.5, 2.5, 3.25, np.nan]]
    assert_same(K.sample([0, 1, 2, 600, -900], points, dtype="uint8"), np.array([0, 2, 255, 225, 0], "uint8"))
    assert_same(
        K.resize(np.array([0, 0, 255, 255], "uint8"), 8, order=3, dtype="uint8")[[1, 6]], np.array([0, 255], "uint8")
    )
    assert_same(K.sample([4, 8], [[-1, 0.5]], pad_value=np.nan), np.array([np.nan, 6]))


@pytest.mark.parametrize("mode", MODES)
def test_a_term_of_weight_zero_is_not_read(backend, mode):
    x = np.full((5, 5), np.nan)
    x[::2, ::2] = np.arange(9).reshape(3, 3)
    x[1, 1] = np.inf
    options = {"pad_mode": mode, "pad_value": np.nan if mode == "constant" else 0}
    assert_same(K.warp(x, 2 * np.eye(2, 3), 3, **options), x[::2, ::2])
    assert_same(K.resize(x, 3, align_corners=True, **options), x[::2, ::2])
    assert_same(K.sample_transpose([np.inf], [[1.0]], 3, pad_mode=mode), np.array([0, np.inf, 0]))


@pytest.mark.parametrize(("order", "mode"), KINDS)
def test_points_that_are_not_finite(backend, order, mode):
    want = {"constant": [np.nan, 0, 0], "edge": [np.nan, 4, 1]}.get(mode, [np.nan] * 3)
    assert_close(K.sample([1.0, 2.0, 4.0], [[np.nan, np.inf, -np.inf]], order=order, pad_mode=mode), np.array(want), 4)


def test_a_spline_passes_through_its_constant_beside_a_nan(backend):
    assert_same(K.sample([1.0, np.nan, 3.0], [[-2.0, -1.0, 3.0]], order=3, pad_value=7), np.full(3, 7.0))


def test_a_huge_point_is_in_the_right_period(backend):
    x = np.arange(7.0)
    assert_same(K.sample(x, [[2.0**60, -(2.0**40) - 0.5]], pad_mode="wrap"), np.array([2**60 % 7, -(2**40) % 7 - 0.5]))


def test_empty_arrays(backend):
    assert_close(K.sample(np.zeros(0), [[0.5, 3]], order=3, pad_value=2), np.array([2.0, 2.0]))
    assert (
        K.sample(np.zeros((2, 4)), np.zeros((1, 0)), axis=1).shape == K.resize(np.ones((3, 3)), (2, 0)).shape == (2, 0)
    )
    assert_same(K.sample_transpose(np.zeros(0), np.zeros((1, 0)), 2), np.zeros(2))
    assert_same(K.sample([1.0, 3.0], [0.5]), np.array(2.0))


@pytest.mark.parametrize("order", [1, 3])
def test_no_more_memory_than_a_splines_coefficients(cpu, order):
    x = np.ones((64, 64, 64), "float32")
    for call in (lambda: K.warp(x, np.eye(3, 4), order=order), lambda: K.resize(x, (70, 90, 80), order=order)):
        tracemalloc.start()
        result, peak = call(), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < result.nbytes + (order == 3) * x.nbytes + 2**18


X = np.ones((3, 4, 5))


@pytest.mark.parametrize(
    ("error", "words", "call"),
    [
        (ValueError, "order must be 0, 1 or 3", lambda: K.resize(X, 2, order=2)),
        (ValueError, "consecutive", lambda: K.sample(X, np.ones((2, 1)), axis=(0, 2))),
        (ValueError, "all 4 of x", lambda: K.warp(X[None], np.eye(4, 5))),
        (ValueError, r"points has shape \(7, 3\)", lambda: K.sample(X, np.ones((7, 3)))),
        (ValueError, r"matrix has shape \(4, 4\)", lambda: K.warp(X, np.eye(4))),
        (ValueError, "shape has length 2", lambda: K.resize(X, (2, 2))),
        (ValueError, "shape must be at least 0", lambda: K.warp(X, np.eye(3, 4), -1)),
        (ValueError, r"values has shape \(3,\)", lambda: K.sample_transpose(np.ones(3), np.ones((1, 2)), 4)),
        (ValueError, "needs pad_mode='constant'", lambda: K.resize(X, 2, pad_value=1)),
        (ValueError, "pad_mode must be one of", lambda: K.resize(X, 2, pad_mode="nearest")),
        (ValueError, "nothing to copy", lambda: K.resize(np.ones(0), 2)),
        (ValueError, "overflows", lambda: K.resize(X, 2**40)),
        (TypeError, "x has dtype complex", lambda: K.resize(X * 1j, 2)),
        (TypeError, "points has dtype bool", lambda: K.sample([1.0], [[True]])),
        (TypeError, "does not cast", lambda: K.resize(X, 2, dtype="uint8")),
    ],
)
def test_bad_arguments_are_named(error, words, call):
    with pytest.raises(error, match=words):
        call()
