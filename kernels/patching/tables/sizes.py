"""Whether a call is large enough to gain, from a rough figure for the original's time. No clock is read."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from adjoint_kernels.patching.routes import Arguments, Condition

_CALL_NS = 40_000  # to check a call and run it, if one of its shape was made before
_PLAN_NS = 400_000  # and if none was
_MOST_SHAPES = 1024


def worthwhile(argument: str, ns_per_value: float | Callable[[Arguments], float], same_bits: bool = False) -> Condition:
    """If both give the `same_bits`, calls of one shape are also taken once they have cost as much as a plan."""
    spent: dict[Any, float] = {}
    read = attrgetter(argument)

    def holds(call: Arguments) -> bool:
        x = read(call)
        size = getattr(x, "size", 0)
        ns = size * (ns_per_value(call) if callable(ns_per_value) else ns_per_value) if type(size) is int else 0
        if same_bits and _CALL_NS <= ns < _PLAN_NS:
            if len(spent) >= _MOST_SHAPES:
                spent.clear()
            ns = spent[x.shape] = spent.get(x.shape, 0) + ns
        return ns >= _PLAN_NS

    return Condition("small", holds, is_for_speed=True)
