"""Nested loops over several arrays at once, and the merging of those that their strides make into one."""

from collections.abc import Iterable
from typing import NamedTuple


class Loop(NamedTuple):
    """An axis, with its stride in each of some arrays: 0 in one that lacks it."""

    size: int
    strides: tuple[int, ...]

    def continues(self, inner: "Loop") -> bool:
        """Whether each of its steps starts where a whole run of `inner` ends."""
        return self.strides == tuple([stride * inner.size for stride in inner.strides])


def merged_loops(loops: Iterable[Loop]) -> list[Loop]:
    """The same walk in the fewest loops. Both lists are outermost first, and a walk of one step has no loop.

    >>> merged_loops([Loop(2, (12, 0)), Loop(3, (4, 0)), Loop(1, (9, 9)), Loop(4, (1, 1))])
    [Loop(size=6, strides=(4, 0)), Loop(size=4, strides=(1, 1))]
    """
    fewest: list[Loop] = []
    for loop in loops:
        if loop.size == 1:
            continue
        if fewest and fewest[-1].continues(loop):
            loop = Loop(fewest.pop().size * loop.size, loop.strides)
        fewest.append(loop)
    return fewest
