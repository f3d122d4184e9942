"""Calls of `scipy.ndimage`. A window is kept to what SciPy can filter in a fraction of a second."""

import inspect
import math
from typing import Any

import numpy as np

from adjoint_kernels.dropin import ndimage
from asv_benchmarks.tools.sweep.draw import Call, Draw

MOST_STEPS = 2e7  # taps times values
MODES = ("reflect", "reflect", "constant", "nearest", "mirror", "wrap")
DTYPES = ("float32", "float32", "float64", "float64", "uint8", "uint8", "uint16", "int32", "int64")


def _sides(draw: Draw, rank: int, most_taps: float) -> tuple[int, ...]:
    if draw.chance(0.5):
        return (draw.size(2, most_taps ** (1 / rank)),) * rank
    return tuple(draw.size(1, side) for side in draw.shape(rank, most_taps))


def _mask(draw: Draw, sides: tuple[int, ...]) -> Any:
    mask = draw.arrays.random(sides) < draw.one(0.02, 0.5, 0.9, 1)
    mask[tuple(side // 2 for side in sides)] = True
    return mask


def _image(draw: Draw, name: str) -> tuple[Any, dict[str, Any]]:
    """With the options that most filters share."""
    x = draw.array(draw.shape(draw.one(1, 2, 2, 2, 3, 3, 4)), draw.one(*DTYPES))
    options: dict[str, Any] = {"mode": draw.one(*MODES), "cval": draw.one(0, 0, 7), "axis": draw.randrange(x.ndim)}
    if draw.chance(0.15):
        options["output"] = np.empty(x.shape, draw.one(x.dtype, x.dtype, "float32"))
    takes = inspect.signature(getattr(ndimage, name)).parameters
    return x, {key: value for key, value in options.items() if key in takes}


def separable(draw: Draw, name: str) -> Call:
    x, options = _image(draw, name)
    most_taps, is_line = min(MOST_STEPS / x.size / x.ndim, 5000), name.endswith("1d")

    def per_axis(one: Any) -> Any:
        return one() if is_line or draw.chance(0.6) else [one() for _ in x.shape]

    if name.startswith("gaussian"):
        options["sigma"] = per_axis(lambda: round(draw.scale(0.3, most_taps / 8), 2))
        if name.startswith("gaussian_filter"):
            options["order"] = per_axis(lambda: draw.one(0, 0, 0, 1, 2))
    elif name.startswith("co"):
        options["weights"] = draw.arrays.random(draw.size(1, most_taps))
    elif "filter" in name:
        options["size"] = per_axis(lambda: draw.size(1, 4 * max(x.shape)) if x.size < 2000 else draw.size(1, 300))
    return Call(name, (x,), options)


def windowed(draw: Draw, name: str) -> Call:
    x, options = _image(draw, name)
    sides = _sides(draw, x.ndim, min(MOST_STEPS / 4 / x.size, 2000))
    if name.startswith("co"):
        return Call(name, (x, draw.arrays.random(sides) * _mask(draw, sides)), options)
    form = draw.one("size", "footprint", *["structure"] * ("filter" not in name))
    if x.ndim == 1 and name.startswith(("median", "rank", "percentile")):
        form = "size"  # SciPy would ignore a footprint's holes
        options.pop("output", None)  # and would write past the end of a narrower one
    options[form] = {"size": sides, "footprint": _mask(draw, sides), "structure": draw.arrays.random(sides) * 9}[form]
    taps = int(options[form].sum()) if form == "footprint" else math.prod(sides)
    ranks = {"rank_filter": (draw.randrange(taps),), "percentile_filter": (draw.randrange(101),)}
    return Call(name, (x, *ranks.get(name, ())), options)


def binary(draw: Draw, name: str) -> Call:
    shape = draw.shape(draw.one(1, 2, 2, 2, 3))
    x = draw.arrays.random(shape) < draw.one(1e-4, 0.02, 0.5, 0.98, 1)
    options: dict[str, Any] = {
        "iterations": draw.one(1, 1, 2, draw.size(3, 3000), -1),
        "border_value": draw.chance(0.2),
    }
    if draw.chance(0.5):
        options["structure"] = _mask(draw, _sides(draw, x.ndim, min(MOST_STEPS / 4 / x.size, 300)))
    if draw.chance(0.5):
        options["mask"] = draw.arrays.random(shape) < draw.one(0.6, 0.95)
    return Call(name, (x.astype(draw.one("bool", "bool", "uint8", "float32")),), options)


def resampled(draw: Draw, name: str) -> Call:
    order = 3 if name == "spline_filter" else draw.one(0, 1, 1, 3)
    rank = draw.one(2, 2, 3, 4) if name == "rotate" else draw.one(1, 2, 2, 3, 3)
    x = draw.array(draw.shape(rank, MOST_STEPS / 20 / (order + 1) ** min(rank, 3)), draw.one(*DTYPES))
    options: dict[str, Any] = {"order": order, "mode": draw.one(*MODES, "grid-constant", "grid-wrap")}
    if name == "rotate":
        options |= {"angle": draw.one(90, draw.uniform(-180, 180)), "axes": draw.sample(range(rank), 2)}
        options["reshape"] = draw.chance(0.5) and max(x.shape) < 10 * min(x.shape)
    elif name == "zoom":
        options["zoom"] = draw.scale(0.01, 8 ** (1 / rank))
    elif name == "shift":
        options["shift"] = [draw.one(0, 2, draw.uniform(-n, n)) for n in x.shape]
    elif name == "affine_transform":
        options["matrix"] = draw.one(np.eye(rank) + draw.arrays.normal(0, 0.2, (rank, rank)), draw.arrays.random(rank))
    elif name == "map_coordinates":
        options["coordinates"] = draw.arrays.random((rank, draw.size(1, x.size))) * np.array(x.shape)[:, None]
    return Call(name, (x,), options)


def distances(draw: Draw, name: str) -> Call:
    mask = draw.arrays.random(draw.shape(draw.one(1, 2, 2, 3, 3, 4), MOST_STEPS / 50)) > draw.one(1e-4, 0.02, 0.5)
    return Call(
        name, (mask.astype(draw.one("bool", "uint8", "int64")), draw.one(None, draw.arrays.random(mask.ndim))), {}
    )


def measured(draw: Draw, name: str) -> Call:
    x = draw.array(draw.shape(draw.one(1, 2, 2, 3), MOST_STEPS / 50), draw.one(*DTYPES))
    labels = draw.arrays.integers(draw.size(2, x.size), size=x.size)
    labels[0] = 1
    labels = (np.sort(labels) if draw.chance(0.5) else labels).reshape(x.shape).astype(draw.one("int32", "int64"))
    every = np.arange(1, labels.max() + 1)
    return Call(name, (x, *draw.one((), (labels,), (labels, 1), (labels, every), (labels, every), (labels, [1]))), {})


RECIPES = {
    name: recipe
    for recipe, names in {
        separable: "convolve1d correlate1d gaussian_filter gaussian_filter1d gaussian_gradient_magnitude "
        "gaussian_laplace laplace maximum_filter1d minimum_filter1d prewitt sobel uniform_filter uniform_filter1d",
        windowed: "black_tophat convolve correlate grey_closing grey_dilation grey_erosion grey_opening maximum_filter "
        "median_filter minimum_filter morphological_gradient percentile_filter rank_filter white_tophat",
        binary: "binary_closing binary_dilation binary_erosion binary_opening",
        resampled: "affine_transform map_coordinates rotate shift spline_filter zoom",
        distances: "distance_transform_edt",
        measured: "center_of_mass extrema maximum maximum_position mean median minimum minimum_position "
        "standard_deviation sum_labels variance",
    }.items()
    for name in names.split()
}
