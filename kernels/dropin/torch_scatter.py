"""The functions of torch_scatter 2.1, with no build that is tied to a version of PyTorch.

Write `from adjoint_kernels.dropin import torch_scatter`. They take NumPy and JAX arrays too, but not under TorchScript.
"""

import math

import adjoint_kernels as K
from adjoint_kernels.dropin.slots import (
    Slots,
    cast_like,
    check_out,
    floor_mean,
    functions_of,
    is_floating,
    is_whole,
    root,
    shape_of,
    size_for,
)
from adjoint_kernels.primitives.geometry import Array

_SEGMENT_REDUCERS = ("sum", "add", "mean", "min", "max")


def _stored(values: Array, out: Array | None) -> Array:
    if out is None:
        return values
    check_out(out, tuple(values.shape))
    out[...] = values
    return out


def _sum(slots: Slots, out: Array | None) -> Array:
    sums = slots.reduce("sum")
    return cast_like(sums, slots.src) if out is None else _stored(out + cast_like(sums, out), out)


def _mul(slots: Slots, out: Array | None) -> Array:
    products = slots.reduce("prod")
    return cast_like(products, slots.src) if out is None else _stored((out * True) * cast_like(products, out), out)


def _mean(slots: Slots, out: Array | None) -> Array:
    if is_whole(slots.src):
        return _stored(cast_like(floor_mean(slots.reduce("sum"), slots.counts().clip(1), out), slots.src), out)
    means = slots.reduce("mean", fill_value=0)
    return means if out is None else _stored(cast_like(out / slots.counts().clip(1) + means, out), out)


def _extreme(reducer: str, slots: Slots, out: Array | None) -> tuple[Array, Array]:
    places, nowhere = slots.places(reducer), slots.src.shape[slots.dim]
    values = K.gather_along_axis(slots.src, places, slots.dim, mode="drop")
    if out is None:
        return values, places
    loses = values <= out if reducer == "max" else values >= out
    wins, where = (places != nowhere) & ~loses & (out == out), functions_of(out).where
    return _stored(where(wins, values, out), out), where(wins, places, nowhere)


def _reduce(reduce: str, slots: Slots, out: Array | None, offered: tuple[str, ...]) -> Array:
    if reduce not in offered:
        raise ValueError(f"reduce must be one of {', '.join(map(repr, offered))}, not {reduce!r}")
    if reduce in ("min", "max"):
        return slots.reduce(reduce, fill_value=0) if out is None else _extreme(reduce, slots, out)[0]
    return {"sum": _sum, "add": _sum, "mul": _mul, "mean": _mean}[reduce](slots, out)


def _check_floating(name: str, src: Array) -> None:
    if not is_floating(src):
        raise ValueError(f"{name} needs a floating src, not one of {src.dtype}")


def scatter(
    src: Array, index: Array, dim: int = -1, out: Array | None = None, dim_size: int | None = None, reduce: str = "sum"
) -> Array:
    """Reduce the values of `src` into the slots that `index` names along `dim`, by sum, mul, mean, min or max.

    `index` gains trailing axes and broadcasts against `src`; a flat one lies along `dim`. `out` is the first term, and
    is updated. Without it there are `dim_size` slots, by default as many as the index needs.

    >>> scatter(np.array([1, 3, 2]), np.array([0, 2, 0]), reduce="max")
    array([2, 0, 3])
    """
    return _reduce(reduce, Slots.of(src, index, dim, out, dim_size), out, (*_SEGMENT_REDUCERS, "mul"))


def scatter_sum(
    src: Array, index: Array, dim: int = -1, out: Array | None = None, dim_size: int | None = None
) -> Array:
    """`scatter` by sums, in the dtype of `src`.

    >>> scatter_sum(np.array([1, 3, 2]), np.array([0, 2, 0]))
    array([3, 0, 3])
    """
    return scatter(src, index, dim, out, dim_size, "sum")


def scatter_mul(
    src: Array, index: Array, dim: int = -1, out: Array | None = None, dim_size: int | None = None
) -> Array:
    """`scatter` by products. An empty slot gives 1.

    >>> scatter_mul(np.array([4, 3, 2]), np.array([0, 2, 0]))
    array([8, 1, 3])
    """
    return scatter(src, index, dim, out, dim_size, "mul")


def scatter_mean(
    src: Array, index: Array, dim: int = -1, out: Array | None = None, dim_size: int | None = None
) -> Array:
    """`scatter` by means, which round down for integers. An empty slot gives 0, and `out` is added but not counted.

    >>> scatter_mean(np.array([1, 3, 2]), np.array([0, 2, 0]))
    array([1, 0, 3])
    """
    return scatter(src, index, dim, out, dim_size, "mean")


def scatter_min(
    src: Array, index: Array, dim: int = -1, out: Array | None = None, dim_size: int | None = None
) -> tuple[Array, Array]:
    """Each slot's minimum, and its place along `dim`. An empty slot gives 0, and the place `src.shape[dim]`.

    >>> scatter_min(np.array([1, 3, 2]), np.array([0, 2, 0]))
    (array([1, 0, 3]), array([0, 3, 1]))
    """
    return _extreme("min", Slots.of(src, index, dim, out, dim_size), out)


