"""The regions that a measurement's `labels` and `index` pick out, and reductions over each of them."""

import math
from typing import Any

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import on_host
from adjoint_kernels.arrays.kinds import NUMPY, cast, constant, dtype_of, kind_of, namespace, together
from adjoint_kernels.dropin.ndimage.arguments import image
from adjoint_kernels.dropin.originals import Unsupported
from adjoint_kernels.dtypes import BOOL, FLOAT64, INT64, DType
from adjoint_kernels.op import Call, op
from adjoint_kernels.ops.dense.axes import reduce
from adjoint_kernels.ops.indexing.segments import segment_reduce, segment_sum
from adjoint_kernels.primitives.geometry import Array
from adjoint_kernels.reducers import REDUCERS

_UINT8 = np.dtype("uint8")
_LEAST_TERMS = 4  # on average in each sum by label and index, for those sums to be worth making


class Regions:
    """All of `x`, which is one region. The subclasses pick parts of it."""

    is_single = True

    def __init__(self, x: Array) -> None:
        self.x = x

    def reduced(self, values: Array, reducer: str, in_float64: bool = False) -> Array:
        """A result for each region, from values that are shaped like `x`. A position is row-major within that."""
        if REDUCERS[reducer].compares and 0 in values.shape:
            raise ValueError("the region is empty, so it has no least or greatest value")
        return reduce(values, reducer, dtype=FLOAT64 if in_float64 else None)[()]

    def moments(self, axis: int) -> Array:
        """Each region's sum of `x` times the index along an axis."""
        return self.reduced(self.x * self._indices(axis, FLOAT64), "sum")

    def _indices(self, axis: int, dtype: DType) -> Array:
        """Along an axis, and shaped to broadcast with `x`."""
        indices = np.arange(self.x.shape[axis], dtype=dtype)
        return constant(indices.reshape(-1, *[1] * (self.x.ndim - 1 - axis)), self.x)


class Masked(Regions):
    """One region of a NumPy array. It is often small, so its values are taken out first."""

    def __init__(self, x: Array, mask: Array) -> None:
        self.x, self.mask = x, mask

    def reduced(self, values: Array, reducer: str, in_float64: bool = False) -> Array:
        found = super().reduced(values[self.mask], reducer, in_float64)
        return np.flatnonzero(self.mask)[found] if REDUCERS[reducer].result == "positions" else found


class Segments(Regions):
    """Those of the segments that `numbers` gives which are `wanted`: one, or an array of them."""

    def __init__(self, x: Array, numbers: Array, wanted: Any) -> None:
        self.x, self.numbers, self.wanted, self.is_single = x, numbers, wanted, isinstance(wanted, int)
        # A power of two, so that images with different numbers of regions share their plans.
        self.size = 1 << int(wanted if self.is_single else wanted.max(initial=0)).bit_length()

    def reduced(self, values: Array, reducer: str, in_float64: bool = False) -> Array:
        return self._picked(reduce_by_label(values, self.numbers, self.size, reducer, in_float64))

    def moments(self, axis: int) -> Array:
        """Sums by label and by index need no product of the size of `x`, so long as there are few of them."""
        sizes = self.size, self.x.shape[axis]
        if math.prod(sizes) > math.prod(self.x.shape) // _LEAST_TERMS:
            return super().moments(axis)
        indices = self._indices(axis, INT64)
        sums = segment_sum(self.x, (self.numbers, indices), sizes, mode="drop", dtype=FLOAT64)
        return self._picked((sums * indices.reshape(-1)).sum(1))

    def _picked(self, found: Array) -> Array:
        if self.is_single or self.wanted.ndim == 1:
            return found[self.wanted]
        return found[self.wanted.ravel()].reshape(self.wanted.shape)


@op
def reduce_by_label(values: Array, numbers: Array, size: int, reducer: str, in_float64: bool) -> Call:
    """A label that nothing has gives 0 for an extreme, as in SciPy, and -1 for its position."""
    is_extreme = REDUCERS[reducer].compares and REDUCERS[reducer].result == "same"
    fill = False if is_extreme else None  # which casts to any dtype
    call: Call = segment_reduce.__wrapped__(values, numbers, size, reducer, mode="drop", fill_value=fill)  # type: ignore[attr-defined]
    operation: Any = call.operation
    is_narrower = in_float64 and operation.results[0].dtype != FLOAT64
    return call._replace(operation=operation._replace(dtype=FLOAT64)) if is_narrower else call


def regions_of(input: Any, labels: Any, index: Any) -> Regions:
    x = image(input, takes_complex=True)
    if dtype_of(x).kind == "c":
        raise Unsupported
    if labels is None:
        return Regions(x)
    x, labels = together([x, image(labels, name="labels")])
    if x.shape != labels.shape:
        shape, xp = np.broadcast_shapes(x.shape, labels.shape), namespace(x)
        x, labels = xp.broadcast_to(x, shape), xp.broadcast_to(labels, shape)
    wanted = index if index is None or type(index) in (int, np.ndarray) else on_host("index", index)
    if wanted is not None and np.ndim(wanted):
        return Segments(x, *_numbered(labels, wanted))
    mask = labels > 0 if wanted is None else labels == np.asarray(wanted).item()
    return Masked(x, mask) if kind_of(x) is NUMPY else Segments(x, cast(mask, _UINT8), 1)


def _numbered(labels: Array, wanted: Array) -> tuple[Array, Array]:
    """Small integers for both, of which only those for labels that are not wanted may be out of range."""
    labels = cast(labels, _UINT8) if dtype_of(labels) == BOOL else labels
    if not dtypes.is_float(dtype_of(labels)):
        wanted = wanted if wanted.dtype.kind in "iu" else wanted.astype(INT64)
        if wanted.min(initial=0) >= 0 and wanted.max(initial=0) <= wanted.size + math.prod(labels.shape):
            return labels, wanted.astype(INT64, copy=False)
    distinct, places = np.unique(wanted, return_inverse=True)
    xp, table = namespace(labels), constant(np.append(distinct, distinct[-1:] if distinct.size else 0), labels)
    numbers = xp.searchsorted(table[:-1], labels)
    return xp.where(table[numbers] == labels, numbers, -1), places.reshape(wanted.shape)
