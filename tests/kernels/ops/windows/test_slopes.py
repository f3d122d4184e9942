"""The derivatives of window products and logsumexps, on values that take each of their methods."""

import tracemalloc

import jax
import numpy as np
import pytest
import torch

import adjoint_kernels as K

WINDOW = 5
VALUES = {
    "moderate": lambda x: x,
    "zeros": lambda x: np.where(abs(x) < 0.4, 0, x),
    "far apart": lambda x: x + np.linspace(-400, 400, x.size),
    "vast": lambda x: np.where(x > -0.5, -1e30, x),
    "tiny": lambda x: x * 1e-70,
}


def jacobian(x, reducer):
    rows = np.zeros((x.size - WINDOW + 1, x.size))
    for start, row in enumerate(rows):
        terms = x[start : start + WINDOW].astype("float64")
        powers = np.exp(terms - terms.max())
        others = [np.prod(np.delete(terms, place)) for place in range(WINDOW)]
        row[start : start + WINDOW] = others if reducer == "prod" else powers / powers.sum()
    return rows


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("values", VALUES)
@pytest.mark.parametrize("reducer", ["prod", "logsumexp"])
def test_against_the_jacobian(backend, rng, reducer, values, dtype):
    x = VALUES[values](rng.standard_normal(60)).astype(dtype)
    if (reducer, values, dtype) == ("prod", "vast", "float32"):
        x = np.where(x < -1e29, np.float32(-1e7), x)
    matrix, tolerance = jacobian(x, reducer), 1e-5 if dtype == "float32" else 1e-11
    cotangent, tangent = (rng.standard_normal(size).astype(dtype) for size in matrix.shape)
    (gradient,) = K.vjp(K.reduce_window, x, reducer, WINDOW)[1](cotangent)
    _, pushed = K.jvp(K.reduce_window, (tangent,), x, reducer, WINDOW)
    assert (abs(gradient - cotangent @ matrix) <= tolerance * (abs(cotangent) @ abs(matrix))).all()
    assert (abs(pushed - matrix @ tangent) <= tolerance * (abs(matrix) @ abs(tangent))).all()


def test_partial_products_do_not_overflow_in_any_kind_of_array():
    x = np.float32([1e30, 1e30, 1e-30, 1e-30])
    tensor = torch.tensor(x, requires_grad=True)
    K.reduce_window(tensor, "prod", 4).backward()
    with jax.enable_x64(False):
        in_jax = jax.grad(lambda x: K.reduce_window(x, "prod", 4)[0])(x)
    for gradient in (K.vjp(K.reduce_window, x, "prod", 4)[1](1)[0], tensor.grad, in_jax):
        np.testing.assert_allclose(gradient, [1e-30, 1e-30, 1e30, 1e30], 1e-6)


@pytest.mark.parametrize("reducer", ["prod", "logsumexp"])
def test_second_derivatives(reducer):
    x = np.array([0.5, 0.0, -1.5, 2.0, 0.0, 0.0, 1.25])

    def ours(x):
        return K.reduce_window(x, reducer, 3, padding="same", init=0.75)

    assert torch.autograd.gradgradcheck(ours, torch.tensor(x, requires_grad=True), check_fwd_over_rev=True)
    want = torch.func.hessian(ours)(torch.tensor(x))
    with jax.enable_x64(True):
        for outer in (jax.jacfwd, jax.jacrev):
            for inner in (jax.jacfwd, jax.jacrev):
                np.testing.assert_allclose(outer(inner(ours))(x), want, atol=1e-12)


@pytest.mark.parametrize(
    "reducer", ["prod", "logsumexp", K.Reducer(np.add, 0, lambda a, b, cotangent: (cotangent, cotangent))]
)
def test_memory_does_not_grow_with_the_window(rng, reducer):
    x = (1 + rng.standard_normal(2_000_000) / 100).astype("float32")
    tracemalloc.start()
    result, pullback = K.vjp(K.reduce_window, x, reducer, 1000)
    pullback(result)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 14 * x.nbytes
