"""All that a backend imports: the protocol, the primitives' contracts and their geometry."""

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.indices import check_indices, resolve_index
from adjoint_kernels.primitives import (
    PANEL,
    AxisReduce,
    BagReduce,
    BagScatter,
    Gather,
    Indirect,
    Matmul,
    Primitive,
    Scatter,
    WindowReduce,
)
from adjoint_kernels.primitives.geometry import (
    Along,
    Array,
    Bags,
    Bins,
    Layout,
    Lookup,
    Mode,
    Rows,
    Shape,
    Sliding,
    Spans,
    Spec,
    WindowAxis,
)
from adjoint_kernels.primitives.loops import Loop, merged_loops
from adjoint_kernels.reducers import REDUCERS, Reduction
from adjoint_kernels.registry.protocol import API_VERSION, Backend, BackendError, Plan, Plugin, Task, check_interface

__all__ = [
    "API_VERSION",
    "PANEL",
    "REDUCERS",
    "Along",
    "Array",
    "AxisReduce",
    "Backend",
    "BackendError",
    "BagReduce",
    "BagScatter",
    "Bags",
    "Bins",
    "Gather",
    "Indirect",
    "Layout",
    "Lookup",
    "Loop",
    "Matmul",
    "Mode",
    "Plan",
    "Plugin",
    "Primitive",
    "Reduction",
    "Rows",
    "Scatter",
    "Shape",
    "Sliding",
    "Spans",
    "Spec",
    "Task",
    "WindowAxis",
    "WindowReduce",
    "check_indices",
    "check_interface",
    "dtypes",
    "merged_loops",
    "resolve_index",
]
