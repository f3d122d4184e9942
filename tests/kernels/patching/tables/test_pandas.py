"""Patched pandas gives what pandas gives, and its calls are really taken."""

import functools

import numpy as np
import pandas as pd
import pytest
from support import EXAMPLES
from support.patched import one, rarely, share_taken

import adjoint_kernels as K

STATISTICS = {
    **{name: lambda w, name=name: getattr(w, name)() for name in "count sum mean median min max skew kurt".split()},  # noqa: SIM905
    "var": lambda w: w.var(ddof=0),
    "std": lambda w: w.std(),
    "first": lambda w: w.first(),
    "last": lambda w: w.last(),
    "quantile": lambda w: w.quantile(0.3, interpolation="nearest"),
}
VERSION = tuple(map(int, pd.__version__.split(".")[:2]))
SINCE = {"first": (3, 0), "last": (3, 0), "skew": (3, 1), "kurt": (3, 1)}
STATISTICS = {name: statistic for name, statistic in STATISTICS.items() if SINCE.get(name, VERSION) <= VERSION}
TRAILING = {
    "rows": lambda t: t.rolling(7),
    "both ends": lambda t: t.rolling(5, min_periods=0, closed="both"),
    "time": lambda t: t.rolling("9s", min_periods=2),
    "expanding": lambda t: t.expanding(3),
}
OTHERS = {
    "centred": lambda t: t.rolling(6, min_periods=1, center=True),
    "left": lambda t: t.rolling(4, min_periods=1, closed="left"),
    "longer than the table": lambda t: t.rolling(10**12, min_periods=1),
    "no rows": lambda t: t.rolling(0),
    "time, neither end": lambda t: t.rolling("9s", closed="neither"),
    "centred time": lambda t: t.rolling("9s", center=True),
}
SELECTIONS = {
    "series": lambda t: t["x"],
    "frame": lambda t: t[["x", "n"]],
    "groups": lambda t: t.groupby("key", observed=True)[["x", "n"]],
    "two keys": lambda t: t.groupby(["key", "side"], observed=True, sort=False)["x"],
    "dropped keys": lambda t: t.groupby(t["side"].where(t["n"] > 0))["x"],
}


@pytest.fixture
def table(rng):
    rows = 400
    x = np.round(rng.standard_normal(rows), 1)
    x[rng.random(rows) < 0.1], x[[17, 230]], x[100:130] = np.nan, [np.inf, -np.inf], 0.1
    times = pd.to_datetime(rng.integers(0, 3, rows).cumsum(), unit="s", utc=True).rename("time")
    key = pd.Categorical(rng.choice(list("cab"), rows), list("abcd"))
    return pd.DataFrame({"x": x, "n": rng.integers(0, 9, rows), "key": key, "side": rng.integers(0, 2, rows)}, times)


def assert_taken_and_equal(call, route="", **tolerance):
    want = call()
    with K.patch("pandas", always=True) as patched:
        got = call()
    (pd.testing.assert_series_equal if want.ndim == 1 else pd.testing.assert_frame_equal)(got, want, **tolerance)
    if isinstance(want.index, pd.MultiIndex):
        for ours, theirs in zip(got.index.levels, want.index.levels, strict=True):
            pd.testing.assert_index_equal(ours, theirs, exact=True)
    counts = {name: count for name, count in patched.report(raw=True).items() if "index" not in name or route}
    assert any(taken for taken, _ in counts.values()) and not counts.get(route, (1, 0))[1], patched.report()
    assert route or not any(passed for _, passed in counts.values()), patched.report()


@pytest.mark.parametrize("window", TRAILING | OTHERS)
@pytest.mark.parametrize("selection", SELECTIONS)
def test_every_statistic(table, window, selection):
    windows = (TRAILING | OTHERS)[window](SELECTIONS[selection](table))
    for statistic in STATISTICS.values():
        assert_taken_and_equal(lambda: statistic(windows), atol=1e-7)  # noqa: B023


@pytest.mark.parametrize("window", TRAILING)
@pytest.mark.parametrize("selection", SELECTIONS)
def test_ranks(table, window, selection):
    windows = TRAILING[window](SELECTIONS[selection](table))
    assert_taken_and_equal(lambda: windows.rank(ascending=False, pct=True), check_exact=True)


