"""Embedding bags, and the sparse gradient of their table."""

from typing import Any, NamedTuple, SupportsIndex

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import LARGEST, Operand, accumulated_dtype, choice, index_operand, integer, operand
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dtypes import INT64
from adjoint_kernels.faults import check_indices
from adjoint_kernels.geometry import Array, Bags, Spec
from adjoint_kernels.kinds import cast, namespace
from adjoint_kernels.op import Call, op
from adjoint_kernels.ops.bag_rules import per_member
from adjoint_kernels.ops.lookups import mode_argument
from adjoint_kernels.primitives import BagReduce, BagScatter, Primitive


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
    reducer = choice("reducer", reducer, ("sum", "mean", "max", "min"))
    selects = reducer in ("max", "min")
    kinds = "buif" if selects else "buifc"
    rows = _matrix("table", table, kinds, "(size, width)")
    bags, members = _bags(rows.shape[0], rows.shape[1], index, offsets, mode)
    scales = _weights(weights, bags, kinds)
    dtype = dtypes.promote(rows.dtype, *(scale.dtype for scale in scales))
    if not selects:
        dtype = accumulated_dtype(reducer, dtype)
    reduction = BagReduce(bags, reducer, rows.dtype, dtype, bool(scales))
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
    reducer = choice("reducer", reducer, ("sum", "mean"))
    rows = _matrix("cotangent", cotangent, "buif", "(bags, width)")
    bags, members = _bags(integer("size", size, least=0), rows.shape[1], index, offsets, mode)
    if rows.shape[0] != bags.bags:
        raise ValueError(f"cotangent has shape {rows.shape}, but must have one row for each of {bags.bags} bags")
    scales = _weights(weights, bags, "buif")
    source = dtypes.promote(rows.dtype, *(scale.dtype for scale in scales))
    dense = BagScatter(bags, source, accumulated_dtype(reducer, source), bool(scales))
    return Call(SparseBagScatter(dense, reducer), (rows, *members, *scales))


def _matrix(name: str, value: Array, kinds: str, form: str) -> Operand:
    matrix = operand(name, value, kinds)
    if matrix.ndim != 2:
        raise ValueError(f"{name} has shape {matrix.shape}, but must be {form}")
    return matrix


def _bags(size: int, width: int, index: Array, offsets: Array | None, mode: Any) -> tuple[Bags, tuple[Operand, ...]]:
    members, chosen = index_operand("index", index), mode_argument(mode)
    if members.ndim != (2 if offsets is None else 1):
        wanted = "(bags, per_bag), or flat with offsets" if offsets is None else "flat when offsets is given"
        raise ValueError(f"index has shape {members.shape}, but must be {wanted}")
    if offsets is None:
        return Bags(size, width, members.shape[0], members.shape, members.dtype, None, chosen), (members,)
    starts = index_operand("offsets", offsets)
    if starts.ndim != 1:
        raise ValueError(f"offsets has shape {starts.shape}, but must be flat, with the start of each bag")
    return Bags(size, width, starts.shape[0], members.shape, members.dtype, starts.dtype, chosen), (members, starts)


def _weights(weights: Array | None, bags: Bags, kinds: str) -> tuple[Operand, ...]:
    if weights is None:
        return ()
    scales = operand("weights", weights, kinds)
    if scales.shape != bags.index_shape:
        raise ValueError(f"weights has shape {scales.shape}, but must have the shape of index, {bags.index_shape}")
    return (scales,)


