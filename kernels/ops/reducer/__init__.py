"""`Reducer`: a user's own window reduction."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Reducer(NamedTuple):
    """A reduction of your own, for `reduce_window`.

    `combine(a, b)` works elementwise on whole arrays, without changing them, and is associative. It need not
    commute: taps are combined in row-major order. `identity` is the result of a window with no taps. With a tuple
    for `x` and for `identity`, `combine` takes and returns tuples. `pullback(a, b, cotangent) -> (da, db)` makes
    it differentiable in both modes.

    >>> reduce_window([12, 18, 27, 5], Reducer(np.gcd, 0), 2)
    array([6, 9, 1])
    """

    combine: Callable[[Any, Any], Any]
    identity: Any
    pullback: Callable[[Any, Any, Any], tuple[Any, Any]] | None = None
