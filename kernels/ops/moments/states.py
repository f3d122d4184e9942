"""The moments of some of each sample's terms, in a form that merges with those of the others."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.kinds import only
from adjoint_kernels.dtypes import FLOAT64
from adjoint_kernels.ops.moments.algebra import expansion
from adjoint_kernels.ops.moments.samples import Samples, places_of_terms
from adjoint_kernels.primitives.geometry import Array
from adjoint_kernels.reducers import REDUCERS, Moment


@dataclass(frozen=True)
class MomentState:
    """Each array's mean is measured from a shift, which is one of its terms, so that an offset costs no digits."""

    counts: Array
    shifts: Sequence[Array]
    means: Sequence[Array]
    sums: dict[Moment, Array]
    """Of products of deviations."""

    @staticmethod
    def of(primitive: Any, operands: Sequence[Array], are_nested: bool = False) -> "MomentState":
        """For a primitive whose samples share no term; or, as those of a scan, `are_nested` and share their first."""
        terms = [operands[place] for place in places_of_terms(primitive)]
        rounded = Samples(primitive, operands, [array.astype(FLOAT64, copy=False) for array in terms])
        shifts = [rounded.reduced("first" if are_nested else "max", array) for array in rounded.arrays]
        of_terms = shifts if are_nested else map(rounded.shared, shifts)
        gaps = [array - shift for array, shift in zip(rounded.arrays, of_terms, strict=True)]
        for gap, array in zip(gaps, terms, strict=True):
            if dtypes.outgrows_floats(array.dtype):
                gap += _remainders(array)
        shifted, counts = Samples(primitive, operands, gaps), rounded.counts
        has_terms = counts > 0
        # An infinite shift leaves a NaN, which must not be passed over.
        scale = counts + sum(0 * shift for shift in shifts)
        needed = {part for moment, _ in shifted.reducer.formula.powers for part, _, _ in expansion(moment)}
        return MomentState(
            counts,
            [only(has_terms, shift) for shift in shifts],
            [only(has_terms, mean) for mean in shifted.means],
            {moment: only(has_terms, shifted.moment(moment) * scale) for moment in needed if len(moment) > 1},
        )

    def __sizeof__(self) -> int:
        """Dask's workers decide by this what to spill."""
        return sum(array.nbytes for array in (self.counts, *self.shifts, *self.means, *self.sums.values()))

    def changed(self, change: Callable[[Array], Array]) -> "MomentState":
        """With each of its arrays sliced or reshaped."""
        sums = {moment: change(each) for moment, each in self.sums.items()}
        return MomentState(change(self.counts), list(map(change, self.shifts)), list(map(change, self.means)), sums)

    def then(self, other: "MomentState") -> "MomentState":
        counts, has_terms = self.counts + other.counts, self.counts > 0
        share = other.counts / np.maximum(counts, 1)
        shifts, means, gaps = [], [], []
        for array in range(len(self.shifts)):
            shifts.append(np.where(has_terms, self.shifts[array], other.shifts[array]))
            means.append(np.where(has_terms, self.means[array], other.means[array]))
            gaps.append(only(other.counts > 0, (other.shifts[array] - shifts[-1]) + (other.means[array] - means[-1])))
        steps = [gap * share for gap in gaps]
        own = self._sums_about([-step for step in steps])
        others = other._sums_about([gap - step for gap, step in zip(gaps, steps, strict=True)])
        sums = {moment: own[moment] + others[moment] for moment in own}
        return MomentState(counts, shifts, [mean + step for mean, step in zip(means, steps, strict=True)], sums)

    def finished(self, primitive: Any) -> Array:
        formula, statistic = REDUCERS[primitive.reducer].formula, primitive.statistic
        values = formula.value(self.counts, lambda moment: self.sums[moment] / self.counts, statistic.ddof)
        return np.where(self.counts < statistic.min_count, np.nan, values)

    def _sums_about(self, steps: Sequence[Array]) -> dict[Moment, Array]:
        """With a step added to every deviation of each array. The deviations themselves sum to 0."""
        sums = {(): self.counts, **self.sums}
        return {
            moment: sum(
                math.prod((steps[array] for array in stepped), start=ways * sums[kept])
                for kept, stepped, ways in expansion(moment)
                if len(kept) != 1
            )
            for moment in self.sums
        }


def _remainders(integers: Array) -> Array:
    """What rounding to float64 takes from each. Both halves fit in it, and both steps are exact."""
    low = integers & 0xFFFFFFFF
    return ((integers - low).astype(FLOAT64) - integers.astype(FLOAT64)) + low
