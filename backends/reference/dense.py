"""Matrix products."""

import math

import numpy as np

from adjoint_kernels.backends.reference.reducers import widened
from adjoint_kernels.plugin import PANEL, Array, Matmul


def slicing(product: Matmul) -> str:
    return f"plain NumPy, {max(-(-product.k // product.k_slice), 1)} slices of {product.k_slice} along k"


def matmul(product: Matmul, x: Array, weights: Array, bias: Array = 0.0) -> Array:
    if product.packed:
        weights = weights.transpose(0, 2, 1).reshape(len(weights) * PANEL, product.k)[: product.n]
    x, weights = np.ascontiguousarray(x, np.float64), np.ascontiguousarray(weights, np.float64)
    x = x.reshape(math.prod(product.rows), 1, product.k)
    total = np.zeros((len(x), product.n)) + widened(bias, product.dtype)
    for start in range(0, product.k, product.k_slice):
        piece = slice(start, start + product.k_slice)
        total += np.vecdot(x[..., piece], weights[:, piece])  # one dot each, so no row depends on its batch
    return np.clip(total, *product.clamp).reshape(*product.rows, product.n)
