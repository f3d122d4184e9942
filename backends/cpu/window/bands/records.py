"""The structs of pyx/window/bands/bands.hpp, which explains their fields."""

from typing import NamedTuple

from adjoint_kernels.backends.cpu.window.steps import Step


class Extent(NamedTuple):
    size: int
    outputs: int
    window: int
    low: int
    source_stride: int
    result_stride: int
    sharing: int
    together: int
    cuts: int


class Batch(NamedTuple):
    size: int
    source_stride: int
    result_stride: int


class Factors(NamedTuple):
    operand: int
    dtype: int
    offsets: list[int]


class Divisor(NamedTuple):
    terms: int = 1
    multiplier: int = 0
    shift: int = 0


class Banding(NamedTuple):
    batches: list[Batch]
    planes: Extent
    lines: Extent
    columns: Extent
    pixel: int
    pitch: int
    steps: list[Step]
    fold: int
    weights: list[Factors]
    divisor: Divisor
    padding: int
    constant: bytes
    source: int
    working: int
    finished: int
    dtype: int
    prefetches: bool
    operands: int
    tasks: int
