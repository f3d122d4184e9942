"""An array given as `output` is filled with no temporary of its size."""

import numpy as np
import pytest
import torch
from support import assert_same, peak_bytes

from adjoint_kernels.dropin import ndimage

CALLS = [
    ("gaussian_filter", {"sigma": 2}),
    ("gaussian_filter", {"sigma": (20, 3), "order": (0, 1)}),
    ("gaussian_laplace", {"sigma": 1}),
    ("gaussian_gradient_magnitude", {"sigma": 1}),
    ("uniform_filter", {"size": (30, 4), "origin": (-9, 1)}),
    ("convolve", {"weights": np.arange(12).reshape(4, 3), "origin": (1, -1)}),
    ("laplace", {}),
    ("sobel", {}),
    ("median_filter", {"size": (4, 3), "origin": (-2, 0)}),
    ("maximum_filter1d", {"size": 9, "axis": 0}),
    ("white_tophat", {"size": 6}),
    ("grey_closing", {"structure": np.arange(12).reshape(4, 3)}),
    ("binary_opening", {"iterations": 2}),
]


def whole_numbers(rng, shape, dtype):
    return rng.integers(0, 9, shape).astype(dtype)


@pytest.mark.parametrize(("name", "options"), CALLS)
def test_slabs_give_what_the_whole_array_does(rng, name, options):
    for mode, dtype, order in [("wrap", "float32", "C"), ("mirror", "uint8", "F"), ("constant", ">f8", "C")]:
        x = np.asarray(whole_numbers(rng, (401, 390), dtype), order=order)
        own = options if name.startswith("binary") else {**options, "mode": mode, "cval": 3}
        want = getattr(ndimage, name)(x, **own)
        for output in (np.empty_like(want), np.empty((401, 780), want.dtype)[:, ::2]):
            assert getattr(ndimage, name)(x, output=output, **own) is output
            np.testing.assert_allclose(output, want, rtol=1e-13, atol=1e-13)


@pytest.mark.parametrize(("name", "options"), CALLS)
@pytest.mark.parametrize("dtype", ["float32", "uint16"])
def test_no_temporary_has_the_size_of_the_array(rng, tmp_path, name, options, dtype):
    x, output = (np.memmap(tmp_path / file, dtype, "w+", shape=(4000, 2000)) for file in "xy")
    x[::7, ::5] = 3
    assert peak_bytes(lambda: getattr(ndimage, name)(x, output=output, **options))[1] < x.nbytes / 2


def test_an_output_may_be_the_input_or_a_tensor(rng):
    x = whole_numbers(rng, (300, 300), "float32")
    want, tensor = ndimage.grey_opening(x, 5), torch.empty(300, 300)
    assert_same(ndimage.grey_opening(torch.from_numpy(x), 5, output=tensor).numpy(), want)
    assert_same(ndimage.grey_opening(x, 5, output=x), want)


def test_a_mask_is_cut_into_the_same_slabs(rng):
    x, mask = rng.random((2, 300, 300)) < [[[0.05]], [[0.8]]]
    want = ndimage.binary_dilation(x, iterations=9, mask=mask)
    assert_same(ndimage.binary_dilation(x, iterations=9, mask=mask, output=np.empty_like(x)), want)
