"""`aggregate` and `edge_dot`, each of which is the other's gradient."""

from typing import Any, SupportsIndex

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import Operand, integer, operand, reducer_argument, term_kinds
from adjoint_kernels.op import Call, op
from adjoint_kernels.ops.bags.embedding import ByParts
from adjoint_kernels.ops.indexing.lookups import single_index
from adjoint_kernels.primitives.geometry import Array, Shape
from adjoint_kernels.primitives.graphs import EdgeDots, EdgeReduce, Edges


@op
def aggregate(
    x: Array,
    source: Any,
    target: Any,
    size: SupportsIndex,
    reducer: str = "sum",
    *,
    weights: Array | None = None,
    mode: str = "raise",
    out: Array | None = None,
) -> Call:
    """For each of `size` targets, the sum, mean, max or min of `weights[e] * x[source[e]]` over the edges to it.

    Edges may come in any order and repeat. A target with none gets 0. `weights` is `(edges,)`, or has leading axes of
    `x.shape[1:]` too, as `(edges, heads)` does for `(nodes, heads, width)`. The messages are never built as an array.

    >>> aggregate([[1, 2], [10, 20]], source=[0, 1, 1], target=[2, 2, 0], size=3, weights=[1, 1, -1])
    array([[-10, -20],
           [  0,   0],
           [ 11,  22]])
    """
    named = reducer_argument(reducer, "bags")
    rows = _nodes("x", x, term_kinds(named), 1, "(nodes, ...)")
    edges, indices = _edges(source, target, rows.shape, (integer("size", size, least=0), *rows.shape[1:]), mode)
    scales = () if weights is None else (operand("weights", weights, term_kinds(named)),)
    for scale in scales:
        edges = edges._replace(head_axes=max(scale.ndim - 1, 0))
        if scale.shape != edges.shape:
            raise ValueError(
                f"weights has shape {scale.shape}, but must have one for each of {edges.shape[0]} edges, "
                f"and then only leading axes of x.shape[1:], which is {rows.shape[1:]}"
            )
    dtype = dtypes.for_result(named.name, dtypes.promote(rows.dtype, *(scale.dtype for scale in scales)))
    reduction = EdgeReduce(edges, named.name, rows.dtype, dtype, bool(scales))
    return Call(ByParts(reduction) if dtype.kind == "c" else reduction, (rows, *indices, *scales), out)


@op
def edge_dot(a: Array, b: Array, source: Any, target: Any, *, mode: str = "raise", out: Array | None = None) -> Call:
    """`(a[source] * b[target]).sum(-1)`, without gathering the rows. A dropped edge gives 0.

    `a` and `b` are `(nodes, width)`, or have axes of heads in between. They may have different numbers of nodes.

    >>> edge_dot([[1, 2], [10, 20]], [[1, 1], [0, 3]], source=[0, 1, 1], target=[0, 0, 1])
    array([ 3, 30, 60])
    """
    first, second = (_nodes(name, value, "buif", 2, "(nodes, ..., width)") for name, value in (("a", a), ("b", b)))
    if first.shape[1:] != second.shape[1:]:
        raise ValueError(f"a has shape {first.shape} and b has {second.shape}, but they may differ only on axis 0")
    edges, indices = _edges(source, target, first.shape, second.shape, mode)
    dtype = dtypes.for_sum(dtypes.promote(first.dtype, second.dtype))
    dots = EdgeDots(edges._replace(head_axes=first.ndim - 2), (first.dtype, second.dtype), dtype)
    return Call(dots, (first, *indices, second), out)


def _nodes(name: str, value: Array, kinds: str, least_rank: int, form: str) -> Operand:
    rows = operand(name, value, kinds)
    if rows.ndim < least_rank:
        raise ValueError(f"{name} has shape {rows.shape}, but must be {form}")
    return rows


def _edges(source: Any, target: Any, sources: Shape, targets: Shape, mode: Any) -> tuple[Edges, tuple[Operand, ...]]:
    """`sources` and `targets` are the shapes of the two tables."""
    starts, ends = single_index("source", source, mode), single_index("target", target, mode)
    if len(starts.shape) != 1 or starts.shape != ends.shape:
        raise ValueError(
            f"source has shape {starts.shape} and target has {ends.shape}, "
            "but both must be flat, with one entry for each edge"
        )
    return Edges(starts.rows(sources, (0,)), ends.rows(targets, (0,))), (*starts.operands, *ends.operands)
