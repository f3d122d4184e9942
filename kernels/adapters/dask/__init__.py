"""Dask arrays: each primitive becomes a graph of the same primitive on chunks."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da

from adjoint_kernels.adapters.dask import axes, dense, lookups, ranges, resampling, scans, windows
from adjoint_kernels.adapters.dask.graph import plain_chunk
from adjoint_kernels.adapters.operations import PORTABLE, with_rank
from adjoint_kernels.arrays.conversion import to_numpy
from adjoint_kernels.arrays.indices import index_place, is_ranged
from adjoint_kernels.arrays.kinds import NUMPY, Kind, together
from adjoint_kernels.dispatch.ranged import by_index, owners
from adjoint_kernels.ops.dense.axes import Expand
from adjoint_kernels.ops.indexing.statistics import AtLeast
from adjoint_kernels.ops.integer_means import IntegerMean
from adjoint_kernels.ops.reducer.folds import Fold
from adjoint_kernels.ops.windows.floods import Flooding
from adjoint_kernels.ops.windows.transposes import Transposed
from adjoint_kernels.primitives import AxisReduce, Correlate, Gather, Matmul, RangeReduce, Scatter, WindowReduce
from adjoint_kernels.primitives.composites import packed
from adjoint_kernels.primitives.geometry import Array, Spec, replaced
from adjoint_kernels.primitives.resampling import Resampling, Resize
from adjoint_kernels.primitives.scans import ExponentialMean, Recurrence, Scan

_RULES: dict[type, Callable[..., list[Array]]] = {
    AxisReduce: axes.reduce_axes,
    Correlate: windows.reduce_windows,
    Flooding: windows.flood,
    ExponentialMean: scans.run_along,
    Fold: windows.reduce_windows,
    Gather: lookups.gather,
    Matmul: dense.multiply,
    Resize: resampling.resize,
    Recurrence: scans.run_along,
    Scan: scans.run_along,
    RangeReduce: ranges.reduce_ranges,
    Scatter: lookups.scatter,
    Transposed: windows.transpose_windows,
    WindowReduce: windows.reduce_windows,
}


class _Dask(Kind):
    name, xp, classes, differentiable, takes_out = "Dask", da, (da.Array,), False, False

    def spec(self, array: Array) -> Spec:
        if hasattr(array, "expr"):
            raise TypeError("Dask's expression arrays are not supported; leave its setting array.query-planning off")
        if any(map(math.isnan, array.shape)):
            raise ValueError(f"a Dask array has the unknown shape {array.shape}; call its compute_chunk_sizes()")
        return NUMPY.spec(array)._replace(shape=tuple(map(int, array.shape)))

    def constant(self, values: Any, like: Array) -> Array:
        return da.from_array(values, chunks=-1)

    def resident(self, array: Array, name: str) -> Array:
        return to_numpy(name, array.compute())

    def apply(self, operation: Any, operands: Sequence[Array], out: Any) -> Any:
        operands = together(operands)
        for array in operands:
            plain_chunk(da.utils.meta_from_array(array))
        if isinstance(operation, Expand):
            return da.expand_dims(operands[0].map_blocks(plain_chunk, dtype=operation.dtype), operation.axes)
        if isinstance(operation, (*PORTABLE, AtLeast, IntegerMean)):
            return operation.run(*operands)
        if type(operation) not in _RULES and isinstance(operation, Resampling):
            raise TypeError(
                "sampling at points, warps and distance transforms do not take Dask arrays, since a result may read "
                "any chunk; compute the array first, or use map_blocks along its other axes"
            )
        if type(operation) not in _RULES:
            raise TypeError(
                "embedding bags and defined ops do not take Dask arrays, nor do the graph ops and pack_index; "
                "use gather and segment_reduce"
            )
        if is_ranged(operation):
            place = index_place(operation)
            index = self.constant(owners(operation, self.resident(operands[place], "indptr")), operands[place])
            operation, operands = by_index(operation), replaced(operands, place, index)
        ranked = list(map(with_rank, operands, operation.operands))
        return packed(operation, _RULES[type(operation)](operation, ranked))


KIND = _Dask()
