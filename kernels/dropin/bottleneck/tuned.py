"""Ops for what Bottleneck does in one loop, and the public ops would do in several passes and a temporary."""

from typing import Any

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import axes_argument, one_axis, operand
from adjoint_kernels.arrays.kinds import NUMPY
from adjoint_kernels.dispatch.launches import backend_for
from adjoint_kernels.op import Call, op
from adjoint_kernels.ops.windows.reductions import reduce_window
from adjoint_kernels.primitives import AxisReduce, Lifted, WindowReduce
from adjoint_kernels.primitives.ages import Ages
from adjoint_kernels.primitives.geometry import Array

# Those that Bottleneck has loops of its own for. It leaves the others to NumPy.
COMPILED_DTYPES = frozenset((dtypes.FLOAT32, dtypes.FLOAT64, dtypes.INT32, dtypes.INT64))


def is_tuned(a: Array) -> bool:
    """Whether these ops take it."""
    return type(a) is np.ndarray and a.dtype in COMPILED_DTYPES and a.size > 0 and backend_for(NUMPY).device == "cpu"


@op
def ages(a: Array, reducer: str, window: int, min_count: int, axis: int) -> Call:
    data = operand("a", a)
    return Call(Ages(data.shape, one_axis(axis, data.ndim), reducer, window, min_count, data.dtype), (data,))


@op
def reduce_lifted(a: Array, lift: Any, reducer: str, axis: int | None) -> Call:
    data = operand("a", a)
    dtype = dtypes.BOOL if lift == "is_nan" else data.dtype
    return Call(
        Lifted(AxisReduce(data.shape, axes_argument(axis, data.ndim), reducer, data.dtype, dtype), lift), (data,)
    )


@op
def signed_ranks(a: Array, window: int, min_count: int, axis: int) -> Call:
    ranks, operands, _ = reduce_window.__wrapped__(a, "rank", window, 1, "causal", axis=axis, min_count=min_count)  # type: ignore[attr-defined]
    assert isinstance(ranks, WindowReduce)
    return Call(ranks._replace(reducer="signedrank"), operands)
