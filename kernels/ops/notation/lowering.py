"""How a tile is evaluated in primitives, and the way that suits any statement."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.kinds import cast, only
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dtypes import INT64, DType
from adjoint_kernels.ops.indexing.rules import read
from adjoint_kernels.ops.notation.syntax import Access, Expression, Names, Problem, Variable, distinct
from adjoint_kernels.ops.notation.tiles import Box, Labelled, Tile
from adjoint_kernels.primitives import (
    AxisReduce,
    Primitive,
    Scatter,
    WindowReduce,
)
from adjoint_kernels.primitives.composites import as_tuple
from adjoint_kernels.primitives.geometry import Along, Array, Returns, Rows, Shape, Sliding

View: TypeAlias = tuple[str, Shape]  # an operand, and an order of its axes


class Wanted(NamedTuple):
    """What a tile should give: sums rounded to `dtype`, and for a selection perhaps the positions too."""

    dtype: DType
    returns: Returns


class Shortcut(NamedTuple):
    """One primitive that gives the whole output from transposed operands, with no tile to set up."""

    primitive: Primitive
    views: Sequence[View]


def view_of(expression: Expression, variables: Names) -> View | None:
    """The expression with `variables` for axes, if that is just an operand."""
    if not isinstance(expression, Access) or expression.computed or set(expression.variables) != set(variables):
        return None
    return expression.name, tuple(map(expression.variables.index, variables))


def shortcut_by(primitive: Primitive, *views: View | None) -> Shortcut | None:
    return None if None in views else Shortcut(primitive, [view for view in views if view])


class Lowering:
    """Reduces a tile's terms over the reduced variables, then sends what is left to its slots of the output."""

    algorithm: str
    one_at_a_time: Names = ()
    """The variables of which a tile can hold only one value."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.statement, self.output = problem, problem.statement, problem.statement.output
        used = distinct(access.variables for access in self.statement.terms)
        self.kept = tuple(name for name in self.output.variables if name in used)

    def temporaries(self) -> list[Names]:
        """The variables of each array that a tile builds, apart from its block of the output."""
        raise NotImplementedError

    def kernel(self, box: Box, wanted: Wanted) -> Primitive | None:
        raise NotImplementedError

    def reduce(self, tile: Tile, wanted: Wanted) -> list[Labelled]:
        """The values, and any positions within the tile's reduced variables."""
        raise NotImplementedError

    def shortcut(self, box: Box, wanted: Wanted) -> Shortcut | None:
        """For the values of a box that is the whole index space."""
        raise NotImplementedError

    def is_output(self, variables: Names) -> bool:
        """Whether an array with these axes is the output as it stands."""
        telling = tuple(name for name in variables if name in self.kept or self.problem.ranges[name] > 1)
        return not self.output.computed and telling == self.output.variables

    def index_views(self, access: Access) -> list[View | None]:
        return [view_of(access.subscripts[axis], self.statement.points(access)) for axis in access.computed]

    def primitives(self, box: Box, wanted: Wanted) -> list[Primitive | None]:
        scatter = self.scatter(box, wanted.dtype, wanted) if self.output.computed else None
        return [self.kernel(box, wanted), scatter]

    def block(self, tile: Tile, wanted: Wanted) -> list[Array]:
        """The values, and any positions within the tile. They broadcast to the tile's part of the output."""
        output = self.output
        if not output.computed:
            return [each.over(output.variables) for each in self.reduce(tile, wanted)]
        values, *inner = self.reduce(tile, wanted._replace(dtype=dtypes.working(wanted.dtype)))
        scatter = self.scatter(tile, values.array.dtype, wanted)
        labels, indices = tile.labels(output), tile.indices(output)
        with tile.blaming(output, self.problem.result.shape):
            found = list(as_tuple(apply(scatter, *indices, values.over(labels))))
        if inner:
            within = _winning(tile, scatter, found[1], inner[0].over(labels))
            found[1] = found[1] * tile.count(self.statement.reduced) + within
        return [each.transpose(np.argsort(output.order).tolist()) for each in found]

    def scatter(self, box: Box, source: DType, wanted: Wanted) -> Scatter:
        lookup, reducer = box.lookup(self.output, self.problem.result.shape, self.kept), self.statement.reducer
        return Scatter(lookup, reducer, source, wanted.dtype if reducer == "sum" else source, returns=wanted.returns)

    def gathered(self, *accesses: Access) -> list[Names]:
        return [access.variables for access in accesses if access.computed]

    def indexed(self, access: Access) -> list[Names]:
        """Its index arrays are temporaries, unless one is just an operand and the others are no larger."""
        points, subscripts = self.statement.points(access), [access.subscripts[axis] for axis in access.computed]
        are_views = all(isinstance(s, Variable) or (isinstance(s, Access) and not s.computed) for s in subscripts)
        is_free = not subscripts or (are_views and any(len(s.variables) == len(points) for s in subscripts))
        return [] if is_free else [points]

    def scattered(self) -> list[Names]:
        """The temporaries between the reduction and the output."""
        return [*self.indexed(self.output), self.kept] if self.output.computed else []


