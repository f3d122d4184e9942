"""The table of named reducers. Ops, gradient rules and planners know a reducer only by its record here.

Primitives carry the name alone, so `REDUCERS[primitive.reducer]` is how a backend learns the rest.
"""

import functools
import math
from typing import Literal, NamedTuple, TypeAlias

Family: TypeAlias = Literal["windows", "scatters", "segments", "bags", "axes"]
Combine: TypeAlias = Literal["sum", "prod", "logsumexp", "max", "min", "replace", "count", "variance", "quantile"]


class Reduction(NamedTuple):
    """A reducer lifts each term to a state, combines states in any grouping, and finishes the last into a result."""

    name: str
    families: tuple[Family, ...]
    """The ops that offer it."""
    combine: Combine
    empty: float
    """The result for no terms. For integers, an infinity stands for the dtype's lowest or highest value."""
    result: Literal["same", "widened", "floating", "positions", "counts", "bool"]
    """Its dtype, given that of the terms."""
    gradient: Literal["linear", "product", "softmax", "selection", "variance", "quantile"] | None
    state: tuple[str, ...] = ("value",)
    """The parts that a kernel keeps for each result."""
    divides: bool = False
    """Whether it finishes by dividing by the number of terms."""
    takes_root: bool = False
    """Whether it finishes with a square root."""
    nan_skipping_form_of: str = ""
    """If it passes over NaN, the reducer that it equals on terms that have none."""
    runs_as: str = ""
    """The name that a primitive carries for it, if that is another's."""
    takes_complex: bool = False
    takes_init: bool = True

    @property
    def skips_nan(self) -> bool:
        return bool(self.nan_skipping_form_of)

    @property
    def selects(self) -> bool:
        """Whether its result is one of its terms, which a kernel can give the position of."""
        return self.combine in ("max", "min", "replace")

    @property
    def adds(self) -> bool:
        return self.combine == "sum"

    @property
    def plain(self) -> "Reduction":
        """The reducer that does its work on terms with no NaN."""
        return REDUCERS[self.nan_skipping_form_of or self.name]


_ALL: tuple[Family, ...] = ("windows", "scatters", "segments", "bags", "axes")
_SUM = Reduction("sum", _ALL, "sum", 0, "widened", "linear", takes_complex=True)
_MEAN = _SUM._replace(name="mean", empty=math.nan, result="floating", divides=True, takes_init=False)
_MAX = Reduction("max", ("windows", "scatters", "segments", "bags"), "max", -math.inf, "same", "selection")
_MIN = _MAX._replace(name="min", combine="min", empty=math.inf)
_STATISTICS: tuple[Family, ...] = ("windows", "segments")
_VAR = Reduction("var", _STATISTICS, "variance", math.nan, "floating", "variance", takes_init=False)._replace(
    state=("count", "shift", "mean", "squares")
)
_STD = _VAR._replace(name="std", takes_root=True)
_QUANTILE = Reduction("quantile", (), "quantile", math.nan, "floating", "quantile", takes_init=False)
_MEDIAN = _QUANTILE._replace(name="median", families=_STATISTICS, runs_as="quantile")


def _skipping_nan(plain: Reduction) -> Reduction:
    return plain._replace(
        name=f"nan{plain.name}",
        families=plain.families and _STATISTICS,
        nan_skipping_form_of=plain.name,
        runs_as=plain.runs_as and f"nan{plain.runs_as}",
        takes_complex=False,
    )


_ARGMAX = Reduction("argmax", _STATISTICS, "max", -1, "positions", None, runs_as="max", takes_init=False)
_ARGMIN = _ARGMAX._replace(name="argmin", combine="min", runs_as="min")

REDUCERS = {
    reducer.name: reducer
    for reducer in (
        _SUM,
        Reduction("prod", ("windows", "scatters", "segments"), "prod", 1, "widened", "product"),
        _MEAN,
        _MAX,
        _MIN,
        Reduction("replace", ("scatters",), "replace", 0, "same", "selection"),
        Reduction("logsumexp", _STATISTICS, "logsumexp", -math.inf, "floating", "softmax", ("max", "sum")),
        Reduction("any", _STATISTICS, "max", False, "bool", None, runs_as="max"),
        Reduction("all", _STATISTICS, "min", True, "bool", None, runs_as="min"),
        Reduction("count", _STATISTICS, "count", 0, "counts", None, nan_skipping_form_of="count", takes_init=False),
        _skipping_nan(_SUM),
        _skipping_nan(_MEAN)._replace(state=("sum", "count")),
        _skipping_nan(_MAX)._replace(empty=math.nan),
        _skipping_nan(_MIN)._replace(empty=math.nan),
        *(
            form
            for plain in (_ARGMAX, _ARGMIN, _VAR, _STD, _MEDIAN, _QUANTILE)
            for form in (plain, _skipping_nan(plain))
        ),
    )
}


@functools.cache
def offered_by(family: Family) -> tuple[str, ...]:
    return tuple(name for name, reducer in REDUCERS.items() if family in reducer.families)
