"""Calls of each public op and drop-in, to be run on a GPU's arrays and compared with the reference backend."""

import functools
import traceback

import numpy as np

import adjoint_kernels as K
from adjoint_kernels.dropin import bottleneck, ndimage, torch_scatter

_rng = np.random.default_rng(0)
_image, _pooled, _table, _rows, _scales = (
    _rng.standard_normal(shape) for shape in ((2, 3, 6, 8), (2, 3, 3, 4), (7, 4), (10, 4), (10,))
)
_index, _along, _winners = _rng.integers(0, 7, 10), _rng.integers(0, 7, (10, 4)), _rng.integers(0, 48, (2, 3, 3, 4))
_offsets = np.array([0, 3, 3, 8])
_PRODUCT = K.Reducer(lambda a, b: a * b, 1.0, lambda a, b, cotangent: (cotangent * b, cotangent * a))
_DROP = {"mode": "drop"}
_CROSS, _PLANE = K.Footprint([[0, 1, 0], [1, 1, 1], [0, 1, 1]]), {"axis": (2, 3)}
_heads, _others = _rng.standard_normal((7, 2, 4)), _rng.integers(0, 7, 10)
_picture, _series = _image[0, 0], np.where(_rows > 1, np.nan, _rows)
_wide = _rng.standard_normal((256, 512)) / 16
_bytes = (_picture * 40 + 128).astype(np.uint8)
_points, _turn = _rng.uniform(-1, 7, (2, 5, 4)), np.array([[0.9, -0.3, 1.1], [0.3, 0.9, -0.4]])
with K.use_backend("reference"):  # since `make gpu-check` builds no kernels for the CPU
    _RANGES = K.rolling_ranges(3, by=_index % 2)


def _with_packed(op):
    """`op`, given its last array as a packed index of 7 slots."""
    return lambda *args, **options: op(*args[:-1], K.pack_index(args[-1], 7), **options)


