"""One box of the index space: the values of subscripts and operands within it."""

import contextlib
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from adjoint_kernels.arguments import LARGEST
from adjoint_kernels.arrays.kinds import cast, constant, namespace
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dtypes import FLOAT64, INT64, UINT64, DType
from adjoint_kernels.ops.notation.syntax import (
    Access,
    Arithmetic,
    Constant,
    Expression,
    Names,
    Problem,
    Variable,
    groups_of,
    pointing,
)
from adjoint_kernels.primitives import Gather
from adjoint_kernels.primitives.geometry import Array, Rows, Shape

_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod}


class Labelled(NamedTuple):
    """An array with one axis for each of `variables`."""

    array: Array
    variables: Names

    def over(self, variables: Names) -> Array:
        """A view with these axes, of length 1 for those that it lacks."""
        if variables == self.variables:
            return self.array
        ordered = self.array.transpose([self.variables.index(name) for name in variables if name in self.variables])
        return ordered[(*(slice(None) if name in self.variables else None for name in variables), ...)]


class Box:
    """The values that each variable takes here, and the lookups that follow from them."""

    def __init__(self, problem: Problem, values: Mapping[str, range]) -> None:
        self.problem, self.statement, self.values = problem, problem.statement, values

    def shape(self, variables: Sequence[str]) -> Shape:
        return tuple(len(self.values[name]) for name in variables)

    def count(self, variables: Sequence[str]) -> int:
        return math.prod(self.shape(variables))

    def part(self, access: Access, array: Array) -> Array:
        """The view of `array` that the access can reach."""
        spans = [slice(None)] * len(access.subscripts)
        for axis, name in access.sliced.items():
            spans[axis] = slice(self.values[name].start, self.values[name].stop)
        return array[(*spans, ...)]

    def labels(self, access: Access) -> Names:
        """The axes of what `lookup` looks up."""
        sliced, first = tuple(access.sliced.values()), access.computed[0]
        return (*sliced[:first], *self.statement.points(access), *sliced[first:])

    def lookup(self, access: Access, shape: Shape, along: Names | None = None) -> Rows:
        """Into its `part` of an array of `shape`, in `access.order`. Sliced axes not in `along` have length 1."""
        lengths = list(shape)
        for axis, name in access.sliced.items():
            lengths[axis] = len(self.values[name]) if along is None or name in along else 1
        axes = tuple(range(access.computed[0], access.computed[0] + len(access.computed)))
        index_dtypes = tuple(self.dtype(access.subscripts[axis]) for axis in access.computed)
        table = tuple(lengths[axis] for axis in access.order)
        return Rows(table, axes, self.shape(self.statement.points(access)), index_dtypes, "raise")

    def groups(self, index: Expression, size: int) -> Names:
        """The order and the starts, if it is the whole of an index that was packed for this size."""
        if not isinstance(index, Access) or index.computed:
            return ()
        order, starts = map(self.problem.specs.get, names := groups_of(index.name))
        fits = order and starts and order.shape == self.shape(index.variables) and starts.shape == (size + 1,)
        return names if fits else ()

    def gather(self, access: Access) -> Gather:
        shape, dtype = self.problem.specs[access.name]
        return Gather(self.lookup(access, shape), dtype)

    def dtype(self, expression: Expression) -> DType:
        return self.problem.specs[expression.name].dtype if isinstance(expression, Access) else INT64


