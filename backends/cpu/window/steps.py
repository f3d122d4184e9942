"""A reduction as a few sweeps, each of which combines shifted copies of the tables that earlier ones made."""

from typing import NamedTuple

import numpy as np

from adjoint_kernels.backends.cpu.planning import ceil_div
from adjoint_kernels.plugin import Array

MOST_PIECES = 5  # of a run; beyond that, a table of shorter runs comes first
MOST_TERMS = 256  # of a step, for the accuracy of float32
_PARTS = 4  # into which a long run is cut
_TABLE_LOADS = 3  # what making a table costs

Term = tuple[int, int]  # a table, and a shift


class Shifted(NamedTuple):
    """This and `Step` are the structs of pyx/window/steps.hpp."""

    buffer: int
    shift: int


class Step(NamedTuple):
    buffer: int
    length: int
    terms: list[Shifted]


def runs_in(offsets: Array, step: int) -> tuple[Array, Array]:
    """The start and the length of each run of offsets that follow each other `step` apart."""
    firsts = np.flatnonzero(np.diff(offsets, prepend=offsets[0]) != step)
    return offsets[firsts], np.diff(firsts, append=len(offsets))


class Steps:
    """Table 0 is the tile, and step number n makes table n + 1."""

    def __init__(self, may_overlap: bool) -> None:
        self.may_overlap = may_overlap
        self.steps: list[list[Term]] = []

    def add(self, terms: list[Term]) -> int:
        while len(terms) > MOST_TERMS:
            terms = [(self.add(terms[i : i + MOST_TERMS]), 0) for i in range(0, len(terms), MOST_TERMS)]
        self.steps.append(terms)
        return len(self.steps)

    def add_taps(self, taps: Array) -> None:
        """A step that combines the tile itself at these offsets."""
        self.add([(0, tap) for tap in taps.tolist()])

    def reduce(self, table: int, taps: Array, step: int) -> int:
        """The table that combines `table` at these offsets, of which those `step` apart form runs."""
        starts, lengths = runs_in(taps[np.lexsort((taps, taps % step))], step)
        tables, terms = {1: table}, []
        for length in np.unique(lengths).tolist():
            own, pieces = starts[lengths == length].tolist(), self._pieces(tables, length, step)
            if (len(own) - 1) * (len(pieces) - 1) > _TABLE_LOADS:  # then a table saves more loads than it costs
                tables[length] = self.add(pieces)
                pieces = [(tables[length], 0)]
            terms += [(piece, start + shift) for start in own for piece, shift in pieces]
        return self.add(terms)

    def _pieces(self, tables: dict[int, int], length: int, step: int) -> list[Term]:
        """A run as shifts of the tables of shorter ones."""
        if length > MOST_PIECES * max(n for n in tables if n <= length):
            part = ceil_div(length, _PARTS) if self.may_overlap else length // _PARTS
            if part not in tables:
                tables[part] = self.add(self._pieces(tables, part, step))
        pieces, done = [], 0
        while done < length:
            part = max(n for n in tables if n <= (length if self.may_overlap else length - done))
            pieces.append((tables[part], min(done, length - part) * step))
            done += part
        return pieces

    def in_buffers(self, size: int) -> list[Step]:
        """A table takes the buffer of one that no later step reads."""
        last_read = {table: number for number, terms in enumerate(self.steps) for table, _ in terms}
        buffers, lengths, free, found = [0], [size], list[int](), []
        for number, terms in enumerate(self.steps):
            buffers.append(free.pop() if free else max(buffers) + 1)
            lengths.append(min(lengths[table] - shift for table, shift in terms))
            found.append(Step(buffers[-1], lengths[-1], [Shifted(buffers[table], shift) for table, shift in terms]))
            free += [buffers[table] for table in dict(terms) if last_read[table] == number]
        return found
