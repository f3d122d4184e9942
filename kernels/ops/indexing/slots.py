"""Scatters and gathers along one axis, by any of torch_scatter's ways to name slots. Its drop-in is written in these.

`form` is the mode of an index that is flat or packed, or that has the array's rank and broadcasts against it. With the
form "ranges", the index holds the bounds of each slot's positions.
"""

from typing import Any

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import Operand, check_cast, dtype_argument, index_operand, integer, operand, term_kinds
from adjoint_kernels.op import Call, op
from adjoint_kernels.ops.indexing.lookups import broadcast, single_index
from adjoint_kernels.ops.indexing.scatters import ON_BOOL
from adjoint_kernels.primitives import Gather, Scatter
from adjoint_kernels.primitives.geometry import Along, Array, Lookup, Returns, Rows, Shape, replaced
from adjoint_kernels.reducers import REDUCERS


@op
def reduce_slots(
    src: Array,
    index: Any,
    dim: int,
    size: int,
    form: str,
    reducer: str,
    fill: float = 0,
    target: Array | None = None,
    returns: Returns = "values",
    dtype: Any = None,
    *,
    out: Any = None,
) -> Call:
    """Each of `size` slots starts from `target`, or else gets `fill` if it is empty. A scalar stands for every term."""
    terms = operand("src", src, term_kinds(REDUCERS[reducer]))
    shape = terms.shape or tuple(index.shape)
    lookup, indices = _lookup(index, form, dim, replaced(shape, dim, integer("dim_size", size, least=0)), shape)
    targets = () if target is None else (operand("out", target, "buifc"),)
    result = targets[0].dtype if targets else terms.dtype if dtype is None else dtype_argument(dtype)
    check_cast("src", terms.dtype, result)
    reducer = ON_BOOL.get(reducer, reducer) if result == dtypes.BOOL else reducer
    if not targets:
        return Call(Scatter(lookup, reducer, terms.dtype, result, fill, returns=returns), (*indices, terms), out)
    _check_shape(targets[0], lookup.table)
    return Call(Scatter(lookup, reducer, result, result, None, True, returns), (*targets, *indices, terms), out)


@op
def read_slots(src: Array, index: Any, dim: int, length: int, form: str, *, out: Array | None = None) -> Call:
    """The value of its slot, for each of `length` positions."""
    table = operand("src", src, "buifc")
    shape = replaced(table.shape, dim, integer("length", length, least=0))
    lookup, indices = _lookup(index, form, dim, table.shape, shape)
    return Call(Gather(lookup, table.dtype), (table, *indices), out)


def _lookup(index: Any, form: str, dim: int, table: Shape, shape: Shape) -> tuple[Lookup, tuple[Operand, ...]]:
    """The lookup that takes an array of `shape` from the table, and its operands."""
    if form == "ranges":
        _check_shape(bounds := index_operand("indptr", index), (table[dim] + 1,))
        return Rows(table, (dim,), (shape[dim],), (dtypes.INT64,), "drop", ranged=True), (bounds,)
    given = single_index("index", index, form)
    (values,) = given.parts
    if values.ndim == 1:
        _check_shape(values, (shape[dim],))
        return given.rows(table, (dim,)), given.operands
    if values.ndim != len(shape) or broadcast([values.shape, shape]) != shape:
        raise ValueError(f"index has shape {values.shape}, but must have the rank of {shape}, and broadcast to it")
    return Along(table, (dim,), shape, values.dtype, given.mode), given.parts


def _check_shape(given: Operand, shape: Shape) -> None:
    if given.shape != shape:
        raise ValueError(f"{given.name} has shape {given.shape}, but must have shape {shape}")
