"""Calls that reach every operation and gradient rule, for the adapters' tests to make on each kind of array."""

from typing import NamedTuple

import numpy as np

import adjoint_kernels as K


class Case(NamedTuple):
    op: object
    args: tuple
    options: dict

    @property
    def arrays(self):
        values = (*self.args, *self.options.values())
        leaves = (leaf for value in values for leaf in (value if type(value) is tuple else [value]))
        return [leaf for leaf in leaves if isinstance(leaf, np.ndarray)]

    @property
    def floats(self):
        """The places among `arrays` of those that have a gradient."""
        return [place for place, array in enumerate(self.arrays) if array.dtype.kind == "f"]

    def __call__(self, *arrays, through=lambda op, *args, **options: op(*args, **options)):
        given = iter(arrays or self.arrays)

        def replaced(value):
            if type(value) is tuple:
                return tuple(map(replaced, value))
            return next(given) if isinstance(value, np.ndarray) else value

        args, options = replaced(self.args), {name: replaced(value) for name, value in self.options.items()}
        return through(self.op, *args, **options)

    def of_floats(self, convert):
        """The values as a function of the floating arrays, and those arrays."""
        arrays = list(map(convert, self.arrays))

        def values(*floats):
            moved = dict(zip(self.floats, floats, strict=True))
            return parts(self(*(moved.get(place, array) for place, array in enumerate(arrays))))[0]

        return values, [arrays[place] for place in self.floats]

    def gradients(self, cotangent):
        return [gradient for gradient in self(through=K.vjp)[1](cotangent) if gradient is not None]


def parts(result):
    return result if isinstance(result, tuple) else (result,)


def case(op, *args, **options):
    return Case(op, args, options)


def _gather_pairs(x, rows, columns):
    return K.gather(x, (rows, columns))


_rng = np.random.default_rng(0)


def real(*shape):
    return np.asarray(_rng.standard_normal(shape))


def places(limit, *shape, low=0):
    return np.asarray(_rng.integers(low, limit, shape))


IMAGE, TABLE, INDEX = real(1, 2, 5, 4), real(5, 3), np.array([3, 0, 3, 1, 3, 0])
POOLED, WINNERS = K.max_pool_with_indices(IMAGE, 3, 1, 1)
OFFSETS = np.array([0, 2, 2, 5])
ODDS = K.Reducer(lambda a, b: a + b + a * b, 0, lambda a, b, cotangent: (cotangent * (1 + b), cotangent * (1 + a)))
CORNER = K.Footprint([[1, 1], [1, 0]])
_GEOMETRY = {"base_dilation": (2, 1), "window_dilation": (1, 2), "padding": ((2, 1), (0, 1))}

