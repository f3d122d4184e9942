"""The softmax within slots."""

import adjoint_kernels as K
from adjoint_kernels.dropin.torch_scatter.arrays import run
from adjoint_kernels.dropin.torch_scatter.reductions import check_floating
from adjoint_kernels.dropin.torch_scatter.slots import Slots
from adjoint_kernels.primitives.geometry import Array


def scatter_softmax(src: Array, index: Array, dim: int = -1, dim_size: int | None = None) -> Array:
    """The softmax among the values that share a slot.

    >>> scatter_softmax(np.array([1.0, 3.0, 1.0]), np.array([0, 2, 0]))
    array([0.5, 1. , 0.5])
    """
    return run(_softmax, src, index, None, dim, dim_size, False)


def scatter_log_softmax(
    src: Array, index: Array, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Array:
    """The logarithm of `scatter_softmax`. No `eps` is needed, so it is unused.

    >>> scatter_log_softmax(np.array([1.0, 3.0, 1.0]), np.array([0, 2, 0])).round(3)
    array([-0.693,  0.   , -0.693])
    """
    return run(_softmax, src, index, None, dim, dim_size, True)


def _softmax(src: Array, index: Array, out: None, dim: int, size: int | None, log: bool) -> Array:
    parts, sizes, axis = Slots.of_index(src, index, out, dim, size).as_segments(src)
    check_floating("scatter_log_softmax" if log else "scatter_softmax", src)
    return K.segment_softmax(src, parts, sizes, axis=axis, log=log)
