"""The reducer "rank", by each of its kernels."""

import bottleneck
import dask.array as da
import jax
import numpy as np
import pandas as pd
import pytest
import torch
from support import assert_same, threads

import adjoint_kernels as K
from adjoint_kernels.backends.cpu import CpuBackend
from adjoint_kernels.backends.cpu.window.tiled.ranks import KERNELS

NAN = np.nan


@pytest.fixture(params=[kernel.name for kernel in KERNELS])
def kernel(request, cpu):
    with K.use_backend(CpuBackend(cpu, forced=request.param)), threads(2):
        yield


def series(rng, shape, dtype="float64", gaps=0.0):
    """With many ties."""
    x = np.round(rng.normal(50, 12, shape), 1)
    x[rng.random(shape) < gaps] = NAN
    return x.astype(dtype)


def test_ties_and_nan(backend):
    x = [3.0, 1.0, 3.0, NAN, -0.0, 0.0, np.inf]
    assert_same(K.reduce_window(x, "rank", 3, padding="causal"), np.array([1, 1, 2.5, NAN, 1, 1.5, 3]))
    assert_same(K.reduce_window(x, "rank", 3, padding="causal", min_count=3), np.array([NAN, NAN, 2.5, *[NAN] * 3, 3]))


def test_the_last_term_is_the_last_that_is_not_padding(backend):
    assert_same(K.reduce_window([5, 9, 7], "rank", 3, padding=[(0, 3)]), np.array([2, 1, 1, NAN]))
    assert K.reduce_window([5, 9, 7], "rank", 3, padding=[(0, 1)], pad_mode="edge").tolist() == [2, 1.5]


@pytest.mark.parametrize(
    ("source", "dtype"), [("float16", "f4"), ("float32", "f4"), ("float64", "f8"), ("uint8", "f8"), ("bool", "f8")]
)
def test_its_dtype(backend, source, dtype):
    assert_same(K.reduce_window(np.array([1, 0, 1], source), "rank", 2), np.array([1, 2], dtype))


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_large_integers_are_compared_exactly(kernel, dtype):
    x = np.iinfo(dtype).max - np.array([1, 0, 2, 0, 0], dtype)
    assert K.reduce_window(x, "rank", 4, padding="causal").tolist() == [1, 2, 1, 3.5, 3]


@pytest.mark.parametrize("gaps", [0, 0.1])
@pytest.mark.parametrize(("shape", "axis", "window"), [((40_000,), 0, 700), ((900, 50), 0, 30), ((300, 130), 1, 9)])
def test_as_pandas(kernel, rng, shape, axis, window, gaps):
    x, least = series(rng, shape, gaps=gaps), window // 2
    wanted = pd.DataFrame(np.moveaxis(x, axis, 0)).rolling(window, least).rank().to_numpy()
    found = K.reduce_window(x, "rank", window, padding="causal", axis=axis, min_count=least)
    assert_same(np.moveaxis(found, axis, 0).reshape(wanted.shape), wanted)


def test_as_bottleneck(rng):
    x = series(rng, 500, gaps=0.1)
    ranks, counts = (K.reduce_window(x, reducer, 20, padding="causal") for reducer in ("rank", "count"))
    np.testing.assert_allclose(
        (2 * (ranks - 1) / np.maximum(counts - 1, 1) - 1)[9:], bottleneck.move_rank(x, 20, 1)[9:]
    )


@pytest.mark.parametrize(
    "options",
    [{"strides": 3}, {"window_dilation": 4}, {"base_dilation": 3}, {"strides": 2, "pad_mode": "reflect"}],
    ids=str,
)
@pytest.mark.parametrize("window", [11, K.Footprint([1, 0, 1, 1, 0, 0])], ids=["box", "footprint"])
def test_any_geometry(kernel, rng, window, options):
    x = series(rng, (3, 400), "float32", 0.1)
    found = K.reduce_window(x, "rank", window, padding=14, axis=1, **options)
    with K.use_backend("reference"):
        assert_same(found, K.reduce_window(x, "rank", window, padding=14, axis=1, **options))


def test_where_it_is_refused():
    with pytest.raises(ValueError, match="along one axis"):
        K.reduce_window(np.ones((3, 3)), "rank", (2, 2))
    with pytest.raises(ValueError, match="reducer"):
        K.segment_reduce([1.0], [0], 1, "rank")
    with pytest.raises(TypeError, match="'rank' has no gradient"):
        K.vjp(K.reduce_window, [1.0, 2.0], "rank", 2)


def test_other_kinds_of_array(rng):
    def ranked(x):
        return K.reduce_window(x, "rank", (7, 1), padding="same")

    class Weighted(torch.nn.Module):
        def forward(self, x):
            return x * ranked(x)

    x = series(rng, (40, 3), "float32")
    wanted, tensor = ranked(x), torch.tensor(x, requires_grad=True)
    assert_same(ranked(da.from_array(x, (6, 2))).compute(), wanted)
    assert_same(np.asarray(jax.jit(jax.grad(lambda x: (x * ranked(x)).sum()))(x)), wanted)
    compiled = torch.compile(Weighted(), backend="aot_eager", fullgraph=True)
    for module in (Weighted(), compiled, torch.export.export(Weighted(), (tensor,)).module()):
        assert_same(torch.autograd.grad(module(tensor).sum(), tensor)[0].numpy(), wanted)


@pytest.mark.parametrize("gaps", [0, 0.1])
def test_doubles_that_float32_cannot_tell_apart(kernel, rng, gaps):
    x = rng.standard_normal(3000) * 10.0 ** rng.choice([0, 0, 0, 0, -60, 60], 3000)
    x[:1000] = rng.standard_normal(1000)
    x[700:2000:97] = x[699:1999:97] * (1 - 1e-12)
    x[rng.random(3000) < gaps] = NAN
    want = pd.Series(x).rolling(40, 20).rank().to_numpy()
    assert_same(K.reduce_window(x, "rank", 40, padding="causal", min_count=20), want)
