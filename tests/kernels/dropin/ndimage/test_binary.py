"""Binary morphology that is repeated many times."""

import dask.array as da
import jax
import numpy as np
import pytest
import scipy.ndimage
import torch
from support import assert_same

from adjoint_kernels.dropin import ndimage


def winding_channel(side):
    mask, seed = np.zeros((2, side, side), bool)
    mask[::2] = mask[1::4, -1] = mask[3::4, 0] = seed[0, 0] = True
    return seed, mask


@pytest.mark.parametrize("name", ["binary_dilation", "binary_erosion", "binary_opening", "binary_closing"])
def test_any_number_of_iterations_matches_scipy(backend, rng, name):
    for _ in range(30):
        shape = [(60,), (13, 17), (5, 6, 7)][rng.integers(3)]
        structure = rng.random(rng.integers(1, 5, len(shape))) < 0.6
        structure[tuple(np.array(structure.shape) // 2)] = True
        x = rng.random(shape) < rng.choice([0.02, 0.98])
        options = {"iterations": int(rng.choice([-1, 2, 5, 9, 40])), "border_value": int(rng.integers(2))}
        options["mask"] = rng.random(shape) < 0.8 if rng.integers(2) else None
        want = getattr(scipy.ndimage, name)(x, structure, brute_force=True, **options)
        assert_same(getattr(ndimage, name)(x, structure, **options), want)


def test_a_flood_follows_a_long_channel_on_every_kind_of_array():
    seed, mask = winding_channel(24)

    def flooded(seed, mask):
        return ndimage.binary_dilation(seed, iterations=-1, mask=mask)

    lazy = flooded(da.from_array(seed, 8), da.from_array(mask, 12))
    assert lazy.chunks == ((8, 8, 8),) * 2 and len(lazy.dask) < 50
    for found in (lazy, flooded(torch.from_numpy(seed), mask), jax.jit(flooded)(seed, mask)):
        assert_same(np.asarray(found), mask)
    assert_same(flooded(*winding_channel(384)), winding_channel(384)[1])


def test_a_few_steps_on_dask_read_only_the_chunks_near_by(rng):
    x = rng.random((200, 9)) < 0.01
    lazy = ndimage.binary_dilation(da.from_array(x, (20, 9)), iterations=7)
    assert_same(lazy.compute(), scipy.ndimage.binary_dilation(x, iterations=7))
    assert len(lazy.dask.cull({(lazy.name, 0, 0)})) < 12


@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy])
def test_a_cycle_of_results_is_followed_only_once(kind):
    seed, leaps = np.arange(3) == 0, [1, 0, 0, 1, 0]  # the set value goes round the three places
    for extra in range(3):
        want = scipy.ndimage.binary_dilation(seed, leaps, 300 + extra)
        assert want.sum() == 1
        assert_same(np.asarray(ndimage.binary_dilation(kind(seed), leaps, 3 * 10**12 + extra)), want)
