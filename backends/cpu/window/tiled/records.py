"""The structs of pyx/window/tiled/tiles.hpp and kernels.hpp that several planners fill. Those explain the fields."""

from collections.abc import Sequence
from typing import NamedTuple

from adjoint_kernels.backends.cpu.planning import Quantile


class Segment(NamedTuple):
    start: int
    entries: int


class TileDim(NamedTuple):
    size: int
    outputs: int
    stride: int
    low: int
    base_dilation: int
    source_stride: int
    result_stride: int
    position_stride: int
    order_stride: int
    tile: int
    segments: list[Segment]
    strands: int = 1


class Tiling(NamedTuple):
    dims: list[TileDim]
    has_pixels: bool
    row_pitch: int
    prefetches: bool
    padding: int
    constant: bytes
    source: int
    working: int
    dtype: int
    tasks: int


class Statistic(NamedTuple):
    reducer: int
    min_count: int
    ddof: float
    quantiles: list[Quantile]
    layer_stride: int
    has_values: bool
    has_positions: bool
    is_signed: bool


class Slide(NamedTuple):
    dim: int
    taps: Sequence[int]
    leaving: Sequence[int]
    entering: Sequence[int]
    segments: int
