"""`distance_transform`."""

import math
from typing import Any

from adjoint_kernels.arguments import PerAxis, axes_argument, dtype_argument, entries, operand, scalar
from adjoint_kernels.dtypes import FLOAT64
from adjoint_kernels.op import Call, op
from adjoint_kernels.primitives.geometry import Array
from adjoint_kernels.primitives.resampling import Distances

_WIDEST_RATIO = 1e100  # of two spacings, whose squares must both fit in float64


@op
def distance_transform(
    mask: Array, spacing: Any = 1, *, axis: PerAxis | None = None, dtype: Any = None, out: Array | None = None
) -> Call:
    """The exact Euclidean distance from each element to the nearest zero of `mask`, or inf if there is none.

    Distances are measured along `axis`, by default all axes, and elements lie `spacing` apart along each of those.
    The result is float64 unless `dtype` is another floating type. It has no gradient.

    >>> distance_transform([[0, 1, 1], [1, 1, 1]], spacing=(3, 2))
    array([[0.        , 2.        , 4.        ],
           [3.        , 3.60555128, 5.        ]])
    """
    data = operand("mask", mask)._replace(role="index")
    axes = axes_argument(axis, data.ndim)
    steps = tuple(map(_step, entries("spacing", spacing, len(axes))))
    if steps and max(steps) > _WIDEST_RATIO * min(steps):
        raise ValueError(f"spacing must not differ between axes by a factor of more than {_WIDEST_RATIO}: {steps}")
    return Call(
        Distances(data.shape, axes, steps, FLOAT64 if dtype is None else dtype_argument(dtype, "f")), (data,), out
    )


def _step(value: Any) -> float:
    step = float(scalar("spacing", value, FLOAT64).real)
    if not 0 < step < math.inf:
        raise ValueError(f"spacing must be positive and finite, not {step}")
    return step
