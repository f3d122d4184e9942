"""The drop-in for scipy.ndimage, where SciPy's own tests do not reach."""

import numpy as np
import pytest
import scipy.ndimage
import torch
from support import assert_close, assert_same
from support.filters import NDIMAGE_FILTERS

from adjoint_kernels.dropin import ndimage


@pytest.mark.parametrize("name", NDIMAGE_FILTERS)
def test_the_drop_in_takes_tensors_and_keeps_their_gradients(rng, name):
    x = np.round(rng.standard_normal((9, 8)), 1)
    needs = (
        {"1d": [1.0, 2.0, 4.0], "ve": np.ones((2, 3)), "te": np.ones((2, 3))}.get(name[-2:])
        if name.startswith("co")
        else 3
    )
    args = (
        ()
        if name.startswith(("binary", "sobel", "prewitt", "laplace"))
        else (2, 3)
        if name.startswith(("rank", "perc"))
        else (needs,)
    )
    tensor = torch.tensor(x, requires_grad=True)
    got, want = getattr(ndimage, name)(tensor, *args), getattr(scipy.ndimage, name)(x, *args)
    assert_close(got.detach().numpy(), want, 10)
    assert name.startswith("binary") or torch.autograd.grad((got * got).sum(), tensor)[0].any()


def test_the_drop_in_keeps_a_flat_image_of_integers_flat():
    for value in (1, 100, 255):
        flat = np.full((30, 30), value, np.uint8)
        assert_same(ndimage.uniform_filter(ndimage.gaussian_filter(flat, 1.7), 7), flat)


def test_the_drop_in_matches_scipy_at_the_ends_of_its_dtypes():
    for name, image, options in [
        ("uniform_filter", np.full(3, 1_700_000_000_000_000), {"size": 3}),
        ("uniform_filter1d", np.array([1, 1, 1, 0, 1], bool), {"size": 3}),
        ("black_tophat", np.uint8([172, 9, 102, 157, 113]), {"size": 3, "mode": "constant", "output": "i4"}),
        ("binary_dilation", np.eye(8, dtype=bool), {"iterations": 10**9}),
    ]:
        assert_same(getattr(ndimage, name)(image, **options), getattr(scipy.ndimage, name)(image, **options))
    thirds = torch.full((3,), 1 / 3, dtype=torch.float64)
    assert ndimage.correlate1d(torch.full((3,), 7, dtype=torch.uint8), thirds).tolist() == [7, 7, 7]


def test_a_flat_image_has_a_gradient_magnitude_with_no_gradient():
    flat = torch.zeros(4, requires_grad=True)
    assert torch.autograd.grad(ndimage.gaussian_gradient_magnitude(flat, 1.0).sum(), flat)[0].tolist() == [0] * 4
