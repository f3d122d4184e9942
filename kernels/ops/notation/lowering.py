"""The ways to evaluate a tile in primitives, and the choice among them."""

import functools
import math
import operator
from typing import NamedTuple

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.dispatch import apply, as_tuple
from adjoint_kernels.dtypes import INT64, DType
from adjoint_kernels.geometry import Along, Array, Bags, Shape, Sliding
from adjoint_kernels.kinds import cast
from adjoint_kernels.ops.dense import sliced_product
from adjoint_kernels.ops.index_rules import only, read
from adjoint_kernels.ops.notation.syntax import Access, Names, Problem, Variable, distinct
from adjoint_kernels.ops.notation.tiles import Box, Labelled, Tile
from adjoint_kernels.primitives import (
    AxisReduce,
    BagReduce,
    BagScatter,
    Matmul,
    Primitive,
    Returns,
    Scatter,
    WindowReduce,
)

_SMALLEST_BATCHED_PRODUCT = 2**14  # multiplications that pay for a call of their own


class Wanted(NamedTuple):
    """What a tile should give: sums rounded to `dtype`, and for a selection perhaps the positions too."""

    dtype: DType
    returns: Returns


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

    def primitives(self, box: Box, wanted: Wanted) -> list[Primitive | None]:
        scatter = self.scatter(box, wanted.dtype, wanted) if self.output.computed else None
        return [self.kernel(box, wanted), scatter]

    def block(self, tile: Tile, wanted: Wanted) -> list[Array]:
        """The values, and any positions within the tile. They broadcast to the tile's part of the output."""
        output = self.output
        if not output.computed:
            return [each.over(output.variables) for each in self.reduce(tile, wanted)]
        values, *inner = self.reduce(tile, wanted._replace(dtype=dtypes.working(wanted.dtype)))
        scatter, labels, indices = (
            self.scatter(tile, values.array.dtype, wanted),
            tile.labels(output),
            tile.indices(output),
        )
        with tile.blaming(output, self.problem.result.shape):
            found = list(as_tuple(apply(scatter, *indices, values.over(labels))))
        if inner:
            found[1] = found[1] * tile.count(self.statement.reduced) + _winning(
                tile, scatter, found[1], inner[0].over(labels)
            )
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
        return (
            []
            if not subscripts or (are_views and any(len(s.variables) == len(points) for s in subscripts))
            else [points]
        )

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
        self.source = (
            dtypes.working(problem.result.dtype) if self.is_product else problem.specs[statement.factors[0].name].dtype
        )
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

    def reduce(self, tile: Tile, wanted: Wanted) -> list[Labelled]:
        statement = self.statement
        factors = [cast(tile.read(factor).over(self.variables), self.source) for factor in statement.factors]
        terms = functools.reduce(operator.mul, factors)
        if statement.guard is not None:
            terms = only(tile.read(statement.guard).over(self.variables) >= 0, terms)
        kernel = self.kernel(tile, wanted)
        found = (terms,) if kernel is None else as_tuple(apply(kernel, terms))
        return [Labelled(each.reshape(tile.shape(self.kept)), self.kept) for each in found]


class Product(Lowering):
    """Two floating factors that share the reduced variables. Those that the output shares too are looped over."""

    algorithm = "matrix product"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        first, second = self.statement.factors
        self.one_at_a_time = tuple(name for name in self.kept if name in first.variables and name in second.variables)
        free = [name for name in self.kept if name not in self.one_at_a_time]
        self.factors = (second, first) if free and free[0] in second.variables else (first, second)
        self.rows = (*self.one_at_a_time, *(name for name in free if name in self.factors[0].variables))
        self.columns = tuple(name for name in free if name in self.factors[1].variables)

    @classmethod
    def match(cls, problem: Problem) -> Lowering | None:
        statement = problem.statement
        if not (statement.reducer == "sum" and len(statement.factors) == 2 and dtypes.is_float(problem.result.dtype)):
            return None
        if not statement.reduced or any(set(statement.reduced) - set(each.variables) for each in statement.factors):
            return None
        found = cls(problem)
        each = problem.count((*found.kept, *statement.reduced)) // problem.count(found.one_at_a_time)
        return found if not found.one_at_a_time or each >= _SMALLEST_BATCHED_PRODUCT else None

    def temporaries(self) -> list[Names]:
        return [*self.gathered(*self.factors), *self.scattered()]

    def kernel(self, box: Box, wanted: Wanted) -> Matmul:
        x, weights = (dtype if dtypes.is_float(dtype) else wanted.dtype for dtype in map(box.dtype, self.factors))
        k, n = box.count(self.statement.reduced), box.count(self.columns)
        return sliced_product(box.shape(self.rows), k, n, (x, weights), wanted.dtype)

    def reduce(self, tile: Tile, wanted: Wanted) -> list[Labelled]:
        (x, weights), reduced, labels = map(tile.read, self.factors), self.statement.reduced, self.rows + self.columns
        x = tile.grouped(x, *((name,) for name in self.rows), reduced)
        weights = tile.grouped(weights, self.one_at_a_time + self.columns, reduced)
        return [Labelled(apply(self.kernel(tile, wanted), x, weights).reshape(tile.shape(labels)), labels)]


