"""A window reduction as a few whole-array steps, each of which knows its own derivative.

Along an axis, every span of taps is split at a power of two into spans that its neighbours share, and those
again, down to single taps. Each level is one call of `combine`, and computes only what some window needs.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.kinds import constant, namespace, spec_of
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dtypes import Scalar
from adjoint_kernels.primitives import Gather, Scatter
from adjoint_kernels.primitives.geometry import Array, Integers, Rows, Shape, WindowAxis, replaced

Arrays: TypeAlias = tuple[Array, ...]  # one for each component of a variadic reduction


class Monoid(NamedTuple):
    """A reducer's functions, on tuples."""

    combine: Callable[[Arrays, Arrays], Arrays]
    pullback: Callable[[Arrays, Arrays, Arrays], tuple[Arrays, Arrays]]

    def pushforward(self, a: Arrays, b: Arrays, da: Arrays | None, db: Arrays) -> Arrays:
        """`combine` is elementwise, so the pullback of ones is its row of partial derivatives."""
        xp, tangents = namespace(b[0]), []
        for row in range(len(b)):
            unit = tuple((xp.ones_like if row == part else xp.zeros_like)(array) for part, array in enumerate(b))
            by_a, by_b = self.pullback(a, b, unit)
            pairs = [*zip(by_b, db, strict=True), *(zip(by_a, da, strict=True) if da else ())]
            tangents.append(sum(partial * tangent for partial, tangent in pairs))
        return tuple(tangents)


class Step(Protocol):
    def forward(self, x: Arrays) -> Arrays: ...
    def push(self, x: Arrays, tangent: Arrays) -> Arrays: ...
    def pull(self, x: Arrays, cotangent: Arrays) -> Arrays: ...


def _rows(shape: Shape, axis: int, index: Integers) -> Rows:
    return Rows(tuple(shape), (axis,), index.shape, (dtypes.INT64,), "clip")


def _take(x: Arrays, axis: int, index: Integers) -> Arrays:
    if index.size and (np.diff(index) == 1).all():
        return tuple(array[(slice(None),) * axis + (slice(int(index[0]), int(index[-1]) + 1),)] for array in x)
    return tuple(apply(Gather(_rows(a.shape, axis, index), spec_of(a).dtype), a, constant(index, a)) for a in x)


def _untake(cotangent: Arrays, like: Arrays, axis: int, index: Integers) -> Arrays:
    return tuple(
        apply(Scatter(_rows(shape, axis, index), "sum", dtype, dtype), constant(index, array), array)
        for array, (shape, dtype) in zip(cotangent, map(spec_of, like), strict=True)
    )


def _join(axis: int, *parts: Arrays) -> Arrays:
    return tuple(namespace(arrays[0]).concatenate(arrays, axis) for arrays in zip(*parts, strict=True))


def _full(like: Arrays, values: Sequence[Scalar], shape: Shape) -> Arrays:
    return tuple(
        namespace(array).broadcast_to(constant(np.asarray(value, spec_of(array).dtype), array), shape)
        for array, value in zip(like, values, strict=True)
    )


class Take(NamedTuple):
    axis: int
    places: Integers

    def forward(self, x: Arrays) -> Arrays:
        return _take(x, self.axis, self.places)

    def push(self, x: Arrays, tangent: Arrays) -> Arrays:
        return self.forward(tangent)

    def pull(self, x: Arrays, cotangent: Arrays) -> Arrays:
        return _untake(cotangent, x, self.axis, self.places)


