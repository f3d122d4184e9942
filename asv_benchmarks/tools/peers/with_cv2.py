"""OpenCV."""

from functools import singledispatch
from typing import Any

import cv2
import numpy as np

from asv_benchmarks.resampling import Distances, Resize, Warp
from asv_benchmarks.tools.peers import Entries, Entry
from asv_benchmarks.work import AxisSum, Blocks, Blur, Bordered, Filter, Job, Work


@singledispatch
def entries(work: Work, job: Job) -> Entries:
    yield from ()


@entries.register
def image_filter(work: Filter, job: Job) -> Entries:
    (x,) = job.operands
    square, column = np.ones(work.window[-2:], np.uint8), np.ones((work.window[0], 1), np.uint8)

    def dilate_by_slices() -> Any:
        slices = np.empty_like(x)
        for source, target in zip(x, slices, strict=True):
            cv2.dilate(source, square, target)
        return cv2.dilate(slices.reshape(len(x), -1), column).reshape(x.shape)

    if work.gradient or (work.reducer == "sum" and x.ndim > 2):
        return
    if work.reducer == "sum":
        size = work.window[::-1]
        yield Entry("OpenCV", lambda: cv2.boxFilter(x, -1, size, normalize=False, borderType=cv2.BORDER_CONSTANT))
    elif x.ndim == 2:
        yield Entry("OpenCV", lambda: cv2.dilate(x, square))
    else:
        yield Entry("OpenCV by slices", dilate_by_slices)


@entries.register
def blocks(work: Blocks, job: Job) -> Entries:
    (x,), size = job.operands, [n // work.side for n in reversed(work.shape)]
    yield Entry("OpenCV", lambda: cv2.resize(x, size, interpolation=cv2.INTER_AREA))


@entries.register
def bordered(work: Bordered, job: Job) -> Entries:
    (x,), element = job.operands, work.mask.astype(np.uint8)
    if x.ndim == 2 and work.reducer == "max":
        yield Entry("OpenCV", lambda: cv2.dilate(x, element, borderType=cv2.BORDER_REPLICATE))
    elif x.ndim == 2 and work.reducer == "mean":
        yield Entry("OpenCV", lambda: cv2.blur(x, element.shape, borderType=cv2.BORDER_REPLICATE))
    elif x.ndim == 2 and not work.is_disk and (work.side <= 5 or x.dtype == np.uint8):
        yield Entry("OpenCV", lambda: cv2.medianBlur(x, work.side))


@entries.register
def blur(work: Blur, job: Job) -> Entries:
    (x,), bell = job.operands, work.bell
    if x.ndim == 2:
        yield Entry("OpenCV", lambda: cv2.sepFilter2D(x, -1, bell, bell, borderType=cv2.BORDER_REPLICATE))


@entries.register
def resize(work: Resize, job: Job) -> Entries:
    if len(work.sides) == 2 and work.order == 1:
        yield Entry("OpenCV", lambda: cv2.resize(job.operands[0], work.new_sides[::-1]))


@entries.register
def warp(work: Warp, job: Job) -> Entries:
    x, matrix = job.operands
    if len(work.sides) == 2 and work.order == 1:
        swapped, flags = matrix[::-1, [1, 0, 2]].copy(), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        yield Entry(
            "OpenCV", lambda: cv2.warpAffine(x, swapped, work.sides[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)
        )


@entries.register
def distances(work: Distances, job: Job) -> Entries:
    (mask,) = job.operands
    if mask.ndim == 2:
        yield Entry("OpenCV", lambda: cv2.distanceTransform(mask.view("uint8"), cv2.DIST_L2, cv2.DIST_MASK_PRECISE))


@entries.register
def axis_sum(work: AxisSum, job: Job) -> Entries:
    (x,) = job.operands
    if (work.reducer, work.axes, x.shape[2:]) == ("mean", (0, 1), (3,)):
        yield Entry("OpenCV", lambda: cv2.mean(x), lambda means: np.array(means[:3]))