class ByParts(NamedTuple):
    """A complex sum or mean of bags, from those of the real and imaginary parts."""

    whole: BagReduce

    @property
    def operands(self) -> tuple[Spec, ...]:
        return self.whole.operands

    @property
    def results(self) -> tuple[Spec, ...]:
        return self.whole.results

    @property
    def algorithm(self) -> str:
        return "real and imaginary parts apart"

    @property
    def primitives(self) -> tuple[Primitive, ...]:
        return (self.whole._replace(source=dtypes.real(self.whole.source), dtype=dtypes.real(self.whole.dtype)),)

    def run(self, table: Array, *rest: Array) -> Array:
        (part,) = self.primitives
        if self.whole.weighted:
            *members, weights = rest
            real, imaginary = (apply(part, half, *members, weights.real) for half in (table.real, table.imag))
            real = real - apply(part, table.imag, *members, weights.imag)
            imaginary = imaginary + apply(part, table.real, *members, weights.imag)
        else:
            real, imaginary = apply(part, table.real, *rest), apply(part, table.imag, *rest)
        return namespace(table).stack([real, imaginary], axis=-1).view(self.whole.dtype)[..., 0]


class SparseBagScatter(NamedTuple):
    """The rows of `dense` that the index names, and their numbers. For a mean, each bag's row is shared out first."""

    dense: BagScatter
    reducer: str

    @property
    def ragged(self) -> bool:
        return True

    @property
    def operands(self) -> tuple[Spec, ...]:
        return self.dense.operands

    @property
    def results(self) -> tuple[Spec, ...]:
        most = min(self.dense.bags.size, self.dense.bags.members)
        return Spec((most,), INT64), Spec((most, self.dense.bags.width), self.dense.dtype)

    @property
    def algorithm(self) -> str:
        return "number the distinct rows"

    @property
    def primitives(self) -> tuple[Primitive, ...]:
        return (self.compact(self.results[0].shape[0]),)

    def compact(self, count: int) -> BagScatter:
        """The same scatter into `count` renumbered rows."""
        bags = self.dense.bags._replace(size=count, index_dtype=INT64)
        source = self.dense.source if self.reducer == "sum" else dtypes.working(self.dense.dtype)
        return self.dense._replace(bags=bags._replace(mode="drop") if bags.mode != "raise" else bags, source=source)

    def run(self, cotangent: Array, index: Array, *rest: Array) -> tuple[Array, Array]:
        bags = self.dense.bags
        check_indices(self.dense, (cotangent, index, *rest))
        rows, places = _numbered(_resolved(index.reshape(-1), bags), bags.size)
        compact, places = self.compact(len(rows) if bags.bags else 0), places.reshape(index.shape)
        if compact.bags.size == 0:
            return rows[:0], namespace(index).zeros(*compact.results[0])
        if self.reducer == "mean":
            cotangent = per_member(
                compact.bags, cast(cotangent, compact.source), places, *rest[: len(bags.indices) - 1]
            )
        return rows, apply(compact, cotangent, places, *rest)


def _resolved(index: Array, bags: Bags) -> Array:
    """The int64 row that each checked index reads, or -1 where it is dropped."""
    xp, index = namespace(index), cast(index, dtypes.for_sum(index.dtype))
    if bags.mode == "wrap":
        index = index % max(bags.size, 1)
    elif bags.mode == "clip":
        index = xp.clip(index, 0, max(bags.size - 1, 0))
    rows = cast(index, INT64)
    return xp.where((rows >= 0) & (rows < bags.size), rows, -1) if bags.mode == "drop" else rows


def _numbered(rows: Array, size: int) -> tuple[Array, Array]:
    """The sorted distinct rows, and the place among them of each of `rows`. A -1 is left out, and has place -1."""
    xp, bits = namespace(rows), len(rows).bit_length()
    if size << bits <= LARGEST:  # sorting keys that carry their position is several times faster than argsort
        keys = xp.sort(rows << bits | xp.arange(len(rows)))
        order, ordered = keys & (2**bits - 1), keys >> bits
    else:
        order = xp.argsort(rows)
        ordered = rows[order]
    is_new, places = ordered >= 0, xp.empty_like(order)
    is_new[1:] &= ordered[1:] != ordered[:-1]
    places[order] = xp.cumsum(is_new) - 1
    return ordered[is_new], places