@pytest.mark.parametrize("window", TRAILING)
@pytest.mark.parametrize("name", ["cov", "corr"])
def test_pairs(table, window, name):
    if VERSION < (3, 1):  # there, the correlation of equal terms is a rounding error over 0
        table = table.drop(table.index[100:130])
    table = table.reset_index(drop=True) if window != "time" else table[~table.index.duplicated()]
    assert_taken_and_equal(lambda: getattr(TRAILING[window](table["x"]), name)(table["n"]), atol=1e-7)
    assert_taken_and_equal(lambda: getattr(TRAILING[window](table[["x", "n"]]), name)(), atol=1e-7)


@pytest.mark.parametrize("selection", SELECTIONS)
@pytest.mark.parametrize("options", [{"span": 9}, {"halflife": 3, "adjust": False, "min_periods": 4}, {"com": 0}])
def test_exponential_means(table, selection, options):
    assert_taken_and_equal(lambda: SELECTIONS[selection](table).ewm(**options).mean(), rtol=1e-12)


def draw_table(rng):
    rows = int(rarely(rng, rng.integers(5, 200), 0, 1))
    x = np.round(rng.normal(one(rng, 0, 50), 3, rows), one(rng, 0, 1, 9))
    x[rng.random(rows) < one(rng, 0, 0.1, 0.8)] = rarely(rng, np.nan, np.inf)
    x = pd.array(x, rarely(rng, "float64", "float32", "Float64", "object"))
    n = rng.integers(0, 9, rows).astype(one(rng, "int64", "uint8", "bool"))
    times = pd.to_datetime(rng.integers(0, one(rng, 2, 6), rows).cumsum(), unit="s").as_unit(one(rng, "s", "ns"))
    keys = {"key": pd.Categorical(rng.choice(list("cab"), rows), list("abcd")), "side": rng.integers(0, 2, rows)}
    return pd.DataFrame({"x": x, "n": n, **keys}, rarely(rng, times, times[::-1]))


def draw_windows(rng, selected):
    length = rarely(rng, one(rng, int(rng.integers(1, 30)), f"{rng.integers(1, 40)}s"), 0, -1, 500)
    options = {"min_periods": rarely(rng, one(rng, None, 1, 2), 0, 40), "center": rng.random() < 0.3}
    options |= {"closed": one(rng, None, None, "left", "both", "neither")}
    options |= rarely(rng, {}, {"step": 2})  # which groups do not take, even as None
    return selected.rolling(length, **options) if rng.random() < 0.85 else selected.expanding(one(rng, 0, 1, 4))


def labels(found):
    return type(found), [(axis.names, axis.tolist()) for axis in found.axes]


def draw(name, rng):
    def function():
        selected = one(rng, *SELECTIONS.values())(draw_table(rng))
        if name == "ewm":
            options = {"adjust": one(rng, True, False), "ignore_na": one(rng, True, False)}
            found = selected.ewm(alpha=rarely(rng, rng.random(), 1, 2), min_periods=one(rng, 0, 3), **options).mean()
        elif name == "rank":
            options = {"ascending": one(rng, True, False), "pct": one(rng, True, False)}
            found = draw_windows(rng, selected).rank(rarely(rng, "average", "min", "max"), **options)
        elif name == "quantile":
            method = one(rng, "linear", "lower", "higher", "midpoint", "nearest")
            found = draw_windows(rng, selected).quantile(rarely(rng, rng.random(), 0, 0.5, 1, 2), method)
        else:
            found = STATISTICS[name](draw_windows(rng, selected))
        values = np.square(found.to_numpy()) if name == "std" else found.to_numpy()  # a root magnifies pandas' drift
        return labels(found), values.copy()

    return function, (), {}


@pytest.mark.parametrize("name", [*STATISTICS, "rank", "ewm"])
def test_drawn_calls(name):
    tolerance = {"skew": 1e9, "kurt": 1e9, "var": 1e4, "std": 1e4}.get(name, 200)  # pandas' running moments drift
    assert share_taken("pandas", functools.partial(draw, name), EXAMPLES, tolerance) > 0.3


