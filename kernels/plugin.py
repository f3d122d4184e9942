"""All that a backend imports: the protocol, the primitives' contracts and their geometry."""

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.indices import check_indices, resolve_index
from adjoint_kernels.primitives import (
    PANEL,
    AxisReduce,
    BagDots,
    BagReduce,
    BagScatter,
    Correlate,
    Gather,
    Indirect,
    Matmul,
    OnBags,
    Primitive,
    Scatter,
    WindowDots,
    WindowReduce,
)
from adjoint_kernels.primitives.borders import Border
from adjoint_kernels.primitives.correlation import Weights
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
from adjoint_kernels.primitives.statistics import Statistic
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
    "BagDots",
    "BagReduce",
    "BagScatter",
    "Bags",
    "Bins",
    "Border",
    "Correlate",
    "Gather",
    "Indirect",
    "Layout",
    "Lookup",
    "Loop",
    "Matmul",
    "Mode",
    "OnBags",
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
    "Statistic",
    "Task",
    "Weights",
    "WindowAxis",
    "WindowDots",
    "WindowReduce",
    "check_indices",
    "check_interface",
    "dtypes",
    "merged_loops",
    "resolve_index",
]
