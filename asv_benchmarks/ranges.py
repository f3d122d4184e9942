"""The work of rolling statistics on a table, by time and by group."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from asv_benchmarks.work import Array, Arrays, Random, Work, draw_ids, public


@dataclass(frozen=True)
class Trailing(Work):
    """A row comes about every second, and belongs to any of the groups. Finding the ranges is part of the work."""

    reducer: str
    seconds: int
    groups: int = 1

    def operands(self, random: Random) -> Arrays:
        times = np.cumsum(random.exponential(1e9, self.shape[0]).astype("int64") + 1)
        return self.values(random, self.shape), times, draw_ids(random, self.shape[:1], self.groups)

    def call(self, *operands: Array) -> partial[Any]:
        find, reduce = public("rolling_ranges"), public("reduce_ranges")

        def rolling(x: Array, times: Array, by: Array) -> Any:
            return reduce(x, self.reducer, find(self.seconds * 10**9, times=times, by=by if self.groups > 1 else None))

        return partial(rolling, *operands)
