"""Keeps what a backend derives from two of the arrays that packed indices hold, for as long as both live.

They are known by their memory, since a kernel gets a new view of a PyTorch tensor on each call.
"""

import weakref
from collections.abc import Callable

from adjoint_kernels.primitives.geometry import Array
from adjoint_kernels.pyx.runtime import address


class _Immutable:
    def __init__(self, array: Array) -> None:
        self.layout = array.shape, array.dtype, array.strides
        self.derived: weakref.WeakKeyDictionary[_Immutable, Array | None] = weakref.WeakKeyDictionary()


_immutable: dict[int, _Immutable] = {}


def mark_immutable(array: Array) -> None:
    """For a NumPy array that owns its memory, and that nothing will write to."""
    _immutable[address(array)] = _Immutable(array)
    weakref.finalize(array, _immutable.pop, address(array), None)


def _known(array: Array) -> _Immutable | None:
    known = _immutable.get(address(array))
    return known if known and known.layout == (array.shape, array.dtype, array.strides) else None


def derived_once(derive: Callable[[Array, Array], Array | None], first: Array, second: Array) -> Array | None:
    """`derive(first, second)`, which runs once for two NumPy arrays that are immutable. For any others it is None.

    The arrays that a packed index adds to a task's operands are immutable.

    >>> derived_once(np.add, np.ones(2), np.ones(2)) is None
    True
    """
    holder, key = _known(first), _known(second)
    if not (holder and key):
        return None
    try:
        return holder.derived[key]
    except KeyError:
        return holder.derived.setdefault(key, derive(first, second))
