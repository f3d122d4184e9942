"""The ops that no workload of the race reaches."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from asv_benchmarks.measures import Timed, Trial
from asv_benchmarks.work import Array, Arrays, Random, Work, draw_ids, public

ROWS, WIDTH, TABLE_ROWS = 16_384, 64, 10_000_000


def _images(x: Array) -> Array:
    return x.reshape(4, WIDTH, 64, 64)


# Each takes a matrix and an index of its shape that is below WIDTH.
CALLS: dict[str, Callable[[Array, Array], partial[Any]]] = {
    "adaptive_avg_pool": lambda x, index: partial(public("adaptive_avg_pool"), _images(x), 7),
    "adaptive_max_pool": lambda x, index: partial(public("adaptive_max_pool"), _images(x), 7),
    "max_unpool": lambda x, index: partial(public("max_unpool"), _images(x), _images(index), (4, WIDTH, 128, 128)),
    "window logsumexp": lambda x, index: partial(public("reduce_window"), x, "logsumexp", 16, axis=0),
    "window nanmean": lambda x, index: partial(public("reduce_window"), x, "nanmean", 16, axis=0),
    "window Reducer": lambda x, index: partial(public("reduce_window"), x, public("Reducer")(np.hypot, 0), 4, axis=0),
    "segment logsumexp": lambda x, index: partial(public("segment_reduce"), x, index[:, 0], WIDTH, "logsumexp"),
    "gather_along_axis": lambda x, index: partial(public("gather_along_axis"), x, index, 1),
    "scatter_along_axis": lambda x, index: partial(public("scatter_along_axis"), x, index, x, 1),
    "embedding_bag_backward": lambda x, index: partial(public("embedding_bag_backward"), x, index[:, :8], TABLE_ROWS),
    "define": lambda x, index: partial(public("define")("O(b, n) +=! M(I(b, n), r)", "M", "I"), x, index[:1024]),
    "jvp": lambda x, index: partial(public("jvp"), public("max_pool"), (_images(x),), _images(x), 2),
}


@dataclass(frozen=True)
class NamedCall(Work):
    name: str

    def operands(self, random: Random) -> Arrays:
        return self.values(random, self.shape), draw_ids(random, self.shape, WIDTH)

    def call(self, *operands: Array) -> partial[Any]:
        return CALLS[self.name](*operands)


class Ops(Timed):
    param_names = ("op",)
    params = (list(CALLS),)

    def trial(self, *params: Any) -> Trial:
        return Trial(NamedCall((ROWS, WIDTH), *params))
