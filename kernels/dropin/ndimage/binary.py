"""Morphology of masks."""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import array_argument, integer, on_host
from adjoint_kernels.arrays.kinds import cast, namespace, together
from adjoint_kernels.dropin.ndimage.arguments import (
    each_axis,
    filtered_axes,
    image,
    mirrored,
    shaped_window,
)
from adjoint_kernels.dropin.ndimage.output import Output, is_array
from adjoint_kernels.dropin.tracing import traceable
from adjoint_kernels.ops.windows.floods import flood
from adjoint_kernels.ops.windows.footprint import Footprint
from adjoint_kernels.ops.windows.reductions import reduce_window
from adjoint_kernels.primitives.geometry import Array

_STEPS_PER_TEST = 16  # whether anything still changes
_ENDLESS = 2**62


def generate_binary_structure(rank: int, connectivity: int) -> Array:
    """The neighbours that differ from the centre along at most `connectivity` axes, as a mask that is 3 wide."""
    steps = np.indices((3,) * max(rank, 0), sparse=True)
    return np.asarray(sum(step != 1 for step in steps) <= max(connectivity, 1))


@functools.cache
def _cross(rank: int) -> Array:
    return generate_binary_structure(rank, 1)


class _Step(NamedTuple):
    """One erosion, if its reducer is "all", or one dilation, if that is "any"."""

    reducer: str
    taps: Array
    window: dict[str, Any]
    outside: bool

    @property
    def is_monotone(self) -> bool:
        """Whether each element is among its own taps, so that no step undoes a change."""
        return bool(self.taps[tuple(low for low, _ in self.window["padding"])])

    def repeated(self, x: Array, iterations: int, mask: Array | None = None) -> Array:
        """A flood costs at most what a pass for each tap would, however many steps it takes."""
        if 0 < iterations <= (self.taps.size + 1) // 2 or not self.is_monotone:
            return self._in_passes(x, mask, iterations)
        options = {"window": Footprint(self.taps), "steps": iterations if iterations > 0 else _ENDLESS, **self.window}
        allowed = True if mask is None else mask
        if self.reducer == "any":
            return flood(x, allowed, outside=self.outside, **options)
        return ~flood(~x, allowed, outside=not self.outside, **options)  # an erosion floods the background

    def _in_passes(self, x: Array, mask: Array | None, iterations: int) -> Array:
        footprint = self.taps.any() and Footprint(self.taps)
        for done in range(1, iterations + 1) if iterations > 0 else itertools.count():
            if footprint:
                found = reduce_window(
                    x, self.reducer, footprint, **self.window, pad_mode="constant", pad_value=self.outside
                )
            else:
                found = namespace(x).full_like(x, self.reducer == "all")
            x, before = found if mask is None else x ^ ((x ^ found) & mask), x
            may_stop = iterations < 1 or (
                done % _STEPS_PER_TEST == 0 and type(x) is np.ndarray
            )  # a traced array has no values
            if may_stop and not (x ^ before).any():
                break
        return x


class _Element(NamedTuple):
    structure: Any
    iterations: Any
    mask: Any
    border_value: Any
    origin: Any
    axes: Any

    def applied(self, input: Any, output: Any, *reducers: str) -> Array:
        x, iterations = image(input), integer("iterations", self.iterations)
        result = Output(output if is_array(output) else bool, x)
        if result.dtype.kind == "c":
            raise TypeError(f"output has dtype {result.dtype}, but must be real")
        steps = [self._step(x, reducer) for reducer in reducers]
        masks = [] if self.mask is None else [array_argument("mask", self.mask)]
        if masks and tuple(masks[0].shape) != tuple(x.shape):
            raise RuntimeError(f"mask has shape {tuple(masks[0].shape)}, but input has shape {tuple(x.shape)}")

        def run(*arrays: Array) -> Array:
            x, *masks = (cast(array, dtypes.BOOL) for array in together(arrays))
            for step in steps:
                x = step.repeated(x, iterations, *masks)
            return x

        passes, window = len(steps) * (iterations if iterations > 0 else _ENDLESS), steps[0].window
        halos = {axis: passes * max(padding) for axis, padding in zip(window["axis"], window["padding"], strict=True)}
        return result.filtered(run, halos, *masks)

    def _step(self, x: Array, reducer: str) -> _Step:
        named = filtered_axes(self.axes, x)
        is_cross = self.structure is None
        taps = _cross(len(named)) if is_cross else np.asarray(on_host("structure", self.structure) != 0)
        origin = each_axis("origin", self.origin, len(named))
        if reducer == "any" and taps.ndim == len(named):
            taps, origin = np.flip(taps), mirrored(origin, taps.shape)
        window = shaped_window("structure", taps.shape, origin, named, x.ndim)
        return _Step(reducer, np.asarray(taps), window, bool(self.border_value))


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
