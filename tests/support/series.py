"""Seeded series, and plain loops along them: the oracle for the tests of scans."""

import numpy as np


def gappy(rng, shape, share=0.2, dtype="float64"):
    return np.where(rng.random(shape) < share, np.nan, rng.standard_normal(shape)).astype(dtype)


def random_series(rng):
    """A shape whose axis is shorter or longer than a vector, and the options that lay its series out."""
    shape = [int(n) for n in rng.choice([1, 2, 3, 9, 17], rng.integers(1, 4), p=[0.2, 0.3, 0.3, 0.1, 0.1])]
    axis = int(rng.integers(len(shape)))
    shape[axis] = int(rng.integers(1, 40))
    labels = rng.choice([-3, 0, 2, 2**40][: rng.integers(1, 5)], shape[axis])
    by = [None, None, labels, np.sort(labels)][rng.integers(4)]
    return tuple(shape), {"axis": axis, "by": by}


def by_lines(function, *arrays, axis, by=None, reverse=False):
    """`function(positions, *lines)` on each series, in the order in which it is taken."""
    arrays = [np.moveaxis(array, axis, -1) for array in np.broadcast_arrays(*arrays)]
    found, labels = np.empty(arrays[0].shape), np.zeros(arrays[0].shape[-1]) if by is None else np.asarray(by)
    for line in np.ndindex(found.shape[:-1]):
        for label in set(labels.tolist()):
            steps = np.flatnonzero(labels == label)[:: -1 if reverse else 1]
            with np.errstate(all="ignore"):
                found[line][steps] = function(steps, *(array[line][steps].astype(float) for array in arrays))
    return np.moveaxis(found, -1, axis)


def plain_recurrence(steps, x, decay):
    y, decay = x.tolist(), decay.tolist()
    for step in range(1, len(y)):
        y[step] += decay[step] * y[step - 1]
    return y
