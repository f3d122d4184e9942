"""Reductions by an index along its last axis."""

from adjoint_kernels.dropin.torch_scatter.reductions import SEGMENT_REDUCERS, reduced, stored
from adjoint_kernels.dropin.torch_scatter.scatter import scatter_max, scatter_min
from adjoint_kernels.dropin.torch_scatter.slots import (
    Slots,
    can_fill,
    shape_of,
)
from adjoint_kernels.primitives.geometry import Array


def segment_coo(
    src: Array, index: Array, out: Array | None = None, dim_size: int | None = None, reduce: str = "sum"
) -> Array:
    """`scatter` along the last axis of `index`, by sum, mean, min or max. The index need not be sorted.

    >>> segment_coo(np.array([[1, 2], [3, 4], [5, 6]]), np.array([0, 0, 1]))
    array([[4, 6],
           [5, 6]])
    """
    return reduced(
        reduce, Slots.of(src, index, len(shape_of("index", index)) - 1, out, dim_size), out, SEGMENT_REDUCERS
    )


def segment_sum_coo(src: Array, index: Array, out: Array | None = None, dim_size: int | None = None) -> Array:
    """`segment_coo` by sums.

    >>> segment_sum_coo(np.array([1, 3, 2]), np.array([0, 0, 2]))
    array([4, 0, 2])
    """
    return segment_coo(src, index, out, dim_size, "sum")


def segment_mean_coo(src: Array, index: Array, out: Array | None = None, dim_size: int | None = None) -> Array:
    """`segment_coo` by means.

    >>> segment_mean_coo(np.array([1, 3, 2]), np.array([0, 0, 2]))
    array([2, 0, 2])
    """
    return segment_coo(src, index, out, dim_size, "mean")


def segment_min_coo(
    src: Array, index: Array, out: Array | None = None, dim_size: int | None = None
) -> tuple[Array, Array]:
    """`scatter_min` along the last axis of `index`.

    >>> segment_min_coo(np.array([1, 3, 2]), np.array([0, 0, 2]))
    (array([1, 0, 2]), array([0, 3, 2]))
    """
    return scatter_min(src, index, len(shape_of("index", index)) - 1, out, dim_size)


def segment_max_coo(
    src: Array, index: Array, out: Array | None = None, dim_size: int | None = None
) -> tuple[Array, Array]:
    """`scatter_max` along the last axis of `index`.

    >>> segment_max_coo(np.array([1, 3, 2]), np.array([0, 0, 2]))
    (array([3, 0, 2]), array([1, 3, 2]))
    """
    return scatter_max(src, index, len(shape_of("index", index)) - 1, out, dim_size)


def gather_coo(src: Array, index: Array, out: Array | None = None) -> Array:
    """The values of `src` that `index` names along its own last axis. `out` is overwritten.

    >>> gather_coo(np.array([4, 0, 2]), np.array([0, 0, 2]))
    array([4, 4, 2])
    """
    return stored(Slots.read(src, index, "raise", out if can_fill(out, src) else None), out)


segment_add_coo = segment_sum_coo