class Merge(NamedTuple):
    """`combine(x[left], x[right])` along an axis, followed by `x[kept]`."""

    monoid: Monoid
    axis: int
    left: Integers
    right: Integers
    kept: Integers

    def halves(self, x: Arrays) -> tuple[Arrays, Arrays]:
        return _take(x, self.axis, self.left), _take(x, self.axis, self.right)

    def with_kept(self, merged: Arrays, x: Arrays) -> Arrays:
        return _join(self.axis, merged, _take(x, self.axis, self.kept)) if self.kept.size else merged

    def forward(self, x: Arrays) -> Arrays:
        return self.with_kept(self.monoid.combine(*self.halves(x)), x)

    def push(self, x: Arrays, tangent: Arrays) -> Arrays:
        return self.with_kept(self.monoid.pushforward(*self.halves(x), *self.halves(tangent)), tangent)

    def pull(self, x: Arrays, cotangent: Arrays) -> Arrays:
        merged, kept = np.split(np.arange(self.left.size + self.kept.size), [self.left.size])
        parts = self.monoid.pullback(*self.halves(x), _take(cotangent, self.axis, merged))
        joined = _join(self.axis, *parts, _take(cotangent, self.axis, kept))
        return _untake(joined, x, self.axis, np.concatenate([self.left, self.right, self.kept]))


class Prepend(NamedTuple):
    """`combine(init, x)`."""

    monoid: Monoid
    init: Sequence[Scalar]

    def forward(self, x: Arrays) -> Arrays:
        return self.monoid.combine(_full(x, self.init, x[0].shape), x)

    def push(self, x: Arrays, tangent: Arrays) -> Arrays:
        return self.monoid.pushforward(_full(x, self.init, x[0].shape), x, None, tangent)

    def pull(self, x: Arrays, cotangent: Arrays) -> Arrays:
        return self.monoid.pullback(_full(x, self.init, x[0].shape), x, cotangent)[1]


class Spread(NamedTuple):
    """Put `x` where `present` is set along an axis, and `fill` elsewhere."""

    axis: int
    present: np.ndarray[Any, np.dtype[np.bool]]
    fill: Sequence[Scalar]

    def forward(self, x: Arrays) -> Arrays:
        shape = x[0].shape
        slab = _full(x, self.fill, replaced(shape, self.axis, 1))
        return _take(_join(self.axis, slab, x), self.axis, np.cumsum(self.present) * self.present)

    def push(self, x: Arrays, tangent: Arrays) -> Arrays:
        return self._replace(fill=[0] * len(x)).forward(tangent)

    def pull(self, x: Arrays, cotangent: Arrays) -> Arrays:
        return _take(cotangent, self.axis, np.flatnonzero(self.present))


def halving(monoid: Monoid, axis: int, first: Integers, counts: Integers, step: int) -> Iterator[Step]:
    """The steps along one axis, from the last to the first."""

    def distinct(first: Integers, counts: Integers) -> tuple[Integers, Integers, Integers]:
        """The spans, longest first, and where each given one stands among them."""
        order = np.lexsort((first, -counts))
        new = (np.diff(first[order], prepend=-1) != 0) | (np.diff(counts[order], prepend=0) != 0)
        places = np.empty_like(order)
        places[order] = np.cumsum(new) - 1
        return first[order[new]], counts[order[new]], places

    first, counts, places = distinct(first, counts)
    yield Take(axis, places)
    while (longest := int(counts.max(initial=1))) > 1:
        half = 1 << ((longest - 1).bit_length() - 1)
        total, split = len(counts), int((counts > half).sum())
        first, counts, places = distinct(
            np.concatenate([first, first[:split] + half * step]),
            np.concatenate([np.minimum(counts, half), counts[:split] - half]),
        )
        yield Merge(monoid, axis, places[:split], places[total:], places[split:total])
    yield Take(axis, first)


def steps(
    axes: Sequence[WindowAxis], monoid: Monoid, identity: Sequence[Scalar], init: Sequence[Scalar] | None
) -> list[Step]:
    """Last axis first, which keeps the taps in row-major order. The identity is only ever a fill."""
    taps: list[Step] = []
    merges: list[Step] = []
    spreads: list[Step] = []
    for place, axis in reversed(list(enumerate(axes))):
        if not axis.untouched:
            first, counts, step = axis.spans()
            present = counts > 0
            *later, take = halving(monoid, place, first[present], counts[present], step)
            taps.append(take)  # before any merge, so that a value that no window reads is never combined
            merges += reversed(later)
            spreads += [] if present.all() else [Spread(place, present, init or identity)]
    return [*taps, *merges, *([Prepend(monoid, init)] if init else []), *spreads]
