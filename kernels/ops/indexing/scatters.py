"""Gathers and scatters."""

from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import Operand, check_cast, flag, operand, reducer_argument, term_kinds
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dispatch.gradients import Derivative
from adjoint_kernels.op import Call, op
from adjoint_kernels.ops.indexing.lookups import along, broadcast, rows
from adjoint_kernels.ops.indexing.rules import add_up
from adjoint_kernels.primitives import Gather, Scatter
from adjoint_kernels.primitives.composites import Wrapper
from adjoint_kernels.primitives.geometry import Along, Array, Lookup, Spec
from adjoint_kernels.reducers import REDUCERS

ON_BOOL = {"sum": "max", "prod": "min"}


@op
def gather(x: Array, index: Any, *, axis: SupportsIndex = 0, mode: str = "raise", out: Array | None = None) -> Call:
    """The slices of `x` that `index` names along `axis`, as in `np.take`.

    A tuple of index arrays broadcasts together and indexes consecutive axes from `axis`. `mode` says what becomes
    of an index outside `[0, size)`, negative ones too: "raise", "wrap", "clip", or "drop", which reads 0.

    >>> gather([10, 20, 30], [[2, 0], [1, 1]])
    array([[30, 10],
           [20, 20]])
    >>> gather([[1, 2], [3, 4]], ([0, 1, 2], [1, 0, 0]), mode="drop")
    array([2, 3, 0])
    """
    table = operand("x", x, "buifc")
    lookup, parts = rows(table, index, axis, mode)
    return Call(Gather(lookup, table.dtype), (table, *parts), out)


@op
def gather_along_axis(
    x: Array, index: Array, axis: SupportsIndex | None, *, mode: str = "raise", out: Array | None = None
) -> Call:
    """One element of `x` for each of `index`, which has the rank of `x`, as in `np.take_along_axis`.

    With `axis=None`, a flat `index` holds row-major positions in the whole of `x`.

    >>> gather_along_axis([[1, 2, 3], [4, 5, 6]], [[2], [0]], 1)
    array([[3],
           [4]])
    """
    table = operand("x", x, "buifc")
    lookup, parts = along(table, index, axis, mode)
    read = Gather(lookup, table.dtype)
    return Call(FlatGather(read) if axis is None and isinstance(lookup, Along) else read, (table, *parts), out)


@op
def scatter_add(
    target: Array, index: Any, updates: Array, *, axis: SupportsIndex = 0, mode: str = "raise", out: Array | None = None
) -> Call:
    """`target`, with each of `updates` added to the slice that `index` names. Duplicates add up.

    `index`, `axis` and `mode` are as in `gather`, and `updates` broadcasts to the shape of `gather(target, index)`.
    `out=target` updates in place, at a cost that does not depend on the target's size.

    >>> scatter_add(np.zeros(3), [2, 0, 2], [1.0, 10.0, 100.0])
    array([ 10.,   0., 101.])
    """
    table = _target(target, "sum")
    return _scatter(table, *rows(table, index, axis, mode), updates, "sum", True, out)


@op
def scatter_reduce(
    target: Array,
    index: Any,
    updates: Array,
    reducer: str,
    *,
    axis: SupportsIndex = 0,
    include_self: bool = True,
    mode: str = "raise",
    out: Array | None = None,
) -> Call:
    """`scatter_add` with any of the reducers sum, prod, mean, max, min and replace (the last update wins).

    The target's own value is the first term, unless `include_self` is false. Slots that no index names keep theirs.

    >>> scatter_reduce([5, 5, 5], [0, 0, 1], [3, 7, 1], "max")
    array([7, 5, 5])
    >>> scatter_reduce([5, 5, 5], [0, 0, 1], [3, 7, 1], "max", include_self=False)
    array([7, 1, 5])
    """
    reducer = reducer_argument(reducer, "scatters").name
    table = _target(target, reducer)
    return _scatter(table, *rows(table, index, axis, mode), updates, reducer, include_self, out)


@op
def scatter_along_axis(
    target: Array,
    index: Array,
    updates: Array,
    axis: SupportsIndex | None,
    reducer: str = "sum",
    *,
    include_self: bool = True,
    mode: str = "raise",
    out: Array | None = None,
) -> Call:
    """`scatter_reduce` into the elements that `gather_along_axis(target, index, axis)` reads.

    >>> scatter_along_axis(np.zeros((2, 3), int), [[2, 2], [0, 1]], 1, axis=1)
    array([[0, 0, 2],
           [1, 1, 0]])
    """
    reducer = reducer_argument(reducer, "scatters").name
    table = _target(target, reducer)
    return _scatter(table, *along(table, index, axis, mode), updates, reducer, include_self, out)


class FlatGather(Wrapper[Gather]):
    """A gather along all axes at once, whose result has lost the leading axes of length 1."""

    algorithm = "along all axes"

    @property
    def operands(self) -> tuple[Spec, ...]:
        table, index = self.inner.operands
        return table, Spec(index.shape[-1:], index.dtype)

    @property
    def results(self) -> tuple[Spec, ...]:
        return (Spec(self.inner.lookup.shape[-1:], self.inner.dtype),)

    def run(self, *operands: Array) -> Array:
        return apply(self.inner, *operands).reshape(-1)


class FlatGatherDerivative(Derivative[FlatGather], of=FlatGather):
    @classmethod
    def ignores(cls, operation: FlatGather, places: Sequence[int]) -> Iterable[int]:
        return (0,)

    def gradient(self, place: int, cotangent: Array) -> Array:
        return add_up(self.operation.inner.lookup, cotangent, self.given[1])

    def tangent(self, tangents: Sequence[Array]) -> Array:
        return apply(self.operation, tangents[0], self.given[1])


def _target(target: Array, reducer: str) -> Operand:
    table = operand("target", target, "buifc")
    kind, needs_floats = dtypes.kind(table.dtype), REDUCERS[reducer].result == "floating"
    if kind not in term_kinds(REDUCERS[reducer]) or (needs_floats and kind not in "fc"):
        wanted = "floating" if needs_floats else "real"
        raise TypeError(f"target has dtype {table.dtype}, but the reducer {reducer!r} needs a {wanted} target")
    return table


def _scatter(
    target: Operand,
    lookup: Lookup,
    parts: tuple[Operand, ...],
    updates: Array,
    reducer: str,
    include_self: Any,
    out: Array | None,
) -> Call:
    dtype = target.dtype
    terms = operand("updates", updates, "buifc", weak=dtype)
    if not (terms.literal and 0 in terms.shape):  # an empty list has no dtype of its own
        check_cast("updates", terms.dtype, dtype)
    if broadcast([terms.shape, lookup.shape]) != lookup.shape:
        raise ValueError(
            f"updates has shape {terms.shape}, but must broadcast to {lookup.shape}, the shape of what index names"
        )
    if dtype == dtypes.BOOL:
        reducer = ON_BOOL.get(reducer, reducer)
    scatter = Scatter(lookup, reducer, dtype, dtype, None, flag("include_self", include_self))
    return Call(scatter, (target, *parts, terms), out)
