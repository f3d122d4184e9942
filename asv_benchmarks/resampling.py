"""The kinds of work that resample images and volumes, and that find distances in them."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from asv_benchmarks.work import Array, Arrays, Random, Shape, Work, public


@dataclass(frozen=True)
class Resampling(Work):
    """The border is the edge. With `colours`, the last axis holds those."""

    order: int
    colours: bool = False

    @property
    def sides(self) -> Shape:
        return self.shape[: len(self.shape) - self.colours]

    @property
    def options(self) -> dict[str, Any]:
        return {"order": self.order, "axis": range(len(self.sides)), "pad_mode": "edge", "dtype": self.dtype}

    @property
    def matrix(self) -> Array:
        """A small turn about the centre, of the last two axes."""
        linear, centre = np.eye(len(self.sides)), np.divide(self.sides, 2)
        linear[-2:, -2:] = [[31 / 32, -1 / 4], [1 / 4, 31 / 32]]
        return np.column_stack([linear, centre - linear @ centre + 1 / 128]).astype("float32")


class Resize(Resampling):
    @property
    def new_sides(self) -> Shape:
        return tuple(side * 3 // 2 for side in self.sides)

    def call(self, *operands: Array) -> partial[Any]:
        return partial(public("resize"), *operands, self.new_sides, **self.options)


class Warp(Resampling):
    def operands(self, random: Random) -> Arrays:
        return self.values(random, self.shape), self.matrix

    def call(self, *operands: Array) -> partial[Any]:
        return partial(public("warp"), *operands, **self.options)


class Deform(Resampling):
    """Each point lies within two elements of its own place."""

    def operands(self, random: Random) -> Arrays:
        index = np.indices(self.sides, "float32")
        return self.values(random, self.shape), index + 2 * np.sin(index[::-1] / 9)

    def call(self, *operands: Array) -> partial[Any]:
        return partial(public("sample"), *operands, **self.options)


@dataclass(frozen=True)
class Distances(Work):
    """To the nearest of some scattered seeds."""

    elements_per_seed: int

    def operands(self, random: Random) -> Arrays:
        mask = random.integers(self.elements_per_seed, size=self.shape, dtype=np.uint16) > 0
        mask.flat[0] = False
        return (mask,)

    def call(self, *operands: Array) -> partial[Any]:
        return partial(public("distance_transform"), *operands, dtype=self.dtype)
