"""Moments of 64-bit integers. The fastest kernels read terms as float64, which holds all but the largest exactly."""

import functools
from collections.abc import Callable

from adjoint_kernels.plugin import Array, Plan, Reduction, Task, dtypes

LARGEST_EXACT = 2**53


def places_of(task: Task, reducer: Reduction, first: int) -> list[int]:
    """The operands whose differences may need more digits than float64 has. The terms are those from `first` on."""
    places = range(first, first + reducer.arrays) if reducer.is_moment else ()
    return [place for place in places if dtypes.outgrows_floats(task.operands[place].dtype)]


def unless_large(places: list[int], usual: Plan, exact: Callable[[], Plan]) -> Plan:
    """`exact` plans a kernel that subtracts before it rounds. It is only asked once such terms are met."""
    if not places:
        return usual
    exact = functools.cache(exact)

    def run(*arrays: Array) -> None:
        fits = all(_fits(arrays[place]) for place in places)
        (usual if fits else exact()).run(*arrays)

    return Plan(f"{usual.algorithm}, unless a term is beyond 2**53", run)


def _fits(terms: Array) -> bool:
    return bool(terms.min(initial=0) >= -LARGEST_EXACT and terms.max(initial=0) <= LARGEST_EXACT)
