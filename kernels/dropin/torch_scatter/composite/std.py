"""Standard deviations of slots."""

import adjoint_kernels as K
from adjoint_kernels.dropin.torch_scatter.arrays import cast_like, in_c_order, root, run
from adjoint_kernels.dropin.torch_scatter.slots import Slots
from adjoint_kernels.primitives.geometry import Array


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
    return run(_std, src, index, out, dim, dim_size, int(bool(unbiased)))


def _std(src: Array, index: Array, out: Array | None, dim: int, size: int | None, ddof: int) -> Array:
    slots = Slots.of_index(src, index, out, dim, size)
    parts, sizes, axis = slots.as_segments(src)
    spreads = K.segment_reduce(src, parts, sizes, "std" if out is None else "var", axis=axis, fill_value=0)
    if out is not None:
        counts = cast_like(slots.counts(src), out)
        out += spreads * counts
        return in_c_order(root(out / (counts - ddof).clip(1)))
    if not ddof:
        return spreads
    freedom = cast_like((slots.counts(src) - 1).clip(1), spreads)  # so a lone term gives 0, unless it is NaN
    return spreads * cast_like((1 + 1 / freedom) ** 0.5, spreads)
