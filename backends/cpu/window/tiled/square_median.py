"""Plans the medians of small squares, by merging networks."""

import numpy as np

from adjoint_kernels.backends.cpu.planning import Kernel
from adjoint_kernels.backends.cpu.window.bands.geometry import Arithmetic, Bands, Image, image_of
from adjoint_kernels.backends.cpu.window.steps import Steps
from adjoint_kernels.backends.cpu.window.tiled.sliding import SlidingJob
from adjoint_kernels.backends.cpu.window.tiled.sorted_windows import lane_dtype
from adjoint_kernels.plugin import Plan

SIDES = (3, 5, 7)  # that it has networks for
_MEDIAN = 0.5


def _accepts(job: SlidingJob) -> bool:
    window, statistic = job.window, job.window.statistic
    if lane_dtype(job) is None or window.footprint or window.constant_count is None or job.reducer.skips_nan:
        return False
    sides = [dim.axis.window for dim in job.touched]
    if sides not in ([side, side] for side in SIDES) or statistic.min_count > job.taps:
        return False
    rows, columns = job.touched
    return statistic.q == _MEDIAN and rows.is_adjacent and columns.phases == 1


def _plan(job: SlidingJob) -> Plan:
    comparisons = job.touched[0].axis.window ** 3  # about, for two windows
    return job.plan(job.in_columns(np.dtype(lane_dtype(job)), comparisons, comparisons / 2), job.compiled.square_median)


def _image(job: SlidingJob) -> Image | None:
    return image_of(job.window.axes, job.source, job.result) if not job.window.statistic.q_axis else None


def _plan_on_bands(job: SlidingJob) -> Plan:
    window, working, image = job.window, np.dtype(lane_dtype(job)), _image(job)
    assert image
    arithmetic = Arithmetic("median", window.source, working, working, window.dtype, window.border)
    cycles, band_bytes = image.lines.axis.window**3 / 2, job.target.machine.tile_bytes
    bands, steps = Bands(image, arithmetic, ("none", "none"), cycles, band_bytes, job.target), Steps(may_overlap=False)
    steps.add_taps(bands.taps())
    return bands.plan(steps)


KERNELS: tuple[Kernel[SlidingJob], ...] = (
    Kernel("merging networks on bands of lines", _plan_on_bands, lambda job: _accepts(job) and _image(job)),
    Kernel("merging networks", _plan, _accepts),
)
