"""The arithmetic that the reference kernels share."""

import numpy as np

from adjoint_kernels.plugin import Array, dtypes

# For each `combine` of the table of reducers that does not select.
UFUNCS: dict[str, np.ufunc] = {"sum": np.add, "prod": np.multiply, "logsumexp": np.logaddexp}


def widened(values: Array, dtype: dtypes.DType) -> Array:
    """A copy in the widest type of `dtype`'s kind, where rounding along the way does not matter."""
    return np.array(values, np.float64 if dtypes.is_float(dtype) else dtype)


def beats(combine: str, later: Array, earlier: Array) -> Array:
    """Whether a later term takes over from an earlier one: ties stay, and so does the first NaN."""
    if combine == "replace":
        return np.ones(np.shape(later), bool)
    better = {"max": np.greater, "min": np.less}[combine](later, earlier)
    return better | ((later != later) & (earlier == earlier))
