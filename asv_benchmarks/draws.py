"""Workloads drawn at random, which no kernel can have been tuned for. Sizes are spread evenly in their logarithm."""

import math
import zlib
from collections.abc import Callable
from random import Random

from asv_benchmarks.graphs import LAYERS, GroupedStatistic, Layer
from asv_benchmarks.ranges import Trailing
from asv_benchmarks.resampling import Deform, Distances, Resize, Warp
from asv_benchmarks.scans import Cumulative, Discounted, Smoothed
from asv_benchmarks.work import (
    AxisSum,
    Bag,
    Blur,
    Bordered,
    Depthwise,
    Filter,
    Gather,
    Linear,
    Moving,
    Pool,
    Rolling,
    ScatterMax,
    SegmentSum,
    Shape,
    Work,
)

FEWEST_VALUES, MOST_VALUES = 4_000, 4_000_000


class Dice(Random):
    def size(self, least: float, most: float) -> int:
        return round(math.exp(self.uniform(math.log(least), math.log(max(most, least)))))

    def odd(self, least: int, most: int) -> int:
        return self.size(least, most) | 1

    def one_in(self, count: int) -> bool:
        return self.randrange(count) == 0

    def floats(self) -> str:
        return self.choice(["float32", "float64"])

    def rows(self, width: int = 1) -> int:
        """How many rows of that width make an array of a usual size."""
        return max(self.size(FEWEST_VALUES, MOST_VALUES) // width, 1)

    def series(self, length: int) -> Shape:
        columns = self.size(2, 500)
        return (self.rows() + length,) if self.one_in(2) else (self.rows(columns) + length, columns)

    def grid(self, rank: int, least: int = 2, most: float = MOST_VALUES) -> Shape:
        side = self.size(FEWEST_VALUES, most) ** (1 / rank)
        return tuple(max(round(side * self.uniform(0.7, 1.4)), least) for _ in range(rank))

    def images(self) -> Shape:
        channels, side = self.size(3, 256), self.size(7, 120)
        return min(self.rows(channels * side**2), 64), channels, side, side


def window(dice: Dice) -> Work:
    reducer = dice.choice(["max", "sum"])
    if dice.one_in(2):
        length = dice.size(2, 1000)
        return Moving(dice.series(length), reducer, length, dtype=dice.floats())
    rank, side = (3, dice.odd(3, 7)) if dice.one_in(4) else (2, dice.odd(3, 41))
    dtype = "uint8" if reducer == "max" and dice.one_in(2) else "float32"
    return Filter(dice.grid(rank, side), reducer, (side,) * rank, dtype=dtype)


def statistics(dice: Dice) -> Work:
    length = dice.size(4, 1000)
    return Rolling(dice.series(length), dice.choice(["nanmean", "nanstd", "nanmedian"]), length, dtype="float64")


def ranges(dice: Dice) -> Work:
    reducer, groups = dice.choice(["mean", "max", "std", "median"]), dice.choice([1, dice.size(2, 500)])
    return Trailing((dice.size(FEWEST_VALUES, 500_000),), reducer, groups * dice.size(4, 1000), groups, dtype="float64")


def image(dice: Dice) -> Work:
    rank, side = (3, dice.odd(3, 5)) if dice.one_in(4) else (2, dice.odd(3, 21))
    dtype = dice.choice(["uint8", "float32"])
    return dice.choice(
        [
            Bordered(dice.grid(rank, side, 2e7 / side**rank), "median", side, dtype=dtype),
            Bordered(dice.grid(rank, side), "max", side, is_disk=True, dtype=dtype),
            Blur(dice.grid(rank, side), side),
            Depthwise(dice.images(), dice.odd(3, 7), dice.choice([1, 1, 2]), gradient=dice.one_in(3)),
        ]
    )


def scans(dice: Dice) -> Work:
    return dice.choice(
        [
            Cumulative(dice.series(2), dice.choice(["sum", "max", "nanlast"]), dtype="float64"),
            Cumulative((dice.rows(),), "sum", dice.size(2, 5000), dtype="float64"),
            Smoothed((dice.rows(),), dice.size(2, 1000), dtype="float64"),
            Discounted((dice.size(16, 2048), dice.size(4, 1024)), gradient=dice.one_in(3)),
        ]
    )


def resampling(dice: Dice) -> Work:
    plane, grid = dice.grid(2, 8), dice.grid(dice.choice([2, 3]), 8, 500_000)
    order = dice.choice([1, 3])
    return dice.choice([Resize(grid, order), Warp(plane, 1), Deform(grid, order), Distances(grid, dice.size(4, 5000))])


def pool(dice: Dice) -> Work:
    (batch, channels, *plane), size, is_last = dice.images(), dice.size(2, 6), dice.one_in(3)
    shape = (batch, *plane, channels) if is_last else (batch, channels, *plane)
    reducer, geometry = dice.choice(["max", "max", "avg"]), (dice.choice([1, 2, size]), dice.choice([0, size // 2]))
    indices = reducer == "max" and dice.one_in(3)
    return Pool(shape, reducer, size, *geometry, indices, is_last, gradient=not indices and dice.one_in(3))


def index(dice: Dice) -> Work:
    width, members, zipf = dice.size(2, 512), dice.size(1, 100), dice.one_in(3)
    rows, table = dice.rows(width), (dice.rows(width), width)
    return dice.choice(
        [
            Gather((rows,), table, zipf),
            Bag((dice.rows(width * members // 4 + 1), members), table, zipf, gradient=dice.one_in(3)),
            SegmentSum((dice.rows(),) if dice.one_in(3) else (rows, width), dice.size(4, rows), zipf),
            ScatterMax((rows, width), dice.size(4, rows)),
        ]
    )


def groups(dice: Dice) -> Work:
    reducer = dice.choice(["nanmean", "nanmax", "nanstd", "nanmedian"])
    return GroupedStatistic((dice.rows(),), reducer, dice.size(3, 1000), dtype="float64")


def graph(dice: Dice) -> Work:
    shape = dice.size(1000, 200_000), dice.choice([1, 2, 4])
    return Layer(shape, dice.choice(list(LAYERS)), dice.size(4, 64), dice.size(2, 50), gradient=dice.one_in(3))


def dense(dice: Dice) -> Work:
    is_packed = dice.one_in(2)
    shape, gradient = (dice.size(1, 512), dice.size(16, 4096)), not is_packed and dice.one_in(3)
    return Linear(shape, dice.size(4, 2048), is_packed, gradient=gradient)


def axes(dice: Dice) -> Work:
    inner = tuple(dice.size(2, 200) for _ in range(dice.randint(1, 2)))
    shape = (dice.rows(math.prod(inner)), *inner)
    summed = sorted(dice.sample(range(len(shape)), dice.randint(1, len(inner))))
    return AxisSum(shape, dice.choice(["sum", "mean"]), tuple(summed), dtype=dice.floats())


FAMILIES: dict[str, Callable[[Dice], Work]] = {
    family.__name__: family
    for family in (window, statistics, ranges, image, scans, resampling, pool, index, groups, graph, dense, axes)
}


def drawn(count: int, seed: int) -> dict[str, Work]:
    """So many of each family. A draw depends only on its name and the seed."""
    names = [(family, f"{family}/{number}") for family in FAMILIES for number in range(count)]
    return {name: FAMILIES[family](Dice(zlib.crc32(name.encode(), seed))) for family, name in names}
