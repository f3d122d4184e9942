"""How to draw valid calls that find ranges and reduce them."""

import numpy as np

import adjoint_kernels as K
from adjoint_kernels.reducers import REDUCERS, offered_by
from fuzz.draw import call, kinds


def _rolling(draw, length, most):
    """The window and the options of `rolling_ranges`."""
    by = draw.maybe(draw.index((length,), draw.one(1, 3, 50, 10**6), "wrap"), 0.7)
    times = np.cumsum(draw.arrays.choice([0, 1, 1, 7], length)).astype(draw.one("int64", "uint32", "float64"))
    options = {"by": by, "times": times if by is None else draw.maybe(times, 0.5)}
    return max(draw.size(most), 1), options | {"closed": draw.one("right", "right", "left", "both", "neither")}


def reduce_ranges(draw):
    draw.elements = min(draw.elements, 20_000)  # the reference lists every range's terms
    shape, reducer = draw.shape(rank := draw.randint(1, 3)), draw.choice(offered_by("series"))
    draw.differentiates &= REDUCERS[reducer].order <= 2  # over two or three terms, higher slopes lose most digits
    length = shape[axis := draw.randrange(rank)]
    if draw.chance(0.5):
        window, options = _rolling(draw, length, 30)
        ranges = K.rolling_ranges(window, **options)
    else:
        starts, ends = np.sort(draw.arrays.integers(0, length + 1, (2, draw.size(8))))
        ranges = K.Ranges(np.minimum(starts, ends), ends)
    x = draw.array(shape, draw.dtype(kinds(reducer)), reducer)
    x = x if REDUCERS[reducer].arrays == 1 else (x, draw.array(shape, draw.dtype()))
    return call(K.reduce_ranges, x, reducer, ranges, axis=draw.axis(axis, rank))


def rolling_ranges(draw):
    (length,) = draw.shape(1, elements=min(draw.elements, 20_000))
    window, options = _rolling(draw, length, 1000)

    def bounds(window, **options):
        ranges = K.rolling_ranges(window, **options)
        order = np.arange(len(ranges.starts)) if ranges.order is None else ranges.order
        return np.stack([ranges.starts, ranges.ends, order])

    return call(bounds, window, **options)


RECIPES = {recipe.__name__: recipe for recipe in (reduce_ranges, rolling_ranges)}