# The op, its arguments and its options. None of these waits for the device.
QUEUED = [
    *(
        (K.reduce_window, (_image, reducer, (3, 3), 1, "same"), {"axis": (2, 3)})
        for reducer in ("sum", "mean", "max", "prod", "logsumexp", "nanmean", "nanmin", _PRODUCT)
    ),
    *(
        (K.reduce_window, (_image, reducer, window, 1, "same"), {**_PLANE, **options})
        for reducer in ("mean", "max", "prod", "logsumexp", "std", "nanvar", "median", K.Quantile(0.3, "lower", True))
        for window, options in (((3, 2), {"pad_mode": "reflect"}), (_CROSS, {"min_count": 5}))
    ),
    (K.reduce_window, (_image, "sum", _CROSS, 1, 1), {**_PLANE, "pad_mode": "constant", "pad_value": 2}),
    (K.reduce_window, (_image, _PRODUCT, _CROSS, 1, 1), {**_PLANE, "pad_mode": "wrap"}),
    (K.reduce_window_transpose, (_image, _image.shape, _CROSS, 1, 1), {**_PLANE, "pad_mode": "edge"}),
    (K.correlate, (_image, _table[:3, :2], 2, 2), {**_PLANE, "pad_mode": "symmetric"}),
    (K.correlate, (_image, _pooled[:1, :, :, :3], 1, 1), _PLANE),
    (K.correlate, (_image, (_scales[:3], _scales[3:7]), 1, 2), {**_PLANE, "pad_mode": "constant", "pad_value": 2}),
    *((K.segment_reduce, (_rows, _index, 8, each), _DROP) for each in ("var", "nanstd", "median", "nanmean", "nanmax")),
    (K.segment_reduce, (_rows, _index, 8, K.Quantile(0.3, "higher")), {"min_count": 2, "fill_value": 1, **_DROP}),
    *((K.segment_softmax, (_rows, _index, 6), {"log": log, **_DROP}) for log in (False, True)),
    *(
        (K.aggregate, (_heads, _index, _others, 6, each), {"weights": _rows[:, :2], **_DROP})
        for each in ("sum", "mean", "max")
    ),
    (K.aggregate, (_table, _index, _others, 8, "min"), _DROP),
    (K.edge_dot, (_heads, _heads[:6], _index, _others), _DROP),
    (K.reduce_window_transpose, (_pooled, _image.shape, (2, 2), 2), {"axis": (2, 3)}),
    (K.max_pool, (_image, 3, 2, 1), {}),
    (K.max_pool_with_indices, (_image, 2), {"channels_last": True}),
    (K.avg_pool, (_image, 3, 2, 1), {"ceil_mode": True}),
    (K.adaptive_max_pool, (_image, (4, 3)), {}),
    (K.adaptive_max_pool_with_indices, (_image, 1), {}),
    (K.adaptive_avg_pool, (_image, (4, 3)), {}),
    (K.gather, (_table, _index), _DROP),
    (K.gather, (_table, (_index, _index % 4)), {"mode": "wrap"}),
    (K.gather_along_axis, (_table, _along, 0), {"mode": "clip"}),
    (K.scatter_add, (_table, _index, _rows), _DROP),
    *((K.scatter_reduce, (_table, _index, _rows, each), _DROP) for each in ("prod", "mean", "max", "replace")),
    (K.scatter_along_axis, (_table, _along, _rows, 0, "min"), _DROP),
    (K.segment_sum, (_rows, _index, 8), _DROP),
    *((K.segment_reduce, (_rows, _index, 8, each), _DROP) for each in ("prod", "mean", "max", "logsumexp")),
    *((K.embedding_bag, (_table, _along), {"reducer": each, **_DROP}) for each in ("sum", "mean", "max")),
    (K.fully_connected, (_rows, _table, _scales[:7]), {"clamp": (-1, 1)}),
    (K.fully_connected, (_wide, _wide[:128]), {}),  # which goes to cuBLAS
    (K.sum, (_image, (0, 2)), {}),
    (K.reduce, (_image, "max", (0, 2)), {}),
    (K.reduce, (_image, "nanstd", 1), {"ddof": 1}),
    (K.reduce, (_image, "median", 3), {}),
    (K.mean, (_image, 1), {"keepdims": True}),
    (K.expand_dims, (_table, 1), {}),
    *((K.scan, (_rows, each, 0), {"reverse": True}) for each in ("mean", "max", "prod", "logsumexp", "std")),
    (K.scan, (_series, "nanlast", 0), {"by": _index, "min_count": 2}),
    (K.recurrence, (_rows, _scales[:, None], 0), {"by": _index % 2}),
    (K.exponential_mean, (_series, 0.3, 0), {}),
    *((K.reduce_ranges, (_rows, each, _RANGES), {}) for each in ("mean", "max", "logsumexp", "var", "median")),
    (K.sample, (_image, _points), {**_PLANE, "pad_mode": "reflect"}),
    (K.sample_transpose, (_points[0], _points, (6, 8)), {}),
    (K.warp, (_picture, _turn), {"order": 3, "pad_mode": "edge"}),
    (K.resize, (_image, (9, 5)), _PLANE),
]
# These do, to check indices or offsets.
WAITING = [
    (K.gather, (_table, _index), {}),
    (K.aggregate, (_table, _index, _others, 7), {}),
    (
        K.define("O(T(e), r) +=! X(S(e), r) * W(e)", "T", "X", "S", "W"),
        (_others, _table, _index, _scales),
        {"shape": (7, None)},
    ),
    (K.max_pool_backward, (_pooled, _winners, _image.shape), {}),
    (K.max_unpool, (_pooled, _winners, _image.shape), {}),
    *(
        (K.embedding_bag, (_table, _index, _offsets), {"reducer": each, "weights": _scales})
        for each in ("sum", "mean", "min")
    ),
    (K.define("O(b, n) +=! M(I(b, n), r)", "M", "I"), (_table, _along), {}),
    (K.define("O(b) max=! M(I(b, n), n) * D(b, n)", "M", "I", "D"), (_table, _along, _rows), {}),
]
# And these have no gradient.
PLAIN = [
    (K.reduce_window, (_image, "argmax", (2, 2)), {"axis": (1, 3)}),
    (K.reduce_window, (_image, "any", 2), {"axis": 0}),
    (K.segment_reduce, (_rows, _index, 8, "argmin"), {"fill_value": 5}),
    (K.segment_sum, (_rows + 2j, _index, 8), {}),
    (K.avg_pool, (_image * 1j, 2), {}),
    (K.embedding_bag, (_table * 1j, _along), {"weights": _rows}),
    (K.embedding_bag_backward, (_table[:4], _index, 7, _offsets), {"reducer": "mean"}),
    (K.gather, (_table, [3, 1]), {}),
    (K.scatter_add, (_table, _index, 2), {}),
    (lambda x, w: K.fully_connected(x, K.pack_weights(w, dtype="float16")), (_rows, _table), {}),
    (K.reduce_window, (_image, "count", _CROSS), _PLANE),
    (K.reduce_window, (_bytes, "mean", (3, 3), 1, 1), {"pad_mode": "edge", "dtype": "uint8"}),
    (K.correlate, (_picture + 1j, _table[:2, :2] * 1j), {}),
    (_with_packed(K.gather), (_table, _index), {}),
    (_with_packed(functools.partial(K.segment_reduce, size=7, reducer="median")), (_rows, _index), {}),
    (_with_packed(functools.partial(K.aggregate, size=7)), (_table, _others, _index), {}),
    *((getattr(bottleneck, name), (_series, 3, 2, 0), {}) for name in bottleneck.RUNS_HERE if name.startswith("move_")),
    *(
        (function, (picture, *args), options)
        for picture in (_picture, _bytes)
        for function, args, options in (
            (ndimage.maximum_filter, (3,), {}),
            (ndimage.minimum_filter, (), {"footprint": np.eye(3, dtype=bool), "mode": "constant", "cval": 1}),
            (ndimage.uniform_filter, (3,), {"mode": "wrap"}),
            (ndimage.gaussian_filter, (1.0,), {"mode": "nearest"}),
            (ndimage.convolve, (np.array([[1.0, 2], [0, 1]]),), {}),
            (ndimage.correlate1d, ([1, 0, 2],), {"mode": "mirror"}),
            (ndimage.median_filter, (3,), {}),
            (ndimage.percentile_filter, (20, 5), {}),
            (ndimage.sobel, (), {}),
            (ndimage.laplace, (), {}),
            (ndimage.grey_dilation, (), {"structure": np.eye(3)}),
            (ndimage.white_tophat, (3,), {}),
        )
    ),
    (K.distance_transform, (_picture > -1, (1, 2.5)), {}),
    (bottleneck.push, (_series, 2, 0), {}),
    (ndimage.zoom, (_bytes, 1.5), {}),
    (ndimage.shift, (_picture, 1.25), {"order": 1}),
    (ndimage.rotate, (_picture, 20), {"mode": "mirror"}),
    (ndimage.affine_transform, (_picture, _turn), {"order": 0}),
    (ndimage.map_coordinates, (_picture, _points), {"mode": "grid-wrap"}),
    (ndimage.spline_filter, (_picture,), {}),
    (ndimage.distance_transform_edt, (_picture > -1,), {}),
    (ndimage.gaussian_gradient_magnitude, (_picture, 1.0), {}),
    (ndimage.binary_dilation, (_picture > 1, None, -1, _picture > -1), {}),
    (ndimage.black_tophat, (_bytes,), {"structure": np.eye(3) * 200.5}),
    (ndimage.binary_opening, (_picture > -1,), {}),
    (ndimage.binary_dilation, (_picture > 1,), {"iterations": 0, "mask": _picture > 0}),
    *(
        (getattr(torch_scatter, f"scatter_{name}"), (_rows, _index, 0), {"dim_size": 7})
        for name in ("sum", "mul", "mean", "max", "std", "logsumexp", "softmax")
    ),
    (torch_scatter.segment_min_coo, (_rows, np.sort(_index)), {}),
    (torch_scatter.segment_mean_csr, (_rows, np.append(_offsets, 10)), {}),
    (torch_scatter.gather_csr, (_table[:4], np.append(_offsets, 10)), {}),
]
EVERY = [
    (f"{call[0].__name__}-{kind}-{number}", call, calls)
    for kind, calls in (("queued", QUEUED), ("waiting", WAITING), ("plain", PLAIN))
    for number, call in enumerate(calls)
]


