"""The measurements beside SciPy's, where its own tests do not reach."""

import dask.array as da
import jax
import numpy as np
import pytest
import scipy.ndimage
import torch

from adjoint_kernels.dropin import ndimage

SUMS = ("sum", "sum_labels", "mean", "variance", "standard_deviation", "center_of_mass")
EXTREMES = ("minimum", "maximum", "minimum_position", "maximum_position", "extrema")
NAMES = (*SUMS, *EXTREMES, "median")

pytestmark = pytest.mark.filterwarnings("ignore:invalid value")  # for a label that nothing has


def assert_alike(got, want, tolerance):
    assert type(got) is type(want)
    if isinstance(want, tuple | list):
        for mine, theirs in zip(got, want, strict=True):
            assert_alike(mine, theirs, tolerance)
    else:
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        np.testing.assert_allclose(got, want, tolerance)


def assert_as_scipy(name, *args, tolerance=1e-12):
    assert_alike(getattr(ndimage, name)(*args), getattr(scipy.ndimage, name)(*args), tolerance)


@pytest.mark.parametrize("dtype", ["uint16", "int64", "float32", "float64"])
@pytest.mark.parametrize("name", NAMES)
def test_every_way_to_pick_regions(backend, rng, name, dtype):
    x, labels = (rng.permutation(600) + 1).reshape(6, 10, 10).astype(dtype), rng.integers(0, 7, (6, 10, 10))
    for picked in ((), (labels,), (labels, 3), (labels[0], np.int32(2))):
        assert_as_scipy(name, x, *picked, tolerance=1e-6 if dtype == "float32" else 1e-12)
    absent = [9] * (name != "median")
    for picked in (
        (labels, [4, 1, 1, 0, *absent]),
        (labels.astype("uint8")[0], range(1, 7)),
        (labels - 3, np.array([-3, 2, *absent])),
        (labels * 10**12, [10**12, 0, *absent]),
        (labels / 2, [0.5, 3, *absent]),
        (labels > 2, [True, False]),
    ):
        if name in SUMS or picked[0].dtype.kind == "i" or picked[0].dtype == "uint8":
            assert_as_scipy(name, x, *picked)


def test_float32_is_measured_in_float64(cpu, rng):
    x, labels = (1000 + rng.random(100_000)).astype("float32"), rng.integers(0, 3, 100_000)
    for name in SUMS:
        assert_as_scipy(name, x, labels, [1, 2], tolerance=1e-11)


def test_a_nan_sorts_last_among_several_regions(backend):
    x, labels = np.array([3, np.nan, 1, 5, 4]), np.array([1, 1, 1, 2, 2])
    for name in EXTREMES:
        assert_as_scipy(name, x, labels, [1, 2])


def test_a_median_needs_values_and_no_nan(backend):
    np.testing.assert_array_equal(ndimage.median([3, np.nan, 1, 5], [1, 1, 1, 2], [1, 2, 3]), [np.nan, 5, np.nan])


def test_an_empty_region_has_no_minimum():
    with pytest.raises(ValueError, match="empty"):
        ndimage.minimum([1, 2], [0, 0])


@pytest.mark.parametrize("name", NAMES[1:])
@pytest.mark.parametrize("index", [None, [2, 1]])
def test_other_kinds_of_array(rng, name, index):
    x, labels = rng.random((6, 7), "float32"), rng.integers(0, 4, (6, 7), "int32")
    function, want = getattr(ndimage, name), jax.tree.leaves(getattr(scipy.ndimage, name)(x, labels, index))
    for got in (
        function(torch.tensor(x), labels, index),
        jax.jit(lambda x, labels: function(x, labels, index))(x, labels),
        function(da.from_array(x, 4), labels, index),
    ):
        for mine, theirs in zip(jax.tree.leaves(got), want, strict=True):
            np.testing.assert_allclose(mine, theirs, 1e-5)


def test_measurements_have_gradients(rng):
    x, labels = torch.tensor(rng.random((4, 5)), requires_grad=True), rng.integers(0, 3, (4, 5))
    assert torch.autograd.gradcheck(lambda x: ndimage.standard_deviation(x, labels, [1, 2]), x)
    assert torch.autograd.gradcheck(lambda x: ndimage.center_of_mass(x, labels), x)
