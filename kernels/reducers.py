"""The table of named reducers. Ops, gradient rules and planners know a reducer only by its record here.

Primitives carry the name alone, so `REDUCERS[primitive.reducer]` is how a backend learns the rest.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

Family: TypeAlias = Literal["windows", "series", "scatters", "segments", "bags", "axes", "scans"]
Combine: TypeAlias = Literal[
    "sum", "prod", "logsumexp", "max", "min", "replace", "first", "last", "count", "moments", "quantile", "rank"
]
Moment: TypeAlias = tuple[int, ...]  # the mean product of these arrays' deviations: (0, 0) is the first's variance
Powers: TypeAlias = tuple[tuple[Moment, float], ...]  # the product of each of these moments to its power


def _uncorrected(counts: Any, ddof: float) -> tuple[Any, Any]:
    return 1, 0


class Formula(NamedTuple):
    """A statistic of moments, from which its derivatives and its merges follow."""

    powers: Powers = ()
    correction: Callable[[Any, float], tuple[Any, Any]] = _uncorrected
    """Given the counts and `ddof`, what multiplies that product and what is then added."""
    lost: int = 1
    """It needs more than so many terms for each of `ddof`. Above 1, `ddof` can only be 0 or 1."""
    bound: float = math.inf
    """Of its magnitude, which rounding might pass."""

    def has_enough(self, counts: Any, ddof: float) -> Any:
        return counts > max(self.lost * ddof, 0)

    def value(self, counts: Any, moments: Callable[[Moment], Any], ddof: float) -> Any:
        factor, offset = self.correction(counts, ddof)
        values = factor * math.prod(moments(moment) ** power for moment, power in self.powers) + offset
        return np.where(self.has_enough(counts, ddof), np.clip(values, -self.bound, self.bound), np.nan)


class Reduction(NamedTuple):
    """A reducer lifts each term to a state, combines states in any grouping, and finishes the last into a result."""

    name: str
    families: tuple[Family, ...]
    """The ops that offer it."""
    combine: Combine
    empty: float
    """The result for no terms. For integers, an infinity stands for the dtype's lowest or highest value."""
    result: Literal["same", "widened", "floating", "ranks", "positions", "counts", "bool"]
    """Its dtype, given that of the terms."""
    gradient: Literal["linear", "product", "softmax", "selection", "moments", "quantile"] | None
    state: tuple[str, ...] = ("value",)
    """The parts that a kernel keeps for each result. There are none if it needs all the terms at once."""
    cost: int = 1
    """About how many vector instructions it takes to combine two states."""
    formula: Formula = Formula()
    """For a statistic of moments."""
    order: int = 0
    """The highest power of the deviations that its formula sums."""
    arrays: int = 1
    """How many it reduces. A term is a value of each."""
    divides: bool = False
    """Whether it finishes by dividing by the number of terms."""
    nan_skipping_form_of: str = ""
    """If it passes over NaN, the reducer that it equals on terms that have none."""
    runs_as: str = ""
    """The name that a primitive carries for it, if that is another's."""
    takes_complex: bool = False
    takes_init: bool = True
    is_signed: bool = False
    """For a rank, whether it runs from -1 for the lowest term to 1 for the highest. That of a lone term is 0."""
    is_tuned: bool = False
    """Whether it is common enough for kernels to have loops of their own for it, such as those that read half types."""

    @property
    def skips_nan(self) -> bool:
        return bool(self.nan_skipping_form_of)

    @property
    def selects(self) -> bool:
        """Whether its result is one of its terms, which a kernel can give the position of."""
        return self.compares or not self.commutes

    @property
    def compares(self) -> bool:
        """Whether it selects the largest or the smallest term."""
        return self.combine in ("max", "min")

    @property
    def prefers_largest(self) -> bool:
        return self.combine == "max"

    @property
    def prefers_last(self) -> bool:
        return self.combine in ("replace", "last")

    @property
    def commutes(self) -> bool:
        """Whether its value is the same for terms in any order, but for rounding."""
        return self.combine not in ("replace", "first", "last")

    @property
    def replaces(self) -> bool:
        """Whether it only moves the last term's bits. Its states can be merged only if they hold positions."""
        return self.combine == "replace"

    @property
    def picks_an_end(self) -> bool:
        """Whether it selects the first or the last term. Terms taken out of order then need their positions."""
        return self.combine in ("first", "last")

    @property
    def adds(self) -> bool:
        return self.combine == "sum"

    @property
    def accumulates(self) -> bool:
        """Whether its state holds a plain sum, which float32 keeps accurate for a modest number of terms."""
        return self.combine in ("sum", "logsumexp")

    @property
    def counts(self) -> bool:
        """Whether its result is the number of terms that are not NaN."""
        return self.combine == "count"

    @property
    def ranks(self) -> bool:
        """Whether its result is the rank of the last term."""
        return self.combine == "rank"

    @property
    def keeps_count(self) -> bool:
        return "count" in self.state

    @property
    def has_state(self) -> bool:
        return bool(self.state)

    @property
    def is_moment(self) -> bool:
        """Whether it takes a `ddof` and counts its own terms. It works in float64, on differences between terms."""
        return bool(self.formula.powers)

    @property
    def is_costly(self) -> bool:
        """Whether combining two states takes much longer than loading them."""
        return self.cost > 4 * len(self.state)

    @property
    def plain(self) -> "Reduction":
        """The reducer that does its work on terms with no NaN."""
        return REDUCERS[self.nan_skipping_form_of or self.name]


