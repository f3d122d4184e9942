"""Passes of a window reduction that work on a patch in shared memory."""

import math
from collections.abc import Sequence

from adjoint_kernels.backends.cuda import patches
from adjoint_kernels.backends.cuda.arguments import Fields
from adjoint_kernels.backends.cuda.axes import Dimension, Pass, axis_fields, trimmed, untouched
from adjoint_kernels.backends.cuda.catalogue import THREADS
from adjoint_kernels.backends.cuda.patches import MOST_UNROLLED_TAPS, RUN, Axis, Patch, Room
from adjoint_kernels.backends.cuda.program import SECTOR, Program, cover
from adjoint_kernels.plugin import Sliding

_FEW_TAPS = 9  # which are reduced one by one sooner than by sweeps
_LEAST_SWEPT_OUTPUTS = 4  # fewer would leave most of a run unused
_MOST_SWEPT_TAPS = {True: 128, False: 32}  # without cores, for small states and for moments
_MOST_SEPARATE_TAPS = 16  # of windows that do not overlap. In longer ones, the lanes of `fold` load side by side.
_MOST_REREADS = 3  # beyond which a pass for each axis moves less


def windows_of(window: Dimension) -> Sliding:
    """Along the padded places, if the padding is filled."""
    assert isinstance(window.axis, Sliding)
    return window.axis if window.padding else trimmed(window.axis)


def _axis(window: Dimension) -> Axis:
    axis, padding = windows_of(window), window.padding
    if padding:
        axis = axis._replace(size=padding.size, low=axis.low + padding.low)
    return Axis(axis, window.stride, padding.border if padding else None, weight=window.weight)


def _around(step: Pass, windows: Sequence[Axis]) -> list[Axis]:
    """All of the pass's axes, innermost first."""
    planes, channels = (
        [Axis(untouched(size), stride)] * (size != 1) for size, (stride,) in (step.planes, step.channels)
    )
    return [*planes, *windows, *channels][::-1]


def _slides(step: Pass) -> bool:
    return all(isinstance(window.axis, Sliding) for window in step.windows)


def _gains(step: Pass, windows: Sequence[Sliding]) -> bool:
    """Whether loading each tap would read an element twice, or leave the lanes of a warp far apart."""
    if any(axis.outputs > 1 and axis.stride < axis.window for axis in windows):
        return True
    last = windows[-1]
    return step.channels.size < SECTOR and last.outputs > 1 and 1 < last.window <= _MOST_SEPARATE_TAPS


def patch_for(step: Pass) -> Patch | None:
    """None if `tile` does not suit the pass."""
    if not _slides(step):
        return None
    axes, reducer = list(map(_axis, step.windows)), step.terms.reducer
    windows = [axis.sliding for axis in axes]
    taps = math.prod(axis.window for axis in windows)
    if any(axis.base_dilation > 1 for axis in windows) or not _gains(step, windows):
        return None
    for number, axis in enumerate(windows):
        if taps > _FEW_TAPS and axis.window > 1 and axis.stride == 1 and axis.outputs >= _LEAST_SWEPT_OUTPUTS:
            is_long = axis.window > _MOST_SWEPT_TAPS[reducer.tiles]
            if is_long and (len(axes) > 1 or axis.dilation > 1):
                return None
            axes[number] = axes[number]._replace(swept=True, skipped=(axis.window // RUN - 1) * RUN * is_long)
    if math.prod(axis.sliding.window for axis in axes if not axis.swept) > MOST_UNROLLED_TAPS:
        return None
    patch = patches.best(_around(step, axes), Room(reducer.state_bytes))
    if patch is None or patch.blocks * patch.cells > 2 * taps * step.outputs:
        return None
    return patch if len(axes) == 1 or patch.rereads <= _MOST_REREADS else None


def winners_patch(step: Pass) -> Patch | None:
    """For the gradient of a maximum, whose axes are transposed: the windows that can hold each stride's inputs."""
    if not _slides(step):
        return None
    axes = []
    for window in step.windows:
        assert isinstance(window.axis, Sliding)
        forward = window.axis.transposed()
        if forward.base_dilation > 1:
            return None
        stride = forward.stride
        first, last = cover(forward.low - forward.span + 1, stride), cover(forward.low, stride)
        groups = Sliding(forward.outputs, cover(forward.size, stride), last - first + 1, 1, -first)
        axes.append(Axis(groups, window.stride, weight=window.weight, spread=stride, surplus=-forward.size % stride))
    if math.prod(axis.sliding.window * axis.spread for axis in axes) > MOST_UNROLLED_TAPS:
        return None
    return patches.best(_around(step, axes), Room(8))


def launch(
    program: Program, kernel: str, step: Pass, patch: Patch, results: Fields, cores: Fields | None = None
) -> None:
    planes, channels = ([untouched(side.size)] * (side.size != 1) for side in (step.planes, step.channels))
    counted = [*planes, *(window.counted or window.axis for window in step.windows), *channels]
    runs = [cover(axis.outputs, RUN) if axis.skipped else axis.outputs for axis in patch.axes]
    taps = math.prod(loop["taps"] for loop in patch.loops())
    program.launch(
        kernel,
        patch.blocks * THREADS,
        **step.fields(results),
        cores=cores,
        constant=step.constant,
        patch=patch.fields(unrolled=taps <= _FEW_TAPS or step.terms.reducer.tiles),
        counted=list(map(axis_fields, counted[::-1])),
        core_strides=[math.prod(runs[:axis]) for axis in range(len(runs))],
        last_cores=[count - 1 for count in runs],
    )
