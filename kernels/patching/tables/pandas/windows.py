"""Where a pandas object's windows lie, as the op that reduces them fastest."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.typing import Expanding

import adjoint_kernels as K
from adjoint_kernels.patching.routes import PassOn
from adjoint_kernels.patching.tables.pandas import groups
from adjoint_kernels.patching.tables.pandas.groups import Array


class Windows:
    """Those of a column of `length` values. A grouped column has its groups end to end."""

    def __init__(self, window: Any, length: int) -> None:
        self.window, self.length, self.indexer = window, length, window._get_window_indexer()
        self.least: int = self.indexer.window_size if window.min_periods is None else window.min_periods
        self.labels = groups.labels_of(window) if groups.is_grouped(window) else None
        self.is_expanding = isinstance(window, Expanding)
        self.is_by_rows = window._win_freq_i8 is None and pd.api.types.is_integer(window.window)
        if not length or (self.labels is not None and len(self.labels) != length):
            raise PassOn("no rows, or other rows than the groups'")

    @property
    def end_at_their_rows(self) -> bool:
        window = self.window
        is_trailing = not window.center and window.closed in (None, "right", "both") and window.step is None
        return self.is_expanding or (
            is_trailing and bool(window.window > 0 if self.is_by_rows else window._win_freq_i8)
        )

    def reduce(self, x: Any, reducer: Any, **options: Any) -> Array:
        """A window of fewer terms than `min_periods` gives NaN, unless they are being counted."""
        options |= {} if reducer == "count" else {"min_count": self.least}
        is_ordered = isinstance(reducer, K.Quantile) or reducer in ("nanmedian", "rank")
        if self.is_expanding and not is_ordered:
            return K.scan(x, reducer, by=self.labels, **options)
        if self._rows:
            return K.reduce_window(x, reducer, *self._rows, **options)
        return K.reduce_ranges(x, reducer, self._ranges, **options)

    @functools.cached_property
    def _rows(self) -> tuple[Any, ...]:
        """The window, the stride and the padding, for a fixed number of rows with no groups."""
        window = self.window
        if not self.is_by_rows or self.labels is not None or window.window < 1:
            return ()
        after = (window.window - 1) // 2 if window.center else 0
        before = window.window - 1 - after + (window.closed in ("left", "both"))
        after -= window.closed in ("left", "neither")
        before, after = int(min(before, self.length)), int(min(after, self.length))
        return (before + after + 1, window.step or 1, [(before, after)]) if before + after >= 0 else ()

    @functools.cached_property
    def _ranges(self) -> Any:
        window, labels = self.window, self.labels
        if self.is_expanding:
            return K.rolling_ranges(None, by=np.zeros(self.length, np.int8) if labels is None else labels)
        if self.is_by_rows and labels is not None and self.end_at_their_rows:
            return K.rolling_ranges(window.window + (window.closed == "both"), by=labels)
        if self._has_plain_times:
            times = window._index_array if labels is None else window._index_array[groups.order_of(window)]
            with contextlib.suppress(ValueError):  # pandas also takes times that descend
                return K.rolling_ranges(window._win_freq_i8, times=times, by=labels, closed=window.closed or "right")
        starts, ends = self.indexer.get_window_bounds(
            num_values=self.length, min_periods=self.least, center=window.center, closed=window.closed, step=window.step
        )
        window._check_window_bounds(starts, ends, self.length)
        try:
            return K.Ranges(starts, ends)
        except ValueError:
            raise PassOn("windows that move backwards") from None

    @property
    def _has_plain_times(self) -> bool:
        window = self.window
        is_whole = isinstance(window._win_freq_i8, int) and window._win_freq_i8 > 0
        return is_whole and not window.center and (self.labels is not None or len(window._on) == self.length)


def windows_of(window: Any) -> Callable[[int], Windows]:
    """The columns of a frame share theirs."""
    return functools.cache(functools.partial(Windows, window))
