"""Grouped windows. In pandas, most of their time goes into checking the times and building the result's index."""

from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from adjoint_kernels.patching.routes import Arguments, PassOn

Array: TypeAlias = Any


def is_grouped(window: Any) -> bool:
    return "_grouper" in vars(window)


def _members(window: Any) -> list[Array]:
    """The rows of each group, in the order in which pandas lays the groups end to end."""
    return list(window._grouper.indices.values())


def order_of(window: Any) -> Array:
    return np.concatenate(_members(window))


def labels_of(window: Any) -> Array:
    """Of the rows in that order."""
    sizes = list(map(len, _members(window)))
    return np.arange(len(sizes), dtype=np.int32).repeat(sizes)


def has_ascending_times(call: Arguments) -> bool:
    window = call.self
    if window._on.hasnans or window._on.is_monotonic_increasing:
        return not window._on.hasnans
    times, labels = window._index_array[order_of(window)], labels_of(window)
    return not ((times[1:] < times[:-1]) & (labels[1:] == labels[:-1])).any()


def has_sorted_index(call: Arguments) -> bool:
    """And every row in a group, since the result's index has no level for a value that none has."""
    index = call.self.obj.index
    is_plain = isinstance(index, pd.DatetimeIndex) or (isinstance(index.dtype, np.dtype) and index.dtype.kind in "ium")
    return bool(is_plain and index.is_monotonic_increasing and 0 < len(index) == sum(map(len, _members(call.self))))


def with_coded_index(call: Arguments) -> Any:
    """pandas codes the index by hashing and sorting it, unless it comes coded. A sorted one only needs counting."""
    window, index = call.self, call.self.obj.index
    is_regular = isinstance(index, pd.RangeIndex) or getattr(index, "freq", None) is not None
    if is_regular and (abs(np.diff(order_of(window))) == 1).all():
        raise PassOn("a regular index, which pandas codes at once")
    values = index.to_numpy() if index.dtype.kind in "iu" else index.asi8
    is_new = np.append(True, values[1:] != values[:-1])
    level = pd.Index(index.array[is_new], dtype=index.dtype, name=index.name, copy=False)
    coded = pd.MultiIndex([level], [is_new.cumsum(dtype=np.int64) - 1], names=index.names, verify_integrity=False)
    # The same window, but for what the grouped method itself reads of the object.
    twin = object.__new__(type(window))
    vars(twin).update(vars(window), _apply_columnwise=window._apply_columnwise)
    twin.obj = SimpleNamespace(index=coded, size=window.obj.size)
    return twin._apply(call.func, call.name, call.numeric_only, call.numba_args, **call.kwargs)
