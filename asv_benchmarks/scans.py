"""The kinds of work that run down the first axis and carry a state."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from asv_benchmarks.work import Array, Arrays, Random, Work, draw_ids, public


@dataclass(frozen=True)
class Cumulative(Work):
    """A reducer that passes over NaN is given gaps. With `groups`, each row has a raw label."""

    reducer: str
    groups: int = 0

    def operands(self, random: Random) -> Arrays:
        values = self.values(random, self.shape)
        if self.reducer.startswith("nan"):
            values.flat[::19] = np.nan
        return (values, draw_ids(random, self.shape[:1], self.groups)) if self.groups else (values,)

    def call(self, *operands: Array) -> partial[Any]:
        return partial(public("scan"), operands[0], self.reducer, 0, by=operands[1] if self.groups else None)


@dataclass(frozen=True)
class Smoothed(Work):
    """An exponential mean."""

    span: int

    @property
    def alpha(self) -> float:
        return 2 / (self.span + 1)

    def call(self, *operands: Array) -> partial[Any]:
        return partial(public("exponential_mean"), *operands, self.alpha, 0)


@dataclass(frozen=True)
class Discounted(Work):
    """The returns of rewards, with a discount for each that is 0 where an episode ends."""

    def operands(self, random: Random) -> Arrays:
        return self.values(random, self.shape), np.where(random.random(self.shape) < 0.01, 0, 0.99).astype(self.dtype)

    def call(self, *operands: Array) -> partial[Any]:
        return partial(public("recurrence"), *operands, 0, reverse=True)
