"""`pack_index`."""

from typing import SupportsIndex

from adjoint_kernels.arguments import index_operand, integer
from adjoint_kernels.op import Call, op
from adjoint_kernels.ops.indexing.packed import Grouping, PackedIndex, check_size, made_of, mode_argument
from adjoint_kernels.primitives.geometry import Array, Spec


def pack_index(index: Array, size: SupportsIndex, *, mode: str = "raise") -> PackedIndex:
    """Check a flat index and group it by slot, so that no later call or gradient has to sort it.

    The result goes wherever `index` would, for an axis of the same `size`. Its own `mode` applies, not the call's.
    It is immutable and can be pickled.

    >>> segment_sum([10, 20, 30], pack_index([0, 2, 2], 3), 3)
    array([10,  0, 50])
    """
    drops = mode_argument(mode) == "drop"
    if isinstance(index, PackedIndex):
        check_size("index", index, integer("size", size))
        return index
    return made_of(group_index(index, size, mode), drops)


@op
def group_index(index: Array, size: SupportsIndex, mode: str) -> Call:
    given = index_operand("index", index)
    if given.ndim != 1:
        raise ValueError(f"index has shape {given.shape}, but must be flat to be packed")
    return Call(Grouping(Spec(given.shape, given.dtype), integer("size", size, least=0), mode_argument(mode)), (given,))
