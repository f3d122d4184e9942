"""One pass of a window reduction: the launch of `direct`, `fold`, `tile` or `slide` for a few neighbouring axes."""

import math
from typing import NamedTuple

from adjoint_kernels.backends.cuda.arguments import Fields
from adjoint_kernels.backends.cuda.axes import Dimension, axis_fields, untouched
from adjoint_kernels.backends.cuda.catalogue import THREADS, WARP
from adjoint_kernels.backends.cuda.program import BUSY_THREADS, Program, cover, power_of_two
from adjoint_kernels.backends.cuda.reducers import Terms
from adjoint_kernels.plugin import Loop, Sliding

RUN = 8  # the windows that a thread of `tile` computes together
_MOST_HALO = 96  # columns of a strip that give no output
_MOST_DISTANCE = 12  # in columns, between its taps
_MOST_ROWS = 32  # in a window that `tile` reads without cores
_MOST_SERIAL_TAPS = 128  # which bounds a float32 sum's error


class Pass(NamedTuple):
    """The input is `(planes, *windows, channels)`, and the result is dense in the same order."""

    terms: Terms
    planes: Loop
    windows: tuple[Dimension, ...]
    channels: Loop
    constant: Fields | None = None
    """What a constant border holds."""

    @property
    def bordered(self) -> bool:
        return any(window.padding for window in self.windows)

    @property
    def outputs(self) -> int:
        return self.planes.size * math.prod(window.axis.outputs for window in self.windows) * self.channels.size

    def pack(self, wanted: int) -> int:
        """`wanted` if that many channels can be loaded as one, given aligned arrays, and otherwise 1."""
        numbers = (self.channels.size, *self.planes.strides, *(window.stride for window in self.windows))
        return (
            wanted
            if self.channels.strides == (1,) and not self.bordered and math.gcd(wanted, *numbers) == wanted
            else 1
        )

    def fields(self, results: Fields) -> Fields:
        terms = {"terms": self.terms.fields, "rule": self.terms.rule, "results": results}
        return {**terms, "planes": self.planes.size, "plane_stride": self.planes.strides[0]}

    def over_partials(self, terms: Terms, size: int, window: Dimension) -> "Pass":
        """A pass along the same axis of what this one leaves, which has `size` entries there."""
        channels = self.channels.size
        windows = (window._replace(stride=channels, weight=0, padding=None),)
        return Pass(terms, Loop(self.planes.size, (size * channels,)), windows, Loop(channels, (1,)))


def launch_best(program: Program, step: Pass, results: Fields) -> None:
    vectors = step.pack(step.terms.reducer.pack) > 1
    if suits_direct(step, 9 if vectors else 4) and (len(step.windows) > 1 or step.windows[0].taps <= 3):
        direct(program, step, results)
    elif suits_tile(step):
        (_tile if step.terms.reducer.tiles else _slide)(program, step, results)
    elif len(step.windows) > 1:
        direct(program, step, results)
    else:
        _fold(program, step, results)


def suits_direct(step: Pass, overlap: float) -> bool:
    taps = math.prod(window.taps for window in step.windows)
    return not step.bordered and taps <= 64 and math.prod(window.overlap for window in step.windows) <= overlap


def direct(program: Program, step: Pass, results: Fields) -> None:
    reducer = step.terms.reducer
    pack = step.pack(reducer.pack) if program.streams(step.terms, results) else 1
    plane_packs = step.outputs // step.planes.size // pack
    repeat = power_of_two(step.outputs / pack / BUSY_THREADS, 1, 8)  # which shares the cost of the geometry
    taps = [window.taps for window in step.windows[-2:]]
    side = min(reducer.sides, key=lambda side: math.prod(cover(count, side) * side for count in (*taps, 1)[:2]))
    program.launch(
        f"direct<{reducer.name}, {pack}, {side}>",
        cover(step.planes.size, repeat) * plane_packs,
        **step.fields(results),
        rank=len(step.windows),
        windows=[window.fields for window in reversed(step.windows)],
        packs=step.channels.size // pack,
        pack_stride=step.channels.strides[0] * pack,
        repeat=repeat,
        plane_packs=plane_packs,
    )


