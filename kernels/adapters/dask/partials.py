"""What some of a scatter's updates come to, in a form that can be combined with what the others come to."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.adapters.dask.graph import Box, in_whole
from adjoint_kernels.arrays.kinds import NUMPY
from adjoint_kernels.dispatch import apply, conform
from adjoint_kernels.dtypes import INT64, MEAN_SCALE
from adjoint_kernels.ops.indexing.rules import count_terms
from adjoint_kernels.ops.moments.states import MomentState
from adjoint_kernels.primitives import Scatter
from adjoint_kernels.primitives.geometry import Array, Shape
from adjoint_kernels.reducers import REDUCERS

_COMBINED: dict[str, Any] = {"sum": np.add, "count": np.add, "prod": np.multiply, "logsumexp": np.logaddexp}


def scaled_sums(sums: Array, terms: Array, add_up: Callable[[Array], Array]) -> Array | None:
    """The sums of a mean of floats, times `MEAN_SCALE`. Unlike those, these cannot overflow."""
    if not (dtypes.is_float(terms.dtype) and dtypes.is_float(sums.dtype)) or terms.dtype == np.float16:
        return None
    return sums * MEAN_SCALE if np.isfinite(sums).all() else add_up(terms * terms.dtype.type(MEAN_SCALE))


@np.errstate(over="ignore")
def means_of(sums: Array, scaled: Array | None, counts: Array | int) -> Array:
    counts = np.asarray(counts, dtypes.real(sums.dtype))
    if scaled is None or np.isfinite(sums).all():
        return sums / counts
    most = np.finfo(sums.dtype).max  # which only rounding can take a mean of finite terms beyond
    again = np.where(np.isfinite(scaled), (scaled / counts / MEAN_SCALE).clip(-most, most), scaled / counts)
    return np.where(np.isfinite(sums), sums / counts, again)


@dataclass(frozen=True)
class Partial:
    scatter: Any
    """Or a reduction over whole axes, which makes and finishes its own."""
    values: Array
    counts: Array | None = None
    """Each slot's number of updates, where the result depends on it."""
    terms: Array | None = None
    """For a mean that passes over NaN, how many it has not."""
    positions: Array | None = None
    """For a reducer that selects, each winner's position among all the updates: blocks do not come in that order."""
    scaled: Array | None = None
    """For a mean of floats, its `scaled_sums`."""

    @staticmethod
    def of(scatter: Scatter, box: Box, shape: Shape, indices: Sequence[Array], updates: Array) -> "Partial":
        """`box` is where these updates lie, within the `shape` that the indices span."""
        lookup, record = scatter.lookup, REDUCERS[scatter.reducer]
        if record.selects:
            search = Scatter(lookup, record.name, scatter.source, scatter.dtype, 0, False, "both")
            values, positions = apply(search, *indices, updates)
            if not record.skips_nan:
                return Partial(scatter, values, positions=in_whole(positions, box, shape))
            values[positions < 0] = np.nan
            return Partial(scatter, values, count_terms(lookup, *indices), positions=in_whole(positions, box, shape))
        reducer = "nansum" if record.skips_nan and record.adds else record.combine
        identity = dtypes.identity(reducer, wide := dtypes.working(scatter.dtype))
        add_up = functools.partial(apply, Scatter(lookup, reducer, scatter.source, wide, identity), *indices)
        values = add_up(updates)
        starts_right = scatter.include_self if scatter.fill is None else scatter.fill == identity
        if starts_right and not record.divides:
            return Partial(scatter, values)
        counting = Scatter(lookup, "count", scatter.source, INT64)
        terms = apply(counting, *indices, updates) if record.skips_nan and record.divides else None
        scaled = scaled_sums(values, updates, add_up) if record.divides else None
        return Partial(scatter, values, count_terms(lookup, *indices), terms, scaled=scaled)

    def __sizeof__(self) -> int:
        """Workers decide by this what to spill."""
        arrays = self.values, self.counts, self.terms, self.positions, self.scaled
        return sum(array.nbytes for array in arrays if array is not None)

    def then(self, other: "Partial") -> "Partial":
        counts = None if self.counts is None else self.counts + other.counts
        if self.positions is None or other.positions is None:
            terms = None if self.terms is None else self.terms + other.terms
            values = _COMBINED[REDUCERS[self.scatter.reducer].combine](self.values, other.values)
            scaled = None if self.scaled is None else self.scaled + other.scaled
            return Partial(self.scatter, values, counts, terms, scaled=scaled)
        reducer = REDUCERS[self.scatter.reducer]
        if reducer.prefers_last:
            wins = other.positions > self.positions
        elif reducer.picks_an_end:
            wins = (other.positions >= 0) & ((self.positions < 0) | (other.positions < self.positions))
        else:
            earlier = other.positions < self.positions
            beats = other.beats(self.values) | (earlier & ~self.beats(other.values))
            wins = (other.positions >= 0) & ((self.positions < 0) | beats)
        values, positions = np.where(wins, other.values, self.values), np.where(wins, other.positions, self.positions)
        return replace(self, values=values, counts=counts, positions=positions)

    def beats(self, others: Array) -> Array:
        """Where its values are strictly more extreme. NaN is the most extreme of all."""
        better = {"max": np.greater, "min": np.less}[REDUCERS[self.scatter.reducer].combine](self.values, others)
        return better | ((self.values != self.values) & (others == others))

    def finished(self, target: Array | None = None) -> tuple[Array, ...]:
        scatter, reducer, values, counts = self.scatter, REDUCERS[self.scatter.reducer], self.values, self.counts
        if scatter.returns == "positions":
            return (self.positions,)
        named = counts > 0 if counts is not None else None if self.positions is None else self.positions >= 0
        includes_target = target is not None and scatter.include_self
        if includes_target and not reducer.selects:
            values = _COMBINED[reducer.combine](np.asarray(target, values.dtype), values)
        elif includes_target and scatter.reducer != "replace":
            named = named & self.beats(target)
        if counts is not None and reducer.divides:
            terms = counts + includes_target if self.terms is None else self.terms
            scaled = self.scaled
            if scaled is not None and includes_target:
                scaled = scaled + np.asarray(target, scaled.dtype) * MEAN_SCALE
            values = means_of(values, scaled, terms)
        values = values.astype(scatter.dtype, copy=False)
        if named is not None:
            unnamed = complex(np.nan, np.nan) if values.dtype.kind == "c" and scatter.fill != 0 else scatter.fill
            values = np.where(named, values, np.asarray(unnamed if target is None else target, scatter.dtype))
        return (values,)


@dataclass(frozen=True)
class Moments:
    """The same for a statistic of moments."""

    scatter: Scatter
    updates: Array
    state: MomentState

    @staticmethod
    def of(scatter: Scatter, box: Box, shape: Shape, indices: Sequence[Array], *updates: Array) -> "Moments":
        state = MomentState.of(scatter, conform(scatter, [*indices, *updates], NUMPY))
        return Moments(scatter, count_terms(scatter.lookup, *indices), state)

    def __sizeof__(self) -> int:
        return int(self.updates.nbytes) + self.state.__sizeof__()

    def then(self, other: "Moments") -> "Moments":
        return Moments(self.scatter, self.updates + other.updates, self.state.then(other.state))

    def finished(self) -> tuple[Array, ...]:
        scatter = self.scatter
        values = self.state.finished(scatter)
        return (np.where(self.updates > 0, values, np.asarray(scatter.fill)).astype(scatter.dtype),)
