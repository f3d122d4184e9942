"""What each of torch_scatter's reducers gives, and how it meets `out`."""

import math
from typing import Any

import numpy as np

from adjoint_kernels.dropin.torch_scatter.arrays import (
    can_fill,
    cast_like,
    functions_of,
    in_c_order,
    is_floating,
    is_whole,
    stored,
)
from adjoint_kernels.dropin.torch_scatter.slots import Slots
from adjoint_kernels.primitives.geometry import Array, on_axis

SEGMENT_REDUCERS = ("sum", "add", "mean", "min", "max")
_SMALL = 2**15  # values, of which a temporary is not worth avoiding
_EXACT = 2**53  # below it, float64 holds an integer, and no quotient rounds onto another
_SPARSE = 8  # with more slots than this for each term, only those that have terms are counted


def check_reduce(reduce: str, offered: tuple[str, ...]) -> None:
    if reduce not in offered:
        raise ValueError(f"reduce must be one of {', '.join(map(repr, offered))}, not {reduce!r}")


def check_floating(name: str, src: Array) -> None:
    if not is_floating(src):
        raise ValueError(f"{name} needs a floating src, not one of {src.dtype}")


def reduced(slots: Slots, src: Array, out: Array | None, reduce: str, with_places: bool, floors: bool = False) -> Any:
    """A mean of integers rounds towards 0, or if it `floors`, down."""
    if with_places:
        return _extremes(slots, src, out, reduce)
    if reduce == "mean":
        return _means(slots, src, out, floors)
    if reduce == "mul":
        return slots.fold(src, "prod", out, fill=1)
    return slots.fold(src, "sum" if reduce == "add" else reduce, out)


def _extremes(slots: Slots, src: Array, out: Array | None, reducer: str) -> tuple[Array, Array]:
    target = None if slots.overwrites else out
    if out is not None and can_fill(out, src) and slots.overwrites:
        xp = functions_of(src)
        values, positions = slots.reduce(src, reducer, returns="both", out=(out, xp.empty_like(out, dtype=xp.int64)))
    elif out is not None and can_fill(out, src) and math.prod(out.shape) > _SMALL:
        positions = slots.reduce(src, reducer, 0, target, "positions")
        values = slots.fold(src, reducer, out)  # in place, a scatter gives only values
    else:
        values, positions = slots.reduce(src, reducer, 0, target, "both")
    if type(positions) is np.ndarray:
        unsigned = positions.view(np.uint64)  # of which -1 is the largest
        np.minimum(unsigned, slots.length, out=unsigned)
    else:
        positions = functions_of(positions).where(positions < 0, slots.length, positions)
    return stored(values, out), in_c_order(positions)


def _means(slots: Slots, src: Array, out: Array | None, floors: bool) -> Array:
    rounds, has_first = is_whole(src), out is not None and not slots.overwrites
    if not (rounds or has_first):
        return slots.fold(src, "mean", out)
    if _holds_sums(slots, src, out):
        return _divided(slots.fold(src, "sum", out), slots, src, floors)
    totals = slots.reduce(src, "sum", dtype="int64" if rounds else "float32")
    if has_first:
        totals += cast_like(out, totals)
    return stored(cast_like(_divided(totals, slots, src, floors), src), out)


def _holds_sums(slots: Slots, src: Array, out: Array | None) -> bool:
    """Whether their dtype does. Narrow integers are looked at, if that may spare a wider copy of `out`."""
    if src.dtype.itemsize >= (8 if is_whole(src) else 4):
        return True
    if not (type(out) is np.ndarray and can_fill(out, src) and out.dtype.kind in "iu"):
        return False
    term, first, most = _largest(src), _largest(out), np.iinfo(out.dtype).max
    return term * slots.length + first <= most or term * int(slots.counts(src).max(initial=1)) + first <= most


def _divided(totals: Array, slots: Slots, src: Array, floors: bool) -> Array:
    """In place, for arrays that can be written."""
    is_flat = type(totals) is type(slots.places) is np.ndarray and slots.places.ndim == 1 and not slots.overwrites
    if is_flat and slots.size > _SPARSE * slots.length and totals.size > _SMALL:
        named, places = np.unique(slots.places, return_inverse=True)
        some = on_axis(slots.dim, named)
        totals[some] = _divided(totals[some], slots._replace(places=places, size=len(named)), src, floors)
        return totals
    counts = cast_like(slots.counts(src), totals)
    if not is_whole(totals):
        totals /= counts
    elif floors or (type(totals) is np.ndarray and totals.min(initial=0) >= 0):
        totals //= counts
    elif type(totals) is np.ndarray and _largest(totals) < _EXACT:
        np.divide(totals, counts, out=totals, casting="unsafe")
    else:
        totals += (totals < 0) * (counts - 1)
        totals //= counts
    return totals


def _largest(integers: Array) -> int:
    """In size, and at least 1."""
    return max(-int(integers.min(initial=0)), int(integers.max(initial=1)))
