import numpy as np
import pytest
import scipy.ndimage
import torch
from support import FLOATS, LAYOUTS, assert_close, assert_same

import adjoint_kernels as K


@pytest.mark.parametrize("shape", [(50,), (1, 9), (33, 70), (2, 300), (150, 3), (9, 20, 35), (3, 4, 5, 6)])
@pytest.mark.parametrize("zeros", [0, 0.01, 0.4])
def test_distances_are_scipys(backend, rng, shape, zeros):
    mask = rng.random(shape) >= zeros
    mask.flat[rng.integers(mask.size)] = False
    assert_same(K.distance_transform(mask), scipy.ndimage.distance_transform_edt(mask))
    for spacing in (rng.uniform(0.2, 3, len(shape)), rng.choice([0.75, 2.5], len(shape))):
        want = scipy.ndimage.distance_transform_edt(mask, spacing)
        np.testing.assert_allclose(K.distance_transform(mask, spacing), want, 1e-15)
        np.testing.assert_allclose(K.distance_transform(mask, spacing, dtype="float32"), want, 4e-7)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_other_axes_are_batches_in_any_layout(cpu, rng, layout):
    mask = rng.integers(0, 9, (20, 3, 30))
    want = np.stack([scipy.ndimage.distance_transform_edt(mask[:, i], (3, 2)) for i in range(3)], 1)
    assert_same(K.distance_transform(LAYOUTS[layout](mask), (2, 3), axis=(-1, 0)), want)


def test_with_no_zero_everything_is_infinitely_far(backend):
    assert_same(K.distance_transform(np.ones((20, 30))), np.full((20, 30), np.inf))
    assert_same(K.distance_transform([[1, 0], [1, 1]], axis=1), np.array([[1, 0], [np.inf, np.inf]]))
    assert_same(K.distance_transform([0, 2], axis=()), np.array([0, np.inf]))
    assert_same(K.distance_transform(0), np.array(0.0))
    assert K.distance_transform(np.ones((0, 3))).shape == (0, 3)


def test_only_a_true_zero_counts(backend):
    assert_same(K.distance_transform([-0.0, 1e-300, np.nan, 0.5]), np.arange(4.0))


@pytest.mark.parametrize("spacing", [1e-200, 1e200])
def test_the_spacing_may_have_any_size(backend, spacing):
    np.testing.assert_allclose(K.distance_transform([[0, 1], [1, 1]], (3 * spacing, 4 * spacing))[1, 1], 5 * spacing)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_any_floating_dtype(backend, dtype):
    mask = np.arange(600).reshape(2, 300)
    result = K.distance_transform(mask, dtype=dtype)
    assert result.dtype == dtype
    assert_close(result, np.hypot(*np.indices(mask.shape)))


def test_far_distances_are_exact(cpu):
    mask = np.arange(3 * 9000).reshape(3, 9000)
    assert_same(K.distance_transform(mask), np.sqrt((np.indices(mask.shape) ** 2).sum(0)))


def test_it_has_no_gradient():
    with pytest.raises(TypeError, match="distance_transform has no gradient"):
        K.vjp(K.distance_transform, np.ones(3))
    with pytest.raises(TypeError, match="distance_transform has no gradient"):
        K.distance_transform(torch.ones(3, requires_grad=True)).sum().backward()


def test_spacings_may_differ_vastly(backend):
    found = K.distance_transform([[0, 1, 1], [1, 1, 1]], (1e90, 0.3))
    np.testing.assert_allclose(found, [[0, 0.3, 0.6], [1e90] * 3])


@pytest.mark.parametrize("spacing", [0, -1, np.nan, np.inf, (1, 2, 3), (1e300, 0.3)])
def test_a_bad_spacing_is_named(spacing):
    with pytest.raises(ValueError, match="spacing"):
        K.distance_transform(np.ones((2, 2)), spacing)
