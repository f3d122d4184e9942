"""Footprints with heights, against plain loops, in every kind of array."""

import pickle

import dask.array as da
import jax
import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from support import LAYOUTS, assert_gradients, assert_same, assert_same_bits_at_any_thread_count

import adjoint_kernels as K

MASK = np.array([[1, 0, 1, 1], [1, 1, 1, 0], [0, 1, 1, 1]], bool)
HEIGHTS = np.arange(12, dtype="float32").reshape(3, 4) / 4 - 1
RELIEF = K.Footprint(MASK, HEIGHTS)


@pytest.mark.parametrize("reducer", ["max", "min", "nanmax", "nanmin"])
def test_each_term_gets_its_height(backend, rng, reducer):
    x = rng.standard_normal((40, 150)).astype("float32")
    x[rng.random(x.shape) < 0.02] = np.nan
    terms = (sliding_window_view(np.pad(x, 2, "reflect"), MASK.shape) + HEIGHTS)[..., MASK]
    want = getattr(np, reducer)(terms, -1)
    for layout in LAYOUTS.values():
        assert_same(K.reduce_window(layout(x), reducer, RELIEF, padding=2, pad_mode="reflect"), want)
    assert_same(K.reduce_window(x.T, reducer, RELIEF, padding=2, pad_mode="reflect", axis=(1, 0)), want.T)


def test_dtypes_promote_and_widen_as_in_correlate(backend):
    x, steps = np.uint8([250, 3, 4]), K.Footprint([1, 1], [10, -10])
    assert_same(K.reduce_window(x, "max", steps), np.array([260, 13]))
    assert_same(K.reduce_window(x, "min", steps, dtype="uint8"), np.uint8([0, 0]))
    assert_same(K.reduce_window(x, "max", steps, dtype="uint8"), np.uint8([255, 13]))
    assert_same(K.reduce_window(x, "max", K.Footprint([1], np.float32([0.5]))), np.float32([250.5, 3.5, 4.5]))
    assert_same(K.reduce_window([2**60, 1], "max", K.Footprint([1, 1], [1, 0])), np.array([2**60 + 1]))
    top = np.uint64([2**63, 1])
    assert_same(K.reduce_window(top, "max", K.Footprint([1, 1], np.uint8([1, 0]))), top[:1] + 1)


def test_padding_init_and_min_count(backend):
    steps, options = K.Footprint([1, 1], [10, -10]), {"padding": [(2, 0)]}
    assert_same(K.reduce_window([5, 7], "min", steps, **options), np.array([2**63 - 1, -5, -3]))
    assert_same(K.reduce_window([5, 7], "max", steps, init=0, **options), np.array([0, 0, 15]))
    assert_same(K.reduce_window([5.0, 7], "max", steps, min_count=2, **options), np.array([np.nan, np.nan, 15]))
    assert_same(K.reduce_window([5, 7], "max", K.Footprint([1] * 3, [0.5] * 3)), np.empty(0))


def test_the_gradient_goes_to_the_first_winner(backend, rng):
    assert_gradients(rng, K.reduce_window, [rng.standard_normal((7, 9)), "min", RELIEF], [0], padding="same")
    tie = np.asfortranarray([[0.0, 1], [2, 0]]), "max", K.Footprint(np.ones((2, 2)), [[0, 1], [0, 0]])
    assert K.vjp(K.reduce_window, *tie)[1](1.0)[0].tolist() == [[0, 1], [0, 0]]


def test_the_same_bits_at_any_thread_count(cpu, rng):
    x = rng.standard_normal((500, 300, 3))
    assert_same_bits_at_any_thread_count(lambda: K.vjp(K.reduce_window, x, "max", RELIEF, axis=(0, 1))[1](1.0)[0])


def test_other_kinds_of_array(rng):
    def dilated(x):
        return K.reduce_window(x, "max", RELIEF, padding="same", pad_mode="edge")

    class Module(torch.nn.Module):
        def forward(self, x):
            return dilated(x)

    x = rng.standard_normal((9, 8)).astype("float32")
    tensor = torch.tensor(x, requires_grad=True)
    want, pullback = K.vjp(K.reduce_window, x, "max", RELIEF, padding="same", pad_mode="edge")
    exported = torch.export.export(Module(), (tensor,)).module()(tensor)
    for found in (dilated(da.from_array(x, 4)), jax.vmap(dilated)(x[None])[0], exported.detach()):
        assert_same(np.asarray(found), want)
    for gradient in (torch.autograd.grad(exported.sum(), tensor)[0], jax.grad(lambda x: dilated(x).sum())(x)):
        assert_same(np.asarray(gradient), pullback(1.0)[0])


def test_heights_are_part_of_a_footprint_s_value():
    assert pickle.loads(pickle.dumps(RELIEF)) == RELIEF == K.Footprint(MASK, (HEIGHTS * MASK).astype(">f4"))
    assert len({RELIEF, K.Footprint(MASK), K.Footprint(MASK, HEIGHTS + 1), K.Footprint(MASK, HEIGHTS.tolist())}) == 4
    assert_same(RELIEF.heights, np.where(MASK, HEIGHTS, 0))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: K.Footprint(MASK, HEIGHTS.T), ValueError, r"heights has shape \(4, 3\)"),
        (lambda x: K.Footprint([1], [np.nan]), ValueError, "holds a NaN"),
        (lambda x: K.Footprint([1], [1j]), TypeError, "heights has dtype complex"),
        (
            lambda x: K.reduce_window(x, "argmax", RELIEF),
            ValueError,
            "only max, min, nanmax, nanmin take, not 'argmax'",
        ),
        (lambda x: K.reduce_window(x, K.Reducer(np.maximum, 0), RELIEF), ValueError, "has heights"),
        (lambda x: K.reduce_window_transpose(x[:3, :2], x.shape, RELIEF), ValueError, "has heights"),
        (lambda x: K.reduce_window(x, "max", RELIEF, dtype="int32"), TypeError, "does not cast"),
    ],
)
def test_errors_name_their_cause(call, error, words):
    with pytest.raises(error, match=words):
        call(np.ones((5, 5)))
