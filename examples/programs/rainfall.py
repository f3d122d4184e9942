"""Finds droughts and downpours in ten years of daily rainfall on a grid, with xarray."""

import time

import numpy as np
import pandas as pd
import xarray as xr

DAYS, ROWS, COLUMNS = 3652, 60, 80


def make_rain() -> xr.DataArray:
    """Most days are dry, and a few readings are missing."""
    rng = np.random.default_rng(0)
    rain = 6 * rng.standard_exponential((DAYS, ROWS, COLUMNS), np.float32)
    chance = rng.random(rain.shape, np.float32)
    rain[chance < 0.6], rain[chance > 0.98] = 0, np.nan
    return xr.DataArray(rain, {"time": pd.date_range("2015-01-01", periods=DAYS)}, ("time", "y", "x"))


def indices(rain: xr.DataArray) -> dict[str, xr.DataArray]:
    season = rain.rolling(time=90, min_periods=60).mean()
    regional = rain.rolling(y=3, x=3, center=True, min_periods=4).mean()
    return {
        "wettest five days": rain.rolling(time=5, min_periods=3).sum().resample(time="YS").max(),
        "drought threshold": season.quantile(0.1, "time"),
        "regional downpour": regional.groupby("time.month").max(),
        "variability": season.coarsen(y=4, x=4).mean().std("time"),
    }


rain = make_rain()
indices(rain[:400, :8, :8])  # numbagg, if it is installed, compiles on first use
start = time.perf_counter()
print(", ".join(f"{name} {float(index.mean()):.4g}" for name, index in indices(rain).items()))
print(f"{time.perf_counter() - start:.3f} s")
