"""`rolling_ranges`, against plain loops, pandas and Polars."""

import datetime
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from support import INTEGERS, LAYOUTS, threads
from support.range_loops import rows_of, trailing_rows

import adjoint_kernels as K

CLOSED = ("right", "left", "both", "neither")
WEEK = np.timedelta64(7, "D")
DAYS = np.array(["2024-03-01", "2024-03-02", "2024-03-08", "2024-03-08", "2024-03-15"], "datetime64[D]")
WEEKS = [[0], [0, 1], [1, 2], [1, 2, 3], [4]]


@pytest.mark.parametrize("closed", CLOSED)
@pytest.mark.parametrize("groups", ["none", "sorted", "interleaved"])
def test_against_plain_loops(backend, rng, closed, groups):
    times, by = np.cumsum(rng.choice([0, 0, 1, 2, 9], 70)) - 40, rng.choice([-5, 3, 2**40], 70, p=[0.1, 0.2, 0.7])
    by = {"none": None, "sorted": np.sort(by), "interleaved": by}[groups]
    for window in (0, 1, 2.5, 9, 60, None):
        wanted = trailing_rows(window, times.tolist(), by, closed)
        for held in (times, times.astype("float32")):
            assert rows_of(K.rolling_ranges(window, times=held, by=by, closed=closed)) == wanted
    for window in (1, 4, 10**18, None) if by is not None else ():
        assert rows_of(K.rolling_ranges(window, by=by, closed=closed.upper())) == trailing_rows(
            window, None, by, closed
        )


@pytest.mark.parametrize("labels", [1, 3, 5000, 200_000, 2**63 - 1])
@pytest.mark.parametrize("count", [1, 5])
def test_many_rows_on_several_threads(cpu, rng, labels, count):
    by = rng.choice(rng.integers(0, labels, 6000), 60_000)
    times, order = np.cumsum(rng.integers(0, 3, len(by))), np.argsort(by, kind="stable")
    keys = np.unique(by, return_inverse=True)[1][order] * 10**7 + times[order]
    with threads(count):
        for window in (3, 40_000):
            for rows in (slice(None), order):
                ranges = K.rolling_ranges(window, times=times[rows], by=by[rows])
                assert np.array_equal(ranges.starts, np.searchsorted(keys, keys - window, "right"))
                assert ranges.order is None if rows is order or labels == 1 else np.array_equal(ranges.order, order)


@pytest.mark.parametrize(
    "times",
    [
        *(DAYS.astype(f"datetime64[{unit}]") for unit in ("D", "3h", "s", "ns")),
        *(layout(DAYS) for layout in LAYOUTS.values()),
        DAYS - DAYS[2],
        DAYS.tolist(),
        list(DAYS),
        pd.Series(DAYS),
        pd.DatetimeIndex(DAYS),
        pd.Series(DAYS).dt.tz_localize("UTC").dt.tz_convert("America/New_York"),
        pd.DatetimeIndex(DAYS, tz="Asia/Tokyo").array,
        pd.Series(DAYS - DAYS[0]),
        pl.Series(DAYS),
        pl.Series(DAYS.astype("datetime64[us]")).dt.replace_time_zone("UTC").dt.convert_time_zone("America/New_York"),
        pl.Series((DAYS - DAYS[0]).astype("timedelta64[ms]")),
    ],
    ids=lambda times: f"{type(times).__name__} {getattr(times, 'dtype', '')}",
)
def test_times_and_windows_as_users_hold_them(times):
    for window in (WEEK, np.timedelta64(1, "W"), WEEK.astype("m8[ns]"), datetime.timedelta(7), pd.Timedelta("7D")):
        assert rows_of(K.rolling_ranges(window, times=times)) == WEEKS


def test_numbers_and_labels_as_users_hold_them():
    days, by = (DAYS - DAYS[0]).astype(int), np.array([1, 0, 1, 1, 0])
    holders = [list, pd.Series, pl.Series, torch.tensor, lambda x: pd.Series(x, dtype="Int64"), *LAYOUTS.values()]
    for hold in (*holders, *(lambda x, dtype=dtype: x.astype(dtype) for dtype in INTEGERS)):
        assert rows_of(K.rolling_ranges(np.int8(8), times=hold(days), by=hold(by))) == [
            [0],
            [1],
            [0, 2],
            [0, 2, 3],
            [4],
        ]
    assert rows_of(K.rolling_ranges(2, by=K.pack_index([1, 9, 1, 0, 9], 2, mode="drop"))) == [[0], [], [0, 2], [3], []]
    assert len(K.rolling_ranges(WEEK, times=DAYS[:0], by=[])) == 0


def test_times_are_compared_exactly(backend):
    def starts(window, times, closed="right"):
        return K.rolling_ranges(window, times=times, closed=closed).starts.tolist()

    instants = np.array([2**62, 2**62 + 1, 2**62 + 2], "datetime64[ns]")
    assert starts(pd.Timedelta(2), instants) == starts(np.timedelta64(1001, "ps"), instants) == [0, 0, 1]
    assert starts(WEEK + np.timedelta64(1, "ns"), DAYS) == starts(WEEK, DAYS, "both") == [0, 0, 0, 0, 2]
    assert starts(np.timedelta64(10**6, "W"), instants) == [0, 0, 0]  # more nanoseconds than 64 bits hold
    assert starts(datetime.timedelta(microseconds=2**64), DAYS) == [0] * 5
    assert starts(2**64 - 1, np.array([-(2**63), 0, 2**63 - 1])) == [0, 0, 1]
    assert starts(Fraction(3, 2), np.array([2**63 - 1, 2**63, 2**63 + 1], "uint64")) == [0, 0, 1]
    assert starts(1, [1e17, 1e17, 2e17, np.inf]) == [0, 0, 2, 3]
    months = np.array(["2023-01", "2023-02", "2023-03", "2024-02"], "datetime64[M]")
    assert starts(np.timedelta64(1, "Y"), months) == [0, 0, 0, 2]
    assert starts(np.timedelta64(30, "D"), months) == [0, 1, 1, 3]


