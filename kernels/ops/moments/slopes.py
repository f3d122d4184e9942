"""The derivatives of a statistic of moments, of any order, in sums over its samples.

Such a derivative is a polynomial in the deviations of a term from its sample's means. Samples may overlap, so each
polynomial is expanded in the terms' own values, and each power of those is summed apart.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from adjoint_kernels.arrays.kinds import only
from adjoint_kernels.dispatch.gradients import total
from adjoint_kernels.lazy import cached_property
from adjoint_kernels.ops.moments.algebra import Expression, differentiated, expansion
from adjoint_kernels.ops.moments.samples import Samples, raised
from adjoint_kernels.primitives.geometry import Array
from adjoint_kernels.reducers import Moment, Powers

Polynomial: TypeAlias = dict[Moment, Array]  # for each product of variables, its coefficient in each sample

_OCTAVES = 3  # from one width of grid to the next


class _Frame(NamedTuple):
    """Some of the samples, with each variable's terms and means measured from an origin near them."""

    members: Array
    terms: Sequence[Array]
    means: Sequence[Array]


class Slopes:
    """The derivative by each of the arrays `along` in turn. All but the last move along their `tangents`."""

    def __init__(self, samples: Samples, along: Sequence[int], tangents: Sequence[Array]) -> None:
        self.samples, self.along, self.xp = samples, tuple(along), samples.xp
        self.formula, self.statistic = samples.reducer.formula, samples.primitive.statistic
        tangents = [samples.of_terms(tangent) for tangent in tangents]
        # A term that is not finite would spoil even the samples that pass nothing. Its mean spoils those that do.
        self.terms = [*(_kept(self.xp.isfinite(array), array) for array in samples.arrays), *tangents]
        self.means = [*samples.means, *(samples.sums(tangent) / samples.counts for tangent in tangents)]

    def gradient(self, cotangent: Array) -> Array:
        polynomial = self._polynomial(cotangent)
        return self.samples.of_terms(
            total(
                _product(frame.terms, power, self.samples.shared(_kept(frame.members, coefficients)))
                for frame in self._frames()
                for power, coefficients in _expanded(polynomial, frame.means).items()
            )
        )

    def tangent(self, tangent: Array) -> Array:
        return self._weighed(self._polynomial(1), self.samples.of_terms(tangent))

    def _weighed(self, polynomial: Polynomial, weights: Array) -> Array:
        """Each sample's sum of the polynomial at a term, times that term's weight."""
        return total(
            _kept(frame.members, coefficients * self.samples.sums(_product(frame.terms, power, weights)))
            for frame in self._frames()
            for power, coefficients in _expanded(polynomial, frame.means).items()
        )

    def _polynomial(self, scale: Array) -> Polynomial:
        """In each product of the derivative, one moment is linear in the last tangent, and that gives the slope."""
        counts, last = self.samples.counts, len(self.terms)
        correction = self.formula.correction(counts, self.statistic.ddof)[0] / counts
        (first, power), polynomial = self.formula.powers[0], Polynomial()
        if (power, len(self.formula.powers)) == (1, 1):  # no factor is left to be NaN where the result is
            polynomial[()] = 0 * self.samples.moment(first)
        for powers, coefficient in _derivative(self.formula.powers, self.along, len(self.samples.arrays)).items():
            (linear,) = (moment for moment, _ in powers if last in moment)
            factors = (raised(self._moment(moment), power) for moment, power in powers if moment != linear)
            slope = self._slope_of(linear[:-1], math.prod(factors, start=coefficient * correction * scale))
            for deviations, value in slope.items():
                _add(polynomial, deviations, value)
        return polynomial

    def _slope_of(self, others: Moment, scale: Array) -> Polynomial:
        """Of the sum of the products of the deviations of a tangent and of the `others`, times `scale`."""
        return {others: scale} if len(others) == 1 else {others: scale, (): -scale * self._moment(others)}

    def _moment(self, moment: Moment) -> Array:
        if moment[-1] < len(self.samples.arrays):
            return self.samples.moment(moment)
        return self._weighed(self._slope_of(moment[:-1], 1 / self.samples.counts), self.terms[moment[-1]])

    @cached_property
    def _passes(self) -> Array:
        """Whether each sample passes a gradient. One with no deviation has none, or one of exactly 0."""
        samples, statistic = self.samples, self.statistic
        passes = self.formula.has_enough(samples.counts, statistic.ddof) & (samples.counts >= statistic.min_count)
        for moment, power in self.formula.powers:
            if moment == (moment[0], moment[0]) and (power != 1 or len(self.along) == 1):
                passes = passes & (samples.moment(moment) != 0)
        return passes

    def _frames(self) -> Iterator[_Frame]:
        """The expansion of a power cancels as many times the digits that the mean has beyond the deviation.

        Above the first power that is too many. So a sample that is far from 0 is measured from the nearest point of a
        grid, which is so wide that all its terms have the same nearest point. There are two grids of each width, half
        a step apart, and one of them has the sample's mean within a quarter of a step of a point.
        """
        samples, xp, mean = self.samples, self.xp, self.means[0]
        if samples.reducer.order == 2:
            yield _Frame(self._passes, self.terms, self.means)
            return
        is_far = self._passes & samples.is_far(0)
        yield _Frame(self._passes & ~is_far, self.terms, self.means)
        if not is_far.any():
            return
        highest, lowest = (samples.reduced(extreme, samples.arrays[0]) for extreme in ("max", "min"))
        octaves = xp.ceil(xp.log2(5 * xp.maximum(highest - mean, mean - lowest)) / _OCTAVES) * _OCTAVES
        for octave in xp.unique(octaves[is_far]).tolist():
            step, is_as_wide = 2.0**octave, is_far & (octaves == octave)
            is_on_first = abs(mean / step - xp.rint(mean / step)) <= 0.25
            for phase, members in ((0, is_as_wide & is_on_first), (0.5, is_as_wide & ~is_on_first)):
                if members.any():
                    terms, means = (x - (xp.rint(x / step - phase) + phase) * step for x in (self.terms[0], mean))
                    yield _Frame(members, [only(xp.isfinite(terms), terms), *self.terms[1:]], [means, *self.means[1:]])


@functools.cache
def _derivative(powers: Powers, along: tuple[int, ...], arrays: int) -> Expression:
    expression: Expression = {powers: 1}
    for tangent, variable in enumerate(along, arrays):
        expression = differentiated(expression, variable, tangent)
    return expression


def _expanded(polynomial: Polynomial, means: Sequence[Array]) -> Polynomial:
    """The polynomial in the deviations from these means, as one in the variables themselves."""
    found: Polynomial = {}
    for deviations, coefficients in polynomial.items():
        for power, of_means, ways in expansion(deviations):
            _add(found, power, _product(means, of_means, coefficients), ways * (-1) ** len(of_means))
    return found


def _add(polynomial: Polynomial, power: Moment, coefficients: Array, times: int = 1) -> None:
    coefficients = coefficients if times == 1 else times * coefficients
    polynomial[power] = polynomial[power] + coefficients if power in polynomial else coefficients


def _product(variables: Sequence[Array], which: Moment, start: Array) -> Array:
    return math.prod((variables[variable] for variable in which), start=start)


def _kept(mask: Array, values: Array) -> Array:
    """As `only`. Mostly the mask holds everywhere, which is quicker to find than to apply, but not on a GPU."""
    return values if type(mask) is np.ndarray and mask.all() else only(mask, values)
