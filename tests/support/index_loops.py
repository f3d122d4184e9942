"""Plain loops that decide what the indirect ops should give."""

import functools
import math
import operator

import numpy as np

from adjoint_kernels.dtypes import is_float

MODES = ["raise", "wrap", "clip", "drop"]


def random_index(rng, shape, size, mode, dtype="int64"):
    """Valid for "raise" and "skip"; otherwise some lie outside `[0, size)`, and a few at the ends of the dtype."""
    info, margin = np.iinfo(dtype), rng.choice([2, 2 * size + 1])
    low, high = {"raise": (0, size), "skip": (-1, size)}.get(mode, (-margin, size + margin))
    index = rng.integers(max(low, info.min), min(max(high, 1), info.max), shape, dtype)
    if mode not in ("raise", "skip"):
        index = np.where(rng.random(shape) < 0.1, rng.choice(np.array([info.min, info.max], dtype), shape), index)
    return np.sort(index, None).reshape(shape) if rng.random() < 0.2 else np.asarray(index)


def resolve(value, size, mode):
    """The place that an index names, or None."""
    value = int(value)
    value = {"wrap": value % max(size, 1), "clip": min(max(value, 0), size - 1)}.get(mode, value)
    return value if 0 <= value < size else None


def row_routes(shape, parts, axis, mode):
    """The looked-up shape, and for each of its elements that is not dropped: itself, its slot and its position."""
    parts = np.broadcast_arrays(*parts)
    axis, rank = axis % len(shape), parts[0].ndim
    looked_up, routes = (*shape[:axis], *parts[0].shape, *shape[axis + len(parts) :]), []
    for at in np.ndindex(looked_up):
        within = at[axis : axis + rank]
        places = [resolve(part[within], shape[axis + i], mode) for i, part in enumerate(parts)]
        position = sum(i * math.prod(parts[0].shape[a + 1 :]) for a, i in enumerate(within))
        if None not in places:
            routes.append((at, (*at[:axis], *places, *at[axis + rank :]), position))
    return looked_up, routes


def along_routes(shape, index, axis, mode):
    axis = axis % len(shape)
    looked_up = np.broadcast_shapes(index.shape, (*shape[:axis], 1, *shape[axis + 1 :]))
    index, routes = np.broadcast_to(index, looked_up), []
    for at in np.ndindex(looked_up):
        slot = [i if n > 1 else 0 for i, n in zip(at, shape, strict=True)]
        slot[axis] = resolve(index[at], shape[axis], mode)
        if slot[axis] is not None:
            routes.append((at, tuple(slot), at[axis]))
    return looked_up, routes


def exact(array):
    """As Python numbers, whose integers never overflow."""
    return (array.astype(np.float64) if is_float(array.dtype) else array).astype(object)


def winner(terms, reducer):
    """The place of the first NaN, or else of the first extreme."""
    nans = [place for place, term in enumerate(terms) if term != term]
    return nans[0] if nans else terms.index((max if reducer.endswith("max") else min)(terms))


def reduce(terms, reducer, dtype):
    if reducer in ("max", "min", "replace"):
        return terms[-1 if reducer == "replace" else winner(terms, reducer)]
    if reducer == "logsumexp":
        with np.errstate(all="ignore"):
            return functools.reduce(np.logaddexp, map(float, terms))
    total = functools.reduce(operator.mul if reducer == "prod" else operator.add, terms)
    if reducer == "mean":
        return total / len(terms)
    if dtype.kind in "iu":
        low = int(np.iinfo(dtype).min)
        return (total - low) % 2 ** (8 * dtype.itemsize) + low
    return total


def gathered(table, looked_up, routes):
    result = np.zeros(looked_up, table.dtype)
    for at, slot, _ in routes:
        result[at] = table[slot]
    return result


def scattered(start, routes, updates, reducer, include_self=False):
    """`start` with each named slot reduced; floats stay float64."""
    groups, own, updates = {}, exact(start), exact(updates)
    for at, slot, position in routes:
        groups.setdefault(slot, [(own[slot], -1)] if include_self else []).append((updates[at], position))
    result = start.astype(np.float64 if is_float(start.dtype) else start.dtype)
    for slot, group in groups.items():
        terms, positions = map(list, zip(*group, strict=True))
        is_search = reducer.startswith("arg")
        result[slot] = positions[winner(terms, reducer)] if is_search else reduce(terms, reducer, start.dtype)
    return result


def bagged(table, index, offsets, reducer, weights, mode, dtype):
    starts = [bag * index.shape[1] for bag in range(len(index))] if offsets is None else list(map(int, offsets))
    result = np.zeros((len(starts), table.shape[1]), np.float64 if is_float(dtype) else dtype)
    rows, scales = exact(table), np.ones(index.size, object) if weights is None else exact(weights).ravel()
    for bag, (start, end) in enumerate(zip(starts, [*starts[1:], index.size], strict=False)):
        members = [(resolve(index.flat[j], len(table), mode), scales[j]) for j in range(start, end)]
        for column in range(table.shape[1]):
            terms = [rows[row, column] * scale for row, scale in members if row is not None]
            result[bag, column] = reduce(terms, reducer, dtype) if terms else 0
    return result
