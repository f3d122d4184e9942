"""`scan` against whole reductions of each prefix, NumPy and pandas."""

import warnings

import numpy as np
import pandas
import pytest
import scipy.special
import scipy.stats
from support import COMPLEXES, LAYOUTS, REALS, assert_close, assert_gradients, assert_same, sample
from support.series import by_lines, gappy, random_series

import adjoint_kernels as K
from adjoint_kernels.reducers import REDUCERS, offered_by

NAN, INF = np.nan, np.inf
OF_TERMS = {
    **{
        name: getattr(np, name)
        for name in ["sum", "prod", "mean", "max", "min", "argmax", "argmin", "var", "std", "any", "all"]
    },
    "logsumexp": scipy.special.logsumexp,
    "count": len,
    "first": lambda x: x[0],
    "last": lambda x: x[-1],
    "skew": scipy.stats.skew,
    "kurtosis": scipy.stats.kurtosis,
    "cov": lambda x, y: np.cov(x, y, ddof=0)[0, 1],
    "corr": lambda x, y: np.corrcoef(x, y)[0, 1],
}


def prefix_by_prefix(reducer, min_count=0):
    def along(steps, *lines):
        is_term = ~(np.isnan(lines).any(0) & reducer.skips_nan)
        for end in range(1, len(steps) + 1):
            places = np.flatnonzero(is_term[:end])
            if len(places) < max(min_count, 1):
                yield NAN if min_count else reducer.empty
                continue
            found = OF_TERMS[reducer.plain.name](*(line[places] for line in lines))
            yield steps[places[found]] if reducer.result == "positions" else found

    return lambda *arguments: list(along(*arguments))


def terms(arrays):
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


@pytest.mark.parametrize("name", offered_by("scans"))
def test_each_result_reduces_its_prefix(backend, rng, name):
    reducer = REDUCERS[name]
    for draw in range(2 if reducer.order > 2 else 6):
        shape, options = random_series(rng)
        shape, options["reverse"] = (*shape[: options["axis"] + 1],), bool(draw % 2)
        arrays = [gappy(rng, shape, 0.3 if reducer.skips_nan else 0.01) for _ in range(reducer.arrays)]
        arrays = [np.round(x) for x in arrays] if reducer.selects else arrays
        min_count = 3 if draw % 3 == 1 and reducer.gradient else None
        with warnings.catch_warnings(action="ignore"):
            want = by_lines(prefix_by_prefix(reducer, min_count or 0), *arrays, **options)
        got = K.scan(terms([x.copy("CF"[draw % 2]) for x in arrays]), name, **options, min_count=min_count)
        np.testing.assert_allclose(got, want, 1e-9, 1e-9)


@pytest.mark.parametrize("dtype", [*REALS, *COMPLEXES], ids=str)
def test_every_dtype_gives_what_numpy_does(backend, rng, dtype):
    x = sample(rng, (21, 19), dtype)
    for axis in (0, 1):
        wide = x.astype(float) if dtype.itemsize == 2 and dtype.kind in "fV" else x
        assert K.scan(x, "sum", axis).dtype == np.cumsum(x, axis).dtype
        assert_close(K.scan(x, "sum", axis), np.cumsum(wide, axis), 20)
        if dtype.kind != "c":
            assert_same(K.scan(x, "max", axis), np.maximum.accumulate(x, axis))
            assert_same(K.scan(x, "min", axis, reverse=True), np.flip(np.minimum.accumulate(np.flip(x), axis)))
            assert_same(K.scan(x, "last", axis), x)
            assert_same(K.scan(x, "all", axis), np.logical_and.accumulate(x != 0, axis))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_and_keeps_its_order(backend, rng, layout):
    x, labels = rng.integers(-9, 9, (5, 20, 11)).astype("float32"), rng.integers(0, 3, 20)
    for axis in range(3):
        assert_same(K.scan(LAYOUTS[layout](x), "sum", axis), np.cumsum(x, axis))
    assert_same(K.scan(LAYOUTS[layout](x), "max", 1, by=LAYOUTS[layout](labels)), K.scan(x, "max", 1, by=labels))
    assert K.scan(x.copy("F"), "sum", 1).flags.f_contiguous


@pytest.mark.parametrize("method", ["cumsum", "cumprod", "cummax", "cummin", "ffill", "bfill"])
def test_groups_are_those_of_pandas(backend, rng, method):
    x, labels = gappy(rng, (300, 9), 0.3 * ("fill" in method)), rng.integers(-5, 5, 300) * 10**15
    want = getattr(pandas.DataFrame(x).groupby(labels), method)().to_numpy()
    reducer = "nanlast" if "fill" in method else method.removeprefix("cum")
    np.testing.assert_allclose(
        K.scan(x, reducer, 0, by=pandas.Series(labels), reverse=method == "bfill"), want, 1e-12, 1e-13
    )


def test_a_packed_index_drops_positions(backend):
    x, packed = np.array([1.0, NAN, 3.0, 4.0, 5.0]), K.pack_index([1, 7, 1, -1, 0], 2, mode="drop")
    for name, want in {"sum": [1, 0, 4, 0, 5], "max": [1, -INF, 3, -INF, 5], "mean": [1, NAN, 2, NAN, 5]}.items():
        assert_same(K.scan(x, name, by=packed), np.array(want, float))
    assert K.scan(x, "argmax", by=packed).tolist() == [0, -1, 2, -1, 4]
    for name in ("sum", "prod", "max", "logsumexp", "mean", "var"):
        gradient = K.vjp(K.scan, x, name, by=packed)[1](np.ones(5))[0]
        assert gradient[[1, 3]].tolist() == [0, 0]
        assert_close(gradient[::2], K.vjp(K.scan, x[::2], name, by=[1, 1, 0])[1](np.ones(3))[0])


