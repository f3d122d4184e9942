"""How to draw valid calls with borders, footprints, statistics and weights."""

import numpy as np

import adjoint_kernels as K
from adjoint_kernels.reducers import offered_by
from fuzz.draw import FLOAT32, FLOAT64, LAST, PAD_MODES, call, summed_shape
from fuzz.reductions import reduction


def _geometry(draw):
    """A shape, the sizes of a window, the strides and the padding, and the options. The reference lists every tap."""
    shape = draw.shape(draw.one(1, 1, 2, 2, 2, 3, 3, 4), least=1)
    axis = draw.axes(len(shape))[:3] or (draw.axis(0, len(shape)),)
    longest = max(round(min(1_000_000 / draw.elements, 400) ** (1 / len(axis))), 3)
    side = draw.one(3, 3, min(5, longest), min(7, longest), max(draw.size(longest), 1))
    sizes = tuple(draw.one(side, side, side, draw.randint(1, side)) for _ in axis)
    uneven = tuple((draw.randint(-1, n + 1), draw.randint(-1, n + 1)) for n in sizes)
    strides, dilation, base = (tuple(draw.randint(2, 3) if draw.chance(0.12) else 1 for _ in axis) for _ in range(3))
    options = {"axis": axis, "window_dilation": dilation}
    options |= {"pad_mode": draw.choice(PAD_MODES)} if draw.chance(0.6) else {"base_dilation": base}
    return shape, sizes, (strides, draw.one("same", "same", "valid", "causal", uneven)), options


def _window(draw, sizes):
    mask = draw.arrays.random(sizes) < draw.one(0.3, 0.8)
    return K.Footprint(mask) if draw.chance(0.35) and mask.any() else sizes


def _pad_value(draw, options, dtype):
    return draw.pad_value(dtype) if options.get("pad_mode") == "constant" else None


def reduce(draw):
    name = draw.choice((*offered_by("axes"), "median", "nanmedian", "nanstd", "argmax"))
    shape = draw.shape(draw.one(0, 1, 2, 2, 3, 3, 4))
    axis, most_terms = draw.maybe(draw.axes(len(shape)), 0.9), max(shape, default=1)
    return reduction(draw, K.reduce, name, shape, axis, most_terms=most_terms, keepdims=draw.chance(0.3))


def filter_window(draw):
    shape, sizes, geometry, options = _geometry(draw)
    window = _window(draw, sizes)
    if draw.chance(0.05) and draw.elements < 10_000:
        return call(K.reduce_window, draw.array(shape, draw.dtype("if")), LAST, window, *geometry, **options)
    name = draw.choice((*offered_by("windows"), "median", "median", "nanstd", "nanmean", "max", "sum"))
    if sum(n > 1 for n in sizes) <= 1 and draw.chance(0.15):
        name = "rank"
    return reduction(draw, K.reduce_window, name, shape, window, *geometry, most_terms=np.prod(sizes), **options)


def filter_heights(draw):
    shape, sizes, geometry, options = _geometry(draw)
    x, mask = draw.array(shape, draw.dtype()), draw.arrays.random(sizes) < draw.one(0.3, 0.8, 1)
    mask.flat[draw.randrange(mask.size)] = True
    heights = draw.arrays.integers(-12, 13, sizes) / 4
    dtype = draw.one(x.dtype, draw.dtype())
    window = K.Footprint(mask, (abs(heights) if dtype.kind == "u" else heights).astype(dtype))
    reducer, options["pad_value"] = draw.one("max", "min", "nanmax", "nanmin"), _pad_value(draw, options, x.dtype)
    return call(K.reduce_window, x, reducer, window, *geometry, **options)


def filter_transpose(draw):
    shape, sizes, geometry, options = _geometry(draw)
    window = _window(draw, sizes)
    outputs = summed_shape(shape, window, *geometry, **options)
    return call(K.reduce_window_transpose, draw.array(outputs, draw.dtype("bifc")), shape, window, *geometry, **options)


def correlate(draw):
    shape, sizes, geometry, options = _geometry(draw)
    x = draw.array(shape, draw.dtype("biffc"))
    dtype, flavour = draw.one(x.dtype, x.dtype, FLOAT32, FLOAT64, draw.dtype("ifc")), draw.flavour
    draw.flavour = "ties" if flavour != "smooth" else flavour
    named = dict(zip((axis % len(shape) for axis in options["axis"]), sizes, strict=True))
    depthwise = tuple(named.get(axis, draw.one(1, n, n)) for axis, n in enumerate(shape))
    form = draw.one(sizes, sizes, depthwise if len(named) < len(shape) else sizes, None)
    weights = tuple(draw.array((n,), dtype) for n in sizes) if form is None else draw.array(form, dtype)
    if "c" in (x.dtype.kind, dtype.kind) or x.itemsize == 8:  # where an infinity, or rounding, depends on the order
        x = draw.array(shape, x.dtype)
    draw.flavour = flavour
    return call(K.correlate, x, weights, *geometry, pad_value=_pad_value(draw, options, x.dtype), **options)


RECIPES = {recipe.__name__: recipe for recipe in (reduce, filter_window, filter_heights, filter_transpose, correlate)}
