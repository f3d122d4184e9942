"""The statements that pass messages along edges, or take a dot product for each edge."""

from typing import Any

import numpy as np

from adjoint_kernels.dispatch import apply
from adjoint_kernels.ops.notation.lowering import Lowering, Shortcut, View, Wanted, shortcut_by, view_of
from adjoint_kernels.ops.notation.syntax import Access, Names, Problem
from adjoint_kernels.ops.notation.tiles import Box, Labelled, Tile
from adjoint_kernels.primitives import Primitive
from adjoint_kernels.primitives.composites import as_tuple
from adjoint_kernels.primitives.geometry import Array, Rows, Shape
from adjoint_kernels.primitives.graphs import EdgeDots, EdgeReduce, Edges


class _AlongEdges(Lowering):
    """Two accesses, the ends, each have one computed subscript. Its variables number the edges."""

    def __init__(self, problem: Problem, ends: tuple[Access, Access], heads: Names) -> None:
        super().__init__(problem)
        self.ends, self.points = ends, self.statement.points(ends[0])
        self.heads = tuple(name for name in ends[1].sliced.values() if name in heads)
        self.columns = (*self.heads, *(name for name in ends[1].sliced.values() if name not in heads))

    @staticmethod
    def are_ends(problem: Problem, source: Access, target: Access) -> bool:
        points = problem.statement.points
        same_axes = points(source) == points(target) and {*source.sliced.values()} == {*target.sliced.values()}
        return len(source.computed) == len(target.computed) == 1 and same_axes

    def shape_of(self, end: Access) -> Shape:
        return self.problem.spec_of(end).shape

    def axes_of(self, end: Access) -> Shape:
        """Its axes in the kernel's order."""
        axes = {name: axis for axis, name in end.sliced.items()}
        return (*end.computed, *map(axes.__getitem__, self.columns))

    def lookup(self, box: Box, end: Access) -> Rows:
        (axis,), shape = end.computed, (box.count(self.points),)
        table, dtype = (self.shape_of(end)[axis], *box.shape(self.columns)), box.dtype(end.subscripts[axis])
        return Rows(table, (0,), shape, (dtype,), "raise", grouped=bool(self.groups(box, end)))

    def edges(self, box: Box) -> Edges:
        return Edges(self.lookup(box, self.ends[0]), self.lookup(box, self.ends[1]), len(self.heads))

    def groups(self, box: Box, end: Access) -> Names:
        return box.groups(end.subscripts[end.computed[0]], self.shape_of(end)[end.computed[0]])

    def end_views(self, box: Box) -> list[View | None]:
        return [
            view
            for end in self.ends
            for view in (*self.index_views(end), *((name, (0,)) for name in self.groups(box, end)))
        ]

    def table(self, tile: Tile, end: Access) -> Array:
        return tile.part(end, tile.arrays[end.name]).transpose(self.axes_of(end))

    def run(self, tile: Tile, kernel: Primitive, *last: Array) -> tuple[Array, ...]:
        indices = []
        for end in self.ends:
            indices.append(tile.grouped(tile.subscript(end.subscripts[end.computed[0]]), self.points))
            indices += [tile.arrays[name] for name in self.groups(tile, end)]
        source, target = self.ends
        with tile.blaming(target, self.shape_of(target)), tile.blaming(source, self.shape_of(source)):
            return as_tuple(apply(kernel, self.table(tile, source), *indices, *last))


class Aggregation(_AlongEdges):
    algorithm = "aggregation along edges"
    weights: list[Access]

    @classmethod
    def match(cls, problem: Problem) -> Lowering | None:
        statement = problem.statement
        for rows, *weights in (statement.factors, statement.factors[::-1]):
            if (
                statement.reducer != "replace"
                and not statement.reduced
                and cls.are_ends(problem, rows, statement.output)
            ):
                found = cls(problem, (rows, statement.output), weights[0].variables if weights else ())
                found.weights = weights
                return found
        return None

    def temporaries(self) -> list[Names]:
        return [*self.indexed(self.ends[0]), *self.indexed(self.output), *self.gathered(*self.weights)]

    def kernel(self, box: Box, wanted: Wanted) -> EdgeReduce:
        source, reducer = box.dtype(self.ends[0]), self.statement.reducer
        dtype = wanted.dtype if reducer == "sum" or self.weights else source
        returns: Any = "values" if wanted.returns == "values" else "both"
        return EdgeReduce(self.edges(box), reducer, source, dtype, bool(self.weights), returns)

    def primitives(self, box: Box, wanted: Wanted) -> list[Primitive | None]:
        return [self.kernel(box, wanted)]

    def shortcut(self, box: Box, wanted: Wanted) -> Shortcut | None:
        rows, order = self.ends[0], self.axes_of(self.output)
        weights = [view_of(each, self.points + self.heads) for each in self.weights]
        views = (rows.name, self.axes_of(rows)), *self.end_views(box), *weights
        return shortcut_by(self.kernel(box, wanted), *views) if list(order) == sorted(order) else None

    def block(self, tile: Tile, wanted: Wanted) -> list[Array]:
        weights = [tile.grouped(tile.read(each), self.points, *zip(self.heads)) for each in self.weights]
        found = self.run(tile, self.kernel(tile, wanted), *weights)
        return [each.transpose(np.argsort(self.axes_of(self.output)).tolist()) for each in found]


class EdgeProducts(_AlongEdges):
    algorithm = "dot products along edges"

    @classmethod
    def match(cls, problem: Problem) -> Lowering | None:
        statement = problem.statement
        if statement.reducer != "sum" or len(statement.factors) != 2 or not cls.are_ends(problem, *statement.factors):
            return None
        found = cls(problem, (statement.factors[0], statement.factors[1]), statement.output.variables)
        return found if {*found.points} <= {*found.kept} else None

    def temporaries(self) -> list[Names]:
        return [*self.indexed(self.ends[0]), *self.indexed(self.ends[1]), *self.scattered()]

    def kernel(self, box: Box, wanted: Wanted) -> EdgeDots:
        return EdgeDots(self.edges(box), (box.dtype(self.ends[0]), box.dtype(self.ends[1])), wanted.dtype)

    def shortcut(self, box: Box, wanted: Wanted) -> Shortcut | None:
        a, b = ((end.name, self.axes_of(end)) for end in self.ends)
        views = a, *self.end_views(box), b
        return shortcut_by(self.kernel(box, wanted), *views) if self.is_output(self.points + self.heads) else None

    def reduce(self, tile: Tile, wanted: Wanted) -> list[Labelled]:
        (dots,) = self.run(tile, self.kernel(tile, wanted), self.table(tile, self.ends[1]))
        return [Labelled(dots.reshape(tile.shape(self.points + self.heads)), self.points + self.heads)]
