"""The gradient rule of every statistic of moments, whichever primitive reduces by it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from adjoint_kernels.arrays.kinds import cast, namespace
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dispatch.gradients import Derivative, total
from adjoint_kernels.dtypes import FLOAT64
from adjoint_kernels.ops.moments.samples import Samples, places_of_terms
from adjoint_kernels.ops.moments.slopes import Slopes
from adjoint_kernels.primitives import Primitive, Scatter, WindowReduce
from adjoint_kernels.primitives.geometry import Array, Sliding, Spec, replaced

_BLOCK = 2**16  # terms, whose few arrays of float64 stay in cache
_SPANS = 8  # in the shortest block, so that blocks overlap little


class MomentSlopes(NamedTuple):
    """A derivative of `reduction`, by each of its arrays `along` in turn. Every kind of array runs it whole.

    Operands: those of the reduction, then a tangent for each of `along`. If `backwards`, a cotangent stands in place of
    the last tangent, and the result is the gradient for that array.
    """

    reduction: Any
    along: tuple[int, ...]
    backwards: bool

    @property
    def operands(self) -> tuple[Spec, ...]:
        *tangents, last = self._tangents
        return *self.reduction.operands, *tangents, self.reduction.results[0] if self.backwards else last

    @property
    def results(self) -> tuple[Spec, ...]:
        return (self._tangents[-1] if self.backwards else self.reduction.results[0],)

    @property
    def algorithm(self) -> str:
        return "sums of powers of the terms"

    @property
    def primitives(self) -> tuple[Primitive, ...]:
        return (self.reduction,)

    @property
    def _tangents(self) -> list[Spec]:
        return [self.reduction.operands[places_of_terms(self.reduction)[array]] for array in self.along]

    def run(self, *operands: Array) -> Array:
        reduction, (shape, dtype) = self.reduction, self.results[0]
        if isinstance(reduction, WindowReduce) and (cut := _cut(reduction, operands[0])):
            return self._in_blocks(operands, *cut)
        given, seeds = operands[: -len(self.along)], [cast(seed, FLOAT64) for seed in operands[-len(self.along) :]]
        arrays = [cast(given[place], FLOAT64) for place in places_of_terms(reduction)]
        samples = Samples(reduction, given, arrays)
        slopes = Slopes(samples.centred() if _are_disjoint(reduction) else samples, self.along, seeds[:-1])
        found = slopes.gradient(seeds[-1]) if self.backwards else slopes.tangent(seeds[-1])
        return cast(found if found.shape == shape else slopes.xp.broadcast_to(found, shape), dtype)

    def _in_blocks(self, operands: Sequence[Array], place: int, blocks: int) -> Array:
        """Each block of windows in turn, so that the temporaries are small."""
        axes, (shape, dtype), before = self.reduction.axes, self.results[0], (slice(None),) * place
        result = namespace(operands[0]).zeros_like(operands[0], dtype, shape=shape)
        for block in range(blocks):
            outputs = range(axes[place].outputs * block // blocks, axes[place].outputs * (block + 1) // blocks)
            axis, inputs = axes[place].part(outputs)
            part = self._replace(reduction=self.reduction._replace(axes=replaced(axes, place, axis)))
            reads, writes = ((*before, slice(each.start, each.stop)) for each in (inputs, outputs))
            of_seed, of_result = (writes, reads) if self.backwards else (reads, writes)
            result[of_result] += part.run(*(x[reads] for x in operands[:-1]), operands[-1][of_seed])
        return result


def _are_disjoint(reduction: Any) -> bool:
    """Whether each term is in one sample at most."""
    if isinstance(reduction, WindowReduce) and not reduction.border:
        return all(
            isinstance(axis, Sliding) and (axis.span <= axis.stride or axis.outputs == 1) for axis in reduction.axes
        )
    return isinstance(reduction, Scatter)


def _cut(window: WindowReduce, x: Array) -> tuple[int, int] | None:
    """The outermost axis along which the windows can be cut into blocks, and their number."""
    size = max(math.prod(x.shape), math.prod(window.results[0].shape))
    if size < 2 * _BLOCK or namespace(x).__name__ != "numpy":  # a GPU is better off with few, large calls
        return None
    for place in sorted(range(x.ndim), key=lambda place: -abs(x.strides[place])):
        axis = window.axes[place]
        if not isinstance(axis, Sliding) or not _fills_from_nearby(window, axis):
            continue
        fewest_outputs = 1 if axis.span <= axis.stride else _SPANS * axis.span // axis.stride
        if (blocks := min(size // _BLOCK, axis.outputs // fewest_outputs)) > 1:
            return place, blocks
    return None


def _fills_from_nearby(window: WindowReduce, axis: Sliding) -> bool:
    """Whether a block at either end of the axis holds all that the border copies there."""
    overhang = max(-axis.reach.start, axis.reach.stop - axis.size)
    if not window.border or overhang <= 0:
        return True
    return window.border.mode != "wrap" and axis.stride < axis.span and overhang < axis.span


class OfMoments(Derivative[Any], of=MomentSlopes):
    """For a primitive with a statistic of moments, and for its derivatives.

    A derivative is one number, which is linear in a cotangent and in each tangent. `MomentSlopes` leaves one of them
    open. So the gradient for another closes that one and opens the other, and the gradient for an array adds a tangent.
    """

    def gradient(self, place: int, cotangent: Array) -> Array:
        reduction, along, backwards = self._slopes
        count = len(reduction.operands)
        given, seeds = self.given[:count], list(self.given[count:])
        tangents, of_results = ([*seeds[:-1], cotangent], seeds[-1]) if backwards else (seeds, cotangent)
        if backwards and place == len(self.given) - 1:
            return apply(MomentSlopes(reduction, along, False), *given, *tangents)
        others = [number for number in range(len(along)) if number != place - count]
        opened = along[place - count] if place >= count else places_of_terms(reduction).index(place)
        slopes = MomentSlopes(reduction, (*(along[number] for number in others), opened), True)
        return apply(slopes, *given, *(tangents[number] for number in others), of_results)

    def tangent(self, tangents: Sequence[Array | None]) -> Array:
        slopes, given, parts = self._slopes, self.given, []
        count = len(slopes.reduction.operands)
        for array, place in enumerate(places_of_terms(slopes.reduction)):
            if tangents[place] is not None:
                further = slopes._replace(along=(array, *slopes.along))
                parts.append(apply(further, *given[:count], tangents[place], *given[count:]))
        for place in range(count, len(given)):
            if tangents[place] is not None:
                parts.append(apply(slopes, *replaced(given, place, tangents[place])))
        return total(parts)

    @property
    def _slopes(self) -> MomentSlopes:
        """The primitive itself is its derivative by no array."""
        return self.operation if isinstance(self.operation, MomentSlopes) else MomentSlopes(self.operation, (), False)
