"""Run a primitive on only the part of its first operand that it reads.

A kernel cannot read an array that is byte-swapped, unaligned or of another dtype, so that is copied first. A few
rows of a large memory map must then cost no more than those rows.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from adjoint_kernels.arrays.indices import check_indices, is_ranged, resolve_index
from adjoint_kernels.dtypes import INT64
from adjoint_kernels.primitives import BagReduce, Gather, Primitive, Scatter, WindowReduce
from adjoint_kernels.primitives.composites import as_tuple
from adjoint_kernels.primitives.geometry import Array, Integers, Lookup, Rows, Shape, Sliding, WindowAxis

_SMALL_SHARE = 4  # NumPy picks out values about this many times slower than it copies them all


class LookedUp(NamedTuple):
    """The excerpt has one row for each index. Equal indices all name the first of their rows."""

    whole: Gather | Scatter | BagReduce
    lookup: Lookup

    @property
    def primitive(self) -> Primitive:
        whole, lookup = self
        if isinstance(whole, BagReduce):
            bags = whole.bags._replace(size=whole.bags.members, index_dtype=INT64, mode="drop", grouped=False)
            return whole._replace(bags=bags)
        before: Shape = ()
        after, shape = before, lookup.shape
        if isinstance(lookup, Rows):
            before, after, shape = (
                lookup.table[: lookup.axes[0]],
                lookup.table[lookup.axes[-1] + 1 :],
                lookup.index_shape,
            )
        table = (*before, math.prod(shape), *after)
        return whole._replace(lookup=Rows(table, (len(before),), shape, (INT64,), "drop"))

    def run(self, apply: Callable[..., Any], table: Array, *others: Array) -> Sequence[Array]:
        """A scatter updates `table` in place."""
        check_indices(self.whole, (table, *others))
        lookup, count = self.lookup, len(self.lookup.indices)
        places = [resolve_index(x, limit, lookup.mode) for x, limit in zip(others, lookup.limits, strict=False)]
        kept = np.logical_and.reduce([place >= 0 for place in places])
        places = [np.where(kept, place, 0) for place in places]
        if isinstance(lookup, Rows):
            before, axes = (slice(None),) * lookup.axes[0], lookup.axes
        else:
            within = iter(np.unravel_index(places[0], [lookup.table[axis] for axis in lookup.axes]))
            before, axes = (), tuple(range(table.ndim))
            places = [next(within) if axis in lookup.axes else own for axis, own in enumerate(np.indices(kept.shape))]
        places = [place.ravel() for place in places]
        slots = np.ravel_multi_index(places, [lookup.table[axis] for axis in axes])
        _, first, same = np.unique(slots, return_index=True, return_inverse=True)
        index = np.where(kept, first[same].reshape(kept.shape), -1)
        results = as_tuple(apply(self.primitive, table[(*before, *places)], index, *others[count:]))
        if not isinstance(self.whole, Scatter):
            return results
        table[(*before, *(place[first] for place in places))] = results[0][(*before, first)]
        return (table,)


class Windowed(NamedTuple):
    """The excerpt leaves out what is cropped, and what lies between strided windows."""

    whole: WindowReduce

    @property
    def primitive(self) -> Primitive:
        return self.whole._replace(axes=tuple(map(_closed_up, self.whole.axes)))

    def run(self, apply: Callable[..., Any], x: Array, *second: Array) -> Sequence[Array]:
        window, reads = self.whole, list(map(_reads, self.whole.axes))
        order = sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))
        read = np.ix_(*(reads[axis] for axis in order))
        excerpts = (np.ascontiguousarray(each.transpose(order)[read]) for each in (x, *second))
        results = as_tuple(apply(self.primitive, *(excerpt.transpose(np.argsort(order)) for excerpt in excerpts)))
        if window.returns != "values" and window.indexed:
            positions, found = results[-1], results[-1] >= 0
            within = np.unravel_index(positions[found], [len(reads[axis]) for axis in window.indexed])
            places = [reads[axis][place] for axis, place in zip(window.indexed, within, strict=True)]
            positions[found] = np.ravel_multi_index(places, [x.shape[axis] for axis in window.indexed])
        return results


def _closed_up(axis: WindowAxis) -> WindowAxis:
    """The same windows, on an axis that has only the inputs within their spans."""
    if not isinstance(axis, Sliding) or axis.base_dilation > 1 or not axis.outputs:
        return axis
    stride = min(axis.stride, axis.span)

    def spanned_before(place: int) -> int:
        output = min(max((place + axis.low) // axis.stride, 0), axis.outputs - 1)
        return output * stride + min(max(place + axis.low - output * axis.stride, 0), axis.span)

    return axis._replace(size=spanned_before(axis.size) - spanned_before(0), stride=stride, low=spanned_before(0))


def _reads(axis: WindowAxis) -> Integers:
    """The inputs that `_closed_up` keeps."""
    closed = _closed_up(axis)
    if not isinstance(axis, Sliding) or not isinstance(closed, Sliding) or closed == axis:
        return np.arange(axis.size)
    places = np.arange(closed.size) + closed.low
    return places + places // closed.stride * (axis.stride - closed.stride) - axis.low


def excerpt_for(primitive: Primitive, in_place: bool) -> LookedUp | Windowed | None:
    """None if it reads too much of its first operand to gain."""
    excerpt: LookedUp | Windowed
    if isinstance(primitive, WindowReduce) and not primitive.border:
        excerpt = Windowed(primitive)
    elif isinstance(primitive, BagReduce):
        excerpt = LookedUp(primitive, primitive.bags.lookup)
    elif is_ranged(primitive):
        return None
    elif isinstance(primitive, Gather) or (isinstance(primitive, Scatter) and in_place):
        excerpt = LookedUp(primitive, primitive.lookup)
    else:
        return None
    part, whole = (math.prod(each.operands[0].shape) for each in (excerpt.primitive, primitive))
    return excerpt if _SMALL_SHARE * part < whole else None
