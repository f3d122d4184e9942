"""What a footprint's heights mean for the dtypes of a window's maximum or minimum."""

from typing import Any

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import Operand, check_cast, dtype_argument
from adjoint_kernels.dtypes import DType
from adjoint_kernels.ops.windows.footprint import Footprint
from adjoint_kernels.primitives.geometry import Shape
from adjoint_kernels.primitives.heights import Heights

_REDUCERS = ("max", "min", "nanmax", "nanmin")


def has_heights(window: Any) -> bool:
    return isinstance(window, Footprint) and window.tap_heights is not None


def check_takes_heights(window: Any, reducer: Any) -> None:
    if has_heights(window) and not (isinstance(reducer, str) and reducer.lower() in _REDUCERS):
        raise ValueError(f"the footprint has heights, which only {', '.join(_REDUCERS)} take, not {reducer!r}")


def heights_argument(window: Any, named: Shape, terms: Operand, wanted: Any) -> tuple[Heights, DType]:
    """The heights in the dtype to add them in, with their axes ascending; and the result's dtype."""
    given, order = window.heights, np.argsort(named)
    natural = dtypes.for_sum(dtypes.promote(terms.dtype, given.dtype))
    result = natural if wanted is None else dtype_argument(wanted, "uif")
    if dtypes.is_float(terms.dtype):
        check_cast("x", terms.dtype, result)
    if result == natural or dtypes.is_float(natural) or dtypes.is_float(result):
        adding = dtypes.working(dtypes.promote(natural, result))
    else:  # the sum saturates to another integer type
        adding = dtypes.FLOAT64 if dtypes.UINT64 in (terms.dtype, given.dtype) else dtypes.INT64
    return Heights.of(given.transpose(order)[window.mask.transpose(order)].astype(adding)), result