_ALL: tuple[Family, ...] = ("windows", "scatters", "segments", "bags", "axes")
_SUM = Reduction("sum", _ALL, "sum", 0, "widened", "linear", takes_complex=True, is_tuned=True)
_MEAN = _SUM._replace(name="mean", empty=math.nan, result="floating", divides=True, takes_init=False)
_MAX = Reduction("max", _ALL, "max", -math.inf, "same", "selection", is_tuned=True)
_MIN = _MAX._replace(name="min", combine="min", empty=math.inf, is_tuned=False)
_STATISTICS: tuple[Family, ...] = ("windows", "segments", "axes")
_QUANTILE = Reduction("quantile", (), "quantile", math.nan, "floating", "quantile", state=(), takes_init=False)
_MEDIAN = _QUANTILE._replace(name="median", families=_STATISTICS, runs_as="quantile")
_FIRST = Reduction(
    "first", _STATISTICS, "first", math.nan, "same", "selection", ("value", "position"), takes_init=False
)
_LAST = _FIRST._replace(name="last", combine="last")


_PART_COST = 5  # instructions, to merge each part of a variance's state


def _moment(name: str, formula: Formula) -> Reduction:
    moments = [moment for moment, _ in formula.powers]
    order, arrays = max(map(len, moments)), 1 + max(map(max, moments))
    state = ("count", *("shift", "mean") * arrays, *("sum of products",) * max(len(moments), order - 1))
    record = Reduction(name, _STATISTICS, "moments", math.nan, "floating", "moments", state, takes_init=False)
    return record._replace(cost=_PART_COST * len(state) * (order - 1), formula=formula, order=order, arrays=arrays)


def _bessel(counts: Any, ddof: float) -> tuple[Any, Any]:
    return counts / (counts - ddof), 0


def _root_of_bessel(counts: Any, ddof: float) -> tuple[Any, Any]:
    return (counts / (counts - ddof)) ** 0.5, 0


def _unbiased_skew(counts: Any, ddof: float) -> tuple[Any, Any]:
    return (counts * (counts - ddof)) ** 0.5 / (counts - 2 * ddof), 0


def _unbiased_excess(counts: Any, ddof: float) -> tuple[Any, Any]:
    scale = (counts - ddof) / ((counts - 2 * ddof) * (counts - 3 * ddof))
    return scale * (counts + ddof), -3 * scale * (counts - ddof)


_XX, _XY, _YY = (0, 0), (0, 1), (1, 1)
_MOMENTS = (
    _moment("var", Formula(((_XX, 1),), _bessel)),
    _moment("std", Formula(((_XX, 0.5),), _root_of_bessel)),
    _moment("skew", Formula((((0, 0, 0), 1), (_XX, -1.5)), _unbiased_skew, lost=2)),
    _moment("kurtosis", Formula((((0, 0, 0, 0), 1), (_XX, -2)), _unbiased_excess, lost=3)),
    _moment("cov", Formula(((_XY, 1),), _bessel)),
    _moment("corr", Formula(((_XY, 1), (_XX, -0.5), (_YY, -0.5)), bound=1)),
)


def _skipping_nan(plain: Reduction) -> Reduction:
    return plain._replace(
        name=f"nan{plain.name}",
        families=plain.families and _STATISTICS,
        nan_skipping_form_of=plain.name,
        runs_as=plain.runs_as and f"nan{plain.runs_as}",
        takes_complex=False,
        is_tuned=False,
    )


_ARGMAX = Reduction("argmax", _STATISTICS, "max", -1, "positions", None, runs_as="max", takes_init=False)
_ARGMIN = _ARGMAX._replace(name="argmin", combine="min", runs_as="min")
_RANK = Reduction(
    "rank", ("series",), "rank", math.nan, "ranks", None, (), nan_skipping_form_of="rank", takes_init=False
)

REDUCERS = {
    reducer.name: reducer
    for reducer in (
        _SUM,
        Reduction("prod", (*_STATISTICS, "scatters"), "prod", 1, "widened", "product"),
        _MEAN,
        _MAX,
        _MIN,
        Reduction("replace", ("scatters",), "replace", 0, "same", "selection"),
        Reduction("logsumexp", _STATISTICS, "logsumexp", -math.inf, "floating", "softmax", ("max", "sum"), 20),
        Reduction("any", _STATISTICS, "max", False, "bool", None, runs_as="max"),
        Reduction("all", _STATISTICS, "min", True, "bool", None, runs_as="min"),
        Reduction("count", _STATISTICS, "count", 0, "counts", None, nan_skipping_form_of="count", takes_init=False),
        _RANK,
        _RANK._replace(name="signedrank", families=(), is_signed=True),
        _skipping_nan(_SUM),
        _skipping_nan(_MEAN)._replace(state=("sum", "count")),
        _skipping_nan(_MAX)._replace(empty=math.nan),
        _skipping_nan(_MIN)._replace(empty=math.nan),
        *(form for end in (_FIRST, _LAST) for form in (end, _skipping_nan(end)._replace(state=("value",)))),
        *(
            form
            for plain in (_ARGMAX, _ARGMIN, *_MOMENTS, _MEDIAN, _QUANTILE)
            for form in (plain, _skipping_nan(plain))
        ),
    )
}


@functools.cache
def offered_by(family: Family) -> tuple[str, ...]:
    """A series is a range, or a window along one axis, so it is offered all that windows are."""
    if family == "scans":
        return tuple(name for name, each in REDUCERS.items() if each.has_state and not each.replaces)
    families = {family, "windows"} if family == "series" else {family}
    return tuple(name for name, reducer in REDUCERS.items() if families.intersection(reducer.families))