def capturable():
    """Those of EVERY that a CUDA graph can hold. The others wait, or copy a table of indices from the host."""

    def copies(op, args, options):
        return (
            "pad_mode" in options
            if op is K.reduce_window_transpose
            else any(arg is _PRODUCT or arg is _RANGES for arg in args)
        )

    return [(name, call, calls) for name, call, calls in EVERY if calls is QUEUED and not copies(*call)]


def mapped(function, value):
    """`value` with `function` applied to each NumPy array in it."""
    if isinstance(value, dict):
        return {name: mapped(function, each) for name, each in value.items()}
    if type(value) is tuple:
        return tuple(mapped(function, each) for each in value)
    return function(value) if isinstance(value, np.ndarray) else value


def arrays_in(value):
    """Of any kind, in order."""
    if isinstance(value, dict) or type(value) in (tuple, list):
        return [array for each in (value.values() if isinstance(value, dict) else value) for array in arrays_in(each)]
    return [value] if hasattr(value, "dtype") else []


def outcomes(op, args, options, differentiable):
    """The result, and then the gradients and the tangent, with the result as the cotangent."""
    results = arrays_in(op(*args, **options))
    if not differentiable:
        return results
    again, pullback = K.vjp(op, *args, **options)
    gradients = pullback(arrays_in(again)[0])
    return [*results, *arrays_in(gradients), K.jvp(op, gradients, *args, **options)[1]]


def wanted(op, args, options, differentiable):
    with K.use_backend("reference"):
        return outcomes(op, args, options, differentiable)


def assert_close(got, want):
    np.testing.assert_allclose(got, want, 1e-9, 1e-9, strict=True)


def assert_like_the_reference(cupy, found, op, args, options, differentiable):
    for got, want in zip(found, wanted(op, args, options, differentiable), strict=True):
        assert isinstance(got, cupy.ndarray)
        assert_close(got.get(), want)


def all_pass(check, entries):
    """Run `check(op, args, options, differentiable)` on each of some of EVERY, and print those that fail."""
    failed = 0
    for name, call, calls in entries:
        try:
            check(*call, calls is not PLAIN)
        except Exception:
            failed += 1
            print(f"failed: {name}\n{traceback.format_exc()}")
    print(f"{len(entries) - failed} calls passed, {failed} failed")
    return not failed
