"""What a footprint adds to each of its terms."""

from typing import NamedTuple

import numpy as np

from adjoint_kernels.dtypes import DType
from adjoint_kernels.primitives.geometry import Array


class Heights(NamedTuple):
    """A number for each tap of a footprint, in row-major order. None is NaN.

    >>> Heights.of(np.float32([1, 2.5])).values
    array([1. , 2.5], dtype=float32)
    """

    digits: str
    """Their bytes, in hexadecimal."""
    dtype: DType

    @staticmethod
    def of(values: Array) -> "Heights":
        native = values.dtype.newbyteorder("=") if not values.dtype.isnative else values.dtype
        return Heights(values.astype(native).tobytes().hex(), native)

    @property
    def values(self) -> Array:
        return np.frombuffer(bytes.fromhex(self.digits), self.dtype)
