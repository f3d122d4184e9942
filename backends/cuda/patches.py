"""The box of outputs that a block takes, and the layout in shared memory of the patch that they read."""

import bisect
import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from adjoint_kernels.backends.cuda.arguments import Fields
from adjoint_kernels.backends.cuda.axes import Padding
from adjoint_kernels.backends.cuda.catalogue import THREADS
from adjoint_kernels.backends.cuda.program import BUSY_THREADS, SECTOR, cover, power_of_two
from adjoint_kernels.plugin import Border, Loop, Shape, Sliding

RUN = 7  # the windows that a thread of a sweep computes together
PATCH_BYTES = 48 * 2**10
MOST_UNROLLED_TAPS = 128
_AXES, _WINDOWED_AXES = 5, 3
_UNALIGNED_COST = 1.25  # a warp's 32 values then touch five sectors, not four
_JUMP_COST = 2  # of the start of each run of neighbouring values, in values
_BLOCK_COST = 2 * THREADS  # likewise, of setting a block up
_UNFIXED_COST = 1.1  # of a lattice whose threads must work out every coordinate for every point
_LEAST_BUSY = 0.75  # the share of a block's threads that a lattice must use
_ROW_BOXES = (8, 16, 24, 32, 48, 56, 64, 72, 96, 112, 120, 128, 168, 224, 248, 256)  # whole sectors
_CHANNEL_BOXES = (8, 16, 32, 64, 128, 256)
_MIDDLE_BOXES = (1, 2, 4, 7, 8, 14, 16, 28)
_BATCHES = (8, 7, 6, 5, 4)  # of loads. The one that divides a thread's work best repeats the fewest.
_FEW_BOXES = 16  # along an axis, which are then evened out


def _round_up(count: int, unit: int) -> int:
    return cover(count, unit) * unit


def _coarse(size: int) -> int:
    """With four significant bits. A box is compiled in, and this lets arrays of about one size share a variant."""
    return _round_up(size, 1 << max(size.bit_length() - 4, 0))


class Axis(NamedTuple):
    """The companion is a correlation's weights, the cotangent of its result, or a footprint's heights."""

    sliding: Sliding
    stride: int
    border: Border | None = None
    place: int = 1
    """What a step along the window adds to a tap's number."""
    weight: int = 0
    """And a step along the input to a position."""
    by_tap: int = 0
    by_output: int = 0
    swept: bool = False
    skipped: int = 0
    """The taps in the middle of a swept window that a core stands for."""
    spread: int = 1
    """Each window serves so many outputs, but for the last, which serves `surplus` fewer."""
    surplus: int = 0

    @property
    def loop(self) -> Loop:
        return Loop(self.sliding.size, (self.stride, self.weight, self.by_output))

    @property
    def outputs(self) -> int:
        return self.sliding.outputs * self.spread - self.surplus

    def computed(self, box: int) -> int:
        return _round_up(box, RUN) if self.swept else box

    def extent(self, box: int) -> int:
        """The cells that so many neighbouring windows read. With cores, those are their first taps and their last."""
        axis, windows = self.sliding, self.computed(box)
        if self.skipped:
            return 2 * windows + axis.window - self.skipped - RUN - 1
        return (windows - 1) * axis.stride + axis.span

    def companions(self, box: int) -> int:
        return box if self.by_output else self.sliding.window if self.by_tap else 1

    def track(self, lead: int = 0) -> Fields:
        """With `lead` more places before the first tap."""
        axis = self.sliding
        border = Border("edge") if axis.full else self.border
        padding = Padding(max((axis.size - 1) * axis.base_dilation + 1, 0), axis.low + lead, border)
        base = axis.base_dilation if axis.size else 1
        return {"border": padding.fields(), "base": base, "stride": self.stride, "weight": self.weight}


def _pitches(sizes: Sequence[int]) -> list[int]:
    return [math.prod(sizes[:axis]) for axis in range(len(sizes))]


def _fixed_axes(sizes: Sequence[int]) -> int:
    """As many as leave few threads idle."""
    for fixed in range(len(sizes), 0, -1):
        width = math.prod(sizes[:fixed])
        if width <= THREADS and THREADS // width * width >= _LEAST_BUSY * THREADS:
            return fixed
    return 0


def lattice(sizes: Sequence[int], pitches: Sequence[int] | None = None, first: int = 0) -> Fields:
    fixed, unused = _fixed_axes(sizes), _AXES - len(sizes)
    width = math.prod(sizes[:fixed])
    return {
        "sizes": [*sizes, *[1] * unused],
        "width": width,
        "fixed": fixed,
        "lines": math.prod(sizes[fixed:]),
        "step": THREADS // width,
        "last": max((axis for axis, size in enumerate(sizes) if size > 1), default=0),
        "first": first,
        "pitches": [*(pitches or _pitches(sizes)), *[0] * unused],
    }


