"""Patched xarray gives what xarray gives, by each of its engines, and its calls are really taken."""

import functools
import warnings

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import Client
from support import EXAMPLES
from support.patched import one, rarely, was_taken

import adjoint_kernels as K

STATISTICS = ("sum", "mean", "var", "std", "min", "max", "median", "count")
ENGINES = {
    "numpy": {"use_numbagg": False, "use_bottleneck": False, "use_flox": False},
    "bottleneck": {"use_numbagg": False, "use_bottleneck": True, "use_flox": False},
    "numbagg and flox": {"use_numbagg": True, "use_bottleneck": False, "use_flox": True},
}


def field(rng, dtype):
    values = rng.normal(3, 4, (70, 4, 6))
    if np.dtype(dtype).kind == "f":
        values[rng.random(values.shape) < 0.2], values[:, 1, 2], values[20:35, 0] = np.nan, np.nan, np.nan
        values[40, 2, 3] = rarely(rng, 1, np.inf)
    times = pd.date_range("2020-01-01", periods=90, freq="3D").delete(slice(30, 50))
    coords = {"time": times, "x": ("x", np.arange(6), {"units": "m"}), "zone": (("y", "x"), rng.integers(0, 3, (4, 6)))}
    array = xr.DataArray(
        values > 3 if dtype == "bool" else values.astype(dtype), coords, ("time", "y", "x"), "t", {"a": 1}
    )
    return array.transpose(*rng.permutation(array.dims).tolist())


def statistic(rng, names=STATISTICS):
    name = one(rng, *names)
    options = {"ddof": one(rng, 0, 1)} if name in ("var", "std") else {}
    return name, {**options, "keep_attrs": one(rng, None, False)}


def rolling(rng, array):
    windows = one(rng, {"time": 1}, {"time": 6}, {"time": 9}, {"x": 3, "y": 2}, {"time": 4, "y": 3}, {"y": 5})
    name, options = statistic(rng)
    return getattr(array.rolling(windows, one(rng, None, 1, 3), center=one(rng, True, False)), name)(**options)


def whole(rng, array):
    name, options = statistic(rng)
    options |= {"min_count": one(rng, None, 0, 50)} if name == "sum" else {}
    return getattr(array, name)(one(rng, None, "time", "x", ("x", "time")), **options)


def coarse(rng, array):
    name, options = statistic(rng)
    return getattr(array.coarsen(time=8, x=2, boundary=one(rng, "trim", "pad")), name)(**options)


def quantiles(rng, array):
    method = one(rng, "linear", "linear", "lower", "nearest", "midpoint", "hazen")
    return array.quantile(one(rng, 0.9, [0.1, 0.5]), one(rng, None, "time", ("x", "y")), method=method)


def groups(rng, array):
    grouped = one(
        rng,
        lambda: array.groupby("time.month"),
        lambda: array.resample(time="MS"),
        lambda: array.groupby("zone"),
        lambda: array.groupby_bins("x", [0, 2, 4]),
    )()
    name, options = statistic(rng, (*STATISTICS, "quantile", "first", "last"))
    options |= {"q": one(rng, 0.3, [0.2, 0.7])} if name == "quantile" else {}
    options |= {"min_count": one(rng, None, 3)} if name == "sum" else {}
    return getattr(grouped, name)(**options)


def weighted(rng, array):
    weights = np.cos(array.x / 5).astype(one(rng, np.promote_types(array.dtype, "f4"), "float64")).assign_attrs(b=2)
    name = one(rng, "sum", "mean", "std")
    dim, skipna = one(rng, None, "y", "x", ("x", "y")), one(rng, None, False)
    return getattr(array.weighted(weights), name)(dim, skipna=skipna, keep_attrs=one(rng, None, False))


def along(rng, array):
    dim, limit = one(rng, "time", "x"), one(rng, None, 0, 2, 100)
    return one(
        rng,
        lambda: array.ffill(dim, limit),
        lambda: array.bfill(dim, limit),
        lambda: array.cumsum(dim),
        lambda: array.argmax(dim),
        lambda: array.fillna(array.y).argmin(dim),
    )()


def positions(name, rng, array):
    """Mostly without the slices that are all NaN, which are an error."""
    array = rarely(rng, array.isel(x=slice(3, None), y=slice(1, None)), array)
    array = array.round(one(rng, -1, 0, 9)) if array.dtype.kind == "f" else array  # for ties
    if rng.random() < 0.25:
        return getattr(array, name.replace("arg", "idx"))("time")
    dim = one(rng, "time", "time", "x", ["time", "y"], ...)
    found = getattr(array, name)(dim, skipna=rarely(rng, None, False), keep_attrs=one(rng, None, False))
    return found["time"] if isinstance(found, dict) else found


def outcome(call, seed, chunks=None):
    rng = np.random.default_rng(seed)
    array = field(rng, one(rng, "float32", "float32", "float64", "float64", "int32", "bool"))
    array = array.chunk(chunks) if chunks else array
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            with dask.config.set(scheduler=lambda *_, **__: pytest.fail("it was computed")):
                found = call(rng, array)
            lazy_dtype, found = found.dtype, found.compute(scheduler="sync")
        except Exception as error:
            return None, (type(error), str(error).partition("\n")[0])  # Dask adds a traceback
    return found, (found.dtype, lazy_dtype) if chunks else (found.dtype, {str(each.message) for each in caught})


def share_taken(call, seeds, chunks=None, route=None):
    taken = 0
    for seed in seeds:
        want, want_besides = outcome(call, seed, chunks)
        with K.patch("xarray", always=True) as patched:
            got, got_besides = outcome(call, seed, chunks)
        assert got_besides == want_besides, seed
        if want is not None:
            tolerance = 2e-5 if "float32" in (want.dtype, outcome(lambda _, array: array, seed)[0].dtype) else 1e-11
            xr.testing.assert_allclose(got, want, rtol=tolerance, atol=10 * tolerance)
            xr.testing.assert_identical(got.copy(data=want.data), want)
        taken += was_taken(patched, route)
    return taken / len(seeds)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("call", [rolling, whole, coarse, quantiles, groups, weighted, along])
def test_each_engines_answers_warnings_and_errors(call, engine):
    with xr.set_options(**ENGINES[engine]):
        assert share_taken(call, range(EXAMPLES * 2 // 3)) > 0.15


@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_drawn_positions(name):
    assert share_taken(functools.partial(positions, name), range(EXAMPLES // 2), route=f"xarray.nan{name}") > 0.3


@pytest.mark.parametrize("call", [rolling, whole, coarse, groups, along])
def test_dask_stays_lazy(call):
    with xr.set_options(use_bottleneck=call is along):
        assert share_taken(call, range(EXAMPLES // 2), {"time": 24}) > 0.15


def test_workers_that_never_patched(rng):
    array = field(rng, "float64").fillna(0).clip(max=99)

    def analyse(x):
        return x.rolling(time=5, y=2, min_periods=1).mean().ffill("time").groupby("time.month").max().std("x")

    with K.patch("xarray", always=True) as patched:
        lazy = analyse(array.chunk(time=24))
        with Client(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
            got = lazy.compute()
    assert patched.report(raw=True)["xarray.rolling"] == (1, 0)
    xr.testing.assert_allclose(got, analyse(array))


def test_a_small_call_is_passed_on(rng):
    array = field(rng, "float64")
    with K.patch("xarray") as patched:
        array.mean("time")
    assert patched.report(raw=True) == {"xarray.nanmean": (0, 1)}
