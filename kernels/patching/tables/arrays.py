"""What tables ask of large NumPy arrays. NumPy's own ways would take as long as the calls that are taken."""

import math
from typing import Any

import numpy as np

FLOATS = frozenset(map(np.dtype, ("float32", "float64")))
_LEAST_BYTES = 2**20  # of an array that repays a plan


def in_c_order(found: Any) -> Any:
    """An op's result lies as its operand does. Anything but an array is left as it is."""
    if type(found) is not np.ndarray or found.flags.c_contiguous:
        return found
    if found.nbytes < _LEAST_BYTES:
        return found.copy()
    from adjoint_kernels.dispatch import copy_into

    copy_into(copy := np.empty(found.shape, found.dtype), found)
    return copy


def is_finite(x: Any, but_for_nan: bool = False) -> bool:
    """It may also be false if a sum of the values overflows."""
    if x.dtype.kind != "f":
        return True
    if x.nbytes >= _LEAST_BYTES:
        from adjoint_kernels.ops.dense.axes import reduce

        return math.isfinite(reduce(x, "nansum" if but_for_nan else "sum"))
    return bool(not np.isinf(x).any() if but_for_nan else np.isfinite(x).all())