@pytest.mark.parametrize("closed", CLOSED)
@pytest.mark.parametrize("name", ["sum", "mean", "std", "max", "median"])
def test_a_table_of_interleaved_symbols_in_pandas_and_polars(rng, closed, name):
    times = np.datetime64("2024-01-01", "us") + np.cumsum(rng.integers(1, 9, 2000)).astype("timedelta64[h]")
    price = np.where(rng.random(2000) < 0.1, np.nan, rng.standard_normal(2000))
    columns = {"time": times, "symbol_id": rng.integers(0, 5, 2000), "price": price}
    frame, table = pd.DataFrame(columns), pl.DataFrame(columns, nan_to_null=True)
    grouped = frame.groupby("symbol_id").rolling("7D", on="time", min_periods=3, closed=closed)["price"]
    wanted = np.empty(2000)
    wanted[np.argsort(columns["symbol_id"], kind="stable")] = getattr(grouped, name)()
    for held in (frame, table):
        week = K.rolling_ranges(WEEK, times=held["time"], by=held["symbol_id"], closed=closed)
        got = K.reduce_ranges(held["price"], f"nan{name}", week, min_count=3, ddof=name == "std")
        np.testing.assert_allclose(got, wanted, 1e-9, 1e-12)
    week = K.rolling_ranges(WEEK, times=times, by=table["symbol_id"], closed=closed)
    rolling = getattr(pl.col("price").fill_null(0), f"rolling_{name}_by")
    theirs = table.select(
        rolling("time", "7d", min_samples=3, closed=closed.replace("neither", "none")).over("symbol_id")
    )
    got = K.reduce_ranges(table["price"].fill_null(0), name, week, min_count=3, ddof=name == "std")
    np.testing.assert_allclose(got, theirs.to_series(), 1e-9, 1e-12)


def test_a_later_row_of_the_same_time_counts_only_in_polars():
    ours = K.reduce_ranges(np.ones(5), "sum", K.rolling_ranges(WEEK, times=DAYS)).tolist()
    assert ours == pd.Series(1.0, pd.DatetimeIndex(DAYS)).rolling("7D").sum().tolist() == [1, 2, 2, 3, 1]
    table = pl.DataFrame({"time": DAYS, "x": np.ones(5)})
    assert table.select(pl.col("x").rolling_sum_by("time", "7d")).to_series().to_list() == [1, 2, 3, 3, 1]


def with_nat(place):
    return np.where(np.arange(5) == place, np.datetime64("NaT"), DAYS)


@pytest.mark.parametrize(
    ("window", "options", "error", "words"),
    [
        (WEEK, {"times": with_nat(0)}, ValueError, r"times\[0\] is missing"),
        (None, {"times": with_nat(3)}, ValueError, r"times\[3\] is missing"),
        (WEEK, {"times": with_nat(1), "by": [1, 0, 1, 1, 0]}, ValueError, r"times\[1\] is missing"),
        (WEEK, {"times": pl.Series([datetime.date(2024, 1, 1), None])}, ValueError, r"times\[1\] is missing"),
        (0, {"times": [0, np.nan, 2]}, ValueError, r"times\[1\] is missing"),
        (2, {"times": [np.nan]}, ValueError, r"times\[0\] is missing"),
        (2, {"times": [*range(5000), 7]}, ValueError, r"times\[5000\] is 7, which is earlier than times\[4999\]"),
        (2, {"times": [5, 0, 4], "by": [1, 0, 1]}, ValueError, r"times\[2\] is 4.*times\[0\] in the same group"),
        (2, {"by": pd.Series(["a", "b"])}, TypeError, "by must be.*codes"),
        (2, {"by": [0.5]}, TypeError, "by has dtype float64"),
        (2, {"by": [[0]]}, ValueError, "by has shape"),
        (2, {"times": [0], "by": [0, 0]}, ValueError, "each of the 1 times"),
        (2, {"times": [[0]]}, ValueError, "times has shape"),
        (2, {"times": ["2024-01-01"]}, TypeError, "to_datetime"),
        (2, {}, ValueError, "one of times and by"),
        (0, {"by": [0]}, ValueError, "window must be at least 1"),
        (1.5, {"by": [0]}, TypeError, "window must be an integer"),
        (WEEK, {"by": [0]}, TypeError, "needs times"),
        (WEEK, {"times": [0]}, TypeError, "must be a number"),
        (-1, {"times": [0]}, ValueError, "at least 0"),
        (np.nan, {"times": [0]}, ValueError, "at least 0"),
        (-WEEK, {"times": DAYS}, ValueError, "at least 0"),
        (7, {"times": DAYS}, TypeError, "must be a duration"),
        ("7D", {"times": DAYS}, TypeError, "pandas.Timedelta"),
        (np.timedelta64(1, "M"), {"times": DAYS}, ValueError, "no fixed length"),
        (2, {"by": [0], "closed": "none"}, ValueError, "closed must be one of"),
    ],
)
def test_bad_arguments_are_refused(backend, window, options, error, words):
    with pytest.raises(error, match=words):
        K.rolling_ranges(window, **options)
