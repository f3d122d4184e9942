"""The statements that one kernel evaluates without forming their terms: matrix products and bags."""

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.dispatch import apply
from adjoint_kernels.ops.dense.layer import sliced_product
from adjoint_kernels.ops.notation.edges import Aggregation, EdgeProducts
from adjoint_kernels.ops.notation.lowering import Lowering, Shortcut, Terms, View, Wanted, shortcut_by, view_of
from adjoint_kernels.ops.notation.stencils import Stencil
from adjoint_kernels.ops.notation.syntax import Access, Names, Problem
from adjoint_kernels.ops.notation.tiles import Box, Labelled, Tile
from adjoint_kernels.primitives import (
    BagReduce,
    BagScatter,
    Matmul,
    Primitive,
)
from adjoint_kernels.primitives.composites import as_tuple
from adjoint_kernels.primitives.geometry import Array, Bags

_SMALLEST_BATCHED_PRODUCT = 2**14  # multiplications that pay for a call of their own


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

    def shortcut(self, box: Box, wanted: Wanted) -> Shortcut | None:
        (x, weights), reduced = self.factors, self.statement.reduced
        views = view_of(x, self.rows + reduced), view_of(weights, self.columns + reduced)
        return shortcut_by(self.kernel(box, wanted), *views) if self.is_output(self.rows + self.columns) else None

    def reduce(self, tile: Tile, wanted: Wanted) -> list[Labelled]:
        (x, weights), reduced, labels = map(tile.read, self.factors), self.statement.reduced, self.rows + self.columns
        x = tile.grouped(x, *((name,) for name in self.rows), reduced)
        weights = tile.grouped(weights, self.one_at_a_time + self.columns, reduced)
        return [Labelled(apply(self.kernel(tile, wanted), x, weights).reshape(tile.shape(labels)), labels)]


class _Bagged(Lowering):
    """A `table` with one computed subscript, whose variables number the bags and the members of each."""

    def __init__(self, problem: Problem, table: Access, shared: Names, weights: list[Access]) -> None:
        super().__init__(problem)
        self.table, self.table_shape, self.weights = table, problem.spec_of(table).shape, weights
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

    def member_views(self) -> list[View | None]:
        return [view_of(each, self.bags + self.members) for each in (self.table.subscripts[self.axis], *self.weights)]


class BagRead(_Bagged):
    algorithm = "embedding bag"

    @classmethod
    def match(cls, problem: Problem) -> Lowering | None:
        statement = problem.statement
        if statement.reducer != "sum" and (len(statement.factors) > 1 or statement.output.computed):
            return None
        for table, *weights in (statement.factors, statement.factors[::-1]):
            if len(table.computed) == 1:
                found = cls(problem, table, statement.output.variables, weights)
                if found.fits:
                    return found
        return None

    def temporaries(self) -> list[Names]:
        return [*self.indexed(self.table), *self.gathered(*self.weights), *self.scattered()]

    def kernel(self, box: Box, wanted: Wanted) -> BagReduce:
        source, reducer = box.dtype(self.table), self.statement.reducer
        dtype = wanted.dtype if reducer == "sum" else source
        return BagReduce(self.geometry(box), reducer, source, dtype, bool(self.weights), wanted.returns)

    def shortcut(self, box: Box, wanted: Wanted) -> Shortcut | None:
        views = (self.table.name, self.row_first), *self.member_views()
        return shortcut_by(self.kernel(box, wanted), *views) if self.is_output(self.bags + self.columns) else None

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
            found = cls(problem, statement.output, rows.variables, weights)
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

    def shortcut(self, box: Box, wanted: Wanted) -> Shortcut | None:
        views = view_of(self.rows, self.bags + self.columns), *self.member_views()
        return shortcut_by(self.kernel(box, wanted), *views) if self.axis == 0 else None

    def block(self, tile: Tile, wanted: Wanted) -> list[Array]:
        rows, members = tile.grouped(tile.read(self.rows), self.bags, self.columns), self.index_and_weights(tile)
        with tile.blaming(self.table, self.table_shape):
            found = apply(self.kernel(tile, wanted), rows, *members)
        return [found.reshape(len(found), *tile.shape(self.columns)).transpose(np.argsort(self.row_first).tolist())]


def lowering_for(problem: Problem) -> Lowering:
    statement = problem.statement
    if statement.guard is None and problem.result.dtype.kind != "c":
        of_pairs = (Aggregation, EdgeProducts, BagRead, BagWrite, Product) if len(statement.factors) <= 2 else ()
        for candidate in (Stencil, *of_pairs):
            if found := candidate.match(problem):
                return found
    return Terms(problem)
