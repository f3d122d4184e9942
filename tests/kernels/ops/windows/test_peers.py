"""Windows against JAX and SciPy, where those are right."""

import jax
import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax
from support import assert_close, assert_same, sample
from support.window_loops import geometries

import adjoint_kernels as K


@settings(max_examples=20)  # each one is compiled
@given(geometries(ranks=(1, 3)), st.sampled_from([None, "VALID", "SAME", "SAME_LOWER"]))
def test_jax(geometry, named):
    rng = np.random.default_rng(0)
    shape = tuple(max(n, 2) for n in geometry.shape)
    x, options = sample(rng, shape), geometry._replace(padding=named or geometry.padding).options
    arguments = tuple(options.values())
    total = K.reduce_window(x, "sum", **options)
    assert_close(total, lax.reduce_window(x, 0.0, lax.add, *arguments), scale=8)
    assert_same(K.reduce_window(x, "max", **options), np.asarray(lax.reduce_window(x, -np.inf, lax.max, *arguments)))
    if total.size:
        (want,) = jax.linear_transpose(lambda v: lax.reduce_window(v, 0.0, lax.add, *arguments), x)(total)
        assert_close(K.reduce_window_transpose(total, shape, **options), want, scale=64)


@pytest.mark.parametrize(("size", "padding"), [(3, "same"), (15, "same"), (4, "same_lower"), (30, "same_lower")])
def test_scipy(backend, rng, size, padding):
    image = sample(rng, (70, 150), "uint8")
    for reducer, function in [("max", scipy.ndimage.maximum_filter), ("min", scipy.ndimage.minimum_filter)]:
        assert_same(K.reduce_window(image, reducer, (size, size), 1, padding), function(image, size, mode="nearest"))
    blurred = scipy.ndimage.uniform_filter(image.astype(float), size, mode="constant")
    np.testing.assert_allclose(K.reduce_window(image, "sum", (size, size), 1, padding), blurred * size**2)
