import itertools

import jax
import numpy as np
import pytest
import torch
from support import assert_close, assert_gradients, assert_same

import adjoint_kernels as K

KINDS = list(itertools.product((0, 1, 3), ("constant", "edge", "reflect", "symmetric", "wrap")))


@pytest.mark.parametrize(("order", "mode"), KINDS)
def test_gradients_are_the_slopes(backend, rng, order, mode):
    x, points, matrix = rng.standard_normal((2, 4, 5, 3)), rng.uniform(-3, 8, (2, 9)), rng.standard_normal((2, 3))
    options = {"order": order, "axis": (1, 2), "pad_mode": mode}
    padded = {**options, "pad_value": 1.5 * (mode == "constant")}
    assert_gradients(rng, K.sample, [x, points], [0, 1], **padded)
    assert_gradients(rng, K.warp, [x, matrix, (3, 6)], [0, 1], **padded)
    assert_gradients(rng, K.resize, [x, (7, 3)], [0], **padded)
    assert_gradients(rng, K.sample_transpose, [rng.standard_normal((2, 9, 3)), points, x.shape], [0, 1], **options)


def test_the_transpose_is_the_gradient_and_takes_one_value_for_all(backend, rng):
    points, x = rng.uniform(0, 3, (3, 20)), np.zeros((4, 4, 4))
    deposited = K.sample_transpose(2.0, points, x.shape)
    assert_close(deposited, K.vjp(K.sample, x, points)[1](2.0)[0])
    assert_gradients(rng, K.sample_transpose, [np.array(2.0), points, x.shape], [0, 1])


def test_points_have_a_gradient_in_an_image_of_integers(backend):
    _, pullback = K.vjp(K.sample, np.array([0, 10, 40], "uint8"), np.array([[0.5, 1, 7]], "float32"), wrt=1)
    assert_same(pullback(1.0)[1], np.array([[10, 30, 0]], "float32"))


@pytest.mark.parametrize("order", [0, 1, 3])
def test_a_point_without_a_value_passes_no_gradient(backend, order):
    x, points = np.arange(12.0).reshape(3, 4), np.array([[np.nan, 1.5, 1.25], [1.5, np.inf, 1.75]])
    options, seed = {"order": order, "pad_mode": "wrap"}, np.array([np.nan, np.nan, 1])
    of_x, of_points = K.vjp(K.sample, x, points, **options)[1](seed)
    alone = K.vjp(K.sample, x, points[:, 2:], **options)[1](1.0)
    assert_close(of_x, alone[0])
    assert_close(of_points, np.pad(alone[1], [(0, 0), (2, 0)]))
    assert_same(K.jvp(K.sample, (x, [seed, seed]), x, points, **options)[1][:2], np.zeros(2))


def test_a_loss_of_nan_at_a_lost_point_spoils_no_gradient_in_jax():
    gradient = jax.grad(lambda points: (K.sample(np.arange(3.0, dtype="float32"), points) ** 2).sum())
    assert gradient(jax.numpy.array([[np.nan, 0.5]])).tolist() == [[0, 1]]


def test_gradients_agree_with_grid_sample(rng):
    x, points = (
        torch.tensor(a, requires_grad=True) for a in (rng.standard_normal((3, 6, 6)), rng.uniform(-2, 7, (2, 4, 5)))
    )
    for mode, theirs in (("constant", "zeros"), ("edge", "border"), ("reflect", "reflection")):
        grid = (points / 2.5 - 1).flip(0).permute(1, 2, 0)
        want = torch.nn.functional.grid_sample(x[None], grid[None], padding_mode=theirs, align_corners=True)[0]
        got = K.sample(x, points, axis=(1, 2), pad_mode=mode)
        torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), (x, points)) for y in (got, want)))
