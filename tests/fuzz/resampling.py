"""How to draw valid calls that resample, and that find distances."""

import numpy as np

import adjoint_kernels as K
from fuzz.draw import FLOAT32, FLOAT64, call

_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def _options(draw):
    order = draw.one(0, 1, 1, 3)
    draw.elements = min(draw.elements, 1500 if order == 3 else 20_000)  # the reference takes a pass for each tap
    if draw.flavour == "special" and (order == 3 or draw.differentiates):  # weights of both signs meet infinities
        draw.flavour = "spread"
    return {"order": order, "pad_mode": draw.choice(_MODES)}


def _table(draw, options):
    """Its shape. `options` gets the axes."""
    shape = draw.shape(rank := draw.randint(1, 4), least=1)
    count = draw.randint(1, min(rank, 2 if options["order"] == 3 else 3))
    first = draw.randint(0, rank - count)
    options["axis"] = tuple(draw.axis(place, rank) for place in range(first, first + count))
    return shape


def _positions(draw, shape, spread):
    """Clear of the places where the slope jumps, or else on them."""
    steps = np.rint(draw.arrays.uniform(-0.3, 1.3, shape) * spread * 4) / 4
    dtype = FLOAT64 if draw.flavour == "smooth" else draw.one(FLOAT32, FLOAT64)
    return (steps + 2**-10 * (draw.flavour == "smooth") * draw.arrays.uniform(0.5, 1, shape)).astype(dtype)


def _points(draw, shape, axes):
    points = _positions(draw, (len(axes), *draw.shape(draw.randint(0, 2), elements=40)), max(shape))
    if draw.flavour == "special":
        points[draw.arrays.random(points.shape) < 0.1] = draw.one(np.nan, np.inf, -1e30, 2.0**31)
    return points


def sample(draw):
    shape = _table(draw, options := _options(draw))
    return call(K.sample, draw.array(shape, draw.dtype()), _points(draw, shape, options["axis"]), **options)


def sample_transpose(draw):
    shape = _table(draw, options := _options(draw))
    points = _points(draw, shape, options["axis"])
    values = draw.array(K.sample(np.zeros(shape), points, axis=options["axis"]).shape, draw.dtype())
    return call(K.sample_transpose, values, points, shape, **options)


def warp(draw):
    shape = _table(draw, options := _options(draw))
    count = len(options["axis"])
    matrix, sizes = _positions(draw, (count, count + 1), 1), draw.shape(count, elements=40)
    return call(K.warp, draw.array(shape, draw.dtype()), matrix, sizes, **options)


def resize(draw):
    options = _options(draw)
    shape = draw.shape(draw.randint(0, 4), least=1)
    axis = draw.axes(len(shape))
    sizes = tuple(draw.size(2 * shape[place]) for place in axis)
    return call(K.resize, draw.array(shape, draw.dtype()), sizes, axis=axis, align_corners=draw.chance(0.3), **options)


def distance_transform(draw):
    shape = draw.shape(draw.randint(0, 4), elements=min(draw.elements, 5000))
    mask = np.asarray((draw.arrays.random(shape) > draw.one(0.002, 0.05, 0.5)).astype(draw.dtype()))
    axis = draw.axes(len(shape))
    spacing = draw.one(1, tuple(draw.one(0.3, 1, 2.5) for _ in axis))
    return call(K.distance_transform, mask, spacing, axis=axis, dtype=draw.maybe(draw.dtype("f")))


RECIPES = {recipe.__name__: recipe for recipe in (sample, sample_transpose, warp, resize, distance_transform)}
