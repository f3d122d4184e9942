"""Bottleneck's compiled functions. Other dtypes than those that it compiles for go to its slow ones, as before."""

import sys
from typing import Any

import numpy as np

from adjoint_kernels.lazy import import_module
from adjoint_kernels.patching.routes import Arguments, Condition, Route
from adjoint_kernels.patching.seams import Attribute
from adjoint_kernels.patching.tables.arrays import in_c_order, is_finite
from adjoint_kernels.patching.tables.sizes import worthwhile

# Two C types can share a width, and Bottleneck compiles for only one. On Windows its build decides which.
_TYPES = "fdq" if sys.platform == "win32" else "fdil"
_FIRST_VALUES = 256


def _route(
    home: str, name: str, parameters: str, ns_per_value: float, *conditions: Condition, same_bits: bool = False
) -> Route:
    def translate(call: Arguments) -> Any:
        found = getattr(import_module("adjoint_kernels.dropin.bottleneck"), name)(**vars(call))
        return in_c_order(found)

    every = [worthwhile("a", ns_per_value, same_bits), _PLAIN, _WHOLE_OPTIONS, *conditions]
    return Route(f"bottleneck.{name}", Attribute(f"bottleneck.{home}", name), parameters, every, translate)


def _is_plain(call: Arguments) -> bool:
    a = call.a
    return type(a) is np.ndarray and a.dtype.char in _TYPES and a.dtype.isnative and bool(a.ndim and a.size)


def _has_whole_options(call: Arguments) -> bool:
    return all(
        value is None or isinstance(value, int | np.integer) for name, value in vars(call).items() if name != "a"
    )


def _is_finite(call: Arguments) -> bool:
    """Bottleneck keeps running sums, which never recover from an infinity, or from a difference that wraps."""
    if call.a.dtype.kind == "f":
        return is_finite(call.a, but_for_nan=True)
    return bool(max(-int(call.a.min()), int(call.a.max())) < np.iinfo(call.a.dtype).max // 2)


def _has_enough_values(call: Arguments) -> bool:
    return bool(0 <= call.ddof < (call.window if call.min_count is None else call.min_count))


def _reads_all(stops_at_nan: bool) -> Condition:
    """Bottleneck stops at the first value that settles the answer, and never looks at integers."""

    def holds(call: Arguments) -> bool:
        return call.a.dtype.kind == "f" and not (np.isnan(call.a.squeeze().flat[:_FIRST_VALUES]) == stops_at_nan).any()

    return Condition("an answer that is soon known", holds, is_for_speed=True)


_PLAIN = Condition("an unusual array", _is_plain)
_WHOLE_OPTIONS = Condition("an option that is no integer", _has_whole_options)
_FINITE = Condition("infinite or vast values", _is_finite)
_ENOUGH = Condition("windows of no more values than ddof", _has_enough_values)
_LONGER = Condition("a window of 1", lambda call: call.window != 1)
_PLAIN_DDOF = Condition("a negative ddof", lambda call: call.ddof >= 0)
_FLOATS = Condition("integers, which have no NaN", lambda call: call.a.dtype.kind == "f", is_for_speed=True)
_MOVE, _REDUCE = "a, window, min_count=None, axis=-1", "a, axis=None"

ROUTES = [
    _route("move", "move_sum", _MOVE, 1.5, _FINITE),
    _route("move", "move_mean", _MOVE, 1.5, _FINITE),
    _route("move", "move_std", f"{_MOVE}, ddof=0", 4, _FINITE, _ENOUGH),
    _route("move", "move_var", f"{_MOVE}, ddof=0", 4, _FINITE, _ENOUGH),
    _route("move", "move_min", _MOVE, 8, same_bits=True),
    _route("move", "move_max", _MOVE, 8, same_bits=True),
    _route("move", "move_argmin", _MOVE, 8, same_bits=True),
    _route("move", "move_argmax", _MOVE, 8, same_bits=True),
    _route("move", "move_median", _MOVE, 30, _FINITE, _LONGER),
    _route("move", "move_rank", _MOVE, 20),
    _route("nonreduce_axis", "push", "a, n=None, axis=-1", 1.5, _FLOATS, same_bits=True),
    _route("reduce", "nansum", _REDUCE, 1),
    _route("reduce", "nanmean", _REDUCE, 1),
    _route("reduce", "nanstd", f"{_REDUCE}, ddof=0", 2, _PLAIN_DDOF),
    _route("reduce", "nanvar", f"{_REDUCE}, ddof=0", 2, _PLAIN_DDOF),
    _route("reduce", "ss", _REDUCE, 1),
    _route("reduce", "nanmin", _REDUCE, 1, same_bits=True),
    _route("reduce", "nanmax", _REDUCE, 1, same_bits=True),
    _route("reduce", "nanargmin", _REDUCE, 1, same_bits=True),
    _route("reduce", "nanargmax", _REDUCE, 1, same_bits=True),
    _route("reduce", "median", _REDUCE, 8, _FINITE),
    _route("reduce", "nanmedian", _REDUCE, 8, _FINITE),
    _route("reduce", "anynan", _REDUCE, 0.4, _reads_all(stops_at_nan=True), same_bits=True),
    _route("reduce", "allnan", _REDUCE, 0.4, _reads_all(stops_at_nan=False), same_bits=True),
]
