"""Reductions by an index in any order."""

from typing import Any

from adjoint_kernels.dropin.torch_scatter.arrays import run
from adjoint_kernels.dropin.torch_scatter.reductions import SEGMENT_REDUCERS, check_reduce, reduced
from adjoint_kernels.dropin.torch_scatter.slots import Slots
from adjoint_kernels.primitives.geometry import Array


def _reduce(
    src: Array, index: Array, out: Array | None, dim: int, size: int | None, reduce: str, with_places: bool = False
) -> Any:
    return reduced(Slots.of_index(src, index, out, dim, size), src, out, reduce, with_places, floors=True)


def scatter(
    src: Array, index: Array, dim: int = -1, out: Array | None = None, dim_size: int | None = None, reduce: str = "sum"
) -> Array:
    """Reduce the values of `src` into the slots that `index` names along `dim`, by sum, mul, mean, min or max.

    `index` gains trailing axes and broadcasts against `src`; a flat one lies along `dim`. `out` is the first term, and
    is updated. Without it there are `dim_size` slots, by default as many as the index needs.

    >>> scatter(np.array([1, 3, 2]), np.array([0, 2, 0]), reduce="max")
    array([2, 0, 3])
    """
    check_reduce(reduce, (*SEGMENT_REDUCERS, "mul"))
    return run(_reduce, src, index, out, dim, dim_size, reduce)


def scatter_sum(
    src: Array, index: Array, dim: int = -1, out: Array | None = None, dim_size: int | None = None
) -> Array:
    """`scatter` by sums, in the dtype of `src`.

    >>> scatter_sum(np.array([1, 3, 2]), np.array([0, 2, 0]))
    array([3, 0, 3])
    """
    return run(_reduce, src, index, out, dim, dim_size, "sum")


def scatter_mul(
    src: Array, index: Array, dim: int = -1, out: Array | None = None, dim_size: int | None = None
) -> Array:
    """`scatter` by products. An empty slot gives 1.

    >>> scatter_mul(np.array([4, 3, 2]), np.array([0, 2, 0]))
    array([8, 1, 3])
    """
    return run(_reduce, src, index, out, dim, dim_size, "mul")


def scatter_mean(
    src: Array, index: Array, dim: int = -1, out: Array | None = None, dim_size: int | None = None
) -> Array:
    """`scatter` by means, which round down for integers. An empty slot gives 0, and `out` is added but not counted.

    >>> scatter_mean(np.array([1, 3, 2]), np.array([0, 2, 0]))
    array([1, 0, 3])
    """
    return run(_reduce, src, index, out, dim, dim_size, "mean")


def scatter_min(
    src: Array, index: Array, dim: int = -1, out: Array | None = None, dim_size: int | None = None
) -> tuple[Array, Array]:
    """Each slot's minimum, and its place along `dim`. An empty slot gives 0, and the place `src.shape[dim]`.

    >>> scatter_min(np.array([1, 3, 2]), np.array([0, 2, 0]))
    (array([1, 0, 3]), array([0, 3, 1]))
    """
    values, places = run(_reduce, src, index, out, dim, dim_size, "min", True)
    return values, places


def scatter_max(
    src: Array, index: Array, dim: int = -1, out: Array | None = None, dim_size: int | None = None
) -> tuple[Array, Array]:
    """Each slot's maximum, and its place, as in `scatter_min`.

    >>> scatter_max(np.array([1, 3, 2]), np.array([0, 2, 0]))
    (array([2, 0, 3]), array([2, 3, 1]))
    """
    values, places = run(_reduce, src, index, out, dim, dim_size, "max", True)
    return values, places


scatter_add = scatter_sum
