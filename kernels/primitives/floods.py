"""The primitive of a binary dilation that is repeated many times."""

from typing import NamedTuple

import numpy as np

from adjoint_kernels.dtypes import BOOL, DType
from adjoint_kernels.primitives.geometry import Array, Sliding, Spec, unpacked_bits


class Flood(NamedTuple):
    """`steps` times over: each allowed element is set if a tap of its window was set before that step.

    Operands: the elements that start out set, and those that are allowed. Each axis has as many outputs as inputs,
    and no stride or dilation. A tap beyond the array reads `outside`.
    """

    axes: tuple[Sliding, ...]
    footprint: str
    """As `WindowReduce` has it."""
    outside: bool
    steps: int

    @property
    def dtype(self) -> DType:
        return BOOL

    @property
    def mask(self) -> Array:
        shape = tuple(axis.window for axis in self.axes)
        return unpacked_bits(self.footprint, shape) if self.footprint else np.ones(shape, bool)

    @property
    def operands(self) -> tuple[Spec, ...]:
        return self.results * 2

    @property
    def results(self) -> tuple[Spec, ...]:
        return (Spec(tuple(axis.size for axis in self.axes), BOOL),)
