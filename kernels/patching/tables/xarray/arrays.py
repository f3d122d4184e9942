"""Which of xarray's arrays are taken, and whose conventions their results follow."""

import sys
import warnings
from typing import Any, Literal, TypeAlias

import numpy as np
import xarray
from xarray.core.options import OPTIONS
from xarray.core.utils import module_available

from adjoint_kernels.patching.tables import arrays

Array: TypeAlias = Any

_HIDES_EMPTY_VARIANCES = tuple(map(int, xarray.__version__.split(".")[:2])) >= (2026, 9)


def is_eager(x: Array) -> bool:
    return type(x) is np.ndarray and bool(x.ndim and x.size)


def is_plain(x: Array) -> bool:
    """A NumPy array, or a Dask array of them. It has some values, and its shape is known."""
    is_lazy = "dask.array" in sys.modules and type(x) is sys.modules["dask.array"].Array
    return is_eager(x) or (is_lazy and type(x._meta) is np.ndarray and x.ndim > 0 and x.size > 0)


def is_finite(x: Array) -> bool:
    """NaN aside. What an infinity gives, and with which warning, depends on the engine; but not on Dask."""
    return not is_eager(x) or arrays.is_finite(x, but_for_nan=True)


def uses(engine: Literal["numbagg", "bottleneck"], x: Array) -> bool:
    """Whether xarray would prefer this library to NumPy."""
    is_on = OPTIONS["use_numbagg"] and is_eager(x) if engine == "numbagg" else OPTIONS["use_bottleneck"]
    return bool(is_on and module_available(engine))


def has_float64_medians(x: Array) -> bool:
    """numbagg's always are, and Dask calls it whatever xarray's options say."""
    return uses("numbagg", x) if is_eager(x) else bool(module_available("numbagg"))


def shows_empty_variances(x: Array) -> bool:
    """Whether NumPy's warning of a variance of too few values would reach the program."""
    return not _HIDES_EMPTY_VARIANCES and is_eager(x) and not uses("numbagg", x)


def warn_of_empty_variance() -> None:
    warnings.warn("Degrees of freedom <= 0 for slice.", RuntimeWarning, stacklevel=1)
