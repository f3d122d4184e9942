"""The kinds of work that only the GPU race has, with PyTorch's way to do them.

Their planes are small, since PyTorch finds positions in float32, and would disagree with us on large ones.
"""

import functools
from dataclasses import dataclass

import numpy as np

import adjoint_kernels as K
from asv_benchmarks.resampling import Warp
from asv_benchmarks.work import Work


class Upsample(Work):
    """Each plane to twice its size."""

    def call(self, x):
        return functools.partial(K.resize, x, tuple(2 * side for side in self.shape[1:]), axis=(1, 2))

    def in_torch(self, functional, x):
        return functional.interpolate(x[None], scale_factor=2, mode="bilinear")[0]


class Resample(Work):
    """Each plane at the same listed points, which turn it a little."""

    def operands(self, random):
        sides, matrix = self.shape[1:], Warp(self.shape[1:], 1).matrix
        points = np.tensordot(matrix, [*np.indices(sides), np.ones(sides)], 1)
        return self.values(random, self.shape), points.astype(self.dtype)

    def call(self, *operands):
        return functools.partial(K.sample, *operands, axis=(1, 2), pad_mode="edge")

    def in_torch(self, functional, x, points):
        grid = points.permute(1, 2, 0) * (2 / (points.new_tensor(self.shape[1:]) - 1)) - 1
        return functional.grid_sample(x[None], grid.flip(2)[None], padding_mode="border", align_corners=True)[0]


@dataclass(frozen=True)
class Ranged(Work):
    """Over trailing ranges of irregular lengths, which have been found already."""

    reducer: str
    length: int

    def call(self, x):
        times = np.random.default_rng(0).integers(2000, size=self.shape[0]).cumsum()
        ranges = K.Ranges(times.searchsorted(times - 1000 * self.length, "right"), np.arange(1, len(times) + 1))
        return functools.partial(K.reduce_ranges, x, self.reducer, ranges)
