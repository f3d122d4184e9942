"""Message passing on a citation graph, and grouped statistics of a column of readings."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from asv_benchmarks.measures import Timed, Trial
from asv_benchmarks.work import Array, Arrays, Random, Work, draw_ids, public

EDGES, WIDTH, HEADS, EDGES_PER_NODE = 1_166_243, 64, 4, 7
READINGS, READINGS_PER_GROUP = 2_000_000, 400

# Each takes the nodes' rows, a score for each edge and head, and the two ends.
LAYERS: dict[str, Callable[[Array, Array, Any, Any], partial[Any]]] = {
    "gcn": lambda x, scores, *ends: partial(public("aggregate"), x, *ends, len(x), weights=scores[:, 0].copy()),
    "sage-mean": lambda x, scores, *ends: partial(public("aggregate"), x, *ends, len(x), "mean"),
    "sage-max": lambda x, scores, *ends: partial(public("aggregate"), x, *ends, len(x), "max"),
    "gat-messages": lambda x, scores, *ends: partial(public("aggregate"), x, *ends, len(x), weights=scores),
    "gat-softmax": lambda x, scores, *ends: partial(public("segment_softmax"), scores, ends[1], len(x)),
    "transformer-scores": lambda x, scores, *ends: partial(public("edge_dot"), x, x, *ends),
}


@dataclass(frozen=True)
class Layer(Work):
    """`shape` is that of the scores."""

    name: str
    packed: bool = True

    def operands(self, random: Random) -> Arrays:
        nodes = max(self.shape[0] // EDGES_PER_NODE, 1)
        ends = (draw_ids(random, self.shape[:1], nodes) for _ in range(2))
        return self.values(random, (nodes, HEADS, WIDTH // HEADS)), self.values(random, self.shape), *ends

    def call(self, *operands: Array) -> partial[Any]:
        x, scores, *ends = operands
        return LAYERS[self.name](
            x, scores, *(public("pack_index")(end, len(x)) if self.packed else end for end in ends)
        )


@dataclass(frozen=True)
class GroupedStatistic(Work):
    statistic: str

    @property
    def groups(self) -> int:
        return max(self.shape[0] // READINGS_PER_GROUP, 1)

    def operands(self, random: Random) -> Arrays:
        return self.values(random, self.shape), draw_ids(random, self.shape, self.groups)

    def call(self, *operands: Array) -> partial[Any]:
        public("Quantile")  # which came with these reducers
        return partial(public("segment_reduce"), *operands, self.groups, self.statistic)


class Graphs(Timed):
    param_names = ("layer", "work")
    params = (list(LAYERS), ["forward", "gradient", "raw edges"])

    def trial(self, *params: Any) -> Trial:
        name, work = params
        return Trial(Layer((EDGES, HEADS), name, work != "raw edges", gradient=work == "gradient"))


class Groups(Timed):
    param_names = ("reducer",)
    params = (["nanmean", "nanmax", "nanstd", "median"],)

    def trial(self, *params: Any) -> Trial:
        return Trial(GroupedStatistic((READINGS,), *params, dtype="float64"))
