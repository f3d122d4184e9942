"""The workloads that asv follows and the peers race on, by family.

asv keeps results under these names: a workload that changes needs a new one.
"""

from asv_benchmarks.graphs import GroupedStatistic, Layer
from asv_benchmarks.ranges import Trailing
from asv_benchmarks.resampling import Deform, Distances, Resize, Warp
from asv_benchmarks.scans import Cumulative, Discounted, Smoothed
from asv_benchmarks.work import (
    AxisSum,
    Bag,
    Blocks,
    Blur,
    Bordered,
    Depthwise,
    Filter,
    Gather,
    Linear,
    Moving,
    Pool,
    Rolling,
    ScatterMax,
    ScatterPoints,
    SegmentSum,
    Stencil,
    Summary,
    Work,
)

THREE_YEARS_OF_MINUTES = (1_576_800,)
MICROSCOPE_FRAME = (2160, 2560)
DEEPLAB_FEATURES = (8, 65, 65, 64)
ARXIV_EDGES = 1_166_243
RESNET_STEM, RESNET_STEM_LAST = (8, 64, 112, 112), (8, 112, 112, 64)

FAMILIES: dict[str, dict[str, Work]] = {
    "window": {
        "daily-high": Moving(THREE_YEARS_OF_MINUTES, "max", 1440, dtype="float64"),
        "hourly-total": Moving(THREE_YEARS_OF_MINUTES, "sum", 60, dtype="float64"),
        "monthly-rainfall": Moving((365, 96, 192), "sum", 30),
        "frame-dilation": Filter(MICROSCOPE_FRAME, "max", (3, 3)),
        "photo-dilation": Filter((3000, 4000), "max", (25, 25), dtype="uint8"),
        "frame-box-blur": Filter(MICROSCOPE_FRAME, "sum", (11, 11)),
        "frame-binning": Blocks(MICROSCOPE_FRAME, 2),
        "mri-dilation": Filter((96, 160, 160), "max", (5, 5, 5)),
        "atrous-sum": Stencil(DEEPLAB_FEATURES, stride=3, base_dilation=2, window_dilation=2),
        "atrous-transpose": Stencil(DEEPLAB_FEATURES, stride=3, base_dilation=2, window_dilation=2, transposed=True),
        "stencil-transpose": Stencil((8, 56, 56, 128), transposed=True),
        "heatmap-peaks-gradient": Filter((17, 192, 144), "max", (1, 7, 7), gradient=True),
    },
    "statistics": {
        "hourly-volatility": Moving(THREE_YEARS_OF_MINUTES, "std", 60, dtype="float64"),
        "daily-deviation": Rolling(THREE_YEARS_OF_MINUTES, "nanstd", 1440, dtype="float64"),
        "monthly-variance": Rolling((365, 96, 192), "nanvar", 30),
        "hourly-median": Rolling(THREE_YEARS_OF_MINUTES, "nanmedian", 60, dtype="float64"),
        "daily-median": Rolling(THREE_YEARS_OF_MINUTES, "nanmedian", 1440, dtype="float64"),
        "hourly-rank": Rolling(THREE_YEARS_OF_MINUTES, "rank", 60, dtype="float64"),
    },
    "ranges": {
        "ticks-hourly-mean": Trailing((1_000_000,), "mean", 3600, dtype="float64"),
        "ticks-minute-median": Trailing((300_000,), "median", 60, dtype="float64"),
        "symbols-daily-std": Trailing((1_000_000,), "std", 86400, groups=500, dtype="float64"),
    },
    "image": {
        "photo-smoothing": Bordered((1500, 2000), "mean", 3, dtype="uint8"),
        "photo-despeckling": Bordered((1500, 2000), "median", 3, dtype="uint8"),
        "frame-median": Bordered(MICROSCOPE_FRAME, "median", 5),
        "photo-median": Bordered((1500, 2000), "median", 15, dtype="uint8"),
        "mri-median": Bordered((48, 160, 160), "median", 3),
        "photo-disk-dilation": Bordered((3000, 4000), "max", 21, is_disk=True, dtype="uint8"),
        "frame-gaussian": Blur(MICROSCOPE_FRAME, 17),
        "mri-gaussian": Blur((96, 160, 160), 9),
        "mobilenet-depthwise": Depthwise((8, 144, 56, 56), 3),
        "convnext-depthwise-gradient": Depthwise((8, 192, 28, 28), 7, gradient=True),
    },
    "scans": {
        "running-high": Cumulative(THREE_YEARS_OF_MINUTES, "max", dtype="float64"),
        "accumulated-rainfall": Cumulative((365, 96, 192), "sum"),
        "sensor-gaps": Cumulative((100_000, 24), "nanlast", dtype="float64"),
        "account-balances": Cumulative((2_000_000,), "sum", groups=5000, dtype="float64"),
        "smoothed-price": Smoothed(THREE_YEARS_OF_MINUTES, 60, dtype="float64"),
        "discounted-returns-gradient": Discounted((2048, 1024), gradient=True),
    },
    "resampling": {
        "photo-resize": Resize((1080, 1920, 3), 1, colours=True),
        "mri-cubic-resize": Resize((64, 96, 96), 3),
        "frame-warp": Warp(MICROSCOPE_FRAME, 1),
        "mri-deformation": Deform((64, 128, 128), 1),
        "frame-distances": Distances(MICROSCOPE_FRAME, 5000),
        "mri-distances": Distances((64, 128, 128), 2000),
    },
    "pool": {
        "resnet-indices": Pool(RESNET_STEM, "max", 3, 2, 1, indices=True),
        "resnet-indices-nhwc": Pool(RESNET_STEM_LAST, "max", 3, 2, 1, indices=True, channels_last=True),
        "segnet-indices": Pool((2, 128, 112, 112), "max", 2, 2, indices=True),
        "yolo-spp-indices": Pool((4, 512, 19, 19), "max", 9, 1, 4, indices=True),
        "resnet3d-indices": Pool((1, 64, 16, 56, 56), "max", 3, 2, 1, indices=True),
        "squeezenet-max": Pool((12, 128, 55, 55), "max", 3, 2),
        "squeezenet-max-nhwc": Pool((12, 55, 55, 128), "max", 3, 2, channels_last=True),
        "densenet-avg": Pool((16, 256, 28, 28), "avg", 2, 2),
        "resnet-gradient": Pool(RESNET_STEM, "max", 3, 2, 1, gradient=True),
        "resnet-gradient-nhwc": Pool(RESNET_STEM_LAST, "max", 3, 2, 1, channels_last=True, gradient=True),
        "inception-avg-gradient": Pool((8, 256, 35, 35), "avg", 3, 1, 1, gradient=True),
    },
    "index": {
        "albert-token-sums": SegmentSum((32_768, 128), 30_000, zipf=True),
        "arxiv-messages": SegmentSum((1_166_243, 16), 169_343),
        "atom-forces": SegmentSum((1_500_000, 3), 92_224),
        "byte-histogram": SegmentSum((3_000_000,), 256, zipf=True, dtype="float64"),
        "sky-map-histogram": SegmentSum((3_000_000,), 3_145_728, dtype="float64"),
        "pillar-max": ScatterMax((240_000, 64), 24_000),
        "lidar-voxels": ScatterPoints((1_500_000,), (256, 256, 32)),
        "glove-rows": Gather((100_000,), (400_000, 50)),
        "dlrm-bags": Bag((2048, 100), (400_000, 64), zipf=True),
        "dlrm-bags-gradient": Bag((2048, 100), (80_000, 64), zipf=True, gradient=True),
    },
    "groups": {
        "station-means": GroupedStatistic((2_000_000,), "nanmean", 400, dtype="float64"),
        "station-deviations": GroupedStatistic((2_000_000,), "nanstd", 400, dtype="float64"),
        "station-medians": GroupedStatistic((2_000_000,), "nanmedian", 400, dtype="float64"),
    },
    "graph": {
        "gcn-messages": Layer((ARXIV_EDGES, 1), "weighted sum", 64),
        "gcn-raw-edges": Layer((ARXIV_EDGES, 1), "weighted sum", 64, raw_edges=True),
        "sage-max": Layer((ARXIV_EDGES, 1), "max", 32),
        "gat-softmax": Layer((ARXIV_EDGES, 4), "softmax", 8),
        "gat-messages-gradient": Layer((ARXIV_EDGES, 4), "weighted sum", 8, gradient=True),
        "transformer-scores": Layer((ARXIV_EDGES, 4), "scores", 8),
    },
    "dense": {
        "llama-decode-packed": Linear((1, 2048), 8192, packed=True),
        "alexnet-fc6-packed": Linear((16, 9216), 4096, packed=True),
        "bert-ffn-packed": Linear((256, 768), 3072, packed=True),
        "facenet-head-packed": Linear((96, 25_088), 512, packed=True),
        "llama-batch-8": Linear((8, 2048), 8192),
        "pixel-probe": Linear((16, 150_528), 10),
        "vit-projection": Linear((1576, 1024), 1024),
        "mnist-gradient": Linear((128, 784), 1024, gradient=True),
    },
    "axes": {
        "batch-norm-mean": AxisSum((16, 128, 56, 56), "mean", (0, 2, 3)),
        "bias-gradient": AxisSum((4096, 1024), "sum", (0,)),
        "mean-colour": AxisSum((1440, 2560, 3), "mean", (0, 1)),
        "climate-median": Summary((365, 48, 96), "nanmedian"),
        "climate-deviation": Summary((365, 96, 192), "nanstd"),
        "peak-time": Summary((100_000, 24), "nanargmax", dtype="float64"),
        "long-median": Summary((2_000_000,), "median"),
    },
    "tiny": {
        "moving-max": Moving((128,), "max", 7, dtype="float64"),
        "pool-indices": Pool((1, 6, 8, 8), "max", 2, 2, indices=True),
        "segment-sum": SegmentSum((40, 8), 12),
        "linear": Linear((2, 64), 10),
    },
}

WORKLOADS = {f"{family}/{name}": work for family, members in FAMILIES.items() for name, work in members.items()}