def _fold(program: Program, step: Pass, results: Fields) -> None:
    (window,), reducer = step.windows, step.terms.reducer
    pack, taps = step.pack(reducer.fold_pack), max(window.taps, 1)
    teams, packs = step.outputs // step.channels.size, step.channels.size // pack
    width = packs if packs <= 2 * WARP else WARP
    # Lanes are there to fill the device, and to keep a warp's loads together where channels and overlap do not.
    wanted = max(BUSY_THREADS / (teams * packs), WARP / width / max(window.overlap, 1), taps / _MOST_SERIAL_TAPS * 2)
    lanes = power_of_two(min(wanted, taps / 4), 1, power_of_two(THREADS // width, 1, THREADS))
    serial = power_of_two(taps * teams * packs / BUSY_THREADS * 2, 32, _MOST_SERIAL_TAPS)
    parts = cover(taps, lanes * serial)
    final = results
    if parts > 1:
        results, partials = program.partials(step.terms, step.outputs * parts)
    if not program.streams(step.terms, results):
        pack, packs = 1, step.channels.size
    tiles, per_block = cover(packs, width), THREADS // (width * lanes)
    program.launch(
        f"fold<{reducer.name}, {pack}{', true' * step.bordered}>",
        cover(teams * parts * tiles, per_block) * THREADS,
        **step.fields(results),
        window=window.fields,
        constant=step.constant,
        packs=packs,
        pack_stride=step.channels.strides[0] * pack,
        chunk=lanes * serial,
        teams=per_block,
        width=width,
        lanes=lanes,
        tiles=tiles,
        parts=parts,
    )
    if parts > 1:
        size = window.axis.outputs * parts
        axis = Sliding(size, window.axis.outputs, parts, parts)
        rest = window._replace(axis=axis, counted=window.counted or window.axis)
        _fold(program, step.over_partials(partials, size, rest), final)


def _slides(window: Dimension) -> Sliding | None:
    """The axis, if its windows have stride 1 and are enough to share work."""
    axis = window.axis
    if isinstance(axis, Sliding) and axis.stride == axis.base_dilation == 1 and axis.outputs >= 4 and axis.size > 0:
        return axis
    return None


def _along_rows(step: Pass) -> bool:
    """Whether the last windowed axis can share the rows of shared memory with the channels."""
    axis, (channels, (stride,)) = _slides(step.windows[-1]), step.channels
    if axis is None or (channels > 1 and step.windows[-1].stride != channels * stride):
        return False
    distance = channels * axis.dilation
    if distance == 1 and len(step.windows) == 1:
        return True
    return distance <= _MOST_DISTANCE and (axis.window - 1) * distance <= _MOST_HALO and abs(axis.low) < 2**16


def suits_tile(step: Pass) -> bool:
    first = _slides(step.windows[0])
    if first is None or len(step.windows) > 2:
        return False
    if not step.terms.reducer.tiles:
        return len(step.windows) == 1 and first.dilation == 1
    if len(step.windows) == 1:
        return first.dilation == 1 or _along_rows(step)
    return first.dilation == 1 and first.window <= _MOST_ROWS and _along_rows(step)


def _cores(program: Program, step: Pass, axis: Sliding) -> tuple[Fields, int]:
    """For each RUN windows, the whole blocks of RUN taps that they all share: the same problem, RUN times smaller.

    With the number of taps that a core stands for.
    """
    (window,), (blocks_low, low) = step.windows, divmod(axis.low, RUN)
    blocks = Sliding(axis.size, cover(axis.size + low, RUN), RUN, RUN, low)
    first = step._replace(windows=(window._replace(axis=blocks, counted=None),))
    results, partials = program.partials(step.terms, first.outputs)
    _fold(program, first, results)
    shared = Sliding(blocks.outputs, cover(axis.outputs, RUN), axis.window // RUN - 1, 1, blocks_low - 1)
    second = step.over_partials(partials, blocks.outputs, Dimension(shared, 0))
    results, cores = program.partials(partials, second.outputs)
    launch_best(program, second, results)
    return cores.fields, shared.window * RUN


def _line(window: Dimension, skipped: int = 0, channels: int = 1) -> dict[str, int | Fields]:
    axis = window.axis
    assert isinstance(axis, Sliding)
    return {
        "size": axis.size * channels,
        "outputs": axis.outputs * channels,
        "window": axis.window - skipped,
        "low": axis.low * channels,
        "skipped": skipped,
        "stride": window.stride // channels,
        "weight": window.weight,
        "counted": axis_fields(window.counted or axis),
        "border": window.border,
    }


def _slide(program: Program, step: Pass, results: Fields) -> None:
    (window,), axis = step.windows, step.windows[0].axis
    assert isinstance(axis, Sliding)
    cores, skipped = _cores(program, step, axis) if axis.window >= 3 * RUN else (None, 0)
    runs = cover(axis.outputs, RUN)
    program.launch(
        f"slide<{step.terms.reducer.name}>",
        step.planes.size * runs * step.channels.size,
        **step.fields(results),
        cores=cores,
        line=_line(window, skipped),
        constant=step.constant,
        channel_stride=step.channels.strides[0],
        channels=step.channels.size,
        runs=runs,
    )


def _tile(program: Program, step: Pass, results: Fields) -> None:
    last, channels = step.windows[-1], step.channels.size
    axis = last.axis
    assert isinstance(axis, Sliding)
    along_rows = _along_rows(step)
    cored = len(step.windows) == 1 and axis.window > (_MOST_HALO + 1 if along_rows else _MOST_ROWS)
    cores, skipped = _cores(program, step, axis) if cored else (None, 0)

    if along_rows:
        distance, length, line = channels * axis.dilation, axis.outputs * channels, _line(last, skipped, channels)
        halo, unit = (axis.window - 1) * distance, RUN * distance
        most = (THREADS - RUN) // 2 if cored else THREADS - cover(halo, unit) * unit
    else:
        line = _line(Dimension(untouched(channels), step.channels.strides[0]))
        distance, length, channels, halo, unit, most = 1, channels, 1, 0, 1, THREADS
    across = cover(length, most // unit * unit)
    kept = cover(cover(length, across), unit) * unit
    width = 2 * kept + RUN if cored and along_rows else kept + cover(halo, unit) * unit

    shear = 0
    if len(step.windows) == 2 or not along_rows:
        rows, row_skipped = step.windows[0], 0 if along_rows else skipped
    elif across > step.planes.size % RUN > 0 and across >= RUN:  # too few rows to fill a strip, but long ones
        rows, row_skipped, shear = Dimension(untouched(1), 0), 0, kept
    else:
        rows, row_skipped = Dimension(untouched(step.planes.size), step.planes.strides[0]), 0
        step = step._replace(planes=Loop(1, (0,)))
    down, across = (cover(across, RUN), 1) if shear else (cover(rows.axis.outputs, RUN), across)
    strips = THREADS // width
    program.launch(
        f"tile<{step.terms.reducer.name}{', true' * step.bordered}>",
        cover(step.planes.size * down * across, strips) * THREADS,
        **step.fields(results),
        cores=cores,
        rows=_line(rows, row_skipped),
        columns=line,
        constant=step.constant,
        channels=channels,
        step=distance,
        shear=shear,
        kept=kept,
        strips=strips,
        width=width,
        across=across,
        down=down,
    )
