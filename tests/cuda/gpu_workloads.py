"""What the race times: the benchmarks' workloads, grown to outrun a GPU's cache, and the peers that only a GPU has."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from gpu_own_work import Ranged, Resample, Upsample

from adjoint_kernels.dropin import ndimage
from asv_benchmarks.graphs import Layer
from asv_benchmarks.resampling import Deform, Distances, Resize, Warp
from asv_benchmarks.scans import Cumulative, Discounted
from asv_benchmarks.work import AxisSum, Bag, Depthwise, Filter, Gather, Job, Linear, Moving, Rolling, SegmentSum, Work
from asv_benchmarks.workloads import MICROSCOPE_FRAME, THREE_YEARS_OF_MINUTES, WORKLOADS

_DISK = np.hypot(*np.ogrid[-3:4, -3:4]) <= 3


@dataclass(frozen=True)
class DropIn(Work):
    """A filter of the ndimage drop-in, and its one argument."""

    name: str
    keyword: str
    value: object

    def operands(self, random):
        return self.values(random, self.shape), *[self.value] * (self.keyword == "weights")

    def call(self, x, weights=None):
        return functools.partial(
            getattr(ndimage, self.name), x, **{self.keyword: self.value if weights is None else weights}
        )


_DROP_INS = {
    f"{name} {label}": DropIn(MICROSCOPE_FRAME, name, *argument)
    for name, label, *argument in (
        ("gaussian_filter", "sigma 2", "sigma", 2),
        ("uniform_filter", "15x15", "size", 15),
        ("maximum_filter", "15x15", "size", 15),
        ("minimum_filter", "disk of 7", "footprint", _DISK),
        *(("median_filter", f"{side}x{side}", "size", side) for side in (3, 5, 9)),
        ("correlate", "3x3", "weights", np.arange(1, 10, dtype=np.float32).reshape(3, 3)),
        ("correlate", "7x7", "weights", _DISK.astype(np.float32)),
    )
}

# Those that the benchmarks lack.
_OWN = {
    **_DROP_INS,
    "window/plain-3x3": Depthwise((1, 1, *MICROSCOPE_FRAME), 3),
    "statistics/hourly-mean": Rolling(THREE_YEARS_OF_MINUTES, "nanmean", 60),
    "statistics/hourly-high": Rolling(THREE_YEARS_OF_MINUTES, "nanmax", 60),
    "scans/running-total": Cumulative(THREE_YEARS_OF_MINUTES, "sum"),
    "scans/discounted-returns": Discounted((2048, 1024)),
    "ranges/hourly-mean": Ranged((1_000_000,), "mean", 3600, dtype="float64"),
    "ranges/minute-median": Ranged((1_000_000,), "median", 60),
    "resampling/mosaic-warp": Warp((8192, 8192), 1),
    "resampling/mosaic-distances": Distances((4096, 4096), 5000),
    "resampling/large-deformation": Deform((1024, 128, 128), 1),
    "resampling/planes-turned": Resample((256, 256, 256)),
    "resampling/planes-turned-gradient": Resample((256, 256, 256), gradient=True),
    "resampling/features-upsampled": Upsample((1024, 64, 64)),
    "resampling/features-upsampled-gradient": Upsample((1024, 64, 64), gradient=True),
}

# For each target, its workloads and how many times as large they are made. The model of cost takes the same ones.
_RACED = {
    "stream": {
        "window/frame-dilation": 12,
        "window/frame-box-blur": 12,
        "window/plain-3x3": 12,
        "window/monthly-rainfall": 8,
        "statistics/hourly-mean": 32,
        "statistics/hourly-high": 32,
        "statistics/daily-deviation": 32,
        "image/mobilenet-depthwise": 16,
        "pool/resnet-indices": 12,
        "pool/resnet-indices-nhwc": 12,
        "pool/densenet-avg": 24,
        "pool/resnet-gradient": 12,
        "pool/resnet-gradient-nhwc": 12,
        "index/glove-rows": 12,
        "scans/running-total": 32,
        "scans/running-high": 16,
        "scans/accumulated-rainfall": 8,
        "scans/sensor-gaps": 16,
        "scans/smoothed-price": 16,
        "scans/discounted-returns": 16,
        "resampling/mosaic-warp": 1,
        "resampling/large-deformation": 2,
        "resampling/planes-turned": 2,
        "resampling/photo-resize": 4,
        "resampling/features-upsampled": 4,
    },
    "filter": dict.fromkeys(_DROP_INS, 3),
    "scatter": {"index/arxiv-messages": 4, "index/albert-token-sums": 16, "index/sky-map-histogram": 3},
    "product": {"dense/llama-batch-8": 1, "dense/pixel-probe": 1},
    "": {
        "image/convnext-depthwise-gradient": 16,
        "index/dlrm-bags": 5,
        "graph/gcn-messages": 1,
        "graph/gcn-raw-edges": 1,
        "graph/transformer-scores": 1,
        "graph/gat-softmax": 1,
        "dense/vit-projection": 3,
        "scans/account-balances": 8,
        "ranges/hourly-mean": 16,
        "ranges/minute-median": 4,
        "resampling/mri-cubic-resize": 16,
        "resampling/planes-turned-gradient": 1,
        "resampling/features-upsampled-gradient": 2,
        "resampling/mosaic-distances": 1,
        "axes/bias-gradient": 32,
    },
}


# The model simulates a workload with its first axis cut short. These give it another size, where that would mislead.
MODELLED = {
    "window/plain-3x3": Depthwise((1, 1, 256, 2560), 3),
    "window/monthly-rainfall": Moving((2920, 2, 96), "sum", 30),
    "index/glove-rows": Gather((10_000,), (40_000, 50)),
    "index/sky-map-histogram": SegmentSum((750_000,), 262_144, dtype="float64"),
    "index/arxiv-messages": SegmentSum((65_536, 16), 2_400),
    "index/albert-token-sums": SegmentSum((8192, 128), 470, zipf=True),
    "index/dlrm-bags": Bag((128, 100), (5000, 64), zipf=True),
    "scans/accumulated-rainfall": Cumulative((2920, 96), "sum"),
    "scans/sensor-gaps": Cumulative((40_000, 24), "nanlast", dtype="float64"),
    "scans/discounted-returns": Discounted((32_768, 32)),
    "resampling/mosaic-warp": Warp((1024, 1024), 1),
    "resampling/mosaic-distances": Distances((520, 520), 5000),
    "resampling/large-deformation": Deform((128, 64, 128), 1),
    "resampling/photo-resize": Resize((256, 256, 3), 1, colours=True),
    "dense/llama-batch-8": Linear((8, 2048), 512),
    "dense/pixel-probe": Linear((16, 37_632), 10),
    "dense/vit-projection": Linear((1576, 1024), 1024),
    **{name: WORKLOADS[name].scaled(1 / 32) for name in _RACED[""] if name.startswith("graph/")},
}


class Workload(NamedTuple):
    name: str
    target: str
    job: Job

    @property
    def ours(self):
        """Indices use mode="drop", since no peer waits for the device to check them either."""
        has_index = any(array.dtype.kind == "i" for array in self.job.operands)
        has_index &= not isinstance(self.job.work, Cumulative)  # its labels need no check
        return functools.partial(self.job.run, mode="drop") if has_index else self.job.run


def raced():
    """Each workload's name, its target, and its work at full size."""
    for target, factors in _RACED.items():
        for name, factor in factors.items():
            yield name, target, (WORKLOADS | _OWN)[name].scaled(factor)


