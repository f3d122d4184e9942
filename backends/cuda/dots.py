"""Dot products of rows that two indices name, for edges and for the weights of bags."""

import math
from typing import NamedTuple

from adjoint_kernels.backends.cuda import moves
from adjoint_kernels.backends.cuda.arguments import Fields, Pointer
from adjoint_kernels.backends.cuda.catalogue import WARP
from adjoint_kernels.backends.cuda.program import MOST_FLOAT32_TERMS, Program, count_of, extents, power_of_two, walk
from adjoint_kernels.backends.cuda.reducers import STORED
from adjoint_kernels.plugin import Layout, Spec, dtypes


class Side(NamedTuple):
    """A table, and the flat index of its rows."""

    values: Pointer
    layout: Layout
    indices: Fields
    index_stride: int

    def steps(self, head_axes: int) -> list[int]:
        """The strides of the fewest axes that go through a head's width."""
        shape, _, strides = self.layout
        return [axis.strides[0] for axis in extents(shape[1 + head_axes :], strides[1 + head_axes :])]

    def with_one_step(self, program: Program, head_axes: int) -> "Side":
        if len(self.steps(head_axes)) == 1:
            return self
        dense = Layout.dense(Spec(*self.layout[:2]))
        return self._replace(values=moves.copy(program, self.values, self.layout, dense.order), layout=dense)

    def fields(self, head_axes: int) -> Fields:
        table = {"values": self.values, "dtype": self.layout.dtype.name, "row_stride": self.layout.strides[0]}
        return {**table, "step": self.steps(head_axes)[0], "indices": self.indices, "index_stride": self.index_stride}


def launch(program: Program, left: Side, right: Side, entries: int, head_axes: int) -> None:
    """The result has a value for each entry and head, in C order."""
    left, right = (side.with_one_step(program, head_axes) for side in (left, right))
    shape, dtype = left.layout.shape, program.task.results[0].dtype
    heads = extents(shape, left.layout.strides, right.layout.strides, order=range(1, 1 + head_axes))
    width = math.prod(shape[1 + head_axes :])
    lanes = power_of_two(width / 4, 1, WARP)
    stored = {STORED.get(side.layout.dtype.name) for side in (left, right)}
    tuned = stored in ({"Half"}, {"float"}) and dtype.itemsize <= 4 and width <= lanes * MOST_FLOAT32_TERMS
    program.launch(
        f"row_dots<{stored.pop() if tuned else 'Any<double>' if dtypes.is_float(dtype) else 'Any<i64>'}>",
        entries * count_of(heads) * lanes,
        left=left.fields(head_axes),
        right=right.fields(head_axes),
        result=program.result(),
        dtype=dtype.name,
        count=entries * count_of(heads),
        width=width,
        lanes=lanes,
        heads=count_of(heads),
        walk=walk(heads),
    )
