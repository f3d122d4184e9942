"""For each public function, how to draw a valid call of it."""

import functools
import math
import pickle

import numpy as np
from support import threads

import adjoint_kernels as K
from adjoint_kernels.reducers import offered_by
from fuzz import dropins, filters, ranges, resampling, scans, slots, statements
from fuzz.draw import FLOAT32, INT64, LAST, call, kinds, summed_shape
from fuzz.reductions import reduction

_WINDOW_REDUCERS = (
    *("sum", "max", "mean", "sum", "max", "argmax", "min", "prod", "logsumexp", "any", "all", "argmin"),
    *("nansum", "nanmean", "nanmax", "nanmin"),
)
_ADD = K.Reducer(np.add, 0, lambda a, b, cotangent: (cotangent, cotangent))
_SUM_AND_FIRST = K.Reducer(lambda a, b: (a[0] + b[0], a[1]), (0, 0), lambda a, b, c: (c, (c[0], 0)))


def _slide(draw, size):
    """A window, stride, padding, base dilation and window dilation."""
    longest = max(min(size, 5_000_000 // draw.elements, 300), 1)
    window = draw.one(1, 2, 2, 3, 3, 3, draw.randint(1, min(size + 1, 11)), max(draw.size(longest), 1), longest)
    uneven = draw.randint(-2, window + 1), draw.randint(-2, window + 1)
    padding = draw.one((0, 0), (0, 0), (window // 2, window // 2), uneven)
    base, dilation = (draw.randint(2, 3) if draw.chance(0.15) else 1 for _ in range(2))
    return window, draw.one(1, 1, 1, 2, 2, 3, window), padding, base, dilation


def _slides(draw, sizes):
    """Each of those for every axis. Tuned kernels are mostly for axes that are alike."""
    alike = bool(sizes) and draw.chance(0.5)
    slides = [_slide(draw, min(sizes))] * len(sizes) if alike else [_slide(draw, size) for size in sizes]
    return [tuple(slide[field] for slide in slides) for field in range(5)]


def _windows(draw):
    shape = draw.shape(draw.one(0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 4, 5))
    axis = (draw.axes(len(shape)) or draw.axes(len(shape)))[:3] if len(shape) > 3 or draw.chance(0.6) else None
    window, strides, padding, base, dilation = _slides(draw, shape if axis is None else [shape[a] for a in axis])
    padding = draw.one(padding, padding, padding, "valid", "same", "same_lower", 1)
    return shape, (window, strides, padding), {"base_dilation": base, "window_dilation": dilation, "axis": axis}


def reduce_window(draw):
    shape, geometry, options = _windows(draw)
    if draw.chance(0.06):
        reducer = draw.one(_ADD, LAST, _SUM_AND_FIRST)
        x = tuple(draw.array(shape, draw.dtype("if")) for _ in range(2))
        x, init = (x, (1, 2)) if reducer is _SUM_AND_FIRST else (x[0], 1)
        return call(K.reduce_window, x, reducer, *geometry, init=draw.maybe(init), **options)
    reducer = draw.choice(_WINDOW_REDUCERS)
    x = draw.array(shape, draw.dtype(kinds(reducer)), reducer)
    if not reducer.startswith(("arg", "any", "all")):
        options["dtype"] = draw.wider(x.dtype)
    if not reducer.startswith("arg") and not reducer.endswith("mean"):
        options["init"] = draw.maybe(draw.scalar(np.dtype(bool) if reducer in ("any", "all") else x.dtype), 0.2)
    return call(K.reduce_window, x, reducer, *geometry, **options)


def reduce_window_transpose(draw):
    shape, geometry, options = _windows(draw)
    cotangent = draw.array(summed_shape(shape, *geometry, **options), draw.dtype("bifc"))
    return call(K.reduce_window_transpose, cotangent, shape, *geometry, **options)


def _images(draw):
    """The batch size, the channels and the spatial sizes."""
    channels, *spatial = draw.shape(1 + draw.one(1, 2, 2, 2, 3), least=1)
    return draw.one(1, 1, 2, draw.size(4)), draw.one(channels, channels, draw.size(channels)), tuple(spatial)


def _arranged(batch, channels, spatial, last):
    return (batch, *spatial, channels) if last else (batch, channels, *spatial)


def pool(op, draw):
    (batch, channels, spatial), last = _images(draw), draw.chance(0.5)
    window, stride, pairs, _, dilation = _slides(draw, spatial)
    padding = tuple(
        (abs(low), max(high, (k - 1) * d + 1 - size - abs(low), 0))
        for (low, high), k, d, size in zip(pairs, window, dilation, spatial, strict=True)
    )
    averages = op is K.avg_pool
    x = draw.array(_arranged(batch, channels, spatial, last), draw.dtype("bifc" if averages else "bif"))
    geometry = window, draw.maybe(stride, 0.8), draw.one(padding, padding, padding, "same"), dilation
    options = {"count_include_pad": draw.chance(0.5)} if averages else {}
    return call(op, x, *geometry, ceil_mode=draw.chance(0.3), channels_last=last, **options)


def adaptive_pool(op, draw):
    (batch, channels, spatial), last = _images(draw), draw.chance(0.5)
    dtype = draw.dtype("bifc" if op is K.adaptive_avg_pool else "bif")
    x = draw.array(_arranged(batch, channels, spatial, last), dtype)
    sizes = tuple(draw.maybe(max(draw.one(n // 2, draw.size(n + 3), draw.size(n)), n // 100, 1), 0.9) for n in spatial)
    return call(op, x, sizes, channels_last=last)


def unpool(op, draw):
    (batch, channels, spatial), last = _images(draw), draw.chance(0.5)
    pooled = _arranged(batch, channels, [draw.one(-(-size // 2), draw.size(size + 2)) for size in spatial], last)
    indices = draw.index(pooled, math.prod(spatial), "raise")
    if indices.dtype.kind == "i" and draw.chance(0.3):
        indices[draw.arrays.random(pooled) < 0.2] = -1
    values = draw.array(pooled, draw.dtype("bif" if op is K.max_unpool else "bifc"))
    return call(op, values, indices, _arranged(batch, channels, spatial, last), channels_last=last)


def _rows(draw):
    """A table's shape, an index of it, the shape that is looked up, the sizes that are indexed, and the options."""
    before, after, rank = draw.one(0, 0, 0, 1, 2), draw.one(0, 1, 1, 1, 2), draw.one(0, 1, 1, 1, 1, 2, 3)
    *others, count = draw.shape(before + after + 1)
    count = max(count, 1)
    positions = draw.shape(rank, elements=count)
    slots = draw.one(count, max(draw.size(count), 1), count * draw.one(2, 12))
    sizes = draw.shape(draw.one(1, 1, 1, 1, 2, 3), elements=slots)
    mode = draw.mode(*sizes)
    parts = [draw.index(draw.narrowed(positions) if i else positions, n, mode) for i, n in enumerate(sizes)]
    index = parts[0] if len(parts) == 1 else tuple(parts)
    if len(parts) == 1 and rank == 1 and draw.chance(0.15):
        index = K.pack_index(index, *sizes, mode=mode)
    table, looked_up = ((*others[:before], *middle, *others[before:]) for middle in (sizes, positions))
    return table, index, looked_up, sizes, {"axis": draw.axis(before, len(table)), "mode": mode}


def _along(draw):
    table = draw.shape(draw.randint(1, 4))
    if draw.chance(0.1):
        looked_up, mode = draw.shape(1), draw.mode(*table)
        return table, draw.index(looked_up, math.prod(table), mode), looked_up, None, mode
    axis = draw.randrange(len(table))
    shape = [draw.one(n, n, n, n, 1) if n != 1 else draw.one(1, 1, 3) for n in table]
    shape[axis], mode = draw.one(table[axis], draw.size(3 * table[axis])), draw.mode(table[axis])
    looked_up = np.broadcast_shapes(shape, (*table[:axis], 1, *table[axis + 1 :]))
    return table, draw.index(tuple(shape), table[axis], mode), looked_up, draw.axis(axis, len(table)), mode


def _target_and_updates(draw, table, looked_up, reducer):
    dtype = draw.dtype("fc" if reducer == "mean" else kinds(reducer))
    updates = draw.array(draw.narrowed(looked_up), dtype if draw.chance(0.9) else np.dtype(bool), reducer)
    return draw.array(table, dtype, reducer), draw.scalar(dtype) if draw.chance(0.05) and reducer != "prod" else updates


def _scatter_reducer(draw):
    return draw.one("sum", "prod", "mean", "max", "min", "replace")


def gather(draw):
    table, index, _, _, options = _rows(draw)
    return call(K.gather, draw.array(table, draw.dtype("bifc")), index, **options)


def gather_along_axis(draw):
    table, index, _, axis, mode = _along(draw)
    return call(K.gather_along_axis, draw.array(table, draw.dtype("bifc")), index, axis, mode=mode)


def scatter_add(draw):
    table, index, looked_up, _, options = _rows(draw)
    target, updates = _target_and_updates(draw, table, looked_up, "sum")
    return call(K.scatter_add, target, index, updates, **options)


def scatter_reduce(draw):
    (table, index, looked_up, _, options), reducer = _rows(draw), _scatter_reducer(draw)
    target, updates = _target_and_updates(draw, table, looked_up, reducer)
    return call(K.scatter_reduce, target, index, updates, reducer, include_self=draw.chance(0.5), **options)


def scatter_along_axis(draw):
    (table, index, looked_up, axis, mode), reducer = _along(draw), _scatter_reducer(draw)
    target, updates = _target_and_updates(draw, table, looked_up, reducer)
    return call(K.scatter_along_axis, target, index, updates, axis, reducer, include_self=draw.chance(0.5), mode=mode)


def segment_sum(draw):
    _, index, looked_up, sizes, options = _rows(draw)
    data = draw.array(looked_up, draw.dtype("bifc"))
    dtype = draw.choice((INT64, np.dtype("uint8"))) if data.dtype.kind in "bui" and draw.chance(0.1) else None
    return call(K.segment_sum, data, index, sizes, dtype=dtype or draw.wider(data.dtype), **options)


def segment_reduce(draw):
    _, index, looked_up, sizes, options = _rows(draw)
    name = draw.choice((*offered_by("segments"), "sum", "mean", "max", "median"))
    return reduction(draw, K.segment_reduce, name, looked_up, index, sizes, most_terms=4, **options)


def _bags(draw, size, reducer, dtype):
    """The number of bags, their width, the index, the offsets and the options."""
    (bags, per_bag, width), mode = draw.shape(3), draw.mode(size)
    index, offsets = draw.index((bags, per_bag), size, mode), None
    if draw.chance(0.5):
        index, offsets = index.ravel(), np.sort(draw.index((bags,), bags * per_bag + 1, "raise"))
        offsets[:1] = 0
    weights = draw.array(index.shape, draw.one(dtype, dtype, FLOAT32)) if draw.chance(0.4) else None
    return bags, width, index, offsets, {"reducer": reducer, "weights": weights, "mode": mode}


def embedding_bag(draw):
    reducer = draw.one("sum", "sum", "mean", "max", "min")
    size, dtype = draw.size(draw.elements**0.7), draw.dtype(kinds(reducer))
    _, width, index, offsets, options = _bags(draw, size, reducer, dtype)
    return call(K.embedding_bag, draw.array((size, width), dtype), index, offsets, **options)


def embedding_bag_backward(draw):
    size, dtype = draw.size(draw.one(draw.elements, draw.elements, 2**50)), draw.dtype()
    bags, width, index, offsets, options = _bags(draw, size, draw.one("sum", "mean"), dtype)
    return call(K.embedding_bag_backward, draw.array((bags, width), dtype), index, size, offsets, **options)


def segment_softmax(draw):
    _, index, looked_up, sizes, options = _rows(draw)
    return call(K.segment_softmax, draw.array(looked_up, draw.dtype()), index, sizes, log=draw.chance(0.5), **options)


def _edges(draw, least_axes):
    """The shapes of two tables, the ends of the edges between them, and their mode."""
    count, *row = draw.shape(draw.randint(1 + least_axes, 3))
    sizes = [draw.size(2 * count) for _ in range(2)]
    mode = draw.mode(*sizes)
    ends = [draw.index((count,), size, mode) for size in sizes]
    ends = [K.pack_index(end, n, mode=mode) if draw.chance(0.3) else end for end, n in zip(ends, sizes, strict=True)]
    return [(size, *row) for size in sizes], ends, mode


def aggregate(draw):
    ((shape, (size, *row)), ends, mode), reducer = _edges(draw, 0), draw.one("sum", "sum", "mean", "max", "min")
    dtype, heads = draw.dtype(kinds(reducer)), row[: draw.randint(0, len(row))]
    weights = draw.array((len(ends[0]), *heads), draw.one(dtype, dtype, FLOAT32)) if draw.chance(0.5) else None
    return call(K.aggregate, draw.array(shape, dtype), *ends, size, reducer, weights=weights, mode=mode)


def edge_dot(draw):
    (shapes, ends, mode), dtype = _edges(draw, 1), draw.dtype()
    return call(K.edge_dot, *(draw.array(shape, draw.one(dtype, draw.dtype())) for shape in shapes), *ends, mode=mode)


def _unpacked(index, size, mode):
    return pickle.loads(pickle.dumps(K.pack_index(index, size, mode=mode))).unpack()


def pack_index(draw):
    mode = draw.mode(size := draw.size(draw.elements))
    return call(_unpacked, draw.index(draw.shape(1), size, mode), size, mode)


def fully_connected(draw):
    batch, k, n = draw.shape(3, elements=draw.elements**1.3)
    rows, dtype = draw.one((batch,), (batch,), (), draw.shape(2, elements=max(batch, 1))), draw.dtype("f")
    weights, bias = (draw.array(shape, draw.one(dtype, dtype, draw.dtype("f"))) for shape in ((n, k), (n,)))
    if draw.chance(0.4):
        weights = K.pack_weights(weights, dtype=draw.maybe(draw.one("float16", "bfloat16")))
    clamp = draw.maybe(draw.one((0, None), (None, 6.0), (-2.5, 6), (None, None), (1, 1)))
    options = {"clamp": clamp, "k_block_bytes": draw.maybe(max(draw.size(8 * k), k // 4, 1))}
    return call(K.fully_connected, draw.array((*rows, k), dtype), weights, draw.maybe(bias, 0.6), **options)


def _repacked(weights, dtype=None):
    return pickle.loads(pickle.dumps(K.pack_weights(weights, dtype=dtype))).unpack()


def pack_weights(draw):
    found = call(_repacked, draw.array(draw.shape(2), draw.dtype("f")), dtype=draw.maybe(draw.dtype("f")))
    return found._replace(oracle=lambda weights, dtype=None: np.asarray(weights, dtype))


def over_axes(op, draw):
    x = draw.array(draw.shape(draw.one(0, 1, 2, 2, 3, 3, 4, 6)), draw.dtype("bifc"))
    return call(op, x, draw.maybe(draw.axes(x.ndim), 0.9), keepdims=draw.chance(0.3), dtype=draw.wider(x.dtype))


def expand_dims(draw):
    x, added = draw.array(draw.shape(draw.randint(0, 3)), draw.dtype("bifc")), draw.randint(0, 3)
    axis = tuple(draw.axis(place, x.ndim + added) for place in draw.sample(range(x.ndim + added), added))
    return call(K.expand_dims, x, axis)._replace(oracle=np.expand_dims)


def _with_settings(name, count):
    with K.use_backend(name), threads(count):
        return K.sum(K.get_num_threads())


def settings(draw):
    return call(_with_settings, draw.one("cpu", "reference", "auto", ""), draw.randint(1, 9))


def _each(recipe, *ops):
    return {op.__name__: functools.partial(recipe, op) for op in ops}


RECIPES = {
    **{recipe.__name__: recipe for recipe in (reduce_window, reduce_window_transpose)},
    **_each(pool, K.max_pool, K.max_pool_with_indices, K.avg_pool),
    **_each(adaptive_pool, K.adaptive_max_pool, K.adaptive_max_pool_with_indices, K.adaptive_avg_pool),
    **_each(unpool, K.max_pool_backward, K.max_unpool),
    **{recipe.__name__: recipe for recipe in (gather, gather_along_axis, scatter_add, scatter_reduce)},
    **{recipe.__name__: recipe for recipe in (scatter_along_axis, segment_sum, segment_reduce)},
    **{recipe.__name__: recipe for recipe in (embedding_bag, embedding_bag_backward, fully_connected, pack_weights)},
    **{recipe.__name__: recipe for recipe in (segment_softmax, aggregate, edge_dot, pack_index)},
    **_each(over_axes, K.sum, K.mean),
    **filters.RECIPES,
    **ranges.RECIPES,
    **resampling.RECIPES,
    **scans.RECIPES,
    **dropins.RECIPES,
    "torch_scatter": slots.torch_scatter,
    "expand_dims": expand_dims,
    "define": statements.define,
    "parser": statements.garbled,
    "settings": settings,
}
