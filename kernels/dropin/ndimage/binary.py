"""Morphology of masks."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import integer, on_host
from adjoint_kernels.arrays.conversion import MOST_AXES
from adjoint_kernels.arrays.kinds import namespace, together
from adjoint_kernels.dropin.ndimage.arguments import (
    each_axis,
    filtered_axes,
    image,
    mirrored,
    shaped_window,
)
from adjoint_kernels.dropin.ndimage.filters import Filter, Image, Step, converted
from adjoint_kernels.dropin.ndimage.output import Output, is_array
from adjoint_kernels.dropin.ndimage.passes import halos_of
from adjoint_kernels.dropin.tracing import traceable
from adjoint_kernels.ops.windows.floods import flood
from adjoint_kernels.ops.windows.footprint import Footprint
from adjoint_kernels.ops.windows.reductions import reduce_window
from adjoint_kernels.primitives.geometry import Array

_STEPS_PER_TEST = 16  # whether anything still changes
_MOST_PASSES = 3  # of whole passes, where a flood would do
_MOST_UNTESTED = 2**16  # passes over another library's array, which may be traced and so have no values
_ENDLESS = 2**62


def generate_binary_structure(rank: int, connectivity: int) -> Array:
    """The neighbours that differ from the centre along at most `connectivity` axes, as a mask that is 3 wide."""
    if rank > MOST_AXES:
        raise ValueError(f"rank must be at most {MOST_AXES}, not {rank}")
    moves = np.zeros((3,) * rank, np.uint8)  # whole, so that a vast one is refused before any work
    for step in np.indices(moves.shape, sparse=True):
        moves += step != 1
    return np.asarray(moves <= max(connectivity, 1))


class _Element(NamedTuple):
    """Of an erosion, if its reducer is "all", or of a dilation, if that is "any"."""

    reducer: str
    taps: Array
    window: dict[str, Any]
    outside: bool

    @staticmethod
    def of(rank: int, reducer: str, structure: Any, border_value: Any, origin: Any, axes: Any) -> "_Element":
        named = filtered_axes(axes, rank)
        taps = generate_binary_structure(len(named), 1) if structure is None else on_host("structure", structure) != 0
        origins = each_axis("origin", origin, len(named))
        if reducer == "any" and taps.ndim == len(named):
            taps, origins = np.flip(taps), mirrored(origins, taps.shape)
        window = shaped_window("structure", taps.shape, origins, named, rank)
        return _Element(reducer, np.asarray(taps), window, bool(border_value))

    def repeated(self, iterations: int) -> Step:
        """It takes the image, and any mask. A flood's cost grows with the taps, so many of those allow more passes."""
        is_monotone = self.taps[tuple(low for low, _ in self.window["padding"])]  # no step undoes a change
        if not is_monotone or 0 < iterations <= max(self.taps.sum() // 2, _MOST_PASSES):
            return self._in_passes(iterations)
        steps, outside = iterations if iterations > 0 else _ENDLESS, self.outside == (self.reducer == "any")
        flooded: Step = functools.partial(
            flood, window=Footprint(self.taps), outside=outside, steps=steps, **self.window
        )
        if self.reducer == "any":
            return lambda x, mask=True: flooded(x, mask)
        return lambda x, mask=True: ~flooded(~x, mask)  # an erosion floods the background

    def _in_passes(self, iterations: int) -> Step:
        once: Step = lambda x: namespace(x).full_like(x, self.reducer == "all")  # noqa: E731
        if self.taps.any():
            border: dict[str, Any] = {"pad_mode": "constant", "pad_value": self.outside}
            once = functools.partial(
                reduce_window, reducer=self.reducer, window=Footprint(self.taps), **self.window, **border
            )

        def run(x: Array, mask: Array | None = None) -> Array:
            return _iterated(once if mask is None else lambda x: x ^ ((x ^ once(x)) & mask), x, iterations)

        return run


def _iterated(step: Step, x: Array, iterations: int) -> Array:
    """The results come to repeat, mostly by staying the same. Any longer cycle is found by Brent's method."""
    done, last, mark, marked = 0, iterations if iterations > 0 else _ENDLESS, x, 0
    is_tested = type(x) is np.ndarray or last > _MOST_UNTESTED
    while done < last:
        x, before, done = step(x), x, done + 1
        is_due = is_tested and done % _STEPS_PER_TEST == 0
        if (is_due or iterations < 1) and not (x ^ before).any():
            break
        if is_due and not (x ^ mark).any():
            if iterations < 1:
                raise ValueError(f"iterations is {iterations}, but with this structure the result never stops changing")
            last = done + (last - done) % (done - marked)
        elif is_due and done >= 2 * marked:
            mark, marked = x, done
    return x


def _morphology(image: Image, reducers: Sequence[str], structure: Any, iterations: Any, *options: Any) -> Filter:
    iterations = integer("iterations", iterations)
    elements = [_Element.of(image.rank, reducer, structure, *options) for reducer in reducers]
    steps = [element.repeated(iterations) for element in elements]

    def run(*arrays: Array) -> Array:
        x, *mask = [converted(array, dtypes.BOOL) for array in together(arrays)]
        for step in steps:
            x = step(x, *mask)
        return x

    passes = len(steps) * (iterations if iterations > 0 else _ENDLESS)
    return Filter(run, {axis: passes * halo for axis, halo in halos_of(elements[0].window).items()})


def _applied(reducers: Sequence[str], input: Any, output: Any, mask: Any, *options: Any) -> Array:
    x, masks = image(input), [] if mask is None else [image(mask, name="mask")]
    result = Output(output if is_array(output) else dtypes.BOOL, x)
    if result.dtype.kind == "c":
        raise TypeError(f"output has dtype {result.dtype}, but must be real")
    if masks and tuple(masks[0].shape) != tuple(x.shape):
        raise RuntimeError(f"mask has shape {tuple(masks[0].shape)}, but input has shape {tuple(x.shape)}")
    return result.filtered(_morphology, reducers, *options, others=masks)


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
    return _applied(("all",), input, output, mask, structure, iterations, border_value, origin, axes)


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
    return _applied(("any",), input, output, mask, structure, iterations, border_value, origin, axes)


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
    return _applied(("all", "any"), input, output, mask, structure, iterations, border_value, origin, axes)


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
    return _applied(("any", "all"), input, output, mask, structure, iterations, border_value, origin, axes)
