"""What some of a scatter's updates come to, in a form that can be combined with what the others come to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.adapters.dask.graph import Box, in_whole
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dtypes import BOOL, INT64
from adjoint_kernels.primitives import Scatter
from adjoint_kernels.primitives.geometry import Array, Rows, Shape
from adjoint_kernels.reducers import REDUCERS

_COMBINED: dict[str, Any] = {"sum": np.add, "prod": np.multiply, "logsumexp": np.logaddexp}


@dataclass(frozen=True)
class Partial:
    scatter: Scatter
    values: Array
    counts: Array | None = None
    """Each slot's number of updates, where the result depends on it."""
    positions: Array | None = None
    """For max, min and replace, each winner's position among all the updates: blocks do not come in that order."""

    @staticmethod
    def of(scatter: Scatter, box: Box, shape: Shape, indices: Sequence[Array], updates: Array) -> "Partial":
        """`box` is where these updates lie, within the `shape` that the indices span."""
        lookup, reducer = scatter.lookup, REDUCERS[scatter.reducer].combine
        if REDUCERS[reducer].selects:
            values, positions = apply(
                Scatter(lookup, reducer, scatter.source, scatter.dtype, 0, False, "both"), *indices, updates
            )
            return Partial(scatter, values, positions=in_whole(positions, box, shape))
        wide = dtypes.working(scatter.dtype)
        identity = dtypes.identity(reducer, wide)
        values = apply(Scatter(lookup, reducer, scatter.source, wide, identity), *indices, updates)
        starts_right = scatter.include_self if scatter.fill is None else scatter.fill == identity
        if starts_right and not REDUCERS[scatter.reducer].divides:
            return Partial(scatter, values)
        if isinstance(lookup, Rows):
            lookup = lookup._replace(table=tuple(n if a in lookup.axes else 1 for a, n in enumerate(lookup.table)))
        return Partial(scatter, values, apply(Scatter(lookup, "sum", BOOL, INT64), *indices, np.ones((), BOOL)))

    def __sizeof__(self) -> int:
        """Workers decide by this what to spill."""
        return sum(array.nbytes for array in (self.values, self.counts, self.positions) if array is not None)

    def then(self, other: "Partial") -> "Partial":
        if self.positions is None or other.positions is None:
            counts = None if self.counts is None else self.counts + other.counts
            return Partial(
                self.scatter, _COMBINED[REDUCERS[self.scatter.reducer].combine](self.values, other.values), counts
            )
        if self.scatter.reducer == "replace":
            wins = other.positions > self.positions
        else:
            earlier = other.positions < self.positions
            beats = other.beats(self.values) | (earlier & ~self.beats(other.values))
            wins = (other.positions >= 0) & ((self.positions < 0) | beats)
        values, positions = np.where(wins, other.values, self.values), np.where(wins, other.positions, self.positions)
        return replace(self, values=values, positions=positions)

    def beats(self, others: Array) -> Array:
        """Where its values are strictly more extreme. NaN is the most extreme of all."""
        better = {"max": np.greater, "min": np.less}[self.scatter.reducer](self.values, others)
        return better | ((self.values != self.values) & (others == others))

    def finished(self, target: Array | None = None) -> tuple[Array, ...]:
        scatter, reducer, values, counts = self.scatter, REDUCERS[self.scatter.reducer], self.values, self.counts
        if scatter.returns == "positions":
            return (self.positions,)
        named = self.positions >= 0 if self.positions is not None else None if counts is None else counts > 0
        includes_target = target is not None and scatter.include_self
        if includes_target and not reducer.selects:
            values = _COMBINED[reducer.combine](np.asarray(target, values.dtype), values)
        elif includes_target and scatter.reducer != "replace":
            named = named & self.beats(target)
        if counts is not None and reducer.divides:
            values = values / (counts + includes_target).astype(dtypes.real(values.dtype))
        values = values.astype(scatter.dtype, copy=False)
        if named is not None:
            unnamed = complex(np.nan, np.nan) if values.dtype.kind == "c" and scatter.fill != 0 else scatter.fill
            values = np.where(named, values, np.asarray(unnamed if target is None else target, scatter.dtype))
        return (values,)
