"""The transposes of window sums and correlations. A border's share is folded back onto the values that it copies."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.kinds import cast, constant, namespace, spec_of
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dispatch.gradients import Multilinear, per_operation
from adjoint_kernels.dtypes import DType
from adjoint_kernels.primitives import Correlate, Primitive, Scatter, WindowDots, WindowReduce
from adjoint_kernels.primitives.borders import Border, refuse_vast
from adjoint_kernels.primitives.geometry import Array, Rows, Sliding, Spec, packed_bits, replaced

Linear: TypeAlias = WindowReduce | Correlate


def linear_part(operation: Any) -> Any:
    """The operation with 0 in the place of a constant border."""
    return operation._replace(border=operation.border and Border(operation.border.mode))


@per_operation
def transpose_of(forward: Linear, source: DType, dtype: DType) -> "WindowReduce | Transposed":
    """The transpose of a correlation, or of the sum over some windows, from a cotangent of dtype `source`."""
    if isinstance(forward, WindowReduce):
        forward = summed(forward, dtype, source)
        if not (forward.border and forward.border.copies):
            return _reversed(forward, dtype)  # type: ignore[no-any-return]
    return Transposed(linear_part(forward)._replace(source=dtype, dtype=source))


def summed(window: WindowReduce, source: DType, dtype: DType) -> WindowReduce:
    """The plain sum over the same windows."""
    sums = WindowReduce(window.axes, "sum", source, dtype, footprint=window.footprint, border=window.border)
    return linear_part(sums)  # type: ignore[no-any-return]


def _reversed(forward: Any, dtype: DType) -> Any:
    """The operation in which each input reads the outputs that read it, but for a border."""
    axes = tuple(axis.transposed() for axis in forward.axes)
    back = forward._replace(axes=axes, source=forward.dtype, dtype=dtype, border=None)
    if isinstance(forward, WindowReduce) and forward.footprint:
        return back._replace(footprint=packed_bits(np.flip(forward.mask)))
    return back


class Transposed(NamedTuple):
    """The transpose of `forward` in its x. Operands: the cotangent, and any weights."""

    forward: Linear

    @property
    def operands(self) -> tuple[Spec, ...]:
        return *self.forward.results, *self.forward.operands[1:]

    @property
    def results(self) -> tuple[Spec, ...]:
        return self.forward.operands[:1]

    @property
    def algorithm(self) -> str:
        return "the windows reversed" + ", and their border folded back" * bool(self.slabs)

    @property
    def primitives(self) -> tuple[Primitive, ...]:
        return (self.back,)

    @property
    def back(self) -> Any:
        dtype = self.forward.source
        return _reversed(self.forward, dtypes.working(dtype) if self.slabs else dtype)

    @property
    def slabs(self) -> list[list[range]]:
        """Boxes that cover the border, if it copies."""
        return _slabs(self.forward) if self.forward.border and self.forward.border.copies else []

    def run(self, cotangent: Array, *weights: Array) -> Array:
        if 0 in cotangent.shape:
            return namespace(cotangent).zeros(*self.results[0])
        if self.slabs and not weights:
            refuse_vast(self.forward.axes)
        weights = self.flipped(weights)
        total = apply(_parts(self, None), cotangent, *weights)
        for box in self.slabs:
            total = self.folded(apply(_parts(self, tuple(box)), cotangent, *weights), box, total)
        return cast(total, self.forward.source)

    def flipped(self, weights: Sequence[Array]) -> tuple[Array, ...]:
        axes: Any = self.forward.axes
        return tuple(
            array[tuple(slice(None, None, -1 if axes[axis].window > 1 else 1) for axis in each.axes)]
            for array, each in zip(weights, getattr(self.forward, "weights", ()), strict=True)
        )

    def within(self, box: Sequence[range]) -> Any:
        """The operation that gives the transpose's values at these places, which may lie in the border."""
        back, pairs = self.back, zip(self.back.axes, box, strict=True)
        return back._replace(axes=tuple(axis.only(part) for axis, part in pairs))

    def folded(self, values: Array, box: Sequence[range], total: Array | None = None) -> Array:
        """Each value of the box added onto its source: in `total` itself, if that is given."""
        border, sizes, dtype = self.forward.border, self.results[0].shape, spec_of(values).dtype
        assert border is not None
        first, *others = (place for place, part in enumerate(box) if part != range(sizes[place]))
        for place in (*others, first):
            table = replaced(values.shape, place, sizes[place])
            rows = Rows(table, (place,), (len(box[place]),), (dtypes.INT64,), "clip")
            sources = constant(border.sources(box[place], sizes[place]), values)
            if place == first and total is not None:
                return apply(Scatter(rows, "sum", dtype, dtype, None, True), total, sources, values, out=(total,))
            values = apply(Scatter(rows, "sum", dtype, dtype), sources, values)
        return values


@per_operation
def _parts(transposed: Transposed, box: tuple[range, ...] | None) -> Any:
    return transposed.back if box is None else transposed.within(box)


@per_operation
def _slabs(forward: Any) -> list[list[range]]:
    axes: Sequence[Sliding] = forward.axes

    def beside(place: int) -> Iterator[list[range]]:
        reach, size = axes[place].reach, axes[place].size
        for margin in (range(reach.start, min(reach.stop, 0)), range(max(reach.start, size), reach.stop)):
            if margin:
                yield [*(range(axis.size) for axis in axes[:place]), margin, *(a.reach for a in axes[place + 1 :])]

    return [box for place in range(len(axes)) for box in beside(place)]


class TransposedDerivative(Multilinear[Transposed], of=Transposed):
    def gradient(self, place: int, cotangent: Array) -> Array:
        forward, (given, *weights) = self.operation.forward, self.given
        if place == 0:
            return apply(forward, cotangent, *weights)
        assert isinstance(forward, Correlate)
        return weights_gradient(forward, cotangent, weights, given, place - 1)


def weights_gradient(forward: Correlate, x: Array, weights: Sequence[Array], cotangent: Array, number: int) -> Array:
    """For one array of a separable filter, the others are applied to x first."""
    if len(weights) == 1:
        return apply(WindowDots(forward), x, cotangent)
    if 0 in cotangent.shape:  # x need not be filtered, which could be vast
        return namespace(cotangent).zeros_like(weights[number])
    wide, own = dtypes.working(forward.dtype), forward.weights[number]
    others = [place for place in range(len(weights)) if place != number]
    if forward.border and (value := forward.border.value):
        scale = value * cast(cotangent, wide).sum()
        for place in others:
            scale = scale * cast(weights[place], wide).sum()
        shifted = linear_part(forward)._replace(source=wide)
        return weights_gradient(shifted, cast(x, wide) - value, weights, cotangent, number) + scale
    before = tuple(Sliding(a.size, a.size) if place in own.axes else a for place, a in enumerate(forward.axes))
    after = tuple(a if place in own.axes else Sliding(a.outputs, a.outputs) for place, a in enumerate(forward.axes))
    rest = forward._replace(axes=before, weights=tuple(forward.weights[place] for place in others), dtype=wide)
    filtered = apply(rest, x, *(weights[place] for place in others))
    return apply(WindowDots(forward._replace(axes=after, weights=(own,), source=wide)), filtered, cotangent)
