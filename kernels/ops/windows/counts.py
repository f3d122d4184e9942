"""How many terms each window has, for the gradient rules."""

import numpy as np

from adjoint_kernels.arrays.kinds import constant
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dtypes import BOOL, DType
from adjoint_kernels.primitives import WindowReduce
from adjoint_kernels.primitives.geometry import Array, Sliding
from adjoint_kernels.reducers import REDUCERS


def term_counts(window: WindowReduce, x: Array, dtype: DType) -> Array:
    """An array that broadcasts to the shape of the results."""
    counting = WindowReduce(
        window.axes, "count", window.source, dtype, footprint=window.footprint, border=window.border
    )
    if REDUCERS[window.reducer].skips_nan:
        return apply(counting, x)
    if (count := 1 if 0 in window.results[0].shape else window.constant_count) is not None:
        return constant(np.full((1,) * len(window.axes), count, dtype), x)
    axes = tuple(Sliding(1, 1) if axis.untouched else axis for axis in window.counted or window.axes)
    return apply(counting._replace(axes=axes, reducer="sum", source=BOOL), constant(np.ones((), BOOL), x))