def scatter_max(
    src: Array, index: Array, dim: int = -1, out: Array | None = None, dim_size: int | None = None
) -> tuple[Array, Array]:
    """Each slot's maximum, and its place, as in `scatter_min`.

    >>> scatter_max(np.array([1, 3, 2]), np.array([0, 2, 0]))
    (array([2, 0, 3]), array([2, 3, 1]))
    """
    return _extreme("max", Slots.of(src, index, dim, out, dim_size), out)


def scatter_std(
    src: Array,
    index: Array,
    dim: int = -1,
    out: Array | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Array:
    """Each slot's standard deviation, or 0 for fewer than two terms. `out` is the first of the squared deviations.

    >>> scatter_std(np.array([1.0, 3.0, 5.0]), np.array([0, 2, 0]), unbiased=False)
    array([2., 0., 0.])
    """
    slots, ddof = Slots.of(src, index, dim, out, dim_size), int(bool(unbiased))
    if out is None:
        return slots.reduce("std", fill_value=0, min_count=1 + ddof, ddof=ddof)
    counts = cast_like(slots.counts(), out)
    out[...] = out + slots.reduce("var", fill_value=0) * counts
    return root(out / (counts - ddof).clip(1))


def scatter_logsumexp(
    src: Array, index: Array, dim: int = -1, out: Array | None = None, dim_size: int | None = None, eps: float = 1e-12
) -> Array:
    """The logarithm of each slot's sum of exponentials, or 0 for an empty slot. No `eps` is needed, so it is unused.

    >>> scatter_logsumexp(np.array([0.0, 3.0, 0.0]), np.array([0, 2, 0])).round(3)
    array([0.693, 0.   , 3.   ])
    """
    slots = Slots.of(src, index, dim, out, dim_size)
    _check_floating("scatter_logsumexp", src)
    if out is None:
        return slots.reduce("logsumexp", fill_value=0)
    return _stored(functions_of(out).logaddexp(out + 0, slots.reduce("logsumexp", fill_value=-math.inf)), out)


def scatter_softmax(src: Array, index: Array, dim: int = -1, dim_size: int | None = None) -> Array:
    """The softmax among the values that share a slot.

    >>> scatter_softmax(np.array([1.0, 3.0, 1.0]), np.array([0, 2, 0]))
    array([0.5, 1. , 0.5])
    """
    slots = Slots.of(src, index, dim, None, dim_size)
    _check_floating("scatter_softmax", src)
    return K.segment_softmax(src, slots.parts, slots.sizes, axis=slots.axis)


def scatter_log_softmax(
    src: Array, index: Array, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Array:
    """The logarithm of `scatter_softmax`. No `eps` is needed, so it is unused.

    >>> scatter_log_softmax(np.array([1.0, 3.0, 1.0]), np.array([0, 2, 0])).round(3)
    array([-0.693,  0.   , -0.693])
    """
    slots = Slots.of(src, index, dim, None, dim_size)
    _check_floating("scatter_log_softmax", src)
    return K.segment_softmax(src, slots.parts, slots.sizes, axis=slots.axis, log=True)


def segment_coo(
    src: Array, index: Array, out: Array | None = None, dim_size: int | None = None, reduce: str = "sum"
) -> Array:
    """`scatter` along the last axis of `index`, by sum, mean, min or max. The index need not be sorted.

    >>> segment_coo(np.array([[1, 2], [3, 4], [5, 6]]), np.array([0, 0, 1]))
    array([[4, 6],
           [5, 6]])
    """
    return _reduce(
        reduce, Slots.of(src, index, len(shape_of("index", index)) - 1, out, dim_size), out, _SEGMENT_REDUCERS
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
    return _stored(Slots.read(src, index, "raise"), out)


def segment_csr(src: Array, indptr: Array, out: Array | None = None, reduce: str = "sum") -> Array:
    """Reduce the ranges of `src` between neighbouring values on the last axis of `indptr`. `out` is overwritten.

    >>> segment_csr(np.array([1, 3, 2]), np.array([0, 2, 2, 3]), reduce="max")
    array([3, 0, 2])
    """
    return _stored(_reduce(reduce, Slots.of_ranges(src, indptr), None, _SEGMENT_REDUCERS), out)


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
    values, places = _extreme("min", Slots.of_ranges(src, indptr), None)
    return _stored(values, out), places


def segment_max_csr(src: Array, indptr: Array, out: Array | None = None) -> tuple[Array, Array]:
    """Each range's maximum, and its place, as in `scatter_min`.

    >>> segment_max_csr(np.array([1, 3, 2]), np.array([0, 2, 2, 3]))
    (array([3, 0, 2]), array([1, 3, 2]))
    """
    values, places = _extreme("max", Slots.of_ranges(src, indptr), None)
    return _stored(values, out), places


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
        return _stored(values, out)
    check_out(out, tuple(values.shape))
    inside = ((index >= 0) & (index < indptr.shape[-1] - 1))[(..., *[None] * (src.ndim - index.ndim))]
    return _stored(functions_of(out).where(inside, values, out), out)


scatter_add, segment_add_coo, segment_add_csr = scatter_sum, segment_sum_coo, segment_sum_csr
