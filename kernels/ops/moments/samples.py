"""The terms of each result of a primitive, seen only through the same primitive under other reducers."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from adjoint_kernels.arrays.kinds import namespace, only
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dispatch.gradients import Derivative, per_operation, rule_for
from adjoint_kernels.dtypes import FLOAT64
from adjoint_kernels.lazy import cached_property
from adjoint_kernels.ops.windows.counts import term_counts
from adjoint_kernels.primitives import Scatter, WindowReduce
from adjoint_kernels.primitives.geometry import Array
from adjoint_kernels.primitives.statistics import Statistic
from adjoint_kernels.reducers import REDUCERS, Moment, Reduction

_FAR = 32  # deviations from 0. The cube of this ratio costs 5 of float64's 16 digits.


@per_operation
def under(primitive: Any, reducer: str) -> Any:
    """The primitive that reduces the same terms in float64, by another reducer with no options."""
    other = primitive._replace(reducer=reducer, source=FLOAT64, dtype=FLOAT64, statistic=Statistic())
    return other._replace(fill=0) if isinstance(other, Scatter) else other


@per_operation
def places_of_terms(primitive: Any) -> tuple[int, ...]:
    """Among its operands, of which the others are integers."""
    operands = under(primitive, primitive.reducer).operands
    return tuple(place for place, spec in enumerate(operands) if spec.dtype == FLOAT64)


class Samples:
    """A sample is the terms of one result. The methods give a value for each sample, unless they say otherwise.

    `arrays` stands in for the operands that hold the terms, in float64.
    """

    def __init__(self, primitive: Any, operands: Sequence[Array], arrays: Sequence[Array]) -> None:
        self.primitive, self.reducer, self.xp = primitive, REDUCERS[primitive.reducer], namespace(arrays[0])
        first = places_of_terms(primitive)[0]
        self._before, self._after = operands[:first], operands[first + len(arrays) :]
        self._moments: dict[Moment, Array] = {}
        if self.reducer.skips_nan and len(arrays) > 1:  # a NaN in either spoils the pair
            has_nan = self.xp.isnan(arrays[0]) | self.xp.isnan(arrays[1])
            arrays = [self.xp.where(has_nan, np.nan, array) for array in arrays]
        self.arrays = arrays

    def reduced(self, reducer: str, *arrays: Array) -> Array:
        """By that reducer, or by its nan form if the primitive's is one."""
        form = "nan" * self.reducer.skips_nan + reducer
        return apply(under(self.primitive, form), *self._before, *arrays, *self._after)

    def of_terms(self, array: Array) -> Array:
        """For each term: its value in `array`, and 0 if it is passed over."""
        return only(self._is_term, array) if self.reducer.skips_nan else array

    def sums(self, values: Array) -> Array:
        """Of a value for each term. A constant border has none."""
        return self._summing.tangent([*[None] * len(self._before), values, *[None] * len(self._after)])

    def shared(self, values: Array) -> Array:
        """For each term, the sum of the values of the samples that hold it."""
        return self._summing.gradient(len(self._before), values)

    @cached_property
    def counts(self) -> Array:
        """They broadcast against the results."""
        counting, terms = under(self.primitive, "count"), self.arrays[0]
        if not self.reducer.skips_nan:
            if isinstance(counting, WindowReduce):
                return term_counts(under(self.primitive, "sum"), terms, FLOAT64)
            terms = self.xp.zeros((), FLOAT64)
        return apply(counting, *self._before, terms, *self._after)

    @cached_property
    def means(self) -> list[Array]:
        return [self.reduced("mean", array) for array in self.arrays]

    def moment(self, moment: Moment) -> Array:
        """A central moment of the arrays, from the statistic that measures it."""
        if moment not in self._moments:
            variables = sorted(set(moment))
            statistic = _measuring(tuple(map(variables.index, moment)))
            values = self.reduced(statistic.name, *(self.arrays[variable] for variable in variables))
            _, *divisors = statistic.formula.powers
            for divisor, power in divisors:
                ratios = values - statistic.formula.correction(1, 0)[1]
                values = only(self.moment(divisor) != 0, ratios * raised(self.moment(divisor), -power))
            self._moments[moment] = values
        return self._moments[moment]

    def is_far(self, array: int) -> Array:
        """Whether the mean dwarfs the deviation."""
        return self.means[array] ** 2 > _FAR**2 * self.moment((array, array))

    def centred(self) -> "Samples":
        """With each mean that is far from 0 taken from its terms. That needs samples that share no term."""
        are_far = list(map(self.is_far, range(len(self.arrays))))
        if self.xp is np and not any(is_far.any() for is_far in are_far):  # asking a GPU would wait for it
            return self
        triples = zip(self.arrays, self.means, are_far, strict=True)
        arrays = [array - self.shared(only(is_far, mean)) for array, mean, is_far in triples]
        return Samples(self.primitive, [*self._before, *arrays, *self._after], arrays)

    @cached_property
    def _is_term(self) -> Array:
        return self.arrays[0] == self.arrays[0]

    @cached_property
    def _summing(self) -> Derivative[Any]:
        sums = under(self.primitive, "sum")
        rule = rule_for(sums)
        assert rule
        return rule(sums, [*self._before, self.arrays[0], *self._after], ())


def raised(values: Array, power: float) -> Array:
    """To a multiple of a half, by products and a root, which are several times as fast as a general power."""
    whole, half = divmod(abs(power), 1)
    found = functools.reduce(operator.mul, [values] * int(whole) + ([values**0.5] if half else []))
    return found if power > 0 else 1 / found


@per_operation
def _measuring(moment: Moment) -> Reduction:
    """The first statistic in the table that is the moment itself, or the moment in units of the deviation."""
    return next(each for each in REDUCERS.values() if each.is_moment and each.formula.powers[0] == (moment, 1))
