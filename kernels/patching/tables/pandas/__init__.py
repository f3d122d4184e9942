"""pandas' `rolling`, `expanding` and `ewm`. pandas still picks the columns, makes them floats and labels the result."""

import functools
from typing import Any

import pandas as pd
from pandas.core.window import rolling

from adjoint_kernels.patching.routes import Arguments, Condition, Route
from adjoint_kernels.patching.seams import Attribute
from adjoint_kernels.patching.tables.pandas import groups, statistics
from adjoint_kernels.patching.tables.pandas.windows import windows_of
from adjoint_kernels.patching.tables.sizes import worthwhile

_GROUPBY = "GroupBy" if hasattr(rolling, "BaseWindowGroupBy") else "Groupby"


def _ns_per_value(call: Arguments) -> float:
    """pandas is far slower where it sorts or groups."""
    is_dear = getattr(call, "name", "") in ("median", "quantile", "rank") or groups.is_grouped(call.self)
    return 400 if is_dear else 20


def _columns(call: Arguments) -> Any:
    statistic, windows = statistics.of(call.func), windows_of(call.self)
    return call.self._apply_columnwise(
        lambda column: statistic(windows(len(column)), column), call.name, call.numeric_only
    )


def _pairs(reducer: str, call: Arguments) -> Any:
    window, windows = call.self, windows_of(call.self)
    window._validate_numeric_only(reducer, call.numeric_only)
    options = {"ddof": call.ddof} if reducer == "cov" else {}

    def of_pair(x: Any, y: Any) -> Any:
        pair = tuple(statistics.moderate(window._prep_values(each)) for each in (x, y))
        found = windows(len(x)).reduce(pair, f"nan{reducer}", **options)
        return pd.Series(found, x.index, name=x.name, copy=False)

    return window._apply_pairwise(window._selected_obj, call.other, call.pairwise, of_pair, call.numeric_only)


_LARGE = worthwhile("self.obj", _ns_per_value)
_APPLY = "self, func, name, numeric_only, numba_args, **kwargs"
_KNOWN = (
    _LARGE,
    Condition("another statistic or engine", lambda call: statistics.is_known(call.func)),
    Condition("method='table'", lambda call: call.self.method == "single"),
)
_OF_PAIRS = (
    _LARGE,
    Condition("a step", lambda call: call.self.step is None),
    Condition("a ddof beyond 1", lambda call: type(call.ddof) is int and call.ddof in (0, 1)),
)

ROUTES = [
    Route("pandas.rolling", Attribute(rolling.__name__, "Rolling._apply"), _APPLY, _KNOWN, _columns),
    Route("pandas.expanding", Attribute("pandas.core.window.expanding", "Expanding._apply"), _APPLY, _KNOWN, _columns),
    Route(
        "pandas.ewm", Attribute("pandas.core.window.ewm", "ExponentialMovingWindow._apply"), _APPLY, _KNOWN, _columns
    ),
    *(
        Route(
            f"pandas.{name}",
            Attribute(rolling.__name__, f"RollingAndExpandingMixin.{name}"),
            "self, other, pairwise, ddof, numeric_only",
            _OF_PAIRS,
            functools.partial(_pairs, name),
        )
        for name in ("cov", "corr")
    ),
    Route(
        "pandas.groupby.index",
        Attribute(rolling.__name__, f"BaseWindow{_GROUPBY}._apply"),
        _APPLY,
        (*_KNOWN, Condition("an index that is not sorted", groups.has_sorted_index)),
        groups.with_coded_index,
    ),
    Route(
        "pandas.groupby.check_times",
        Attribute(rolling.__name__, f"Rolling{_GROUPBY}._validate_datetimelike_monotonic"),
        "self",
        (_LARGE, Condition("times that do not ascend", groups.has_ascending_times)),
        lambda call: None,
    ),
]