def workloads(shrink, to_device=np.asarray):
    for name, target, work in raced():
        yield Workload(name, target, Job(work.scaled(1 / shrink), to_device))


def by_cupy(on, work, *arrays):
    """The same work in the platform's own functions, or None."""
    x = arrays[0]
    match work:
        case DropIn(value=value):
            value = on.xp.asarray(value) if isinstance(value, np.ndarray) else value
            return lambda: getattr(on.ndimage, work.name)(x, **{work.keyword: value})
        case Filter(reducer="max"):
            return lambda: on.ndimage.maximum_filter(x, work.window, mode="nearest")
        case Filter():
            return lambda: on.ndimage.uniform_filter(x, work.window, mode="constant") * int(np.prod(work.window))
        case Gather():
            return lambda: x.take(arrays[1], 0)
        case SegmentSum():
            return functools.partial(_add_at, on.xp, work.size, *arrays)
        case Layer(name="scores"):
            return lambda: (x[arrays[2]] * arrays[1][arrays[3]]).sum(-1)
        case Linear():
            return lambda: x @ arrays[1].T + arrays[2]
        case AxisSum():
            return lambda: getattr(x, work.reducer)(work.axes)
        case Cumulative(reducer="sum", groups=0):
            return lambda: x.cumsum(0)
        case Warp():
            return lambda: on.ndimage.affine_transform(*arrays, order=work.order, mode="nearest")
        case Deform():
            return lambda: on.ndimage.map_coordinates(*arrays, order=work.order, mode="nearest")
        case Resize():
            factors = (*np.divide(work.new_sides, work.sides), *[1] * work.colours)
            return lambda: on.ndimage.zoom(x, factors, order=work.order, mode="nearest", grid_mode=True)
        case Distances():
            return lambda: on.ndimage.distance_transform_edt(x)
    return None


def _add_at(xp, size, data, index):
    result = xp.zeros((size, *data.shape[1:]), data.dtype)
    xp.add.at(result, index, data)
    return result
