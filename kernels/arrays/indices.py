"""What becomes of index values, which only a running kernel sees: every backend has these errors and modes."""

import operator
from collections.abc import Sequence

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.kinds import cast, namespace
from adjoint_kernels.primitives import Indirect, OnBags, OnEdges, Scatter
from adjoint_kernels.primitives.geometry import Array, Lookup, Mode, Shape


def check_indices(primitive: Indirect, operands: Sequence[Array]) -> None:
    """Raise for the first bad index or offset among the primitive's operands, if there is one.

    >>> two_of_three = Rows((3,), (0,), (2,), (dtypes.INT64,), "raise")
    >>> check_indices(Gather(two_of_three, dtypes.FLOAT64), [np.ones(3), np.array([0, 3])])
    Traceback (most recent call last):
    IndexError: index[1] is 3, outside the valid range [0, 3)
    """
    if isinstance(primitive, OnBags):
        if primitive.bags.offsets_dtype is not None:
            _check_offsets(operands[len(primitive.bags.indices)], operands[1].size)
        check_range("index", operands[1], primitive.bags.size, primitive.bags.mode)
        return
    if isinstance(primitive, OnEdges):
        source, target, _ = primitive.edges
        check_range("source", operands[1], source.table[0], source.mode)
        check_range("target", operands[1 + len(source.indices)], target.table[0], target.mode)
        return
    lookup, first = primitive.lookup, index_place(primitive)
    if is_ranged(primitive):
        check_bounds(operands[first])
    for part, limit in enumerate(lookup.limits):
        check_range(index_name(lookup, part), operands[first + part], limit, lookup.mode)


def index_place(primitive: Indirect) -> int:
    """Among the operands of a primitive that has a lookup."""
    return 0 if isinstance(primitive, Scatter) and primitive.fill is not None else 1


def is_ranged(operation: object) -> bool:
    return getattr(getattr(operation, "lookup", None), "ranged", False)


def check_bounds(bounds: Array) -> None:
    """Those of a ranged lookup."""
    if bounds[0] < 0 or namespace(bounds).count_nonzero(bounds[1:] < bounds[:-1]):
        place = 0 if bounds[0] < 0 else int((bounds[1:] < bounds[:-1]).argmax()) + 1
        raise IndexError(f"indptr must not be negative, nor decrease, but indptr[{place}] is {int(bounds[place])}")


def index_name(lookup: Lookup, part: int) -> str:
    return "indices" if lookup.mode == "skip" else "index" if len(lookup.limits) == 1 else f"index[{part}]"


def resolve_index(index: Array, limit: int, mode: Mode) -> Array:
    """A checked index as int64 within `[0, limit)`, or -1 where it is dropped. It may be `index` itself.

    >>> resolve_index(np.array([-1, 1, 5]), 3, "drop")
    array([-1,  1, -1])
    """
    xp, index = namespace(index), cast(index, dtypes.for_sum(index.dtype))
    if mode == "wrap":
        index = index % max(limit, 1)
    elif mode == "clip":
        index = xp.clip(index, 0, max(limit - 1, 0))
    index = cast(index, dtypes.INT64)
    return xp.where((index >= 0) & (index < limit), index, -1) if mode == "drop" else index


def check_range(name: str, index: Array, limit: int, mode: Mode, origin: Shape = ()) -> None:
    """`origin` is where `index` starts, if it is a block of the caller's array."""
    if mode == "drop" or (mode in ("wrap", "clip") and limit > 0):
        return
    bad = (index < (-1 if mode == "skip" else 0)) | (index >= limit)
    if not bad.any():
        return
    position = tuple(map(int, np.unravel_index(int(bad.argmax()), index.shape)))
    value = int(index[position])
    position = tuple(map(operator.add, position, origin)) or position
    place = f"{name}[{', '.join(map(str, position))}]" if position else name
    message = f"{place} is {value}, outside the valid range [0, {limit})"
    if mode == "skip":
        message += "; -1, which marks an empty window, is also allowed"
    elif value < 0 < limit:
        message += '; pass mode="wrap" to count from the end, or mode="drop" to skip it'
    raise IndexError(message)


def _check_offsets(offsets: Array, length: int) -> None:
    if offsets.size == 0:
        return
    bad = offsets > length
    bad[0] = offsets[0] != 0
    bad[1:] |= offsets[1:] < offsets[:-1]
    if bad.any():
        position = int(bad.argmax())
        raise ValueError(
            f"offsets[{position}] is {int(offsets[position])}; offsets must start at 0, never decrease, "
            f"and be at most len(index), which is {length}"
        )