class _Bagged(Lowering):
    """A `table` with one computed subscript, whose variables number the bags and the members of each."""

    def __init__(self, problem: Problem, table: Access, shape: Shape, shared: Names, weights: list[Access]) -> None:
        super().__init__(problem)
        self.table, self.table_shape, self.weights = table, shape, weights
        self.points, self.columns = self.statement.points(table), tuple(table.sliced.values())
        self.bags = tuple(name for name in self.points if name in shared)
        self.members = tuple(name for name in self.points if name not in shared)
        self.axis = table.computed[0]
        self.row_first = (self.axis, *table.sliced)
        self.fits = (
            (self.axis == 0 or len(self.columns) == 1)  # or else its rows would have to be copied
            and set(self.columns) <= set(shared)
            and bool(self.members or weights)
            and all(set(each.variables) <= set(self.points) for each in weights)
        )

    def geometry(self, box: Box) -> Bags:
        shape, dtype = (box.count(self.bags), box.count(self.members)), box.dtype(self.table.subscripts[self.axis])
        return Bags(self.table_shape[self.axis], box.count(self.columns), shape[0], shape, dtype, None, "raise")

    def index_and_weights(self, tile: Tile) -> list[Array]:
        found = [tile.subscript(self.table.subscripts[self.axis]), *map(tile.read, self.weights)]
        return [tile.grouped(each, self.bags, self.members) for each in found]


class BagRead(_Bagged):
    algorithm = "embedding bag"

    @classmethod
    def match(cls, problem: Problem) -> Lowering | None:
        statement = problem.statement
        if statement.reducer != "sum" and (len(statement.factors) > 1 or statement.output.computed):
            return None
        for table, *weights in (statement.factors, statement.factors[::-1]):
            if len(table.computed) == 1:
                found = cls(problem, table, problem.specs[table.name].shape, statement.output.variables, weights)
                if found.fits:
                    return found
        return None

    def temporaries(self) -> list[Names]:
        return [*self.indexed(self.table), *self.gathered(*self.weights), *self.scattered()]

    def kernel(self, box: Box, wanted: Wanted) -> BagReduce:
        source, reducer = box.dtype(self.table), self.statement.reducer
        dtype = wanted.dtype if reducer == "sum" else source
        return BagReduce(self.geometry(box), reducer, source, dtype, bool(self.weights), wanted.returns)

    def reduce(self, tile: Tile, wanted: Wanted) -> list[Labelled]:
        kernel, members, labels = self.kernel(tile, wanted), self.index_and_weights(tile), self.bags + self.columns
        table = tile.part(self.table, tile.arrays[self.table.name]).transpose(self.row_first)
        with tile.blaming(self.table, self.table_shape):
            values, *positions = as_tuple(apply(kernel, table.reshape(kernel.operands[0].shape), *members))
        found = [values, *(each % tile.count(self.members) for each in positions)]
        return [Labelled(each.reshape(tile.shape(labels)), labels) for each in found]


class BagWrite(_Bagged):
    algorithm = "transposed embedding bag"
    rows: Access

    @classmethod
    def match(cls, problem: Problem) -> Lowering | None:
        statement = problem.statement
        if statement.reducer != "sum" or statement.reduced or len(statement.output.computed) != 1:
            return None
        for rows, *weights in (statement.factors, statement.factors[::-1]):
            found = cls(problem, statement.output, problem.result.shape, rows.variables, weights)
            if found.fits and found.columns:
                found.rows = rows
                return found
        return None

    def temporaries(self) -> list[Names]:
        return [*self.indexed(self.table), *self.gathered(*self.statement.factors)]

    def kernel(self, box: Box, wanted: Wanted) -> BagScatter:
        source = self.problem.result.dtype if self.weights else box.dtype(self.rows)
        return BagScatter(self.geometry(box), source, wanted.dtype, bool(self.weights))

    def primitives(self, box: Box, wanted: Wanted) -> list[Primitive | None]:
        return [self.kernel(box, wanted)]

    def block(self, tile: Tile, wanted: Wanted) -> list[Array]:
        rows, members = tile.grouped(tile.read(self.rows), self.bags, self.columns), self.index_and_weights(tile)
        with tile.blaming(self.table, self.table_shape):
            found = apply(self.kernel(tile, wanted), rows, *members)
        return [found.reshape(len(found), *tile.shape(self.columns)).transpose(np.argsort(self.row_first).tolist())]


def lowering_for(problem: Problem) -> Lowering:
    statement = problem.statement
    if statement.guard is None and len(statement.factors) <= 2 and problem.result.dtype.kind != "c":
        for candidate in (BagRead, BagWrite, Product):
            if found := candidate.match(problem):
                return found
    return Terms(problem)
