"""Interpolation and distances beside SciPy, where its own tests do not reach."""

import itertools

import dask.array as da
import jax
import numpy as np
import pytest
import scipy.ndimage
import torch
from support import assert_same, sample

from adjoint_kernels.dropin import ndimage

MODES = ("constant", "grid-constant", "nearest", "reflect", "grid-mirror", "mirror", "wrap", "grid-wrap")


def assert_as_scipy(name, *args, tolerance=0, **options):
    got, want = (getattr(module, name)(*args, **options) for module in (ndimage, scipy.ndimage))
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    np.testing.assert_allclose(got, want, 0, tolerance, err_msg=f"{name} with {options}")


@pytest.mark.filterwarnings("ignore:It is recommended")
@pytest.mark.parametrize(("order", "mode"), list(itertools.product((0, 1, 3), MODES)))
def test_every_mode_has_scipys_meaning(backend, rng, order, mode):
    """SciPy cuts a spline's ripples off after 12 elements. At order 0, even ties go its way."""
    x = rng.standard_normal((23, 18))
    for prefilter in (True, False)[: 1 + (order == 3)]:
        options = {
            "order": order,
            "mode": mode,
            "cval": -2.5,
            "prefilter": prefilter,
            "tolerance": (0, 1e-13, 0, 2e-6)[order],
        }
        assert_as_scipy("map_coordinates", x, rng.integers(-200, 200, (2, 500)) / 4, **options)
        assert_as_scipy("map_coordinates", x[0], np.arange(-80, 80, 0.25, "float32")[None], **options)
        assert_as_scipy("shift", x, (0.5, -30.5), **options)
        assert_as_scipy("shift", x, (0, 1.25), **options)
        assert_as_scipy("shift", x[:, None, :, None], (1.5, 0.5, -0.5, 0.25), **options)
        assert_as_scipy("zoom", x, (99 / 23, 0.5), **options)
        assert_as_scipy("zoom", x, 1.5, grid_mode=True, **options)
        assert_as_scipy("affine_transform", x, [1 / 3, -0.7], (0.5, 9), (40, 9), **options)
        assert_as_scipy(
            "affine_transform", x, [[0.1, 1], [-0.9, 0.3]], (-2, 7.5) if mode != "grid-wrap" else 0.25, **options
        )
        for angle in (90, -30, 45, 200):
            assert_as_scipy("rotate", np.stack([x, -x], 1), angle, (2, 0), angle != 200, **options)


@pytest.mark.parametrize("mode", MODES)
def test_spline_coefficients(backend, rng, mode):
    assert_as_scipy("spline_filter", sample(rng, (30, 1, 41)), mode=mode, tolerance=1e-13)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64", "float32"])
def test_results_are_rounded_as_scipy_rounds_them(cpu, rng, dtype):
    x = rng.integers(0, 250, (20, 21)).astype(dtype) - (dtype != "uint8") * np.array(120, dtype)
    for order, cval in itertools.product((0, 1, 3), (-1e5, 2.5)):
        assert_as_scipy("shift", x, (0.5, 0.25), order=order, cval=cval)
        assert_as_scipy("map_coordinates", x, rng.uniform(-1, 21, (2, 300)), "int8", order, cval=cval)
    assert_as_scipy("zoom", x > 50, 1.7, order=0)
    assert_as_scipy("zoom", x > 50, 1.7, order=1)


def test_large_integers_and_values_beside_a_nan_are_kept(cpu):
    assert_same(ndimage.shift([2**60 + 1, 5], 1, order=0), np.array([0, 2**60 + 1]))
    assert_same(ndimage.shift([1, np.nan, 3], 1, order=1), np.array([0, 1, np.nan]))


def test_an_output_is_filled_even_if_it_is_the_input(cpu, rng):
    x = rng.standard_normal((300, 300))
    want, strided = scipy.ndimage.shift(x, 2, order=1), np.empty((300, 600), "float32")[:, ::2]
    assert ndimage.shift(x, 2, strided, 1) is strided and ndimage.shift(x, 2, x, 1) is x
    assert_same(x, want)
    assert_same(strided, want.astype("float32"))


