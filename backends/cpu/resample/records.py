"""The records that several of the kernels take. pyx/resample/kernels.hpp describes their fields."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from adjoint_kernels.backends.cpu.planning import Target, dtype_member
from adjoint_kernels.plugin import Layout, Loop, Shape, Spline, Task, dtypes, merged_loops

# float32 sums of more terms than this could miss the accuracy that is promised.
MOST_FLOAT32_TERMS = 1024
NARROW_OFFSETS = 2**31  # that work in float32 can have, since offsets are as wide as values
_MOST_VALUES = 2**56  # more than any memory holds, and few enough that a count of their bytes cannot overflow


class Job(NamedTuple):
    task: Task
    target: Target

    @property
    def compiled(self) -> Any:
        return self.target.compiled("resample")


class Walk(NamedTuple):
    sizes: Shape
    strides: Shape


def walk(sizes: Iterable[int], strides: Iterable[int]) -> Walk:
    """Over those axes in row-major order, in the fewest loops."""
    loops = merged_loops(Loop(size, (stride,)) for size, stride in zip(sizes, strides, strict=True))
    return Walk(tuple(loop.size for loop in loops) or (1,), tuple(loop.strides[0] for loop in loops) or (1,))


class Basis(NamedTuple):
    polynomials: tuple[float, ...]
    total: float


def basis(spline: Spline, derivative: int = 0) -> Basis:
    return Basis(sum(spline.weights(derivative), ()), float(derivative == 0))


def is_exact_in_float32(dtype: dtypes.DType) -> bool:
    return dtypes.promote(dtype, dtypes.FLOAT32) == dtypes.FLOAT32


def working_dtype(spline: Spline, *held: dtypes.DType) -> dtypes.DType:
    """For values that have the dtypes `held` on their way. float32 rounds to the right integer only for bytes."""
    if spline.order == 0 and len(set(held)) == 1 and not spline.prefilter:
        fits = held[0].itemsize <= dtypes.FLOAT32.itemsize
    elif dtypes.is_float(held[-1]):
        fits = not spline.precise and all(map(is_exact_in_float32, held))
    else:
        fits = not spline.precise and all(each.itemsize == 1 for each in held)
    return dtypes.FLOAT32 if fits else dtypes.FLOAT64


class SplineRecord(NamedTuple):
    taps: int
    extension: int
    beyond: int
    has_tails: bool
    rounds_away: bool
    pad: int
    missing: int


class Arithmetic(NamedTuple):
    """The members of `DType` that a kernel works in, reads and writes, and the spline in those terms."""

    working: int
    source: int
    dtype: int
    spline: SplineRecord
    working_bytes: int


def arithmetic(
    job: Job, spline: Spline, working: dtypes.DType, source: dtypes.DType, dtype: dtypes.DType, adds: bool = False
) -> Arithmetic:
    """Values that are only moved travel as any type of their size that the working type holds bit for bit."""
    moves, held = spline.order == 0 and source == dtype and not adds, working
    if moves:
        held = dtype
        source = dtype = working if dtype.itemsize == working.itemsize else np.dtype(f"u{dtype.itemsize}")

    def bits(value: dtypes.Scalar) -> int:
        with np.errstate(over="ignore"):
            number = np.array(value, held)
        return int((number.view(dtype) if moves else number).astype(working).view(f"u{working.itemsize}"))

    nothing = math.nan if dtypes.is_float(held) else 0
    record = SplineRecord(
        taps=spline.order + 1,
        extension=job.compiled.Extension[spline.border.mode],
        beyond=job.compiled.Beyond[spline.beyond],
        has_tails=spline.prefilter and 0 not in job.task.operands[0].shape,
        rounds_away=spline.precise and not moves and not dtypes.is_float(dtype),
        pad=bits(spline.border.value),
        missing=bits(nothing if spline.missing is None else spline.missing),
    )
    return Arithmetic(dtype_member(working), dtype_member(source), dtype_member(dtype), record, working.itemsize)


def check_size(layout: Layout) -> None:
    """Of an array for which a kernel may hold a float64 a value."""
    if layout.size > _MOST_VALUES:
        raise MemoryError(f"cannot allocate the memory to resample an array of shape {layout.shape}")
