"""Standard deviations of slots."""

from adjoint_kernels.dropin.torch_scatter.slots import (
    Slots,
    cast_like,
    root,
)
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
    slots, ddof = Slots.of(src, index, dim, out, dim_size), int(bool(unbiased))
    if out is None:
        return slots.reduce("std", fill_value=0, min_count=1 + ddof, ddof=ddof)
    counts = cast_like(slots.counts(), out)
    out[...] = out + slots.reduce("var", fill_value=0) * counts
    return root(out / (counts - ddof).clip(1))
