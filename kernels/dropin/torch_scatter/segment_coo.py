"""Reductions by an index along its last axis."""

from typing import Any

from adjoint_kernels.dropin.torch_scatter.arrays import run
from adjoint_kernels.dropin.torch_scatter.reductions import SEGMENT_REDUCERS, check_reduce, reduced
from adjoint_kernels.dropin.torch_scatter.slots import Slots, last_axis
from adjoint_kernels.primitives.geometry import Array


def _reduce(
    src: Array, index: Array, out: Array | None, size: int | None, reduce: str, with_places: bool = False
) -> Any:
    return reduced(Slots.of_index(src, index, out, last_axis("index", index, src), size), src, out, reduce, with_places)


def _gather(src: Array, index: Array, out: Array | None) -> Array:
    return Slots.to_read(src, index).read(src, out)


def segment_coo(
    src: Array, index: Array, out: Array | None = None, dim_size: int | None = None, reduce: str = "sum"
) -> Array:
    """`scatter` along the last axis of `index`, by sum, mean, min or max. The index need not be sorted.

    >>> segment_coo(np.array([[1, 2], [3, 4], [5, 6]]), np.array([0, 0, 1]))
    array([[4, 6],
           [5, 6]])
    """
    check_reduce(reduce, SEGMENT_REDUCERS)
    return run(_reduce, src, index, out, dim_size, reduce)


def segment_sum_coo(src: Array, index: Array, out: Array | None = None, dim_size: int | None = None) -> Array:
    """`segment_coo` by sums.

    >>> segment_sum_coo(np.array([1, 3, 2]), np.array([0, 0, 2]))
    array([4, 0, 2])
    """
    return run(_reduce, src, index, out, dim_size, "sum")


def segment_mean_coo(src: Array, index: Array, out: Array | None = None, dim_size: int | None = None) -> Array:
    """`segment_coo` by means, which round towards 0 for integers.

    >>> segment_mean_coo(np.array([1, 3, 2]), np.array([0, 0, 2]))
    array([2, 0, 2])
    """
    return run(_reduce, src, index, out, dim_size, "mean")


def segment_min_coo(
    src: Array, index: Array, out: Array | None = None, dim_size: int | None = None
) -> tuple[Array, Array]:
    """`scatter_min` along the last axis of `index`.

    >>> segment_min_coo(np.array([1, 3, 2]), np.array([0, 0, 2]))
    (array([1, 0, 2]), array([0, 3, 2]))
    """
    values, places = run(_reduce, src, index, out, dim_size, "min", True)
    return values, places


def segment_max_coo(
    src: Array, index: Array, out: Array | None = None, dim_size: int | None = None
) -> tuple[Array, Array]:
    """`scatter_max` along the last axis of `index`.

    >>> segment_max_coo(np.array([1, 3, 2]), np.array([0, 0, 2]))
    (array([3, 0, 2]), array([1, 3, 2]))
    """
    values, places = run(_reduce, src, index, out, dim_size, "max", True)
    return values, places


def gather_coo(src: Array, index: Array, out: Array | None = None) -> Array:
    """The values of `src` that `index` names along its own last axis. `out` is overwritten.

    >>> gather_coo(np.array([4, 0, 2]), np.array([0, 0, 2]))
    array([4, 4, 2])
    """
    return run(_gather, src, index, out)


segment_add_coo = segment_sum_coo
