"""How to draw valid calls with borders, footprints, statistics and weights."""

import numpy as np

import adjoint_kernels as K
from adjoint_kernels.dtypes import is_float
from adjoint_kernels.reducers import REDUCERS, offered_by
from fuzz.draw import FLOAT32, FLOAT64, LAST, call, kinds, summed_shape

_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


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
    options |= {"pad_mode": draw.choice(_MODES)} if draw.chance(0.6) else {"base_dilation": base}
    return shape, sizes, (strides, draw.one("same", "same", "valid", "causal", uneven)), options


def _window(draw, sizes):
    mask = draw.arrays.random(sizes) < draw.one(0.3, 0.8)
    return K.Footprint(mask) if draw.chance(0.35) and mask.any() else sizes


def _pad_value(draw, options, dtype):
    value = draw.scalar(dtype)
    return draw.maybe(value, 0.5) if options.get("pad_mode") == "constant" and np.isfinite(value) else None


def _statistic(draw, name, x, most_terms):
    """The reducer and its options."""
    reducer = name
    if name.endswith("median") and draw.chance(0.6):
        method = draw.one("linear", "lower", "higher", "nearest", "midpoint")
        reducer = K.Quantile(draw.one(0, 0.25, 0.5, 0.875, 1), method, name != "median")
    options = {"ddof": draw.maybe(1, 0.5) if REDUCERS[name].is_moment else None}
    if is_float(x.dtype) and REDUCERS[name].gradient:
        options["min_count"] = draw.maybe(max(draw.size(most_terms), 1), 0.4)
    return reducer, options


def _terms(draw, name, x):
    return (x, draw.array(x.shape, x.dtype, name)) if REDUCERS[name].arrays > 1 else x


def reduce(draw):
    name = draw.choice((*offered_by("axes"), "median", "nanmedian", "nanstd", "argmax"))
    x = draw.array(draw.shape(draw.one(0, 1, 2, 2, 3, 3, 4)), draw.dtype(kinds(name)), name)
    reducer, options = _statistic(draw, name, x, max(x.shape, default=1))
    return call(
        K.reduce,
        _terms(draw, name, x),
        reducer,
        draw.maybe(draw.axes(x.ndim), 0.9),
        keepdims=draw.chance(0.3),
        **options,
    )


def filter_window(draw):
    shape, sizes, geometry, options = _geometry(draw)
    window = _window(draw, sizes)
    if draw.chance(0.05) and draw.elements < 10_000:
        return call(K.reduce_window, draw.array(shape, draw.dtype("if")), LAST, window, *geometry, **options)
    name = draw.choice((*offered_by("windows"), "median", "median", "nanstd", "nanmean", "max", "sum"))
    if sum(n > 1 for n in sizes) <= 1 and draw.chance(0.15):
        name = "rank"
    x, reducer = draw.array(shape, draw.dtype(kinds(name)), name), name
    if name.endswith("median") and draw.chance(0.6):
        method = draw.one("linear", "lower", "higher", "nearest", "midpoint")
        reducer = K.Quantile(draw.one(0, 0.25, 0.5, 0.875, 1, (0.75, 0.25)), method, name != "median")
    options["ddof"] = (
        draw.maybe(draw.one(1, 2) if REDUCERS[name].formula.lost == 1 else 1, 0.5) if REDUCERS[name].is_moment else None
    )
    options["pad_value"] = _pad_value(draw, options, x.dtype) if name != "prod" else None
    if name in ("mean", "median") and x.dtype.kind in "iu" and x.itemsize < 8 and draw.chance(0.4):
        options["dtype"] = x.dtype
    elif is_float(x.dtype) and REDUCERS[name].gradient:
        options["min_count"] = draw.maybe(max(draw.size(np.prod(sizes)), 1), 0.4)
    return call(K.reduce_window, _terms(draw, name, x), reducer, window, *geometry, **options)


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


RECIPES = {recipe.__name__: recipe for recipe in (reduce, filter_window, filter_transpose, correlate)}
