"""How to draw valid calls that resample, and that find distances."""

import numpy as np

import adjoint_kernels as K
from fuzz.draw import FLOAT32, FLOAT64, INT64, PAD_MODES, call


def _options(draw):
    order = draw.one(0, 1, 1, 3)
    draw.elements = min(draw.elements, 1500 if order == 3 else 20_000)  # the reference takes a pass for each tap
    if draw.flavour == "special" and (order == 3 or draw.differentiates):  # weights of both signs meet infinities
        draw.flavour = "spread"
    return {"order": order, "pad_mode": draw.choice(PAD_MODES)}


def _table(draw, options):
    """Its shape, and how many of its axes are sampled. `options` gets the axes."""
    shape = draw.shape(rank := draw.randint(1, 4), least=1)
    count = draw.randint(1, min(rank, 2 if options["order"] == 3 else 3))
    first = draw.randint(0, rank - count)
    places = draw.one(range(first, first + count), draw.sample(range(first, first + count), count))
    options["axis"] = None if count == rank and draw.chance(0.5) else tuple(draw.axis(place, rank) for place in places)
    return shape, count


def _read(draw, op, shape, *args, **options):
    x = draw.array(shape, draw.dtype())
    if options["pad_mode"] == "constant":
        options["pad_value"] = draw.pad_value(x.dtype)
    rounds = x.dtype.kind in "bui" and draw.chance(0.4)
    options["dtype"] = draw.one(draw.dtype("i"), x.dtype if x.itemsize > 1 else None) if rounds else draw.wider(x.dtype)
    return call(op, x, *args, **options)._replace(cancelling=(x,))


def _positions(draw, shape, spread):
    """Clear of the places where the slope jumps, or else on them."""
    steps = np.rint(draw.arrays.uniform(-0.3, 1.3, shape) * spread * 4) / 4
    dtype = FLOAT64 if draw.flavour == "smooth" else draw.one(FLOAT32, FLOAT64)
    return (steps + 2**-10 * (draw.flavour == "smooth") * draw.arrays.uniform(0.5, 1, shape)).astype(dtype)


def _points(draw, shape, count):
    points = _positions(draw, (count, *draw.shape(draw.randint(0, 2), elements=40)), max(shape))
    if draw.flavour == "special":
        points[draw.arrays.random(points.shape) < 0.1] = draw.one(np.nan, np.inf, -1e30, 2.0**31)
    elif not draw.differentiates and draw.chance(0.1):
        points = points.astype(INT64)
    return points


def sample(draw):
    shape, count = _table(draw, options := _options(draw))
    return _read(draw, K.sample, shape, _points(draw, shape, count), **options)


def sample_transpose(draw):
    shape, count = _table(draw, options := _options(draw))
    points = _points(draw, shape, count)
    samples = K.sample(np.zeros(shape), points, axis=options["axis"]).shape
    values = draw.array(() if draw.chance(0.1) else samples, draw.dtype())
    return call(K.sample_transpose, values, points, shape, **options)


def warp(draw):
    shape, count = _table(draw, options := _options(draw))
    sizes = None if draw.elements < 100 and draw.chance(0.3) else draw.shape(count, elements=40)
    return _read(draw, K.warp, shape, _positions(draw, (count, count + 1), 1), sizes, **options)


def resize(draw):
    options = _options(draw)
    shape = draw.shape(draw.randint(0, 4), least=1)
    axis = draw.maybe(draw.axes(len(shape)), 0.8)
    sizes = tuple(draw.size(2 * shape[place]) for place in (range(len(shape)) if axis is None else axis))
    return _read(draw, K.resize, shape, sizes, axis=axis, align_corners=draw.chance(0.3), **options)


def distance_transform(draw):
    shape = draw.shape(draw.randint(0, 4), elements=min(draw.elements, 5000))
    mask = np.asarray((draw.arrays.random(shape) > draw.one(0.002, 0.05, 0.5)).astype(draw.dtype()))
    axis = draw.maybe(draw.axes(len(shape)), 0.8)
    spacing = draw.one(1, 0.7, tuple(draw.one(0.3, 1, 2.5) for _ in (shape if axis is None else axis)))
    return call(K.distance_transform, mask, spacing, axis=axis, dtype=draw.maybe(draw.dtype("f")))


RECIPES = {recipe.__name__: recipe for recipe in (sample, sample_transpose, warp, resize, distance_transform)}