class Room(NamedTuple):
    """The bytes of shared memory that each thing takes."""

    cell: int
    companion: int = 0
    reserved: int = 0


class Patch(NamedTuple):
    axes: tuple[Axis, ...]
    """Innermost first."""
    box: Shape
    """The windows that a block takes along each axis."""
    is_aligned: bool
    """Whether its rows are widened to whole sectors."""

    @property
    def lead(self) -> int:
        return -self.axes[0].sliding.low % SECTOR * self.is_aligned

    def extent(self, axis: int, box: int) -> int:
        needed = self.axes[axis].extent(box)
        return _round_up(self.lead + needed, SECTOR) if axis == 0 and self.is_aligned else needed

    @property
    def extents(self) -> list[int]:
        return list(itertools.starmap(self.extent, enumerate(self.box)))

    @property
    def cells(self) -> int:
        return math.prod(self.extents)

    @property
    def companions(self) -> list[int]:
        return list(map(Axis.companions, self.axes, self.box))

    @property
    def blocks(self) -> int:
        return math.prod(cover(axis.sliding.outputs, box) for axis, box in zip(self.axes, self.box, strict=True))

    @property
    def rereads(self) -> float:
        """How many cells are staged for each one that a single box of all the outputs would need."""
        return self.blocks * self.cells / math.prod(axis.extent(axis.sliding.outputs) for axis in self.axes)

    def _cost_of(self, sizes: Sequence[int], keeps_sectors: bool) -> float:
        run = 1
        for size, box, axis in zip(sizes, self.box, self.axes, strict=True):
            run *= size
            if box < axis.sliding.outputs:
                break
        factor = (1 + _JUMP_COST / run) * (1 if keeps_sectors and sizes[0] % SECTOR == 0 else _UNALIGNED_COST)
        return math.prod(sizes) * factor * (1 if _fixed_axes(sizes) else _UNFIXED_COST)

    def cost(self) -> float:
        """About the values that the blocks load and store."""
        outputs = [box * axis.spread for axis, box in zip(self.axes, self.box, strict=True)]
        reads = self._cost_of(self.extents, (self.axes[0].sliding.low + self.lead) % SECTOR == 0)
        return self.blocks * (reads + self._cost_of(outputs, True) + _BLOCK_COST)

    def _sweeps(self, order: Sequence[int]) -> Iterator[dict[str, Any]]:
        sizes, cell_pitches = list(map(Axis.extent, self.axes, self.box)), _pitches(self.extents)
        pitches = cell_pitches.copy()
        for number in order:
            axis, box, pitch = self.axes[number], self.box[number], cell_pitches[number]
            output_pitch = pitch * axis.sliding.stride
            sizes[number], pitches[number] = cover(box, RUN), RUN * output_pitch
            yield {
                "runs": lattice(sizes, pitches, self.lead),
                "window": axis.sliding.window - axis.skipped,
                "tap_pitch": pitch * axis.sliding.dilation,
                "output_pitch": output_pitch,
                "jump": (axis.computed(box) - RUN) * pitch if axis.skipped else 0,
                **dict.fromkeys(("weights", "dtype", "weights_at", "by_tap")),
            }
            sizes[number], pitches[number] = box, output_pitch

    def loops(self) -> list[dict[str, int]]:
        """Over the taps that sweeps leave, innermost in the window first."""
        pitches = zip(self.axes, _pitches(self.extents), _pitches(self.companions), strict=True)
        loops = [
            {"taps": axis.sliding.window, "pitch": pitch * axis.sliding.dilation, "by_tap": by_tap * bool(axis.by_tap)}
            for axis, pitch, by_tap in sorted(pitches, key=lambda each: each[0].place)
            if axis.sliding.window > 1 and not axis.swept
        ]
        return loops + [{"taps": 1, "pitch": 0, "by_tap": 0}] * (_WINDOWED_AXES - len(loops))

    def _axes(self) -> Iterator[Fields]:
        strides = zip(_pitches([axis.outputs for axis in self.axes]), _pitches(self.companions), strict=True)
        for number, (axis, box, (output_stride, pitch)) in enumerate(zip(self.axes, self.box, strides, strict=True)):
            split = axis.computed(box) if axis.skipped else 0
            yield {
                **{name: getattr(axis, name) for name in ("outputs", "spread", "by_tap", "by_output")},
                "track": axis.track(0 if number else self.lead),
                "boxes": cover(axis.sliding.outputs, box),
                "box": box * axis.spread,
                "advance": box * axis.sliding.stride,
                "split": split,
                "leap": axis.skipped - split + RUN,
                "output_stride": output_stride,
                "companion_pitch": pitch if axis.by_output else 0,
            }

    def fields(self, unrolled: bool, weights: Mapping[int, Fields] | None = None) -> Fields:
        """`weights` has the further fields of each axis's sweep, in their order. By default the outermost is first."""
        swept = weights or {number: {} for number in reversed(range(len(self.axes))) if self.axes[number].swept}
        places = lattice(self.extents)
        turns = cover(places["lines"], places["step"])
        pitches = [pitch * axis.sliding.stride for axis, pitch in zip(self.axes, _pitches(self.extents), strict=True)]
        outputs = [box * axis.spread for axis, box in zip(self.axes, self.box, strict=True)]
        return {
            "rank": len(self.axes),
            "swept": len(swept),
            "unrolled": unrolled,
            "batch": min((min(batch, turns) for batch in _BATCHES), key=lambda batch: -turns % batch),
            "axes": list(self._axes()),
            "places": places,
            "outputs": lattice(outputs, pitches, self.lead),
            "sweeps": [
                {**sweep, **more} for sweep, more in zip(self._sweeps(list(swept)), swept.values(), strict=True)
            ],
            "loops": self.loops(),
        }


