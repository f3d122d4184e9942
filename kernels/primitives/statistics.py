"""The options of the statistical reducers, and the arithmetic that defines a quantile."""

from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from adjoint_kernels.dtypes import DType
from adjoint_kernels.primitives.geometry import Array, Shape, Spec
from adjoint_kernels.reducers import REDUCERS

Method: TypeAlias = Literal["linear", "lower", "higher", "nearest", "midpoint"]


class Statistic(NamedTuple):
    """A result of fewer than `min_count` terms is missing, and has position -1. A NaN that is passed over is no term.

    A statistic of moments is what the `formula` of its reducer gives with `ddof`, and NaN if a term is not finite.
    The differences between integers are taken before they are rounded.
    A quantile is `np.quantile(terms, q, method=method)`, but a term of weight 0 is not read. If the method reads one
    term, the quantile can give its position: equal terms rank in the order in which they are taken, and a quantile
    that is NaN has none. Made into an integer, a mean or a quantile rounds to nearest even and saturates.
    A mean may be taken in float64 first, but a quantile of integers is exact.
    A tuple `q` gives the result a new first axis, which is outermost in memory. There are then no positions.
    """

    min_count: int = 0
    ddof: float = 0
    q: float | tuple[float, ...] = 0.5
    method: Method = "linear"
    second: DType | None = None
    """For a reducer of two arrays, the dtype of the second if it is not the primitive's `source`."""

    def terms(self, reducer: str, shape: Shape, source: DType) -> tuple[Spec, ...]:
        """The operands that hold the terms."""
        both = Spec(shape, source), Spec(shape, source if self.second is None else self.second)
        return both[: REDUCERS[reducer].arrays]

    @property
    def reads_one_term(self) -> bool:
        return self.method not in ("linear", "midpoint")

    @property
    def q_axis(self) -> Shape:
        """What goes before the shape of the results: nothing for a single q."""
        return (len(self.q),) if isinstance(self.q, tuple) else ()

    @property
    def qs(self) -> tuple[float, ...]:
        return self.q if isinstance(self.q, tuple) else (self.q,)

    def ranks(self, counts: Array) -> tuple[Array, Array]:
        """For so many terms: the rank of the lower one that a single q reads, and the weight of the next.

        >>> Statistic(q=0.75).ranks(np.array([1, 4]))
        (array([0, 2]), array([0.  , 0.25]))
        """
        exact = np.maximum(counts - 1, 0) * np.float64(self.qs[0])
        rounded = {"higher": np.ceil, "nearest": np.rint}.get(self.method, np.floor)(exact)
        weight = {"linear": exact - rounded, "midpoint": (exact > rounded) / 2}.get(self.method, 0 * exact)
        return rounded.astype(np.int64), weight
