"""The statistics of moments in exact arithmetic."""

import math
from fractions import Fraction

NAN = math.nan


def _correlation(moment, count, ddof):
    squares = moment(0, 0) * moment(1, 1)
    return math.copysign(math.sqrt(moment(0, 1) ** 2 / squares), moment(0, 1)) if squares else NAN


def _skewness(moment, count, ddof):
    if not moment(0, 0) or count <= 2 * ddof:
        return NAN
    biased = math.copysign(math.sqrt(moment(0, 0, 0) ** 2 / moment(0, 0) ** 3), moment(0, 0, 0))
    return biased * math.sqrt(count * (count - 1)) / (count - 2) if ddof else biased


def _kurtosis(moment, count, ddof):
    if not moment(0, 0) or count <= 3 * ddof:
        return NAN
    biased = moment(0, 0, 0, 0) / moment(0, 0) ** 2 - 3
    return ((count + 1) * biased + 6) * (count - 1) / ((count - 2) * (count - 3)) if ddof else biased


# Each is given a function from some of the arrays to the mean product of their deviations.
EXACT = {
    "var": lambda moment, count, ddof: moment(0, 0) * count / (count - ddof),
    "std": lambda moment, count, ddof: math.sqrt(moment(0, 0) * count / (count - ddof)),
    "skew": _skewness,
    "kurtosis": _kurtosis,
    "cov": lambda moment, count, ddof: moment(0, 1) * count / (count - ddof),
    "corr": _correlation,
}
PAIRS = ("cov", "corr")
FORMS = [form for name in EXACT for form in (name, f"nan{name}")]


def exactly(reducer, columns, ddof=0, min_count=0):
    """Of one list of Python numbers for each array."""
    rows = [row for row in zip(*columns, strict=True) if not (reducer.startswith("nan") and any(v != v for v in row))]
    if len(rows) <= ddof or len(rows) < min_count or not all(math.isfinite(value) for row in rows for value in row):
        return NAN
    means = [sum(map(Fraction, column)) / len(rows) for column in zip(*rows, strict=True)]

    def moment(*arrays):
        return sum(math.prod(Fraction(row[array]) - means[array] for array in arrays) for row in rows) / len(rows)

    return float(EXACT[reducer.removeprefix("nan")](moment, len(rows), ddof))


def arrays_for(reducer, make):
    return tuple(make() for _ in range(2 if reducer.endswith(PAIRS) else 1))


def as_argument(arrays):
    return tuple(arrays) if len(arrays) > 1 else arrays[0]
