"""What the families' planners share."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from adjoint_kernels.plugin import Array, Layout, Plan, Spec, Task, dtypes
from adjoint_kernels.pyx import runtime

# In the order of DType in core/dtypes.hpp.
DTYPE_CODES = (
    *("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"),
    *("float16", "bfloat16", "float32", "float64"),
)


@functools.cache
def dtype_code(dtype: dtypes.DType) -> int:
    return DTYPE_CODES.index(dtype.name)


def via_dense_copy(task: Task, place: int, order: Sequence[int] | None, plan: Callable[[Task], Plan]) -> Plan:
    """Plan for an operand whose strides a kernel cannot follow, by copying it to a dense array first."""
    given = task.operands[place]
    dense = Layout.dense(Spec(given.shape, given.dtype), order)
    algorithm, run = plan(task._replace(operands=(*task.operands[:place], dense, *task.operands[place + 1 :])))

    def copy_and_run(*arrays: Array) -> None:
        copy = runtime.empty(*dense)
        np.copyto(copy, arrays[place])
        run(*arrays[:place], copy, *arrays[place + 1 :])

    return Plan(f"{algorithm}, on a dense copy", copy_and_run)
