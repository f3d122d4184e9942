"""Plans the medians of small squares, by merging networks."""

import numpy as np

from adjoint_kernels.backends.cpu.window.tiled.sliding import SlidingJob
from adjoint_kernels.backends.cpu.window.tiled.sorted_windows import lane_dtype
from adjoint_kernels.plugin import Plan

SIDES = (3, 5, 7)


def accepts(job: SlidingJob) -> bool:
    window, statistic = job.window, job.window.statistic
    if lane_dtype(job) is None or window.footprint or window.constant_count is None or job.reducer.skips_nan:
        return False
    sides = [axis.window for axis in job.touched]
    if sides not in ([side, side] for side in SIDES) or statistic.min_count > job.taps:
        return False
    rows, columns = job.touched
    return statistic.q == 0.5 and rows.stride == rows.dilation == columns.stride == 1


def plan(job: SlidingJob) -> Plan:
    side = job.touched[0].window
    return job.plan(job.in_columns(np.dtype(lane_dtype(job)), side**3, side**3 / 2), job.compiled.square_median)
