"""Nested loops over several arrays at once, and the merging of those that their strides make into one."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol, TypeVar


class Loop(NamedTuple):
    """An axis, with its stride in each of some arrays: 0 in one that lacks it."""

    size: int
    strides: tuple[int, ...]

    @property
    def loop(self) -> "Loop":
        return self

    def continues(self, inner: "Loop") -> bool:
        """Whether each of its steps starts where a whole run of `inner` ends."""
        return self.strides == tuple([stride * inner.size for stride in inner.strides])


class _Looped(Protocol):
    @property
    def loop(self) -> Loop: ...


Axis = TypeVar("Axis", bound=_Looped)


def merged_axes(axes: Iterable[Axis], joined: Callable[[Axis, Axis, int], Axis | None]) -> list[Axis]:
    """The fewest axes that make the same walk. Each has a `loop`, and both lists are outermost first.

    Where strides allow it, `joined(outer, inner, size)` gives one axis for two, or None if they differ in another way.

    >>> merged_axes([Loop(2, (3,)), Loop(3, (1,))], lambda outer, inner, size: inner._replace(size=size))
    [Loop(size=6, strides=(1,))]
    """
    fewest: list[Axis] = []
    for inner in axes:
        both = None
        if fewest and fewest[-1].loop.continues(inner.loop):
            both = joined(fewest[-1], inner, fewest[-1].loop.size * inner.loop.size)
        if both is None:
            fewest.append(inner)
        else:
            fewest[-1] = both
    return fewest


def merged_loops(loops: Iterable[Loop]) -> list[Loop]:
    """The same for plain loops. A walk of one step has none.

    >>> merged_loops([Loop(2, (12, 0)), Loop(3, (4, 0)), Loop(1, (9, 9)), Loop(4, (1, 1))])
    [Loop(size=6, strides=(4, 0)), Loop(size=4, strides=(1, 1))]
    """
    return merged_axes([loop for loop in loops if loop.size != 1], lambda _, inner, size: Loop(size, inner.strides))
