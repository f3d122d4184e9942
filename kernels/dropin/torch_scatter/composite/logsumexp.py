"""Logarithms of slots' sums of exponentials."""

import math

from adjoint_kernels.dropin.torch_scatter.arrays import can_fill, functions_of, run, stored
from adjoint_kernels.dropin.torch_scatter.reductions import check_floating
from adjoint_kernels.dropin.torch_scatter.slots import Slots
from adjoint_kernels.primitives.geometry import Array


def scatter_logsumexp(
    src: Array, index: Array, dim: int = -1, out: Array | None = None, dim_size: int | None = None, eps: float = 1e-12
) -> Array:
    """The logarithm of each slot's sum of exponentials, or 0 for an empty slot. No `eps` is needed, so it is unused.

    >>> scatter_logsumexp(np.array([0.0, 3.0, 0.0]), np.array([0, 2, 0])).round(3)
    array([0.693, 0.   , 3.   ])
    """
    return run(_logsumexp, src, index, out, dim, dim_size)


def _logsumexp(src: Array, index: Array, out: Array | None, dim: int, size: int | None) -> Array:
    slots = Slots.of_index(src, index, out, dim, size)
    check_floating("scatter_logsumexp", src)
    if out is None or can_fill(out, src):
        return slots.fold(src, "logsumexp", out)
    return stored(functions_of(out).logaddexp(out + 0, slots.reduce(src, "logsumexp", -math.inf)), out)
