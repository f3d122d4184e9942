"""The package's public names. Importing this also registers every gradient rule."""

from adjoint_kernels.ops.bags import rules as _bag_rules  # noqa: F401  (importing a rule registers it)
from adjoint_kernels.ops.bags.embedding import embedding_bag, embedding_bag_backward
from adjoint_kernels.ops.dense.axes import expand_dims, mean, reduce, sum
from adjoint_kernels.ops.dense.layer import fully_connected
from adjoint_kernels.ops.graphs import rules as _graph_rules  # noqa: F401
from adjoint_kernels.ops.graphs.messages import aggregate, edge_dot
from adjoint_kernels.ops.graphs.softmax import segment_softmax
from adjoint_kernels.ops.indexing import rules as _index_rules  # noqa: F401
from adjoint_kernels.ops.indexing.packed import PackedIndex
from adjoint_kernels.ops.indexing.packing import pack_index
from adjoint_kernels.ops.indexing.scatters import (
    gather,
    gather_along_axis,
    scatter_add,
    scatter_along_axis,
    scatter_reduce,
)
from adjoint_kernels.ops.indexing.segments import segment_reduce, segment_sum
from adjoint_kernels.ops.notation import define
from adjoint_kernels.ops.packing import PackedWeights, pack_weights
from adjoint_kernels.ops.ranges import rules as _range_rules  # noqa: F401
from adjoint_kernels.ops.ranges.bounds import Ranges
from adjoint_kernels.ops.ranges.reductions import reduce_ranges
from adjoint_kernels.ops.ranges.rolling import rolling_ranges
from adjoint_kernels.ops.reducer import Reducer
from adjoint_kernels.ops.resampling.distances import distance_transform
from adjoint_kernels.ops.resampling.interpolation import resize, sample, sample_transpose, warp
from adjoint_kernels.ops.scans.cumulative import scan
from adjoint_kernels.ops.scans.exponential import exponential_mean
from adjoint_kernels.ops.scans.recurrences import recurrence
from adjoint_kernels.ops.statistics import Quantile
from adjoint_kernels.ops.windows import rules as _window_rules  # noqa: F401
from adjoint_kernels.ops.windows.correlation import correlate
from adjoint_kernels.ops.windows.footprint import Footprint
from adjoint_kernels.ops.windows.pooling import (
    adaptive_avg_pool,
    adaptive_max_pool,
    adaptive_max_pool_with_indices,
    avg_pool,
    max_pool,
    max_pool_backward,
    max_pool_with_indices,
    max_unpool,
)
from adjoint_kernels.ops.windows.reductions import reduce_window, reduce_window_transpose
from adjoint_kernels.patching import patch
from adjoint_kernels.registry import available_backends, use_backend
from adjoint_kernels.registry.protocol import BackendError
from adjoint_kernels.threads import get_num_threads, set_num_threads
from adjoint_kernels.transforms.differentiation import jvp, vjp
from adjoint_kernels.transforms.explanation import explain

__all__ = [
    "BackendError",
    "Footprint",
    "PackedIndex",
    "PackedWeights",
    "Quantile",
    "Ranges",
    "Reducer",
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "adaptive_max_pool_with_indices",
    "aggregate",
    "available_backends",
    "avg_pool",
    "correlate",
    "define",
    "distance_transform",
    "edge_dot",
    "embedding_bag",
    "embedding_bag_backward",
    "expand_dims",
    "explain",
    "exponential_mean",
    "fully_connected",
    "gather",
    "gather_along_axis",
    "get_num_threads",
    "jvp",
    "max_pool",
    "max_pool_backward",
    "max_pool_with_indices",
    "max_unpool",
    "mean",
    "pack_index",
    "pack_weights",
    "patch",
    "recurrence",
    "reduce",
    "reduce_ranges",
    "reduce_window",
    "reduce_window_transpose",
    "resize",
    "rolling_ranges",
    "sample",
    "sample_transpose",
    "scan",
    "scatter_add",
    "scatter_along_axis",
    "scatter_reduce",
    "segment_reduce",
    "segment_softmax",
    "segment_sum",
    "set_num_threads",
    "sum",
    "use_backend",
    "vjp",
    "warp",
]
