"""The helper that programs import from `torch_scatter.utils`."""

from adjoint_kernels.dropin.torch_scatter.arrays import functions_of
from adjoint_kernels.dropin.torch_scatter.slots import with_rank
from adjoint_kernels.primitives.geometry import Array


def broadcast(src: Array, other: Array, dim: int) -> Array:
    """An index, expanded to the shape of `other` as `scatter` reads it.

    >>> broadcast(np.array([0, 1]), np.ones((2, 3)), 0)
    array([[0, 0, 0],
           [1, 1, 1]])
    """
    return functions_of(src).broadcast_to(with_rank(src, other.ndim, dim + other.ndim * (dim < 0)), other.shape)
