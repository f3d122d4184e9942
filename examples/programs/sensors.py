"""Looks for faults in a month of irregular readings from 200 sensors, with pandas."""

import time

import numpy as np
import pandas as pd

READINGS, SENSORS = 2_000_000, 200


def make_readings() -> pd.DataFrame:
    """A daily cycle with noise, gaps and rare spikes."""
    rng = np.random.default_rng(0)
    seconds = rng.exponential(1.3, READINGS).cumsum()
    values = 20 + 5 * np.sin(seconds * 2 * np.pi / 86_400) + rng.standard_t(4, READINGS)
    values[rng.random(READINGS) < 0.02] = np.nan
    times = pd.Timestamp("2025-06-01") + pd.to_timedelta(seconds, unit="s")
    return pd.DataFrame({"sensor": rng.integers(SENSORS, size=READINGS), "value": values}, times.rename("time"))


def screen(readings: pd.DataFrame) -> pd.Series:
    """How far each reading is from the whole site's, and how unsteady each sensor has lately been."""
    site = readings["value"].rolling("10min", min_periods=20)
    score = (readings["value"] - site.median()) / (site.quantile(0.75) - site.quantile(0.25))
    sensors = readings.assign(score=score).groupby("sensor")["score"]
    lately = sensors.rolling("6h", min_periods=10)
    return pd.Series(
        {
            "spikes": (score.abs() > 4).sum(),
            "spread": lately.std().mean(),
            "range": (lately.max() - lately.min()).mean(),
            "drift": sensors.ewm(span=100).mean().abs().max(),
        }
    )


readings = make_readings()
start = time.perf_counter()
print(", ".join(f"{name} {value:.6g}" for name, value in screen(readings).items()))
print(f"{time.perf_counter() - start:.3f} s")
