"""Windows that are taken tap by tap: from a patch where one fits, and otherwise from global memory."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from adjoint_kernels.backends.cuda import moves, patches
from adjoint_kernels.backends.cuda.arguments import Fields, Pointer, blank
from adjoint_kernels.backends.cuda.axes import magnitude, untouched
from adjoint_kernels.backends.cuda.catalogue import THREADS, WARP
from adjoint_kernels.backends.cuda.patches import MOST_UNROLLED_TAPS, Axis, Patch, Room
from adjoint_kernels.backends.cuda.program import Program, cover
from adjoint_kernels.backends.cuda.reducers import Second, fits_32_bits, operand
from adjoint_kernels.plugin import Array, Border, Layout, Sliding, dtypes, merged_axes

_MOST_UNROLLED_BYTES = 352  # of an unrolled window's terms or weights, which the compiler keeps in registers
_LONG_ROW = 16  # taps, over which the work of finding a row in global memory counts for little


def axes_of(slidings: Sequence[Sliding], layout: Layout) -> list[Axis]:
    """With the taps numbered in row-major order."""
    places = (math.prod(axis.window for axis in slidings[number + 1 :]) for number in range(len(slidings)))
    return [
        Axis(axis, stride, place=place) for axis, stride, place in zip(slidings, layout.strides, places, strict=True)
    ]


def border_value(border: Border | None, dtype: dtypes.DType) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(border.value if border else 0).astype(dtype)


def _joined(outer: Axis, inner: Axis, size: int) -> Axis | None:
    return inner._replace(sliding=untouched(size)) if outer.sliding.untouched and inner.sliding.untouched else None


def _far_axis(axis: Axis) -> Fields:
    steps = {"pace": axis.sliding.stride, "dilation": axis.sliding.dilation}
    sizes = {"outputs": axis.sliding.outputs, "window": axis.sliding.window, "place": axis.place}
    return {"track": axis.track(), **steps, **sizes, "by_tap": axis.by_tap, "by_output": axis.by_output}


class Stencil:
    """Its outputs are numbered with the axes nested in `order`, by default the operand's."""

    def __init__(
        self,
        values: Pointer,
        layout: Layout,
        axes: Sequence[Axis],
        border: Border | None,
        mask: Array | None = None,
        order: Iterable[int] | None = None,
        second: Second | None = None,
    ) -> None:
        self._terms = operand(values, layout.dtype, None, second)
        self._dtype, self._border, self._mask = layout.dtype, border, mask
        self.taps = math.prod(axis.sliding.window for axis in axes)
        self.terms = self.taps if mask is None else int(mask.sum())
        self.outputs = math.prod(axis.sliding.outputs for axis in axes)
        self.is_gapless = border is not None or all(axis.sliding.full for axis in axes)
        kept = [axes[number]._replace(border=border) for number in order or layout.order]
        kept = [axis for axis in kept if axis.sliding != untouched(1)]
        self.axes = merged_axes(kept, _joined)[::-1] or [Axis(untouched(1), 0)]
        """Innermost first."""

    def patch(self, cell_bytes: int) -> Patch | None:
        """None if too few outputs fit shared memory. A companion, or a sweep's weights, take a cell for each value."""
        slidings = [axis.sliding for axis in self.axes]
        reaches = [sum(abs(each) * (axis.sliding.size + 1) for each in axis.loop.strides) for axis in self.axes]
        reaches += [abs(axis.by_tap) * axis.sliding.window for axis in self.axes]
        if not fits_32_bits(2 * self.outputs, sum(reaches), *(4 * magnitude(axis) for axis in slidings)):
            return None
        reserved = sum(axis.sliding.window for axis in self.axes if axis.swept) * cell_bytes
        patch = patches.best(self.axes, Room(cell_bytes + (not self.is_gapless), cell_bytes, reserved))
        return patch if patch and math.prod(patch.box) >= min(WARP, self.outputs) else None

    def _filter(self, program: Program, **fields: Any) -> Fields:
        footprint, holes = None, bytes(MOST_UNROLLED_TAPS // 8)
        if self._mask is not None and self.taps > MOST_UNROLLED_TAPS:
            footprint = moves.inscribe(program, np.packbits(self._mask).tobytes())
        elif self._mask is not None:
            holes = np.packbits(~self._mask, bitorder="little").tobytes().ljust(len(holes), b"\0")
        return {
            **blank("Filter"),
            "terms": self._terms,
            "constant": int.from_bytes(border_value(self._border, self._dtype).tobytes(), "little", signed=True),
            "fills": self._border is not None,
            "footprint": footprint,
            "holes": np.frombuffer(holes, np.int64).tolist(),
            **fields,
        }

    def _listed(self, patch: Patch) -> list[int]:
        """Where a window's terms lie in the patch."""
        loops = patch.loops()[::-1]
        taps = np.arange(self.taps) if self._mask is None else np.flatnonzero(self._mask)
        steps = np.unravel_index(taps, [loop["taps"] for loop in loops])
        return list(np.dot([loop["pitch"] for loop in loops], steps))

    def staged(
        self,
        program: Program,
        kernel: str,
        patch: Patch,
        cell_bytes: int,
        weights: Mapping[int, Fields] | None = None,
        lists: bool = False,
        **fields: Any,
    ) -> None:
        """Launch a block for each box. `weights` are those of each swept axis, in the order of the sweeps."""
        companions_at = patch.cells * cell_bytes
        end, sweeps = companions_at + math.prod(patch.companions) * cell_bytes, {}
        for number, own in (weights or {}).items():
            sweeps[number] = {**own, "weights_at": end}
            end += self.axes[number].sliding.window * cell_bytes
        unrolled = self.taps <= MOST_UNROLLED_TAPS and self.terms * cell_bytes <= _MOST_UNROLLED_BYTES
        cells = self._listed(patch) if lists else []
        program.launch(
            kernel,
            patch.blocks * THREADS,
            filter=self._filter(program, **fields),
            patch=patch.fields(unrolled, sweeps),
            companions=patches.lattice(patch.companions),
            companions_at=companions_at,
            present_at=0 if self.is_gapless else end,
            listed=len(cells),
            cells=cells,
        )

    @property
    def _inner(self) -> int:
        """The axis of a far window's rows: the nearest in memory of those that are long, or else the longest."""
        keys = [(-min(axis.sliding.window, _LONG_ROW), abs(axis.stride)) for axis in self.axes]
        return keys.index(min(keys))

    @property
    def row_length(self) -> int:
        return self.axes[self._inner].sliding.window

    def far(self, program: Program, kernel: str, lanes_along: int = 1, lanes_across: int = 1, **fields: Any) -> None:
        """Launch so many threads for each output, along its window's rows and across them."""
        axes = list(map(_far_axis, self.axes))
        program.launch(
            kernel,
            self.outputs * lanes_along * lanes_across,
            filter=self._filter(program, **fields),
            rank=len(axes),
            inner=self._inner,
            axes=axes,
            along=axes[self._inner],
            outputs=self.outputs,
            rows=cover(self.taps, self.row_length),
            lanes_along=lanes_along,
            lanes_across=lanes_across,
        )
