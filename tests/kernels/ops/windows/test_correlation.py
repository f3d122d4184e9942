"""Weighted windows, against SciPy and PyTorch."""

import dask.array as da
import jax
import numpy as np
import pytest
import scipy.ndimage
import torch
from support import LAYOUTS, assert_close, assert_gradients, assert_same
from support.filters import MODES, SCIPY_MODES

import adjoint_kernels as K


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("mode", MODES)
def test_correlations_match_scipy(backend, rng, layout, mode):
    x, rows, columns = rng.standard_normal((23, 70, 3)), rng.standard_normal(4), rng.standard_normal(7)
    options = {"padding": "same_lower", "pad_mode": mode, "pad_value": 2 * (mode == "constant")}
    want = scipy.ndimage.correlate(x, np.outer(rows, columns)[..., None], mode=SCIPY_MODES[mode], cval=2)
    for weights, axis in (
        ((rows, columns), (0, 1)),
        (np.outer(columns, rows), (1, 0)),
        (np.outer(rows, columns)[..., None], (0, 1)),
    ):
        assert_close(K.correlate(LAYOUTS[layout](x), weights, axis=axis, **options), want, 50)


@pytest.mark.parametrize("shape", [(2, 5, 30, 41), (3, 40, 7, 6), (1, 70, 12, 13)])
@pytest.mark.parametrize(("side", "stride", "dilation"), [(3, 1, 1), (3, 2, 1), (5, 3, 2), (2, 3, 1)])
@pytest.mark.parametrize("channels_last", [False, True])
def test_depthwise_convolutions_and_their_gradients_match_pytorch(
    cpu, rng, shape, side, stride, dilation, channels_last
):
    x, weights = rng.standard_normal(shape, "float32"), rng.standard_normal((1, shape[1], side, side), "float32")
    x = x.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2) if channels_last else x
    tensors = [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in (x, weights)]
    want = torch.conv2d(tensors[0], tensors[1].transpose(0, 1), None, stride, 2, dilation, shape[1])
    got, pullback = K.vjp(K.correlate, x, weights, stride, 2, window_dilation=dilation, axis=(2, 3))
    seeds = rng.standard_normal(got.shape, "float32")
    for mine, theirs in zip(
        (got, *pullback(seeds)), (want, *torch.autograd.grad(want, tensors, torch.tensor(seeds))), strict=True
    ):
        assert_close(mine, theirs.detach().numpy(), 50)


@pytest.mark.parametrize(
    "options", [{"base_dilation": 2}, {"pad_mode": "wrap"}, {"pad_mode": "constant", "pad_value": 3}]
)
def test_gradients_of_correlations(backend, rng, options):
    x, parts = rng.standard_normal((5, 2, 6)), (rng.standard_normal(3), rng.standard_normal(2))
    options = options | {"strides": (2, 1), "padding": ((3, 1), (0, 7)), "axis": (2, 0)}
    assert_gradients(rng, K.correlate, [x, np.outer(*parts)], [0, 1], **options)
    result, pullback = K.vjp(K.correlate, x, parts, **options)
    seeds = rng.standard_normal(result.shape)
    for_x, for_outer = K.vjp(K.correlate, x, np.outer(*parts), **options)[1](seeds)
    got_x, (first, second) = pullback(seeds)
    for got, want in ((got_x, for_x), (first, for_outer @ parts[1]), (second, parts[0] @ for_outer)):
        assert_close(got, want, 100)
    assert_close(K.jvp(K.correlate, (None, (parts[0], None)), x, parts, **options)[1], result, 100)
    assert K.vjp(K.correlate, x, parts, wrt=0, **options)[1](seeds)[1] is None


@pytest.mark.parametrize("options", [{"padding": 2}, {"base_dilation": 2, "padding": 1}])
@pytest.mark.parametrize("shapes", [[(3, 3, 1)], [(3, 3, 20)], [(3,), (3,)]])
def test_padding_contributes_nothing_beside_an_infinite_factor(cpu, rng, options, shapes):
    x, weights = rng.uniform(1, 2, (9, 40, 20)), [rng.uniform(1, 2, shape) for shape in shapes]
    for each in weights:
        each.flat[0] = np.inf

    def found():
        y, pullback = K.vjp(K.correlate, x, tuple(weights) if weights[1:] else weights[0], axis=(0, 1), **options)
        cotangent = np.ones_like(y)
        cotangent[0, 0] = np.inf
        return (y, *pullback(cotangent)) if len(weights) == 1 else (y,)

    with K.use_backend("reference"):
        expected = found()
    for got, wanted in zip(found(), expected, strict=True):
        assert not np.isnan(wanted).any()
        np.testing.assert_allclose(got, wanted)


def test_an_empty_result_of_a_vast_array_gives_its_weights_no_gradient(cpu):
    x, weights = np.broadcast_to(1.0, (2**40, 2)), (np.ones(2), np.ones(3))
    result, pullback = K.vjp(K.correlate, x, weights, wrt=1)
    assert result.size == 0 and not np.concatenate(pullback(result)[1]).any()


def test_dtypes_of_correlations(backend):
    x = np.uint8([250, 251, 3, 4])
    assert_same(K.correlate(x, [1, -1]), np.array([-1, 248, -1]))
    assert_same(K.correlate(x, x[2:]), np.uint64([1754, 765, 25]))
    assert_same(K.correlate(x, [2, -1], dtype="uint8"), np.uint8([249, 255, 2]))
    assert_same(K.correlate(x, np.float32([0.5, 0.5]), dtype="uint8"), np.uint8([250, 127, 4]))
    assert_same(K.correlate([2**53 + 1, 0], [1, 1]), np.array([2**53 + 1]))
    assert_same(K.correlate([1j, 2], [1j, 1], padding=[(1, 0)], pad_mode="constant", pad_value=3), np.array([4j, 1]))


@pytest.mark.parametrize("options", [{"pad_mode": "constant", "pad_value": 2}, {"pad_mode": "reflect"}, {}])
def test_separable_weights_in_other_kinds_of_array(rng, options):
    def filtered(x, rows, columns):
        return K.correlate(x, (rows, columns), padding="same", **options)

    arrays = [rng.standard_normal(shape) for shape in ((4, 5), 3, 2)]
    assert torch.autograd.gradgradcheck(filtered, [torch.tensor(each, requires_grad=True) for each in arrays])
    assert_close(filtered(da.from_array(arrays[0], 2), *arrays[1:]).compute(), filtered(*arrays), 10)
    for_x, for_weights = K.vjp(K.correlate, arrays[0], tuple(arrays[1:]), padding="same", **options)[1](1.0)
    found = jax.jit(jax.grad(lambda *each: filtered(*each).sum(), (0, 1, 2)))(*arrays)
    for got, want in zip(found, (for_x, *for_weights), strict=True):
        assert_close(np.asarray(got), want, 10)