def test_what_does_not_run_here_goes_to_scipy(rng):
    x = rng.standard_normal((4, 3, 5, 2))
    assert_as_scipy("zoom", x[0, 0], 2, order=5)
    assert_as_scipy("map_coordinates", x, rng.random((4, 9)))
    assert_as_scipy("distance_transform_edt", x > 0, return_distances=False, return_indices=True)
    with pytest.raises(TypeError, match="takes only NumPy"):
        ndimage.zoom(torch.tensor(x), 2, order=2)


CALLS = {
    "zoom": lambda module, x: module.zoom(x, (1.5, 0.8)),
    "shift": lambda module, x: module.shift(x, (1.5, -7), order=1, mode="wrap"),
    "spline_filter": lambda module, x: module.spline_filter(x),
    "rotate": lambda module, x: module.rotate(x, 20, mode="grid-constant", cval=1),
    "map_coordinates": lambda module, x: module.map_coordinates(x, [[0.5, 3], [2.25, 9]]),
}


@pytest.mark.parametrize("name", CALLS)
def test_other_kinds_of_array_keep_their_gradients(rng, name):
    x, call = rng.standard_normal((5, 6)), CALLS[name]
    want, tensor = call(scipy.ndimage, x), torch.tensor(x, requires_grad=True)
    np.testing.assert_allclose(call(ndimage, tensor).detach(), want, atol=1e-6)
    assert torch.autograd.gradcheck(lambda x: call(ndimage, x), tensor, fast_mode=True)
    np.testing.assert_allclose(jax.jit(lambda x: call(ndimage, x))(x), want, atol=1e-5)
    if name in ("zoom", "shift", "spline_filter"):
        np.testing.assert_allclose(call(ndimage, da.from_array(x, 2)).compute(scheduler="sync"), want, atol=1e-12)


def test_a_matrix_and_an_offset_have_gradients(rng):
    x, given = (
        rng.standard_normal((5, 6)),
        (torch.tensor(rng.random(shape), requires_grad=True) for shape in ((2, 2), 2)),
    )
    assert torch.autograd.gradcheck(lambda *given: ndimage.affine_transform(x, *given, mode="mirror"), tuple(given))


def test_distances(backend, rng):
    for mask in (rng.integers(0, 9, (7, 8, 9)), np.ones((3, 4, 5))):
        assert_as_scipy("distance_transform_edt", mask)
        assert_as_scipy("distance_transform_edt", mask, (0.3, 2, 1), tolerance=1e-14)
        np.testing.assert_allclose(
            ndimage.distance_transform_edt(torch.tensor(mask)), scipy.ndimage.distance_transform_edt(mask)
        )
    assert_as_scipy("distance_transform_edt", 3)


@pytest.mark.parametrize(
    ("error", "name", "args", "options"),
    [
        (RuntimeError, "zoom", (2,), {"order": 6}),
        (RuntimeError, "zoom", ((2, 2, 2),), {}),
        (ValueError, "zoom", (-1,), {}),
        (RuntimeError, "zoom", (2,), {"output": np.ones((3, 3))}),
        (RuntimeError, "shift", (1,), {"mode": "edge"}),
        (RuntimeError, "spline_filter", (1,), {}),
        (RuntimeError, "map_coordinates", ([1, 1],), {}),
        (TypeError, "map_coordinates", ([[1j], [1]],), {}),
        (RuntimeError, "affine_transform", (np.eye(3, 2),), {}),
        (ValueError, "affine_transform", (np.ones((3, 3)),), {}),
        (ValueError, "rotate", (10, (0, 2)), {}),
        (RuntimeError, "distance_transform_edt", (), {"distances": np.ones((3, 3), "float32")}),
    ],
)
def test_errors_are_of_scipys_types(error, name, args, options):
    for module in (ndimage, scipy.ndimage):
        with pytest.raises(error):
            getattr(module, name)(np.eye(3), *args, **options)


def test_whole_turns_of_a_vast_angle_change_nothing(rng):
    x = rng.random((5, 7))
    np.testing.assert_array_equal(ndimage.rotate(x, 1e18), ndimage.rotate(x, 10**18 % 360))


def test_distances_in_a_mask_with_no_zero_and_over_32_axes():
    assert_as_scipy("distance_transform_edt", np.ones((2, *[1] * 31, 3)), tolerance=1e-12)