def draw_pairs(name, rng):
    def function():
        table = draw_table(rng)
        if name == "corr" and VERSION < (3, 1):  # there, the correlation of equal terms is a rounding error over 0
            table[["x", "n"]] += rng.random((len(table), 2))
        table = rarely(rng, table[~table.index.duplicated()], table)
        other = table["n"].where(rng.random(len(table)) < one(rng, 1, 0.8))
        other = rarely(rng, one(rng, None, other, other, table[["n", "x"]]), other[2:], other.to_numpy())
        windows = draw_windows(rng, one(rng, *SELECTIONS.values())(table))
        found = getattr(windows, name)(other, one(rng, None, None, False, True), rarely(rng, one(rng, 0, 1), 2))
        return labels(found), found.to_numpy().copy()

    return function, (), {}


@pytest.mark.parametrize("name", ["cov", "corr"])
def test_drawn_pairs(name):
    tolerance = {"cov": 1e4, "corr": 1e8}[name]
    assert share_taken("pandas", functools.partial(draw_pairs, name), EXAMPLES // 2, tolerance, f"pandas.{name}") > 0.3


def draw_groups_by_time(rng):
    def function():
        table = draw_table(rng).rename_axis("time").reset_index()
        table["time"] = table["time"].mask(rng.random(len(table)) < rarely(rng, 0, 0.05))
        # Times that ascend throughout, only within each group, or not at all.
        table = table.sort_values(one(rng, "time", "side", "side", "side", "n"), kind="stable")
        on = one(rng, "time", None)
        table = table.reset_index(drop=True) if on else table.set_index("time")
        options = {"observed": True, "sort": one(rng, True, False), "as_index": rarely(rng, True, False)}
        groups = table.groupby(
            one(rng, "side", "side", ["key", "side"], table["side"].where(table["n"] > 0)), **options
        )
        closed, center = one(rng, None, "left", "both", "neither"), rng.random() < 0.3
        windows = groups.rolling(f"{rng.integers(1, 40)}s", one(rng, None, 2), center, on=on, closed=closed)
        found = getattr(windows["x"], one(rng, "count", "sum", "mean", "median", "max"))()
        return labels(found), found.to_numpy("float64", copy=True)

    return function, (), {}


def test_drawn_groups_by_time():
    assert share_taken("pandas", draw_groups_by_time, EXAMPLES, 200, "pandas.groupby.check_times") > 0.3


def test_the_mean_of_equal_terms_is_that_term():
    with K.patch("pandas", always=True):
        for value in (0.1, 0.7, 1013.3):
            flat = pd.Series([1.0, *[value, value, np.nan] * 20])
            assert (flat.rolling(10, min_periods=3).mean()[11:] == value).all()
            assert (flat[1:].expanding().mean() == value).all() and (flat[1:].ewm(span=7).mean() == value).all()


@pytest.mark.parametrize("as_index", [True, False])
def test_groups_on_a_column_of_times(table, as_index):
    table = table.reset_index().sort_values("side", kind="stable").reset_index(drop=True)
    groups = table[["time", "x", "key", "side"]].groupby(["key", "side"], observed=True, as_index=as_index)
    assert_taken_and_equal(lambda: groups.rolling("9s", on="time").mean(), "pandas.groupby.index")
    assert_taken_and_equal(lambda: groups.rolling("9s", on="time")["x"].max(), "pandas.groupby.check_times")


def test_steps_descending_times_and_other_indexers(table):
    forward = pd.api.indexers.FixedForwardWindowIndexer(window_size=4)
    assert_taken_and_equal(lambda: table["x"].rolling(5, 1, step=3).mean())
    assert_taken_and_equal(lambda: table["x"][::-1].rolling("9s").sum())
    assert_taken_and_equal(lambda: table["x"].rolling(forward, 1).median())


def test_errors_are_pandas_own(table):
    with K.patch("pandas", always=True):
        with pytest.raises(pd.errors.DataError, match="Cannot aggregate non-numeric type"):
            table.assign(key="a").rolling(3).mean()
        with pytest.raises(ValueError, match="must be monotonic"):
            table.sample(frac=1, random_state=0).groupby("side").rolling("9s")


def test_a_small_call_is_passed_on(table):
    with K.patch("pandas") as patched:
        table["x"].rolling(3).mean()
    assert patched.report(raw=True)["pandas.rolling"] == (0, 1)


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_moments_of_extreme_values_are_pandas_own(table, scale):
    windows = (table["x"] * scale).rolling(7, min_periods=4)
    want = windows.kurt()
    with K.patch("pandas", always=True):
        pd.testing.assert_series_equal(windows.kurt(), want, check_exact=True)
