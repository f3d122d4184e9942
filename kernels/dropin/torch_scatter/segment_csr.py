"""Reductions of ranges."""

from typing import Any

import numpy as np

from adjoint_kernels.dropin.torch_scatter.arrays import check_out, functions_of, run, stored
from adjoint_kernels.dropin.torch_scatter.reductions import SEGMENT_REDUCERS, check_reduce, reduced
from adjoint_kernels.dropin.torch_scatter.slots import Slots, last_axis, size_for
from adjoint_kernels.primitives.geometry import Array, on_axis, replaced


def _reduce(src: Array, indptr: Array, out: Array | None, reduce: str, with_places: bool = False) -> Any:
    slots = Slots.of_ranges(indptr, src.shape, last_axis("indptr", indptr, src))
    if out is not None:
        check_out(out, replaced(src.shape, slots.dim, slots.size))
    return reduced(slots, src, out, reduce, with_places)


def _gather(src: Array, indptr: Array, out: Array | None) -> Array:
    dim = last_axis("indptr", indptr, src)
    length = out.shape[dim] if out is not None and out.ndim > dim else max(size_for(indptr) - 1, 0)
    slots = Slots.of_ranges(indptr, shape := replaced(src.shape, dim, length), dim)
    if out is not None:
        check_out(out, shape)
    if slots.size != src.shape[dim] and 0 not in src.shape:
        raise RuntimeError(f"indptr has {slots.size} ranges, but src has {src.shape[dim]} values along axis {dim}")
    if out is None or 0 in shape:
        return slots.read(src, out)
    if slots.form == "ranges" and type(out) is np.ndarray:
        first, end = max(int(slots.places[0]), 0), int(slots.places[-1])
        part = out[on_axis(dim, slice(first, end))]
        slots._replace(places=slots.places - first if first else slots.places, length=part.shape[dim]).read(src, part)
        return out
    return stored(functions_of(out).where(slots.covered(src), slots.read(src, None), out), out)


def segment_csr(src: Array, indptr: Array, out: Array | None = None, reduce: str = "sum") -> Array:
    """Reduce the ranges of `src` between neighbouring values on the last axis of `indptr`. `out` is overwritten.

    >>> segment_csr(np.array([1, 3, 2]), np.array([0, 2, 2, 3]), reduce="max")
    array([3, 0, 2])
    """
    check_reduce(reduce, SEGMENT_REDUCERS)
    return run(_reduce, src, indptr, out, reduce)


def segment_sum_csr(src: Array, indptr: Array, out: Array | None = None) -> Array:
    """`segment_csr` by sums.

    >>> segment_sum_csr(np.array([1, 3, 2]), np.array([0, 2, 2, 3]))
    array([4, 0, 2])
    """
    return run(_reduce, src, indptr, out, "sum")


def segment_mean_csr(src: Array, indptr: Array, out: Array | None = None) -> Array:
    """`segment_csr` by means, which round towards 0 for integers.

    >>> segment_mean_csr(np.array([1, 3, 2]), np.array([0, 2, 2, 3]))
    array([2, 0, 2])
    """
    return run(_reduce, src, indptr, out, "mean")


def segment_min_csr(src: Array, indptr: Array, out: Array | None = None) -> tuple[Array, Array]:
    """Each range's minimum, and its place, as in `scatter_min`.

    >>> segment_min_csr(np.array([1, 3, 2]), np.array([0, 2, 2, 3]))
    (array([1, 0, 2]), array([0, 3, 2]))
    """
    values, places = run(_reduce, src, indptr, out, "min", True)
    return values, places


def segment_max_csr(src: Array, indptr: Array, out: Array | None = None) -> tuple[Array, Array]:
    """Each range's maximum, and its place, as in `scatter_min`.

    >>> segment_max_csr(np.array([1, 3, 2]), np.array([0, 2, 2, 3]))
    (array([3, 0, 2]), array([1, 3, 2]))
    """
    values, places = run(_reduce, src, indptr, out, "max", True)
    return values, places


def gather_csr(src: Array, indptr: Array, out: Array | None = None) -> Array:
    """Each value of `src`, repeated over its range of `indptr`. `out` is overwritten within the ranges.

    >>> gather_csr(np.array([4, 0, 2]), np.array([0, 2, 2, 3]))
    array([4, 4, 2])
    """
    return run(_gather, src, indptr, out)


segment_add_csr = segment_sum_csr
