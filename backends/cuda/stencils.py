"""The geometry of windows that are taken tap by tap, and the boxes of outputs that blocks stage them for."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from adjoint_kernels.backends.cuda.arguments import Fields, Pointer, blank
from adjoint_kernels.backends.cuda.axes import Padding, axis_fields, magnitude, untouched
from adjoint_kernels.backends.cuda.catalogue import THREADS, WARP
from adjoint_kernels.backends.cuda.program import BUSY_THREADS, Program, cover, power_of_two
from adjoint_kernels.backends.cuda.reducers import fits_32_bits, operand
from adjoint_kernels.plugin import Array, Bins, Border, Layout, Loop, Sliding, WindowAxis, dtypes, merged_axes

_PATCH_BYTES = 2**15
_SWEEPS = 3  # the windowed axes that a staged window can have


class Axis(NamedTuple):
    """One of a stencil's axes. The companion is a correlation's weights, or the cotangent of its result."""

    sliding: Sliding
    stride: int
    place: int
    """What a step along the window adds to a tap's number."""
    weight: int = 0
    by_tap: int = 0
    by_output: int = 0

    @property
    def loop(self) -> Loop:
        return Loop(self.sliding.size, (self.stride, self.weight, self.by_output))

    def patch(self, outputs: int) -> int:
        """The places that so many neighbouring outputs read."""
        return (outputs - 1) * self.sliding.stride + self.sliding.span

    def fields(self, border: Border | None, box: int) -> Fields:
        axis = self.sliding
        padding = Padding(max((axis.size - 1) * axis.base_dilation + 1, 0), axis.low, None if axis.full else border)
        return {
            **{name: getattr(self, name) for name in ("stride", "place", "weight", "by_tap", "by_output")},
            "border": padding.fields(len(axis.reach)),
            "outputs": axis.outputs,
            "window": axis.window,
            "base": axis.base_dilation,
            "pace": axis.stride,
            "dilation": axis.dilation,
            "box": box,
            "boxes": cover(axis.outputs, box),
            "patch": self.patch(box),
        }


def trimmed(axis: WindowAxis) -> Sliding:
    """The same windows, less the taps that lie in the padding for every output."""
    if isinstance(axis, Bins):
        bins = axis_fields(axis)
        axis = Sliding(axis.size, axis.outputs, bins["reach"] + 1, bins["pace"], -bins["start"], bins["base"])
    first = max(cover(axis.low - (axis.outputs - 1) * axis.stride, axis.dilation), 0)
    stop = min(((axis.size - 1) * axis.base_dilation + axis.low) // axis.dilation + 1, axis.window)
    return axis._replace(window=stop - first, low=axis.low - first * axis.dilation) if stop > first else axis


def axes_of(slidings: Sequence[Sliding], layout: Layout) -> list[Axis]:
    """With the taps numbered in row-major order."""
    places = (math.prod(axis.window for axis in slidings[number + 1 :]) for number in range(len(slidings)))
    return list(map(Axis, slidings, layout.strides, places))


def border_value(border: Border | None, dtype: dtypes.DType) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(border.value if border else 0).astype(dtype)


def _joined(outer: Axis, inner: Axis, size: int) -> Axis | None:
    return inner._replace(sliding=untouched(size)) if outer.sliding.untouched and inner.sliding.untouched else None


class Stencil:
    """Its outputs are numbered in the memory order of its operand."""

    def __init__(self, values: Pointer, layout: Layout, axes: Sequence[Axis], border: Border | None) -> None:
        self._values, self._layout, self._border = values, layout, border
        self.taps = math.prod(axis.sliding.window for axis in axes)
        self.outputs = math.prod(axis.sliding.outputs for axis in axes)
        kept = [axes[number] for number in layout.order if axes[number].sliding != untouched(1)]
        self._axes = merged_axes(kept, _joined)[::-1]
        """Innermost first."""

    def _patch(self, box: Sequence[int]) -> int:
        return math.prod(map(Axis.patch, self._axes, box))

    def box(self, cell_bytes: int) -> list[int] | None:
        """The outputs that a block takes along each axis, or None if too few of them fit shared memory."""
        slidings, room = [axis.sliding for axis in self._axes], _PATCH_BYTES // cell_bytes
        reaches = [sum(abs(each) * (axis.sliding.size + 1) for each in axis.loop.strides) for axis in self._axes]
        reaches += [abs(axis.by_tap) * axis.sliding.window for axis in self._axes]
        is_narrow = fits_32_bits(2 * self.outputs, sum(reaches), *(4 * magnitude(axis) for axis in slidings))
        box, most = [1] * len(slidings), THREADS * power_of_two(self.outputs / BUSY_THREADS, 1, 8)
        if not is_narrow or self._patch(box) > room or sum(axis.window > 1 for axis in slidings) > _SWEEPS:
            return None

        def cost(box: list[int]) -> tuple[int, float]:
            """First a warp's loads must be neighbours, and then the halo small."""
            run = 1
            for size, axis in zip(box, slidings, strict=True):
                run *= size
                if size < axis.outputs:
                    break
            return -min(run, WARP), self._patch(box) / math.prod(box)

        while True:
            grown = ([*box[:i], min(2 * box[i], axis.outputs), *box[i + 1 :]] for i, axis in enumerate(slidings))
            fitting = [each for each in grown if each != box and math.prod(each) <= most and self._patch(each) <= room]
            if not fitting:
                return box if math.prod(box) >= min(WARP, self.outputs) else None
            box = min(fitting, key=cost)

    def _sweeps(self, box: Sequence[int]) -> list[dict[str, int]]:
        sweeps, pitch = {}, 1
        for axis, size in zip(self._axes, box, strict=True):
            if axis.sliding.window > 1:
                taps, dilation = axis.sliding.window, axis.sliding.dilation
                sweeps[axis.place] = {"taps": taps, "pitch": pitch * dilation, "by_tap": axis.by_tap}
            pitch *= axis.patch(size)
        unused = [{"taps": 1, "pitch": 0, "by_tap": 0}] * (_SWEEPS - len(sweeps))
        return [sweeps[place] for place in sorted(sweeps)] + unused

    def cells(self, box: Sequence[int], taps: Sequence[int]) -> list[int]:
        """Where these taps of a window lie in the patch."""
        sweeps = self._sweeps(box)[::-1]
        steps = np.unravel_index(taps, [sweep["taps"] for sweep in sweeps])
        return list(np.dot([sweep["pitch"] for sweep in sweeps], steps))

    def launch(self, program: Program, kernel: str, box: Sequence[int] | None, threads: int = 0, **fields: Any) -> None:
        """A block for each `box`, or else `threads`, by default one for each output."""
        border, dtype, sizes = self._border, self._layout.dtype, box or [1] * len(self._axes)
        axes = [axis.fields(border, size) for axis, size in zip(self._axes, sizes, strict=True)]
        geometry = {
            "terms": operand(self._values, dtype),
            "constant": int.from_bytes(border_value(border, dtype).tobytes(), "little", signed=True),
            "fills": border is not None,
            "gapless": border is not None or all(axis.sliding.full for axis in self._axes),
            "outputs": self.outputs,
            "taps": self.taps,
            "rank": len(axes),
            "axes": axes,
            "box": math.prod(sizes),
            "patch": self._patch(sizes),
            "sweeps": [] if box is None else self._sweeps(box),
        }
        threads = threads or self.outputs if box is None else math.prod(axis["boxes"] for axis in axes) * THREADS
        program.launch(kernel, threads, **{**blank("Stencil"), **geometry, **fields})
