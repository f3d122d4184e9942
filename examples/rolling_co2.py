"""Moving statistics of a series with gaps: weekly carbon dioxide at Mauna Loa.

The measurements are by C. D. Keeling and T. P. Whorf of the Scripps Institution of Oceanography. They are in the
public domain, and come with statsmodels.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from statsmodels.datasets import co2

import kernels

WEEKS, FEWEST_WEEKS = 53, 40
PICTURE = Path(__file__).resolve().parents[1] / "build" / "demo" / "co2.png"


def yearly(series: np.ndarray, reducer: str | kernels.Quantile) -> np.ndarray:
    """The statistic of the year around each week, or NaN where too much of that year is missing."""
    return kernels.reduce_window(series, reducer, WEEKS, padding="same", min_count=FEWEST_WEEKS)


def main(picture: Path = PICTURE) -> None:
    series = co2.load_pandas().data["co2"]
    dates, ppm = series.index, series.to_numpy()
    low, high = (yearly(ppm, kernels.Quantile(q, skip_nan=True)) for q in (0.1, 0.9))

    figure = Figure((9, 5), layout="constrained")
    level, swing = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    level.plot(dates, ppm, ".", color="0.45", markersize=1.5, label="Weekly measurement")
    level.fill_between(dates, low, high, alpha=0.3, linewidth=0, label="10% to 90% of the year around it")
    level.plot(dates, yearly(ppm, "nanmedian"), label="Median of that year")
    level.set_ylabel("CO₂ (ppm)")
    level.legend(frameon=False, markerscale=4)
    swing.plot(dates, yearly(ppm, "nanstd"))
    swing.set_ylabel("Standard\ndeviation (ppm)")
    picture.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(picture, dpi=100)
    print(f"Smoothed {len(ppm)} weeks, {np.isnan(ppm).sum()} of them missing. The plot is in {picture}")


if __name__ == "__main__":
    main()
