"""One pass of a window reduction: the launch of `tile`, `direct` or `fold` for a few neighbouring axes."""

import math

from adjoint_kernels.backends.cuda import tiles
from adjoint_kernels.backends.cuda.arguments import Fields
from adjoint_kernels.backends.cuda.axes import Dimension, Pass
from adjoint_kernels.backends.cuda.catalogue import THREADS, WARP
from adjoint_kernels.backends.cuda.patches import RUN
from adjoint_kernels.backends.cuda.program import BUSY_THREADS, Program, cover, power_of_two
from adjoint_kernels.plugin import Sliding

_MOST_SERIAL_TAPS = 128  # which bounds a float32 sum's error


def launch_best(program: Program, step: Pass, results: Fields) -> None:
    if patch := tiles.patch_for(step):
        cores = _cores(program, step) if any(axis.skipped for axis in patch.axes) else None
        tiles.launch(program, f"tile<{step.terms.reducer.name}>", step, patch, results, cores)
    elif len(step.windows) > 1 or (suits_direct(step, 4) and step.windows[0].taps <= 3):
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
    program.launch(
        f"direct<{reducer.name}, {pack}>",
        cover(step.planes.size, repeat) * plane_packs,
        **step.fields(results),
        planes=step.planes.size,
        plane_stride=step.planes.strides[0],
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
    strips, per_block = cover(packs, width), THREADS // (width * lanes)
    program.launch(
        f"fold<{reducer.name}, {pack}>",
        cover(teams * parts * strips, per_block) * THREADS,
        **step.fields(results),
        planes=step.planes.size,
        plane_stride=step.planes.strides[0],
        window=window.fields,
        bordered=step.bordered,
        constant=step.constant,
        packs=packs,
        pack_stride=step.channels.strides[0] * pack,
        chunk=lanes * serial,
        teams=per_block,
        width=width,
        lanes=lanes,
        tiles=strips,
        parts=parts,
    )
    if parts > 1:
        size = window.axis.outputs * parts
        axis = Sliding(size, window.axis.outputs, parts, parts)
        rest = window._replace(axis=axis, counted=window.counted or window.axis)
        _fold(program, step.over_partials(partials, size, rest), final)


def _cores(program: Program, step: Pass) -> Fields:
    """For each RUN windows, the whole blocks of RUN taps that they all share: the same problem, RUN times smaller."""
    (window,) = step.windows
    axis = tiles.windows_of(window)
    blocks_low, low = divmod(axis.low, RUN)
    blocks = Sliding(axis.size, cover(axis.size + low, RUN), RUN, RUN, low)
    first = step._replace(windows=(window._replace(axis=blocks, counted=None),))
    results, partials = program.partials(step.terms, first.outputs)
    launch_best(program, first, results)
    shared = Sliding(blocks.outputs, cover(axis.outputs, RUN), axis.window // RUN - 1, 1, blocks_low - 1)
    second = step.over_partials(partials, blocks.outputs, Dimension(shared, 0))
    results, cores = program.partials(partials, second.outputs)
    launch_best(program, second, results)
    return cores.fields
