"""Means of integers that are to be integers, where float64 could not hold their sums."""

from typing import Any

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dtypes import INT64
from adjoint_kernels.primitives.composites import Operation, Wrapper
from adjoint_kernels.primitives.geometry import Array
from adjoint_kernels.reducers import REDUCERS

_EXACT_SUMS = 2**52  # below it, float64 holds the sum, and no quotient rounds onto a tie


def exactly(reduction: Any, most_terms: int) -> Operation:
    """A primitive that has a `reducer`, a `source` and a `dtype`; or, if it would round its sums, a mended one."""
    rounds = REDUCERS[reduction.reducer].divides and dtypes.kind(reduction.dtype) in "ui"
    return IntegerMean(reduction) if rounds and most_terms << 8 * reduction.source.itemsize > _EXACT_SUMS else reduction


class IntegerMean(Wrapper[Any]):
    """The mean in float64 is near. The sum, though it wraps, then tells exactly how far off that is."""

    algorithm = "the mean, corrected by the sum"

    def run(self, *operands: Array) -> Array:
        mean, wide = self.inner, dtypes.for_sum(self.inner.source)

        def reduced(reducer: str, dtype: dtypes.DType) -> Array:
            return apply(mean._replace(reducer=reducer, dtype=dtype), *operands).astype(INT64, copy=False)

        near, counts = reduced(mean.reducer, wide), reduced("count", INT64).clip(1, None)
        excess = reduced("sum", wide) - near * counts
        below, rest = near + excess // counts, excess % counts
        nearest = (below + (2 * rest + (below & 1) > counts)).astype(wide, copy=False)
        own, wanted = np.iinfo(wide), np.iinfo(mean.dtype)
        return nearest.clip(max(own.min, wanted.min), min(own.max, wanted.max)).astype(mean.dtype, copy=False)
