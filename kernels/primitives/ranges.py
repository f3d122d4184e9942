"""The primitives that find ranges and reduce them. The rules at the top of this package hold for them too."""

from typing import NamedTuple

from adjoint_kernels.dtypes import BOOL, INT64, DType, for_index, real
from adjoint_kernels.primitives.geometry import Returns, Shape, Spec, replaced, returned
from adjoint_kernels.primitives.statistics import Statistic
from adjoint_kernels.reducers import REDUCERS


class GroupOrder(NamedTuple):
    """The rows' order by group, given an integer label for each of at least one row. Labels are compared as int64.

    Results: the stable order that sorts the labels; for each place in that order, the place where its group begins;
    and whether the labels were sorted already.
    """

    length: int
    source: DType

    @property
    def dtype(self) -> DType:
        return for_index(self.length)

    @property
    def operands(self) -> tuple[Spec, ...]:
        return (Spec((self.length,), self.source),)

    @property
    def results(self) -> tuple[Spec, ...]:
        places = Spec((self.length,), self.dtype)
        return places, places, Spec((), BOOL)


class Trailing(NamedTuple):
    """For each place k of at least one, the first place j of its group at which `times[j] >= times[k] - reach`.

    Operands: the times, which are int64 or float64, unless each place is its own time; then, if
    `grouped`, where each place's group begins. There is at least one operand.
    Integers are subtracted exactly, and `reach` is then an integer below
    2**64. For floats the test may be `strict`, which only equal times pass without being greater.

    The second result is the first place whose time is NaN, is less than the one before it in its group, or with
    `has_nat` is the lowest int64. If there is none it is `length`, and only then is the first result defined.
    """

    length: int
    source: DType
    reach: float
    has_times: bool = True
    grouped: bool = False
    strict: bool = False
    has_nat: bool = False

    @property
    def dtype(self) -> DType:
        return for_index(self.length)

    @property
    def operands(self) -> tuple[Spec, ...]:
        times, firsts = Spec((self.length,), self.source), Spec((self.length,), self.dtype)
        return (times,) * self.has_times + (firsts,) * self.grouped

    @property
    def results(self) -> tuple[Spec, ...]:
        return Spec((self.length,), self.dtype), Spec((), INT64)


class Bounds(NamedTuple):
    """So many `ranges` of the places up to `length`: range i is from `starts[i]` up to `ends[i]`, or else `i + 1`.

    Neither array ever decreases, and `0 <= starts[i] <= ends[i] <= length`. Their dtype is int32 or int64.
    With an order there is a range for each place, and both place k and range k belong to row `order[k]`.
    They have been checked already, so a backend need only stay within its arrays if they are wrong.
    """

    length: int
    ranges: int
    dtype: DType
    has_ends: bool = True
    has_order: bool = False

    @property
    def arrays(self) -> tuple[Spec, ...]:
        """The starts, any ends, and any order."""
        return (Spec((self.ranges,), self.dtype),) * (1 + self.has_ends + self.has_order)


class RangeReduce(NamedTuple):
    """`result[..., i, ...] = reducer(x[..., j, ...] for each j of range i)`, for an `x` of `shape`, along `axis`.

    Operands: `x`, a second array for a reducer of pairs, and `bounds.arrays`. Reducers, dtypes and empty ranges are as
    for `WindowReduce`, and positions are rows of `x`. If `transposed`, `x` has a term for each range and the result
    one for each place: the reduction over the ranges that hold that place.

    A `weighted` logsumexp has weights for a second array, and gives `sum(weights * exp(x - max(x)))`, or 0 for no term.
    A term that is -inf must have a weight of 0.
    """

    shape: Shape
    axis: int
    bounds: Bounds
    reducer: str
    source: DType
    dtype: DType
    returns: Returns = "values"
    statistic: Statistic = Statistic()
    transposed: bool = False
    weighted: bool = False

    @property
    def arrays(self) -> int:
        """How many of the operands are terms."""
        return REDUCERS[self.reducer].arrays + self.weighted

    @property
    def result_shape(self) -> Shape:
        """But for any axis of q."""
        count = self.bounds.length if self.transposed else self.bounds.ranges
        return replaced(self.shape, self.axis, count)

    @property
    def operands(self) -> tuple[Spec, ...]:
        terms = self.statistic.terms(self.reducer, self.shape, self.source)
        return terms * (1 + self.weighted) + self.bounds.arrays

    @property
    def results(self) -> tuple[Spec, ...]:
        return returned((*self.statistic.q_axis, *self.result_shape), self.dtype, self.returns)

    def on_pairs(self) -> "RangeReduce":
        return self._replace(shape=(*self.shape, 2), source=real(self.source), dtype=real(self.dtype))
