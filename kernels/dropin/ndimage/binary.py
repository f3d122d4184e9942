"""Morphology of masks."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import array_argument, integer, on_host
from adjoint_kernels.arrays.kinds import cast, namespace, together
from adjoint_kernels.dropin.ndimage.arguments import (
    Output,
    each_axis,
    filtered_axes,
    image,
    is_array,
    mirrored,
    shaped_window,
)
from adjoint_kernels.dropin.tracing import traceable
from adjoint_kernels.ops.windows.footprint import Footprint
from adjoint_kernels.ops.windows.reductions import reduce_window
from adjoint_kernels.primitives.geometry import Array


def generate_binary_structure(rank: int, connectivity: int) -> Array:
    """The neighbours that differ from the centre along at most `connectivity` axes, as a mask that is 3 wide."""
    steps = np.indices((3,) * max(rank, 0), sparse=True)
    return np.asarray(sum(step != 1 for step in steps) <= max(connectivity, 1))


class _Element(NamedTuple):
    structure: Any
    iterations: Any
    mask: Any
    border_value: Any
    origin: Any
    axes: Any

    def applied(self, input: Any, output: Any, *reducers: str) -> Array:
        """An erosion for each "all", and a dilation for each "any"."""
        x = image(input)
        result = Output(output if is_array(output) else bool, x)
        if result.dtype.kind == "c":
            raise TypeError(f"output has dtype {result.dtype}, but must be real")
        for reducer in reducers:
            x = self._iterated(x, reducer)
        return result.filled(x)

    def _iterated(self, x: Array, reducer: str) -> Array:
        named, iterations = filtered_axes(self.axes, x), integer("iterations", self.iterations)
        taps = np.asarray(
            generate_binary_structure(len(named), 1)
            if self.structure is None
            else on_host("structure", self.structure) != 0
        )
        origin = each_axis("origin", self.origin, len(named))
        if reducer == "any" and taps.ndim == len(named):
            taps, origin = np.flip(taps), mirrored(origin, taps.shape)
        window = shaped_window("structure", taps.shape, origin, named, x.ndim)
        x, footprint, mask = cast(x, dtypes.BOOL), taps.any() and Footprint(taps), None
        if self.mask is not None:
            x, mask = together([x, cast(array_argument("mask", self.mask), dtypes.BOOL)])
            if mask.shape != x.shape:
                raise RuntimeError(f"mask has shape {tuple(mask.shape)}, but input has shape {tuple(x.shape)}")
        for done in range(iterations) if iterations > 0 else itertools.count():
            if footprint:
                found = reduce_window(
                    x, reducer, footprint, **window, pad_mode="constant", pad_value=bool(self.border_value)
                )
            else:
                found = namespace(x).full_like(x, reducer == "all")
            x, before = found if mask is None else x ^ ((x ^ found) & mask), x
            may_stop = iterations < 1 or (done % 16 == 15 and type(x) is np.ndarray)  # a traced array has no values
            if may_stop and not (x ^ before).any():
                break
        return x


@traceable
def binary_erosion(
    input: Array,
    structure: Any = None,
    iterations: int = 1,
    mask: Any = None,
    output: Any = None,
    border_value: int = 0,
    origin: Any = 0,
    brute_force: bool = False,
    *,
    axes: Any = None,
) -> Array:
    """Where the whole structure lies within the input. With `iterations` below 1, it repeats until nothing changes."""
    return _Element(structure, iterations, mask, border_value, origin, axes).applied(input, output, "all")


@traceable
def binary_dilation(
    input: Array,
    structure: Any = None,
    iterations: int = 1,
    mask: Any = None,
    output: Any = None,
    border_value: int = 0,
    origin: Any = 0,
    brute_force: bool = False,
    *,
    axes: Any = None,
) -> Array:
    """The structure, placed at every set value. With `iterations` below 1, it repeats until nothing changes."""
    return _Element(structure, iterations, mask, border_value, origin, axes).applied(input, output, "any")


@traceable
def binary_opening(
    input: Array,
    structure: Any = None,
    iterations: int = 1,
    output: Any = None,
    origin: Any = 0,
    mask: Any = None,
    border_value: int = 0,
    brute_force: bool = False,
    *,
    axes: Any = None,
) -> Array:
    """An erosion and then a dilation, which removes small objects."""
    return _Element(structure, iterations, mask, border_value, origin, axes).applied(input, output, "all", "any")


@traceable
def binary_closing(
    input: Array,
    structure: Any = None,
    iterations: int = 1,
    output: Any = None,
    origin: Any = 0,
    mask: Any = None,
    border_value: int = 0,
    brute_force: bool = False,
    *,
    axes: Any = None,
) -> Array:
    """A dilation and then an erosion, which fills small holes."""
    return _Element(structure, iterations, mask, border_value, origin, axes).applied(input, output, "any", "all")
