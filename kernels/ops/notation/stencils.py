"""The statements that weight a sliding window: a correlation, and its gradient for the values or for the weights."""

from collections.abc import Sequence
from typing import NamedTuple

from adjoint_kernels import dtypes
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dtypes import DType
from adjoint_kernels.ops.notation.lowering import Lowering, Shortcut, Wanted, shortcut_by
from adjoint_kernels.ops.notation.syntax import Access, Arithmetic, Constant, Expression, Names, Problem, Variable
from adjoint_kernels.ops.notation.tiles import Box, Labelled, Tile
from adjoint_kernels.ops.windows.transposes import Transposed, weights_gradient
from adjoint_kernels.primitives import Correlate, Primitive, WindowDots
from adjoint_kernels.primitives.correlation import Weights
from adjoint_kernels.primitives.geometry import Array, Sliding, Spec

_ONE = ""  # stands for the constant term among the variables


def _coefficients(expression: Expression) -> dict[str, int] | None:
    """Of each variable, if the expression is linear in them."""
    match expression:
        case Variable(name):
            return {name: 1}
        case Constant(value):
            return {_ONE: value}
        case Arithmetic("+" | "-" | "*" as symbol, left, right):
            first, second = _coefficients(left), _coefficients(right)
            if first is None or second is None:
                return None
            if symbol != "*":
                sign = 1 if symbol == "+" else -1
                return {name: first.get(name, 0) + sign * second.get(name, 0) for name in first | second}
            if not (left.variables and right.variables):
                scale, terms = (second, first) if left.variables else (first, second)
                return {name: scale[_ONE] * value for name, value in terms.items()}
    return None


class _Axis(NamedTuple):
    """One subscript of the values. `slot` numbers the windows along it, and `tap` the places in each."""

    sliding: Sliding
    slot: str | None
    tap: str | None
    is_flipped: bool

    @classmethod
    def of(cls, subscript: Expression, size: int, slots: Names, ranges: dict[str, int]) -> "_Axis | None":
        """None too if it leaves the axis, since the general lowering points at the fault."""
        terms = _coefficients(subscript)
        slot, tap = (next((name for name in subscript.variables if (name in slots) == own), None) for own in (1, 0))
        if terms is None or {*subscript.variables} - {slot, tap}:
            return None
        (outputs, stride), (window, step) = ((ranges[name], terms[name]) if name else (1, 1) for name in (slot, tap))
        first = terms.get(_ONE, 0) + min(step, 0) * (window - 1)
        sliding = Sliding(size, outputs, window, stride, -first, 1, abs(step))
        is_valid = 0 < stride <= size and 0 < abs(step) <= size and sliding.full
        return cls(sliding, slot, tap, step < 0) if is_valid else None


class Stencil(Lowering):
    """`sums` has one value for each window of `values`, which `weights` weight. Any of them may be the output."""

    def __init__(
        self, problem: Problem, values: Access, sums: Access, weights: Sequence[Access], axes: Sequence[_Axis]
    ) -> None:
        super().__init__(problem)
        self.values, self.sums, self.weights, self.axes = values, sums, weights, axes
        self.slots = tuple(axis.slot for axis in axes if axis.slot)
        self.places = {name: place for place, axis in enumerate(axes) for name in (axis.slot, axis.tap) if name}
        roles = {id(sums): "correlation", id(values): "transposed correlation"}
        self.algorithm = roles.get(id(self.output), "dot products of windows")

    @classmethod
    def match(cls, problem: Problem) -> Lowering | None:
        statement = problem.statement
        parts = (statement.output, *statement.factors)
        indexed = [each for each in parts if each.computed]
        if statement.reducer != "sum" or len(indexed) != 1 or len(parts) < 3:
            return None
        values, plain = indexed[0], [each for each in parts if not each.computed]
        sums, *weights = sorted(plain, key=lambda each: -problem.count(each.variables))
        sizes = zip(values.subscripts, problem.spec_of(values).shape, strict=True)
        axes = [axis for each, size in sizes if (axis := _Axis.of(each, size, sums.variables, problem.ranges))]
        found = cls(problem, values, sums, weights, axes)
        return found if len(axes) == len(values.subscripts) and found.fits() else None

    def fits(self) -> bool:
        taps = sorted(axis.tap for axis in self.axes if axis.tap)
        weighted = sorted(name for each in self.weights for name in each.variables)
        channels = [axis.slot for axis in self.axes if axis.sliding.untouched and not axis.tap]
        is_separable = all(len(each.variables) == 1 for each in self.weights) and weighted == taps
        is_full = len(self.weights) == 1 and [name for name in weighted if name not in channels] == taps
        return (
            any(axis.slot and axis.tap for axis in self.axes)
            and sorted(self.slots) == sorted(self.sums.variables)
            and len({*taps}) == len(taps)
            and (is_separable or is_full)
            and (self.output is self.sums or dtypes.is_float(self.problem.result.dtype))
        )

    def temporaries(self) -> list[Names]:
        return []

    def forward(self, dtype: DType) -> Correlate:
        def spec(access: Access) -> Spec:
            shape, own = self.problem.spec_of(access)
            return Spec(shape, own if self.output is self.sums else dtype)

        weights = tuple(Weights(tuple(map(self.places.__getitem__, w.variables)), *spec(w)) for w in self.weights)
        return Correlate(tuple(axis.sliding for axis in self.axes), weights, spec(self.values).dtype, dtype)

    def primitives(self, box: Box, wanted: Wanted) -> list[Primitive | None]:
        forward = self.forward(wanted.dtype)
        if self.output is self.values:
            return [*Transposed(forward).primitives]
        return [WindowDots(forward) if self.output is not self.sums and len(self.weights) == 1 else forward]

    def shortcut(self, box: Box, wanted: Wanted) -> Shortcut | None:
        if self.output is not self.sums or self.slots != self.sums.variables or any(a.is_flipped for a in self.axes):
            return None
        views = ((each.name, tuple(range(len(each.subscripts)))) for each in (self.values, *self.weights))
        return shortcut_by(self.forward(wanted.dtype), *views)

    def flipped(self, weights: Access, array: Array) -> Array:
        steps = (-1 if self.axes[self.places[name]].is_flipped else 1 for name in weights.variables)
        return array[tuple(slice(None, None, step) for step in steps)]

    def block(self, tile: Tile, wanted: Wanted) -> list[Array]:
        forward, output = self.forward(wanted.dtype), self.output
        weights = [None if each is output else self.flipped(each, tile.arrays[each.name]) for each in self.weights]
        if output is self.sums:
            sums = apply(forward, tile.arrays[self.values.name], *weights)
            return [Labelled(sums.reshape(tile.shape(self.slots)), self.slots).over(output.variables)]
        sums = tile.read(self.sums).over(self.slots).reshape(forward.results[0].shape)
        if output is self.values:
            return [apply(Transposed(forward), sums, *weights)]
        number = [each is output for each in self.weights].index(True)
        return [self.flipped(output, weights_gradient(forward, tile.arrays[self.values.name], weights, sums, number))]
