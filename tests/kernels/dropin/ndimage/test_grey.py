"""Grey morphology with a `structure`, and with values beyond an integer image's range."""

import dask.array as da
import jax
import numpy as np
import pytest
import scipy.ndimage
import skimage.data
import torch
from support import assert_same

from adjoint_kernels.dropin import ndimage

NAMES = "grey_erosion grey_dilation grey_opening grey_closing morphological_gradient white_tophat black_tophat"
BALL = np.sqrt(60 - (np.mgrid[-5:6, -5:6] ** 2).sum(0))


def test_a_fractional_height_does_not_wrap_a_flat_image(backend):
    assert_same(ndimage.black_tophat(np.uint8([50, 50, 50]), structure=[0, 1.5, 0]), np.uint8([0, 0, 0]))


@pytest.mark.parametrize("name", NAMES.split())
@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint32", "int64", "uint64"])
def test_integers_take_whole_heights_and_saturate(cpu, name, dtype):
    photograph, limits = skimage.data.camera()[::8, ::8].astype(dtype), np.iinfo(dtype)
    exact = getattr(scipy.ndimage, name)(photograph.astype(float), structure=np.trunc(BALL))
    assert_same(getattr(ndimage, name)(photograph, structure=BALL), exact.clip(limits.min, limits.max).astype(dtype))


@pytest.mark.parametrize("name", NAMES.split())
def test_floats_match_scipy(backend, rng, name):
    x, structure = rng.standard_normal((9, 40)), rng.standard_normal((4, 3))
    options = {"structure": structure, "footprint": structure > -1, "origin": (-1, 1), "mode": "constant", "cval": 0.5}
    assert_same(getattr(ndimage, name)(x, **options), getattr(scipy.ndimage, name)(x, **options))


def test_a_floating_output_takes_the_heights_as_they_are():
    assert_same(ndimage.grey_dilation(np.uint8([255, 0]), structure=[1.5], output=float), np.array([256.5, 1.5]))


def test_an_infinite_height_leaves_its_tap_out():
    x = np.uint8([9, 200, 3, 4])
    for name in ("grey_erosion", "grey_opening"):
        assert_same(
            getattr(ndimage, name)(x, structure=[0, -np.inf, 0]), getattr(ndimage, name)(x, footprint=[1, 0, 1])
        )


def test_a_constant_beyond_the_range_saturates():
    x = np.uint8([5, 6, 7, 8])
    assert_same(ndimage.minimum_filter(x, 3, mode="constant", cval=-1), np.uint8([0, 5, 6, 0]))
    assert_same(ndimage.grey_erosion(x, 3, mode="constant", cval=np.inf), np.uint8([5, 5, 6, 7]))
    assert_same(ndimage.minimum_filter(x, 3, output="int8", mode="constant", cval=-1), np.int8([-1, 5, 6, -1]))


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_a_structure_on_every_kind_of_array(rng, dtype):
    def tophat(x):
        return ndimage.white_tophat(x, structure=BALL)

    x = (rng.random((20, 24)) * 255).astype(dtype)
    for found in (tophat(torch.from_numpy(x)), jax.jit(tophat)(x), tophat(da.from_array(x, 7))):
        assert_same(np.asarray(found), tophat(x))
