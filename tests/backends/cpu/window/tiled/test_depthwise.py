"""The correlation that reads pixels in place gives the reference's results, for any geometry and layout."""

import numpy as np
import pytest
from support import TINY_MACHINE, assert_same, assert_same_bits_at_any_thread_count

import adjoint_kernels as K
from adjoint_kernels.backends.cpu import CpuBackend

IN_PLACE, TRANSPOSED = "weighted pixels in place", "weighted pixels, with the channels moved last"


def drawn_call(rng, dtype, channels_last):
    images, height, width, channels = rng.integers([1, 2, 5, 2], [4, 9, 30, 90])
    x = rng.integers(-9, 9, (images, height, width, channels + 3)).astype(dtype)[..., 1 : channels + 1]
    x = x.transpose(0, 3, 1, 2) if channels_last else np.ascontiguousarray(x.transpose(0, 3, 1, 2))
    window, strides, dilation = rng.integers([[1], [1], [1]], [[6], [4], [3]], (3, 2)).tolist()
    weights = rng.integers(-9, 9, (1, rng.choice([1, channels, channels]), *window)).astype(dtype)
    weights.flat[0] = rng.choice([1, np.inf])  # which must not reach the windows that have padding there
    padding = [(int(rng.integers(-1, 7)), 9) for _ in window]
    return (x, weights, strides, padding), {"window_dilation": dilation, "axis": (2, 3)}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kernel", [IN_PLACE, TRANSPOSED])
def test_drawn_geometries(cpu, rng, dtype, kernel):
    taken = 0
    for _ in range(20):
        args, options = drawn_call(rng, dtype, channels_last=kernel == IN_PLACE)
        with K.use_backend(CpuBackend(cpu, TINY_MACHINE, kernel)):
            taken += K.explain(K.correlate, *args, **options).algorithm.startswith(kernel)
            found = K.correlate(*args, **options)
        with K.use_backend("reference"), np.errstate(invalid="ignore"):
            assert_same(found, K.correlate(*args, **options))
    assert taken >= 10


@pytest.mark.parametrize("stride", [1, 2])
def test_large_images_and_their_gradients(cpu, rng, stride):
    x, weights = rng.random((3, 70, 70, 80), "float32"), rng.random((1, 3, 3, 80), "float32")

    def both_ways():
        y, pullback = K.vjp(K.correlate, x, weights, stride, 1, axis=(1, 2), wrt=0)
        return np.concatenate([y.ravel(), pullback(y)[0].ravel()])

    assert IN_PLACE in K.explain(K.correlate, x, weights, stride, 1, axis=(1, 2)).algorithm
    with K.use_backend(CpuBackend(cpu, forced="weighted taps in register blocks")):
        want = both_ways()
    np.testing.assert_allclose(both_ways(), want, rtol=1e-5)
    assert_same_bits_at_any_thread_count(both_ways)
