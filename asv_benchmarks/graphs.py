"""The kinds of work on graphs and on groups of readings."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from asv_benchmarks.work import Array, Arrays, Random, Shape, Work, draw_ids, public

# Each takes the floating operands, the two ends of the edges, and the number of nodes.
LAYERS: dict[str, Callable[..., partial[Any]]] = {
    "weighted sum": lambda x, weights, *rest: partial(public("aggregate"), x, *rest, weights=weights),
    "mean": lambda *operands: partial(public("aggregate"), *operands, "mean"),
    "max": lambda *operands: partial(public("aggregate"), *operands, "max"),
    "softmax": lambda scores, source, *rest: partial(public("segment_softmax"), scores, *rest),
    "scores": lambda *operands: partial(public("edge_dot"), *operands[:-1]),
}


@dataclass(frozen=True)
class Layer(Work):
    """`shape` has the edges and the heads. Unless the edges are raw, a contender may sort them off the clock."""

    name: str
    width: int
    edges_per_node: int = 7
    raw_edges: bool = False

    @property
    def nodes(self) -> int:
        return max(self.shape[0] // self.edges_per_node, 1)

    def operands(self, random: Random) -> Arrays:
        rows = (self.nodes, self.shape[1], self.width)
        shapes: dict[str, list[Shape]] = {
            "weighted sum": [rows, self.shape],
            "softmax": [self.shape],
            "scores": [rows, rows],
        }
        ends = (draw_ids(random, self.shape[:1], self.nodes) for _ in range(2))
        return *(self.values(random, shape) for shape in shapes.get(self.name, [rows])), *ends

    def call(self, *operands: Array) -> partial[Any]:
        ends = (end if self.raw_edges else public("pack_index")(end, self.nodes) for end in operands[-2:])
        return LAYERS[self.name](*operands[:-2], *ends, self.nodes)


@dataclass(frozen=True)
class GroupedStatistic(Work):
    """Every group has a reading."""

    reducer: str
    readings_per_group: int

    @property
    def groups(self) -> int:
        return max(self.shape[0] // self.readings_per_group, 1)

    def operands(self, random: Random) -> Arrays:
        ids = draw_ids(random, self.shape, self.groups)
        ids[: self.groups] = random.permutation(self.groups)
        return self.values(random, self.shape), ids

    def call(self, *operands: Array) -> partial[Any]:
        public("Quantile")  # which came with these reducers
        return partial(public("segment_reduce"), *operands, self.groups, self.reducer)
