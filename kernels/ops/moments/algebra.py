"""The algebra of central moments: their derivatives, and their expansions about another point."""

import functools
import itertools
from collections import Counter, defaultdict
from typing import TypeAlias

from adjoint_kernels.reducers import Moment, Powers

Expression: TypeAlias = dict[Powers, float]  # a sum of products of powers of moments, each with its coefficient


@functools.cache
def expansion(moment: Moment) -> tuple[tuple[Moment, Moment, int], ...]:
    """The terms of the product of `a + b` over its variables: those that give `a`, those that give `b`, and how often.

    >>> expansion((0, 0))
    (((0, 0), (), 1), ((0,), (0,), 2), ((), (0, 0), 1))
    """
    choices = itertools.product((True, False), repeat=len(moment))
    kept = Counter(tuple(itertools.compress(moment, choice)) for choice in choices)
    return tuple((own, tuple((Counter(moment) - Counter(own)).elements()), ways) for own, ways in kept.items())


def differentiated(expression: Expression, variable: int, tangent: int) -> Expression:
    """The derivative as `variable` moves along `tangent`, which is a new variable with the highest number so far.

    The derivative of a moment is again one of moments: the tangent takes each of the variable's places in turn.

    >>> differentiated({(((0, 0), 0.5),): 1}, 0, 1)
    {(((0, 0), -0.5), ((0, 1), 1)): 1.0}
    """
    found: Expression = defaultdict(float)
    for powers, coefficient in expression.items():
        for moment, power in powers:
            if variable not in moment:
                continue
            place, factors = moment.index(variable), dict(powers)
            factors[moment] -= 1
            factors[(*moment[:place], *moment[place + 1 :], tangent)] = 1
            product = tuple(sorted(factor for factor in factors.items() if factor[1]))
            found[product] += coefficient * power * moment.count(variable)
    return dict(found)
