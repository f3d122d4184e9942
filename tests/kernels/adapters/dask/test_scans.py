"""Scans of Dask arrays, against those of the same arrays whole."""

import dask.array as da
import numpy as np
import pytest
from support import assert_same
from support.series import gappy

import adjoint_kernels as K
from adjoint_kernels.reducers import REDUCERS, offered_by

CHUNKS = ((1, 4, 0, 9, 3), (2, 1))


def assert_as_whole(call, *arrays, tolerance=1e-11):
    lazy, want = call(*(da.from_array(x, CHUNKS) for x in arrays)), call(*arrays)
    got = lazy.compute(scheduler="synchronous")
    assert lazy.dtype == got.dtype == want.dtype and lazy.numblocks[0] > 1
    np.testing.assert_allclose(got, want, tolerance, tolerance)


@pytest.mark.parametrize("name", offered_by("scans"))
@pytest.mark.parametrize("reverse", [False, True])
def test_each_chunk_starts_from_the_one_before(rng, name, reverse):
    reducer = REDUCERS[name]
    arrays = [gappy(rng, (17, 3), 0.5 if reducer.skips_nan else 0.02) for _ in range(reducer.arrays)]
    options = {"reverse": reverse, "min_count": 2 if reverse and reducer.gradient else None}
    options["ddof"] = int(reverse and reducer.is_moment)
    arrays = [np.round(x) if reducer.selects else x + 1e6 * reducer.is_moment for x in arrays]
    assert_as_whole(lambda *x: K.scan(x if len(x) > 1 else x[0], name, 0, **options), *arrays, tolerance=1e-9)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float32", "complex64"])
def test_other_dtypes(rng, dtype):
    x = rng.integers(0, 100, (17, 3)).astype(dtype)
    for name in ("sum", "mean") if dtype == "complex64" else ("sum", "mean", "max", "argmin", "any", "std"):
        assert_as_whole(lambda x, name=name: K.scan(x, name, 0), x, tolerance=1e-6)


def test_a_float32_total_does_not_drift_over_many_chunks():
    x = np.float32([2**24, *[1] * 300])
    assert K.scan(da.from_array(x, 1), "sum").compute(scheduler="synchronous")[-1] == pytest.approx(2**24 + 300, abs=2)


def test_integers_stay_exact(rng):
    x = 2**60 + rng.integers(0, 100, (17, 3))
    assert_same(
        K.scan(da.from_array(x, CHUNKS), "mean", 0, dtype="int64").compute(), K.scan(x, "mean", 0, dtype="int64")
    )
    assert_as_whole(lambda x: K.scan(x, "var", 0), x)


@pytest.mark.parametrize("flag", [False, True])
def test_recurrences_and_exponential_means(rng, flag):
    x, decay = rng.standard_normal((2, 17, 3))
    assert_as_whole(lambda x, decay: K.recurrence(x, decay, 0, reverse=flag), x, decay)
    assert_as_whole(lambda x: K.recurrence(x, decay[0], 0, reverse=flag), x)
    assert_as_whole(lambda x: K.recurrence(x, 0.9, 0, reverse=flag), x.astype("float32"))
    assert_as_whole(lambda x: K.exponential_mean(x, 0.3, 0, adjust=flag, min_count=2), gappy(rng, (17, 3), 0.4))


def test_groups_need_a_whole_axis(rng):
    x = rng.standard_normal((17, 3))
    assert_as_whole(lambda x: K.scan(x.rechunk({1: -1}) if type(x) is da.Array else x, "argmax", 1, by=[4, 2, 4]), x)
    with pytest.raises(ValueError, match=r"by cannot be used along a chunked axis; call x.rechunk\(\{1: -1\}\)"):
        K.scan(da.from_array(x, CHUNKS), "sum", 1, by=[4, 2, 4])
