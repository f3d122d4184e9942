"""Embedding bags, and the sparse gradient of their table."""

from typing import Any, SupportsIndex

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import Operand, choice, index_operand, integer, operand, reducer_argument, term_kinds
from adjoint_kernels.arrays.kinds import namespace
from adjoint_kernels.dispatch import apply
from adjoint_kernels.op import Call, op
from adjoint_kernels.ops.bags.sparse import SparseBagScatter
from adjoint_kernels.ops.indexing.lookups import single_index
from adjoint_kernels.primitives import BagReduce, BagScatter
from adjoint_kernels.primitives.composites import Wrapper
from adjoint_kernels.primitives.geometry import Array, Bags
from adjoint_kernels.primitives.graphs import EdgeReduce
from adjoint_kernels.reducers import REDUCERS, offered_by


@op
def embedding_bag(
    table: Array,
    index: Array,
    offsets: Array | None = None,
    *,
    reducer: str = "sum",
    weights: Array | None = None,
    mode: str = "raise",
    out: Array | None = None,
) -> Call:
    """The sum, mean, max or min of each bag's rows of `table`, without ever gathering them.

    `index` is `(bags, per_bag)`, or is flat with each bag's start in `offsets`. `weights` has the shape of `index`
    and scales each row. A mean divides by the number of indices that are not dropped. An empty bag gives 0.

    >>> embedding_bag([[1, 2], [10, 20], [100, 200]], [0, 2, 1], offsets=[0, 2, 2])
    array([[101, 202],
           [  0,   0],
           [ 10,  20]])
    """
    named = reducer_argument(reducer, "bags")
    kinds = term_kinds(named)
    rows = _matrix("table", table, kinds, "(size, width)")
    bags, members = _bags(rows.shape[0], rows.shape[1], index, offsets, mode)
    scales = _weights(weights, bags, kinds)
    dtype = dtypes.for_result(named.name, dtypes.promote(rows.dtype, *(scale.dtype for scale in scales)))
    reduction = BagReduce(bags, named.name, rows.dtype, dtype, bool(scales))
    return Call(ByParts(reduction) if dtype.kind == "c" else reduction, (rows, *members, *scales), out)


@op
def embedding_bag_backward(
    cotangent: Array,
    index: Array,
    size: SupportsIndex,
    offsets: Array | None = None,
    *,
    reducer: str = "sum",
    weights: Array | None = None,
    mode: str = "raise",
) -> Call:
    """The gradient of a sum or mean `embedding_bag` for its table of `size` rows, in sparse form.

    Returns the sorted distinct rows that were read, as int64, and one gradient for each. The cost does not depend on
    `size`, and nor does that of applying it: `scatter_add(table, rows, -rate * gradients, out=table)`.

    >>> embedding_bag_backward([[1.0], [10.0]], [[7, 3], [7, 7]], 10**9)
    (array([3, 7]), array([[ 1.],
           [21.]]))
    """
    reducer = choice("reducer", reducer, [name for name in offered_by("bags") if REDUCERS[name].gradient == "linear"])
    rows = _matrix("cotangent", cotangent, "buif", "(bags, width)")
    bags, members = _bags(integer("size", size, least=0), rows.shape[1], index, offsets, mode)
    if rows.shape[0] != bags.bags:
        raise ValueError(f"cotangent has shape {rows.shape}, but must have one row for each of {bags.bags} bags")
    scales = _weights(weights, bags, "buif")
    source = dtypes.promote(rows.dtype, *(scale.dtype for scale in scales))
    dense = BagScatter(bags, source, dtypes.for_result(reducer, source), bool(scales))
    return Call(SparseBagScatter(dense, reducer), (rows, *members, *scales))


def _matrix(name: str, value: Array, kinds: str, form: str) -> Operand:
    matrix = operand(name, value, kinds)
    if matrix.ndim != 2:
        raise ValueError(f"{name} has shape {matrix.shape}, but must be {form}")
    return matrix


def _bags(size: int, width: int, index: Array, offsets: Array | None, mode: Any) -> tuple[Bags, tuple[Operand, ...]]:
    given = single_index("index", index, mode)
    given.check_sizes((size,))
    (members,), chosen = given.parts, given.mode
    if members.ndim != (2 if offsets is None else 1):
        wanted = "(bags, per_bag), or flat with offsets" if offsets is None else "flat when offsets is given"
        raise ValueError(f"index has shape {members.shape}, but must be {wanted}")
    if offsets is None:
        return Bags(size, width, members.shape[0], members.shape, members.dtype, None, chosen), (members,)
    starts = index_operand("offsets", offsets)
    if starts.ndim != 1:
        raise ValueError(f"offsets has shape {starts.shape}, but must be flat, with the start of each bag")
    bags = Bags(size, width, starts.shape[0], members.shape, members.dtype, starts.dtype, chosen, bool(given.groups))
    return bags, (*given.operands, starts)


def _weights(weights: Array | None, bags: Bags, kinds: str) -> tuple[Operand, ...]:
    if weights is None:
        return ()
    scales = operand("weights", weights, kinds)
    if scales.shape != bags.index_shape:
        raise ValueError(f"weights has shape {scales.shape}, but must have the shape of index, {bags.index_shape}")
    return (scales,)


class ByParts(Wrapper[BagReduce | EdgeReduce]):
    """A complex sum or mean of bags or along edges, from those of the real and imaginary parts."""

    algorithm = "real and imaginary parts apart"

    @property
    def primitives(self) -> tuple[BagReduce | EdgeReduce]:
        return (self.inner._replace(source=dtypes.real(self.inner.source), dtype=dtypes.real(self.inner.dtype)),)

    def run(self, table: Array, *rest: Array) -> Array:
        (part,) = self.primitives
        if self.inner.weighted:
            *members, weights = rest
            real, imaginary = (apply(part, half, *members, weights.real) for half in (table.real, table.imag))
            real = real - apply(part, table.imag, *members, weights.imag)
            imaginary = imaginary + apply(part, table.real, *members, weights.imag)
        else:
            real, imaginary = apply(part, table.real, *rest), apply(part, table.imag, *rest)
        return namespace(table).stack([real, imaginary], axis=-1).view(self.inner.dtype)[..., 0]
