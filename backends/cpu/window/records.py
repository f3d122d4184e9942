"""The structs of pyx/window/problem.hpp, kernels.hpp and permuted/permuted.hpp, which explain their fields."""

from typing import NamedTuple


class Axis(NamedTuple):
    kind: int
    size: int
    outputs: int
    window: int
    stride: int
    low: int
    base_dilation: int
    dilation: int


class Dim(NamedTuple):
    axis: Axis
    counted: Axis
    source_stride: int
    result_stride: int
    position_stride: int


class Problem(NamedTuple):
    dims: list[Dim]
    reducer: int
    has_values: bool
    has_positions: bool
    has_winners: bool
    source: int
    dtype: int
    working: int
    init: bytes
    empty: bytes
    ddof: float
    min_count: int
    has_second: bool
    second: int
    tasks: int


class Walking(NamedTuple):
    channels: int
    row_tiles: int
    block_lines: int
    streams: bool


class Grouping(NamedTuple):
    channels: int
    cycle: int
    group: int
    first_regular: int
    end_regular: int
    tile: list[int]
    prefetches: bool


class Stretch(NamedTuple):
    begin: int
    end: int
    tile: int
    segments: int


class Doubling(NamedTuple):
    window: int
    of_last: list[int]
    of_row: list[int]


class Stage(NamedTuple):
    method: int
    stretches: list[Stretch]
    piece: int
    interleave: int
    most_streams: int
    doublings: list[Doubling]


class Planes(NamedTuple):
    total: int
    source_stride: int
    inputs: int
    outputs: int
    group: int


class PixelDim(NamedTuple):
    axis: Axis
    source_stride: int
    result_stride: int
    weight_stride: int


class Pixels(NamedTuple):
    images: PixelDim
    lines: PixelDim
    columns: PixelDim
    channels: int
    channel_weight_stride: int
    dtype: int
    weights_dtype: int
    prefetches: bool
    tasks: int
