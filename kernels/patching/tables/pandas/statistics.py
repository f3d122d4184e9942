"""Each of pandas' window functions, as a reduction of one column. Its infinities have become NaN already."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

import adjoint_kernels as K
from adjoint_kernels.patching.routes import PassOn
from adjoint_kernels.patching.tables.pandas.groups import Array
from adjoint_kernels.patching.tables.pandas.windows import Windows

_VERSION = tuple(map(int, pd.__version__.split(".")[:2]))
_MOST_SCALE = 1e60  # whose fourth power is finite
_FEWEST_INEXACT = 3  # equal terms whose mean may be rounded to another value


def _reduced(reducer: str, windows: Windows, x: Array) -> Array:
    return windows.reduce(x, reducer)


def _mean(windows: Windows, x: Array) -> Array:
    """In pandas, that of equal terms is that term."""
    means, run = windows.reduce(x, "nanmean"), max(windows.least, _FEWEST_INEXACT)
    terms = x[x == x] if np.isnan(x.max()) else x
    firsts = terms[: max(len(terms) - run + 1, 0)]
    if ((firsts == terms[run - 1 :]) & (firsts == terms[1 : len(firsts) + 1])).any():
        np.maximum(means, windows.reduce(x, "nanmin"), out=means)
        np.minimum(means, windows.reduce(x, "nanmax"), out=means)
    return means


def moderate(x: Array) -> Array:
    """pandas has its own answers where the powers of the values overflow or vanish."""
    largest = max(K.reduce(x, "nanmax"), -K.reduce(x, "nanmin"))
    if largest > _MOST_SCALE or 0 < largest < 1 / _MOST_SCALE:
        raise PassOn("vast or minute values")
    return x


def _spread(reducer: str, windows: Windows, x: Array, ddof: int) -> Array:
    return windows.reduce(moderate(x), reducer, ddof=ddof)


def _moment(reducer: str, windows: Windows, x: Array) -> Array:
    if _VERSION < (3, 1):
        raise PassOn("this version's rules for nearly equal terms")
    return _spread(reducer, windows, x, ddof=1)


def _quantile(windows: Windows, x: Array, quantile: float, interpolation: Any) -> Array:
    if not interpolation.islower():
        raise PassOn("an unknown interpolation")
    return windows.reduce(x, K.Quantile(quantile, interpolation, skip_nan=True))


def _rank(windows: Windows, x: Array, method: str, ascending: bool, percentile: bool) -> Array:
    if method != "average" or not windows.end_at_their_rows:
        raise PassOn("ties that are not averaged, or a rank of another row")
    ranks = windows.reduce(x if ascending else -x, "rank")
    return np.divide(ranks, windows.reduce(x, "count"), out=ranks) if percentile else ranks


def _exponential_mean(
    windows: Windows, x: Array, com: float, adjust: bool, ignore_na: bool, deltas: Any, normalize: bool
) -> Array:
    if deltas is not None or not normalize:
        raise PassOn("weights by time, or a sum")
    weighs_gaps_otherwise = ignore_na or (_VERSION == (3, 0) and com == 1 and not adjust)
    if weighs_gaps_otherwise and np.isnan(x.max()):
        raise PassOn("other weights for gaps")
    return K.exponential_mean(x, 1 / (1 + com), adjust=bool(adjust), by=windows.labels, min_count=windows.least)


_STATISTICS: dict[str, Callable[..., Array]] = {
    **{f"roll_{name}": functools.partial(_reduced, f"nan{name}") for name in ("sum", "min", "max", "first", "last")},
    "roll_var": functools.partial(_spread, "nanvar"),
    "zsqrt_func": functools.partial(_spread, "nanstd"),
    "roll_median_c": functools.partial(_reduced, "nanmedian"),
    "roll_mean": _mean,
    "roll_skew": functools.partial(_moment, "nanskew"),
    "roll_kurt": functools.partial(_moment, "nankurtosis"),
    "roll_quantile": _quantile,
    "roll_rank": _rank,
    "ewm": _exponential_mean,
}


def _name(function: Any) -> str:
    return str(getattr(getattr(function, "func", function), "__name__", ""))


def is_known(function: Any) -> bool:
    return _name(function) in _STATISTICS


def of(function: Any) -> Callable[[Windows, Array], Array]:
    """The statistic that pandas would compute by this function, with the options that are bound to it."""
    options = getattr(function, "keywords", {})
    if _name(function) == "zsqrt_func":
        options = {"ddof": function.__closure__[function.__code__.co_freevars.index("ddof")].cell_contents}
    if "ddof" in options and not pd.api.types.is_integer(options["ddof"]):
        raise PassOn("a ddof that is no integer")
    return functools.partial(_STATISTICS[_name(function)], **options)