def test_large_integers_stay_exact(backend):
    x = np.array([2**60, 2**60 + 10, 2**60 + 20])
    assert K.scan(x, "std").tolist()[:2] == [0, 5]
    assert_close(K.scan(([1.0, NAN, 3.0], x), "nancov"), [0, 0, 10])
    assert_close(K.scan((x, [1.0, NAN, 3.0]), "nancov"), [0, 0, 10])
    assert K.scan(x, "mean", dtype="int64").tolist() == [2**60, 2**60 + 5, 2**60 + 10]
    assert_same(K.scan(np.uint8([1, 2, 255, 255]), "mean", dtype="uint8"), np.uint8([1, 2, 86, 128]))
    assert_same(K.scan(np.int8([100, 100]), "sum", dtype="int8"), np.int8([100, -56]))


def assert_gradients_of_pair(rng, pair, name, options):
    tangents = [rng.standard_normal(each.shape) for each in pair]
    result, pushed = K.jvp(K.scan, tangents, pair, name, **options)
    ends = [
        K.scan(tuple(x + h * t for x, t in zip(pair, tangents, strict=True)), name, **options) for h in (1e-7, -1e-7)
    ]
    np.testing.assert_allclose(pushed, np.nan_to_num(ends[0] - ends[1]) / 2e-7, 1e-4, 1e-5)
    gradients = K.vjp(K.scan, pair, name, **options)[1](seed := rng.standard_normal(result.shape))
    np.testing.assert_allclose(sum(map(np.vdot, gradients, tangents)), np.vdot(seed, pushed), 1e-9, 1e-9)


@pytest.mark.parametrize("name", [name for name in offered_by("scans") if REDUCERS[name].gradient])
def test_gradients(backend, rng, name):
    for draw in range(4):
        shape, options = random_series(rng)
        x = gappy(rng, shape, 0.2 * REDUCERS[name].skips_nan)
        x = np.where(rng.random(shape) < 0.1, 0, x) if name == "prod" else x
        min_count = 4 if draw == 3 or REDUCERS[name].is_moment else None  # a few close terms bend too sharply
        options |= {"reverse": draw == 1, "min_count": min_count}
        if REDUCERS[name].arrays == 1:
            assert_gradients(rng, K.scan, [x, name], [0], **options)
        else:
            assert_gradients_of_pair(rng, (x, rng.standard_normal(shape[-1:])), name, options)


def test_known_gradients(backend):
    def gradient(x, name):
        return K.vjp(K.scan, x, name)[1](np.ones(len(x)))[0].tolist()

    assert gradient([1.0, 3.0, 3.0, 2.0], "max") == [1, 3, 0, 0]
    assert gradient([NAN, 3.0, NAN, 2.0], "nanlast") == [0, 2, 0, 1]
    assert gradient([2.0, 0.0, 5.0, 0.0], "prod") == [1, 12, 0, 0]
    assert gradient([-INF, 1e17, 1e17, -INF], "logsumexp") == [0, 2, 1, 0]
    assert gradient([-1e30, 1e30, INF], "logsumexp") == [1, 1, 1]


def test_empty_arrays_and_out(backend):
    assert K.scan(np.ones((0, 3)), "max", 0, by=[]).shape == (0, 3)
    assert K.vjp(K.scan, np.ones((2, 0)), "prod", 1)[1](np.ones((2, 0)))[0].shape == (2, 0)
    x = np.arange(40.0)
    want = np.cumsum(x[::-1])
    assert K.scan(x[::-1], "SUM", out=x) is x
    assert_same(x, want)


@pytest.mark.parametrize(
    ("arguments", "options", "error", "words"),
    [
        (("sum",), {}, ValueError, r"shape \(2, 3\), so axis must"),
        (("sum", (0, 1)), {}, TypeError, "axis must be an integer"),
        (("sum", 2), {}, ValueError, "axis 2 is out of range"),
        (("median", 0), {}, ValueError, "reducer must be one of.*not 'median'"),
        ((K.Quantile(0.5), 0), {}, ValueError, "no running form"),
        (("sum", 0), {"by": [0, 1, 2]}, ValueError, r"by has shape \(3,\).* 2 positions along axis 0"),
        (("sum", 0), {"by": ["a", "b"]}, TypeError, "pass their codes"),
        (("sum", 0), {"by": pandas.Categorical(["a", "b"])}, TypeError, "pass their codes"),
        (("sum", 0), {"by": [0.5, 1.0]}, TypeError, "by has dtype float64"),
        (("sum", 0), {"reverse": "yes"}, TypeError, "reverse must be True or False"),
        (("sum", 0), {"ddof": 1}, ValueError, "ddof is 1"),
        (("count", 0), {"min_count": 1}, TypeError, "floating result"),
    ],
)
def test_bad_arguments_are_named_and_nothing_is_written(arguments, options, error, words):
    out = np.zeros((2, 3))
    with pytest.raises(error, match=words):
        K.scan(np.ones((2, 3)), *arguments, **options, out=out)
    assert not out.any()


def test_rank_0_has_no_series():
    with pytest.raises(ValueError, match="rank 0"):
        K.scan(1.0, "sum")
