"""How to draw valid calls that find ranges and reduce them."""

import pickle

import numpy as np
from support.range_loops import trailing_rows

import adjoint_kernels as K
from adjoint_kernels.reducers import offered_by
from fuzz.draw import call
from fuzz.reductions import reduction


def _rolling(draw, length, most):
    """The window and the options of `rolling_ranges`."""
    groups, window = draw.one(1, 3, 50, 10**6), draw.maybe(max(draw.size(most), 1), 0.9 if length < most * 10 else 1)
    by = draw.maybe(draw.index((length,), groups, "wrap"), 0.7)
    times = np.cumsum(draw.arrays.choice([0, 1, 1, 7], length))
    times = times.astype(draw.one("int64", "uint32", "uint64", "float32", "float64", "M8[s]", "m8[s]"))
    times = times if by is None else draw.maybe(times, 0.5)
    if window and times is not None:
        window = draw.one(window, window, window - 0.5, 0)
        if times.dtype.kind in "Mm":
            window = np.timedelta64(int(1000 * window), "ms")
    if by is not None and groups < 100 and draw.chance(0.2):
        by = K.pack_index(by, groups, mode="drop")
    return window, {"by": by, "times": times, "closed": draw.one("right", "right", "left", "both", "neither")}


def reduce_ranges(draw):
    draw.elements = min(draw.elements, 20_000)  # the reference lists every range's terms
    shape, reducer = draw.shape(rank := draw.randint(1, 3)), draw.choice(offered_by("series"))
    length = shape[axis := draw.randrange(rank)]
    if draw.chance(0.5):
        window, options = _rolling(draw, length, 30)
        ranges = K.rolling_ranges(window, **options)
    else:
        starts, ends = np.sort(draw.arrays.integers(0, length + 1, (2, draw.size(8))))
        ranges = K.Ranges(np.minimum(starts, ends), ends)
    ranges = pickle.loads(pickle.dumps(ranges)) if draw.chance(0.1) else ranges
    return reduction(draw, K.reduce_ranges, reducer, shape, ranges, most_terms=30, axis=draw.axis(axis, rank))


def _bounds(window, **options):
    """For each row, how many rows count for it, and the first and the last of those."""
    ranges = K.rolling_ranges(window, **options)
    order = np.arange(len(ranges.starts)) if ranges.order is None else ranges.order
    counts = ranges.ends - ranges.starts
    firsts, lasts = (np.where(counts, order.take(at, mode="clip"), -1) for at in (ranges.starts, ranges.ends - 1))
    return np.stack([counts, firsts, lasts], 1)[np.argsort(order)]


def _bounds_by_loops(window, closed, times=None, by=None):
    if isinstance(window, np.timedelta64):
        window = window / np.timedelta64(1, "s")
    ranges = trailing_rows(window, times if times is None else times.astype(int).tolist(), by, closed)
    return np.array([(len(rows), rows[0], rows[-1]) if rows else (0, -1, -1) for rows in ranges]).reshape(-1, 3)


def rolling_ranges(draw):
    (length,) = draw.shape(1, elements=min(draw.elements, 20_000))
    window, options = _rolling(draw, length, 1000)
    is_plain = length < 50 and not isinstance(options["by"], K.PackedIndex)
    return call(_bounds, window, **options)._replace(oracle=_bounds_by_loops if is_plain else None)


RECIPES = {recipe.__name__: recipe for recipe in (reduce_ranges, rolling_ranges)}
