"""Reductions of ranges."""

from adjoint_kernels.dropin.torch_scatter.reductions import SEGMENT_REDUCERS, extreme, reduced, stored
from adjoint_kernels.dropin.torch_scatter.slots import (
    Slots,
    can_fill,
    check_out,
    functions_of,
    is_floating,
    shape_of,
    size_for,
)
from adjoint_kernels.primitives.geometry import Array


def segment_csr(src: Array, indptr: Array, out: Array | None = None, reduce: str = "sum") -> Array:
    """Reduce the ranges of `src` between neighbouring values on the last axis of `indptr`. `out` is overwritten.

    >>> segment_csr(np.array([1, 3, 2]), np.array([0, 2, 2, 3]), reduce="max")
    array([3, 0, 2])
    """
    slots = Slots.of_ranges(src, indptr)
    if can_fill(out, src) and is_floating(src) and reduce in SEGMENT_REDUCERS:
        check_out(out, (*src.shape[: slots.dim], slots.sizes[slots.dim - slots.axis], *src.shape[slots.dim + 1 :]))
        return slots.reduce("sum" if reduce == "add" else reduce, fill_value=0, out=out)
    return stored(reduced(reduce, slots, None, SEGMENT_REDUCERS), out)


def segment_sum_csr(src: Array, indptr: Array, out: Array | None = None) -> Array:
    """`segment_csr` by sums.

    >>> segment_sum_csr(np.array([1, 3, 2]), np.array([0, 2, 2, 3]))
    array([4, 0, 2])
    """
    return segment_csr(src, indptr, out, "sum")


def segment_mean_csr(src: Array, indptr: Array, out: Array | None = None) -> Array:
    """`segment_csr` by means.

    >>> segment_mean_csr(np.array([1, 3, 2]), np.array([0, 2, 2, 3]))
    array([2, 0, 2])
    """
    return segment_csr(src, indptr, out, "mean")


def segment_min_csr(src: Array, indptr: Array, out: Array | None = None) -> tuple[Array, Array]:
    """Each range's minimum, and its place, as in `scatter_min`.

    >>> segment_min_csr(np.array([1, 3, 2]), np.array([0, 2, 2, 3]))
    (array([1, 0, 2]), array([0, 3, 2]))
    """
    values, places = extreme("min", Slots.of_ranges(src, indptr), None)
    return stored(values, out), places


def segment_max_csr(src: Array, indptr: Array, out: Array | None = None) -> tuple[Array, Array]:
    """Each range's maximum, and its place, as in `scatter_min`.

    >>> segment_max_csr(np.array([1, 3, 2]), np.array([0, 2, 2, 3]))
    (array([3, 0, 2]), array([1, 3, 2]))
    """
    values, places = extreme("max", Slots.of_ranges(src, indptr), None)
    return stored(values, out), places


def gather_csr(src: Array, indptr: Array, out: Array | None = None) -> Array:
    """Each value of `src`, repeated over its range of `indptr`. `out` is overwritten within the ranges.

    >>> gather_csr(np.array([4, 0, 2]), np.array([0, 2, 2, 3]))
    array([4, 4, 2])
    """
    dim = len(shape_of("indptr", indptr)) - 1
    length = out.shape[dim] if out is not None and len(shape_of("out", out)) > dim else max(size_for(indptr) - 1, 0)
    index = Slots.owners(src, indptr, length)
    values = Slots.read(src, index, "drop")
    if out is None or 0 in values.shape:
        return stored(values, out)
    check_out(out, tuple(values.shape))
    inside = ((index >= 0) & (index < indptr.shape[-1] - 1))[(..., *[None] * (src.ndim - index.ndim))]
    return stored(functions_of(out).where(inside, values, out), out)


segment_add_csr = segment_sum_csr