def _winning(tile: Tile, scatter: Scatter, positions: Array, values: Array) -> Array:
    """For each slot, the one of `values` that stands where its winning update does."""
    lookup = scatter.lookup
    before, after = math.prod(lookup.table[: lookup.axes[0]]), math.prod(lookup.table[lookup.axes[-1] + 1 :])
    values = tile.xp.broadcast_to(values, lookup.shape).reshape(before, -1, after)
    flat = positions.reshape(before, -1, after)
    return read(Along(values.shape, (1,), flat.shape, INT64, "skip"), values, flat).reshape(positions.shape)


class Terms(Lowering):
    """Any statement: every term of the tile is formed."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        statement = self.statement
        self.variables = (*self.kept, *statement.reduced)
        self.is_product = len(statement.terms) > 1
        first = problem.specs[statement.factors[0].name].dtype
        self.source = dtypes.working(problem.result.dtype) if self.is_product else first
        steps = {
            "gather": self.gathered(*statement.terms),
            "multiply": self.is_product,
            "reduce": problem.count(statement.reduced) > 1,
            "scatter": self.output.computed,
        }
        self.algorithm = ", ".join(step for step, needed in steps.items() if needed) or "copy"

    def temporaries(self) -> list[Names]:
        statement = self.statement
        found = [self.variables] if self.is_product else self.gathered(*statement.terms)
        found += self.scattered() if statement.reduced else self.indexed(self.output)
        return [statement.variables] if found and statement.selects else found  # so that tiles follow the loops' order

    def kernel(self, box: Box, wanted: Wanted) -> Primitive | None:
        shape, reducer = box.shape(self.variables), self.statement.reducer
        axes = tuple(range(len(self.kept), len(shape)))
        if not axes or (reducer == "sum" and box.count(self.statement.reduced) == 1):
            return None
        if reducer == "sum":
            return AxisReduce(shape, axes, "sum", self.source, wanted.dtype)
        windows = tuple(Sliding(n, 1, n) if axis in axes else Sliding(n, n) for axis, n in enumerate(shape))
        indexed = axes if wanted.returns == "both" else ()
        return WindowReduce(windows, reducer, self.source, self.source, returns=wanted.returns, indexed=indexed)

    def primitives(self, box: Box, wanted: Wanted) -> list[Primitive | None]:
        return [
            *(box.gather(access) for access in self.statement.terms if access.computed),
            *super().primitives(box, wanted),
        ]

    def shortcut(self, box: Box, wanted: Wanted) -> Shortcut | None:
        factor, output = self.statement.factors[0], self.output
        if self.is_product:
            return None
        if factor.computed and self.is_output(box.labels(factor)):
            return shortcut_by(box.gather(factor), (factor.name, factor.order), *self.index_views(factor))
        if output.computed and output.order == tuple(sorted(output.order)):
            scatter = self.scatter(box, self.source, wanted)
            (axis, *others), lookup = output.computed, scatter.lookup
            groups = () if others else box.groups(output.subscripts[axis], lookup.table[axis])
            if groups and isinstance(lookup, Rows):
                scatter = scatter._replace(lookup=lookup._replace(grouped=True))
            views = *self.index_views(output), *((name, (0,)) for name in groups)
            return shortcut_by(scatter, *views, view_of(factor, box.labels(output)))
        return None

    def reduce(self, tile: Tile, wanted: Wanted) -> list[Labelled]:
        statement = self.statement
        factors = [cast(tile.read(factor).over(self.variables), self.source) for factor in statement.factors]
        terms = functools.reduce(operator.mul, factors)
        if statement.guard is not None:
            terms = only(tile.read(statement.guard).over(self.variables) >= 0, terms)
        kernel = self.kernel(tile, wanted)
        found = (terms,) if kernel is None else as_tuple(apply(kernel, terms))
        return [Labelled(each.reshape(tile.shape(self.kept)), self.kept) for each in found]
