"""How to draw valid scans, recurrences and exponential means."""

import numpy as np

import adjoint_kernels as K
from adjoint_kernels.reducers import REDUCERS, offered_by
from fuzz.draw import call
from fuzz.reductions import reduction


def _series(draw, most=20_000):
    """A shape, an axis and any labels. The reference takes a step at a time, and each moment from all its terms."""
    shape = draw.shape(draw.one(1, 1, 2, 2, 3, 4), elements=min(draw.elements, most))
    axis = draw.axis(draw.randrange(len(shape)), len(shape))
    groups, mode = max(draw.size(min(shape[axis], 50)), 1), draw.one("raise", "drop")
    labels = draw.index((shape[axis],), groups, mode)
    by = draw.one(None, None, None, labels, labels, K.pack_index(labels, groups, mode=mode))
    return shape, None if len(shape) == 1 and draw.chance(0.5) else axis, by


def scan(draw):
    name = draw.choice((*offered_by("scans"), "sum", "sum", "max", "nanlast"))
    shape, axis, by = _series(draw, 100 if REDUCERS[name].is_moment else 20_000)
    return reduction(draw, K.scan, name, shape, axis, most_terms=20, reverse=draw.chance(0.3), by=by)


def recurrence(draw):
    (shape, axis, by), dtype = _series(draw), draw.dtype("bif")
    factors = draw.one([0, 0.25, 0.5, 1], [0, 0.25, 0.5, 1], [-1, -0.5, 0.5], [0, 0.5, 1.0625])
    decays = draw.arrays.choice(factors, [draw.one(n, n, 1) for n in shape][draw.randint(0, len(shape)) :])
    if shape[axis or 0] > 100:  # a decay that is shared along the axis would overflow
        decays = np.minimum(decays, 1) if np.ndim(decays) < len(shape) or decays.shape[axis or 0] == 1 else decays
    decay = draw.one(draw.one(0, 0.5, -0.75, 1), np.asarray(decays).astype(draw.dtype("f")))
    return call(K.recurrence, draw.array(shape, dtype), decay, axis, reverse=draw.chance(0.3), by=by)


def exponential_mean(draw):
    (shape, axis, by), alpha = _series(draw), draw.one(0.01, 0.3, 0.5, 0.9, 1)
    options = {"adjust": draw.chance(0.5), "by": by, "min_count": draw.maybe(draw.randint(0, 4))}
    return call(K.exponential_mean, draw.array(shape, draw.dtype("bif")), alpha, axis, **options)


RECIPES = {recipe.__name__: recipe for recipe in (scan, recurrence, exponential_mean)}