class Tile(Box):
    """A box, with the operands."""

    def __init__(self, problem: Problem, values: Mapping[str, range], arrays: Mapping[str, Array]) -> None:
        super().__init__(problem, values)
        self.arrays, self.like = arrays, next(iter(arrays.values()))
        self.xp = namespace(self.like)

    def read(self, access: Access) -> Labelled:
        part = self.part(access, self.arrays[access.name])
        if not access.computed:
            return Labelled(part, access.variables)
        indices = self.indices(access)
        with self.blaming(access, part.shape):
            return Labelled(apply(self.gather(access), part.transpose(access.order), *indices), self.labels(access))

    def indices(self, access: Access) -> list[Array]:
        points = self.statement.points(access)
        return [self.subscript(access.subscripts[axis]).over(points) for axis in access.computed]

    def grouped(self, values: Labelled, *groups: Names) -> Array:
        """With one axis for each group of variables."""
        variables = sum(groups, ())
        whole = self.xp.broadcast_to(values.over(variables), self.shape(variables))
        return whole.reshape([self.count(group) for group in groups])

    def subscript(self, expression: Expression) -> Labelled:
        return self.read(expression) if isinstance(expression, Access) else self.integers(expression)[0]

    def integers(self, expression: Expression) -> tuple[Labelled, int]:
        """Its values as int64, and a bound on their magnitude, which spares most arithmetic a check for overflow."""
        match expression:
            case Constant(value):
                return Labelled(constant(np.asarray(value, INT64), self.like), ()), value
            case Variable(name):
                values = self.values[name]
                return Labelled(self.xp.arange(values.start, values.stop, dtype=INT64), (name,)), values.stop
            case Access():
                found = self.read(expression)
                lowest, highest = int(found.array.min()), int(found.array.max())
                if highest > LARGEST:
                    self.fail(ValueError, expression, found, found.array > LARGEST, "overflows a signed 64 bits")
                return found._replace(array=cast(found.array, INT64)), max(highest, -lowest)
            case Arithmetic("%", Access() as hashes, Constant(modulus)) if self.dtype(hashes) == UINT64:
                found = self.read(hashes)
                return found._replace(array=cast(found.array % modulus, INT64)), modulus
        return self.arithmetic(expression)

    def arithmetic(self, expression: Arithmetic) -> tuple[Labelled, int]:
        (left, left_bound), (right, right_bound) = self.integers(expression.left), self.integers(expression.right)
        symbol = expression.operator
        if symbol in ("//", "%") and not right.array.all():
            self.fail(ValueError, expression, right, right.array == 0, "divides by zero")
        variables = tuple(name for name in self.statement.variables if name in expression.variables)
        pair = left.over(variables), right.over(variables)
        result = Labelled(_OPERATORS[symbol](*pair), variables)
        bound = {"*": left_bound * right_bound, "//": left_bound, "%": right_bound}.get(
            symbol, left_bound + right_bound
        )
        if bound > LARGEST and symbol != "%":
            # A result that has wrapped is at least 2**63 from the truth, which floats can tell.
            wrapped = abs(_OPERATORS[symbol](*(cast(each, FLOAT64) for each in pair)) - result.array) > 2.0**62
            if wrapped.any():
                self.fail(ValueError, expression, result, wrapped, "overflows 64 bits")
        return result, min(bound, LARGEST + 1)

    @contextlib.contextmanager
    def blaming(self, access: Access, shape: Shape) -> Iterator[None]:
        """Restates a kernel's complaint about an index of `access` in the statement's own terms."""
        try:
            yield
        except IndexError:
            for axis in access.computed:
                self.check(access, axis, shape[axis])
            raise

    def check(self, access: Access, axis: int, size: int) -> None:
        found = self.subscript(access.subscripts[axis])
        bad = (found.array < 0) | (found.array >= size)
        if bad.any():
            value = int(found.array.reshape(-1)[bad.argmax()])
            fault = f"is {value}, outside the valid range [0, {size}) of axis {axis} of {access.name}"
            self.fail(IndexError, access.subscripts[axis], found, bad, fault)

    def fail(self, error: type[Exception], part: Expression, values: Labelled, bad: Array, fault: str) -> NoReturn:
        place = np.unravel_index(int(bad.argmax()), bad.shape)
        where = ", ".join(f"{name}={self.values[name][i]}" for name, i in zip(values.variables, place, strict=True))
        text = self.statement.text
        message = f"{'at ' + where + ', ' if where else ''}{text[slice(*part.span)]} {fault}"
        raise error(pointing(text, part.span, message)) from None
