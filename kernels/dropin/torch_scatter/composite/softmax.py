"""The softmax within slots."""

import adjoint_kernels as K
from adjoint_kernels.dropin.torch_scatter.reductions import check_floating
from adjoint_kernels.dropin.torch_scatter.slots import (
    Slots,
)
from adjoint_kernels.primitives.geometry import Array


def scatter_softmax(src: Array, index: Array, dim: int = -1, dim_size: int | None = None) -> Array:
    """The softmax among the values that share a slot.

    >>> scatter_softmax(np.array([1.0, 3.0, 1.0]), np.array([0, 2, 0]))
    array([0.5, 1. , 0.5])
    """
    slots = Slots.of(src, index, dim, None, dim_size)
    check_floating("scatter_softmax", src)
    return K.segment_softmax(src, slots.parts, slots.sizes, axis=slots.axis)


def scatter_log_softmax(
    src: Array, index: Array, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Array:
    """The logarithm of `scatter_softmax`. No `eps` is needed, so it is unused.

    >>> scatter_log_softmax(np.array([1.0, 3.0, 1.0]), np.array([0, 2, 0])).round(3)
    array([-0.693,  0.   , -0.693])
    """
    slots = Slots.of(src, index, dim, None, dim_size)
    check_floating("scatter_log_softmax", src)
    return K.segment_softmax(src, slots.parts, slots.sizes, axis=slots.axis, log=True)
