"""The list of cases. The same seed always gives the same list."""

import dataclasses
import functools

from adjoint_kernels.testing.case import Case
from adjoint_kernels.testing.cases import axes, dense, filters, graphs, index, known, ranges, resampling, scans, window
from adjoint_kernels.testing.cases.draw import Draw

_SOURCES = (
    known.cases,
    window.cases,
    index.gathers,
    index.scatters,
    index.bags,
    index.faults,
    dense.products,
    axes.sums,
    filters.windows,
    filters.correlations,
    index.statistics,
    index.grouped,
    graphs.edges,
    graphs.softmaxes,
    graphs.faults,
    filters.heights,
    filters.precise_correlations,
    filters.stepwise_correlations,
    filters.floods,
    filters.ranks,
    filters.several_quantiles,
    filters.equal_windows,
    resampling.at_points,
    resampling.resizes,
    resampling.distances,
    scans.scans,
    scans.recurrences,
    scans.exponential_means,
    ranges.orders,
    ranges.trails,
    ranges.reductions,
    axes.statistics,
    axes.quantiles,
    axes.slopes,
    axes.lifted,
    axes.ages,
    axes.causal_sums,
)


@functools.lru_cache(maxsize=1)
def _all_cases(seed: int) -> list[Case]:
    drawn = (case for place, source in enumerate(_SOURCES) for case in source(Draw(seed, place)))
    return [dataclasses.replace(case, name=f"{number} {case.name}") for number, case in enumerate(drawn)]


def select_cases(only: str = "", skip: str = "", seed: int = 0) -> list[Case]:
    """The cases whose names have all the words of `only` and none of `skip`, in any letter case.

    >>> select_cases("known AxisReduce float32")[0].primitive.shape
    (100000, 2)
    """
    if seed < 0:
        raise ValueError(f"seed must be at least 0, not {seed}")
    required, refused = (set(text.lower().split()) for text in (only, skip))
    words = {case: set(case.name.lower().split()) for case in _all_cases(seed)}
    if unknown := (required | refused).difference(*words.values()):
        vocabulary = sorted(word for word in set().union(*words.values()) if not word.isdecimal())
        raise ValueError(f"no case has the word {min(unknown)!r}; the words are {', '.join(vocabulary)}")
    selected = [case for case, its in words.items() if required <= its and not refused & its]
    if not selected:
        raise ValueError(f"no case has all the words of {only!r} and none of {skip!r}")
    return selected