def _largest(patch: Patch, number: int, room: Room, most: int) -> int:
    """The box along one axis, where it is 1 so far. It is 0 if none fits."""
    axis, outputs = patch.axes[number], patch.axes[number].sliding.outputs
    cells = patch.cells // patch.extent(number, 1) * room.cell
    companions = math.prod(patch.companions) // axis.companions(1) * room.companion

    def taken(box: int) -> int:
        return cells * patch.extent(number, box) + companions * axis.companions(box) + room.reserved

    boxes = range(1, min(_coarse(outputs), max(most // math.prod(patch.box), RUN * axis.swept), PATCH_BYTES) + 1)
    box = bisect.bisect(boxes, PATCH_BYTES, key=taken)
    if box >= outputs or box == 0:
        return box
    run = RUN if axis.swept else 1
    unit = next(unit for unit in (run * (1 if number else SECTOR), run) if unit <= box)
    box -= box % unit
    count = cover(outputs, box)
    return _round_up(cover(outputs, count), unit) if count <= _FEW_BOXES else box


def _inner_boxes(axis: Axis, number: int) -> list[int]:
    tried = _MIDDLE_BOXES if number else _CHANNEL_BOXES if axis.sliding.untouched else _ROW_BOXES
    return [*(box for box in tried if box < axis.sliding.outputs), _coarse(axis.sliding.outputs)]


def _candidates(axes: tuple[Axis, ...], room: Room, most: int) -> Iterator[Patch]:
    """A few boxes are tried along each inner axis. The outermost with windows, and any beyond, take what is left."""
    last = max((number for number, axis in enumerate(axes) if not axis.sliding.untouched), default=0)
    can_align = not (axes[0].sliding.untouched or axes[0].skipped) and abs(axes[0].stride) == 1
    for inner in itertools.product(*map(_inner_boxes, axes[:last], range(last))):
        for is_aligned in (False, True)[: 1 + can_align]:
            patch = Patch(axes, (*inner, *[1] * (len(axes) - last)), is_aligned)
            for number in range(last, len(axes)):
                box = _largest(patch, number, room, max(most, math.prod(patch.box)))
                patch = patch._replace(box=(*patch.box[:number], box, *patch.box[number + 1 :]))
                if box < axes[number].sliding.outputs:
                    break
            if all(patch.box):
                yield patch


@functools.lru_cache(maxsize=16)  # a pass is asked about before it is launched
def _cheapest(axes: tuple[Axis, ...], room: Room, most: int) -> Patch | None:
    return min(_candidates(axes, room, most), key=Patch.cost, default=None)


def best(axes: Sequence[Axis], room: Room) -> Patch | None:
    """The patch that moves the least, of those that leave enough blocks to fill a GPU. `axes` are innermost first."""
    slidings = [axis.sliding for axis in axes]
    if len(axes) > _AXES or sum(axis.window > 1 for axis in slidings) > _WINDOWED_AXES:
        return None
    if any(0 in (axis.size, axis.outputs) for axis in slidings):
        return None
    most = THREADS * power_of_two(math.prod(axis.outputs for axis in slidings) / BUSY_THREADS, 4, 64)
    return _cheapest(tuple(axes), room, most)
