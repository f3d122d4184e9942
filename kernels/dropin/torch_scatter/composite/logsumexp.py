"""Logarithms of slots' sums of exponentials."""

import math

from adjoint_kernels.dropin.torch_scatter.reductions import check_floating, stored
from adjoint_kernels.dropin.torch_scatter.slots import (
    Slots,
    functions_of,
)
from adjoint_kernels.primitives.geometry import Array


def scatter_logsumexp(
    src: Array, index: Array, dim: int = -1, out: Array | None = None, dim_size: int | None = None, eps: float = 1e-12
) -> Array:
    """The logarithm of each slot's sum of exponentials, or 0 for an empty slot. No `eps` is needed, so it is unused.

    >>> scatter_logsumexp(np.array([0.0, 3.0, 0.0]), np.array([0, 2, 0])).round(3)
    array([0.693, 0.   , 3.   ])
    """
    slots = Slots.of(src, index, dim, out, dim_size)
    check_floating("scatter_logsumexp", src)
    if out is None:
        return slots.reduce("logsumexp", fill_value=0)
    return stored(functions_of(out).logaddexp(out + 0, slots.reduce("logsumexp", fill_value=-math.inf)), out)
