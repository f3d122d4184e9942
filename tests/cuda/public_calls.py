"""A call of each public op, to be run with its gradients on CuPy arrays and compared with the reference backend."""

import numpy as np

import adjoint_kernels as K

_rng = np.random.default_rng(0)
_image, _pooled, _table, _rows, _scales = (
    _rng.standard_normal(shape) for shape in ((2, 3, 6, 8), (2, 3, 3, 4), (7, 4), (10, 4), (10,))
)
_index, _along, _winners = _rng.integers(0, 7, 10), _rng.integers(0, 7, (10, 4)), _rng.integers(0, 48, (2, 3, 3, 4))
_offsets = np.array([0, 3, 3, 8])
_PRODUCT = K.Reducer(lambda a, b: a * b, 1.0, lambda a, b, cotangent: (cotangent * b, cotangent * a))
_DROP = {"mode": "drop"}

# The op, its arguments and its options. None of these waits for the device.
QUEUED = [
    *(
        (K.reduce_window, (_image, reducer, (3, 3), 1, "same"), {"axis": (2, 3)})
        for reducer in ("sum", "mean", "max", "prod", "logsumexp", "nanmean", "nanmin", _PRODUCT)
    ),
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
    (K.sum, (_image, (0, 2)), {}),
    (K.mean, (_image, 1), {"keepdims": True}),
    (K.expand_dims, (_table, 1), {}),
]
# These do, to check indices or offsets.
WAITING = [
    (K.gather, (_table, _index), {}),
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
]


def mapped(function, value, kind=np.ndarray):
    """`value` with `function` applied to each array of that kind in it."""
    if isinstance(value, dict):
        return {name: mapped(function, each, kind) for name, each in value.items()}
    if type(value) is tuple:
        return tuple(mapped(function, each, kind) for each in value)
    return function(value) if isinstance(value, kind) else value


def outcomes(op, args, options, differentiable):
    """The result, and then the gradients and the tangent, with the result as the cotangent."""
    result = op(*args, **options)
    if not differentiable:
        return result if isinstance(result, tuple) else (result,)
    again, pullback = K.vjp(op, *args, **options)
    values = again[0] if isinstance(again, tuple) else again
    gradients = pullback(values)
    return (
        *(result if isinstance(result, tuple) else (result,)),
        *gradients,
        K.jvp(op, gradients, *args, **options)[1],
    )


def assert_like_the_reference(cupy, found, op, args, options, differentiable):
    with K.use_backend("reference"):
        wanted = outcomes(op, args, options, differentiable)
    for got, want in zip(found, wanted, strict=True):
        assert isinstance(got, cupy.ndarray)
        np.testing.assert_allclose(got.get(), want, 1e-9, 1e-9, strict=True)


def check_all(cupy):
    for calls in (QUEUED, WAITING, PLAIN):
        for op, args, options in calls:
            found = outcomes(op, *mapped(cupy.asarray, (args, options)), calls is not PLAIN)
            assert_like_the_reference(cupy, found, op, args, options, calls is not PLAIN)