WINDOWS = {
    **{
        f"window {reducer}": case(K.reduce_window, TABLE, reducer, (3, 2), (2, 1), **_GEOMETRY)
        for reducer in ("sum", "prod", "max", "mean", "logsumexp", "nanmean")
    },
    "window init": case(K.reduce_window, TABLE, "prod", 2, axis=0, init=3.0),
    "window reducer": case(K.reduce_window, TABLE, ODDS, (3, 2), padding="same"),
    "transpose": case(K.reduce_window_transpose, real(3), 7, 3, 2),
    "std": case(K.reduce_window, TABLE, "std", 3, padding="causal", axis=0, ddof=1, pad_mode="reflect"),
    "nanvar": case(K.reduce_window, TABLE, "nanvar", (3, 2), padding="same"),
    "kurtosis": case(K.reduce_window, TABLE + 1000, "kurtosis", (3, 2), ddof=1),
    "corr": case(K.reduce_window, (TABLE, np.cos(TABLE[:, :1])), "corr", 3, axis=0),
    "nanlast": case(K.reduce_window, TABLE, "nanlast", (2, 2), padding="causal"),
    "quantile": case(K.reduce_window, TABLE, K.Quantile(0.3), (2, 3), padding="same", min_count=1),
    "median": case(K.reduce_window, TABLE, "median", CORNER, padding=1, pad_mode="wrap"),
    "footprint mean": case(K.reduce_window, TABLE, "mean", CORNER, padding=[(0, 1), (1, 0)], min_count=1),
    "border prod": case(K.reduce_window, TABLE, "prod", CORNER, padding=1, pad_mode="constant", pad_value=2.0),
    "border reducer": case(K.reduce_window, TABLE, ODDS, CORNER, padding=1, pad_mode="symmetric"),
    "border transpose": case(K.reduce_window_transpose, TABLE, (5, 3), CORNER, padding="same", pad_mode="edge"),
    "correlate": case(K.correlate, TABLE, real(2, 3), 2, 2, pad_mode="wrap"),
    "depthwise": case(K.correlate, IMAGE, real(1, 2, 3, 2), (2, 1), 1, axis=(2, 3)),
    **{
        f"ranges {reducer}": case(K.reduce_ranges, TABLE, reducer, K.Ranges([0, 0, 2], [2, 4, 5]), min_count=2)
        for reducer in ("mean", "prod", "max", "logsumexp", "std", "median")
    },
    "ranges by time": case(K.reduce_ranges, TABLE.T, "nanmean", K.rolling_ranges(3, times=[0, 1, 1, 4, 5]), axis=1),
    "max_pool": case(K.max_pool, IMAGE, 2, 1, dilation=2),
    "max_pool_with_indices": case(K.max_pool_with_indices, IMAGE, 3, 2, 1, ceil_mode=True),
    "avg_pool": case(K.avg_pool, IMAGE, 3, 2, 1, ceil_mode=True),
    "avg_pool channels last": case(K.avg_pool, IMAGE, 2, channels_last=True),
    "adaptive max": case(K.adaptive_max_pool_with_indices, IMAGE, (3, 6)),
    "adaptive mean": case(K.adaptive_avg_pool, IMAGE, (2, 3)),
    "max_pool_backward": case(K.max_pool_backward, POOLED, WINNERS, IMAGE.shape),
    "max_unpool": case(K.max_unpool, POOLED, WINNERS, IMAGE.shape),
}
LOOKUPS = {
    "gather": case(K.gather, TABLE, places(7, 2, 2, low=-2), axis=1, mode="drop"),
    "gather list": case(K.gather, TABLE, [4, 0, 4]),
    "gather_along_axis": case(K.gather_along_axis, TABLE, places(5, 4, 1), 0),
    "gather flat": case(K.gather_along_axis, TABLE, places(15, 4), None),
    "scatter_add broadcast": case(K.scatter_add, TABLE, INDEX, real(3)),
    **{
        f"scatter {reducer}": case(K.scatter_reduce, TABLE, INDEX, real(6, 3), reducer, include_self=reducer < "n")
        for reducer in ("prod", "mean", "max", "replace")
    },
    "scatter_along_axis": case(K.scatter_along_axis, TABLE, places(3, 5, 4), real(5, 4), 1, "prod"),
    "segment cov": case(K.segment_reduce, (TABLE, TABLE**3), INDEX[1:], 4, "nancov", fill_value=1.0, min_count=2),
    "segment first": case(K.segment_reduce, TABLE, INDEX[1:], 4, "first", fill_value=1.0),
    "segment_sum": case(K.segment_sum, real(2, 6), INDEX, 4, axis=1),
    **{
        f"segment {reducer}": case(K.segment_reduce, real(6, 2), INDEX, 4, reducer, fill_value=1.0)
        for reducer in ("mean", "min", "logsumexp")
    },
}
DENSE = {
    "fully_connected": case(K.fully_connected, real(2, 2, 3), TABLE, real(5), clamp=(-1, None)),
    "packed": case(K.fully_connected, real(2, 3), K.pack_weights(TABLE), real(5)),
    "sum": case(K.sum, IMAGE, (1, 3)),
    "mean": case(K.mean, TABLE),
    **{
        f"reduce {reducer}": case(K.reduce, IMAGE, reducer, (1, 3))
        for reducer in ("max", "prod", "logsumexp", "nanmean", "std", "median")
    },
    "reduce quantiles": case(K.reduce, TABLE, K.Quantile([0.3, 1]), 0, keepdims=True),
    "reduce reducer": case(K.reduce, TABLE, ODDS, 0),
    "expand_dims": case(K.expand_dims, TABLE, (0, -1)),
}
BAGS = {
    "ranges by group": case(K.reduce_ranges, TABLE, "sum", K.rolling_ranges(2, by=[1, 0, 1, 1, 0])),
    "bag": case(K.embedding_bag, TABLE, INDEX, OFFSETS, reducer="mean", weights=real(6)),
    "bag max": case(K.embedding_bag, TABLE, INDEX.reshape(3, 2), reducer="max", weights=real(3, 2)),
    "defined": case(K.define("O(b) +=! M(I(b, n), r) * W(r)", "M", "I", "W"), TABLE, INDEX.reshape(2, 3), real(3)),
    "defined max": case(K.define("O(I(n)) max=! X(n, r)", "I", "X"), INDEX, real(6, 2), shape=4),
}
RESAMPLING = {
    "sample": case(K.sample, IMAGE, 2 + real(2, 3), axis=(2, 3), pad_value=1.0),
    "sample nearest": case(K.sample, TABLE, 2 + real(1, 4), axis=0, order=0, pad_mode="wrap"),
    "sample_transpose": case(
        K.sample_transpose, real(4, 2), 1 + real(1, 4), (3, 2), axis=0, order=3, pad_mode="reflect"
    ),
    "warp": case(K.warp, TABLE, real(2, 3), (2, 4), order=3, pad_mode="edge"),
    "resize": case(K.resize, IMAGE, (3, 7), axis=(2, 3), order=3, pad_mode="constant", pad_value=1.0),
}
SCANS = {
    "scan nanmean": case(K.scan, TABLE, "nanmean", 0, min_count=1),
    "scan max": case(K.scan, TABLE, "max", 1, reverse=True),
    "scan logsumexp": case(K.scan, TABLE, "logsumexp", 0),
    "recurrence": case(K.recurrence, TABLE, real(5, 1), 0, reverse=True),
    "exponential_mean": case(K.exponential_mean, TABLE, 0.3, 0, adjust=False),
}
DIFFERENTIABLE = WINDOWS | LOOKUPS | DENSE | BAGS | RESAMPLING | SCANS
# These have no gradient.
OTHERS = {
    "argmax": case(K.reduce_window, TABLE, "argmax", (2, 2), padding=2),
    "border argmax": case(K.reduce_window, TABLE, "argmax", (2, 2), padding=2, pad_mode="reflect"),
    "count": case(K.reduce_window, TABLE, "count", CORNER, padding=1),
    "complex weights": case(K.correlate, real(6) + 1j * real(6), real(2) * 1j + 1, padding=1),
    "any": case(K.reduce_window, places(2, 9).astype(np.uint8), "any", 2),
    "reduce argmin": case(K.reduce, IMAGE, "argmin", (2, 3)),
    "integer mean": case(K.mean, places(100, 4, 3).astype(np.int16), 0, keepdims=True),
    "complex": case(K.reduce_window, real(6) + 1j * real(6), "sum", 2, init=1j),
    "complex mean": case(K.segment_reduce, real(6) + 1j * real(6), INDEX, 4, "mean"),
    "filled positions": case(K.segment_reduce, real(6), INDEX, 5, "argmin", fill_value=9),
    "pairs": case(_gather_pairs, places(9, 5, 3), places(5, 4, 1), places(3, 2)),
    "scalar updates": case(K.scatter_add, places(9, 5), INDEX, 2),
    "empty": case(K.reduce_window, np.zeros((0, 3)), "max", 2, axis=1),
}
EVERY = DIFFERENTIABLE | OTHERS | {"distances": case(K.distance_transform, places(4, 5, 6), (2, 0.5))}


def assert_equal(got, want, tolerance=1e-12):
    """Results of any kind against NumPy's, in shape, dtype and value."""
    for array, wanted in zip(parts(got), parts(want), strict=True):
        array = np.asarray(array)
        assert (array.shape, array.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(array, wanted, tolerance, tolerance)
