"""`Quantile`, and the arguments that the reducers of windows and of segments share."""

import dataclasses
import numbers
from typing import Any, NamedTuple, get_args

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import (
    Operand,
    choice,
    dtype_argument,
    flag,
    integer,
    is_sequence,
    operand,
    reduced_dtype,
    reducer_argument,
    term_kinds,
)
from adjoint_kernels.dtypes import DType
from adjoint_kernels.ops.indexing.lookups import broadcast
from adjoint_kernels.primitives.statistics import Method, Statistic
from adjoint_kernels.reducers import REDUCERS, Family, Reduction


@dataclasses.dataclass(frozen=True)
class Quantile:
    """A reducer for windows and segments: `np.quantile` at `q`, or with `skip_nan` `np.nanquantile`.

    `method` is linear, lower, higher, nearest or midpoint. A sequence of q gives the result a new first axis.

    >>> reduce_window([1.0, 5.0, 2.0, 4.0], Quantile(0.75), 3)
    array([3.5, 4.5])
    >>> reduce_window([1.0, 5.0, 2.0, 4.0], Quantile([0, 0.75]), 3)
    array([[1. , 2. ],
           [3.5, 4.5]])
    """

    q: Any
    """Given a sequence, it holds a tuple."""
    method: Method = "linear"
    skip_nan: bool = False

    def __post_init__(self) -> None:
        q = tuple([_share(each) for each in self.q]) if is_sequence(self.q) else _share(self.q)
        if q == ():
            raise ValueError("q is empty, but must be a number between 0 and 1, or a sequence of them")
        object.__setattr__(self, "q", q)
        object.__setattr__(self, "method", choice("method", self.method, get_args(Method)))
        object.__setattr__(self, "skip_nan", flag("skip_nan", self.skip_nan))

    @property
    def _call_parts(self) -> tuple[float | tuple[float, ...], Method, bool]:
        return self.q, self.method, self.skip_nan

    def __reduce__(self) -> tuple[Any, ...]:
        return Quantile, self._call_parts


def _share(value: Any) -> float:
    q = real_number("q", value)
    if not 0 <= q <= 1:
        raise ValueError(f"q must be between 0 and 1, not {value}")
    return q


def real_number(name: str, value: Any) -> float:
    number = value.item() if getattr(value, "ndim", None) == 0 else value
    if not isinstance(number, numbers.Real):
        raise TypeError(f"{name} must be one real number, not {value!r}")
    if not abs(number) < 1e300:  # type: ignore[operator]  # `math.isfinite` would overflow for a vast integer
        raise ValueError(f"{name} must be finite, not {value}")
    return float(number)


def statistic_arguments(reducer: Any, family: Family, min_count: Any, ddof: Any) -> tuple[Reduction, Statistic]:
    statistic = Statistic(0 if min_count is None else integer("min_count", min_count, 0), real_number("ddof", ddof))
    if isinstance(reducer, Quantile):
        named = REDUCERS["nanquantile" if reducer.skip_nan else "quantile"]
        statistic = statistic._replace(q=reducer.q, method=reducer.method)
    else:
        named = reducer_argument(reducer, family, " or a Quantile")
    if statistic.ddof and not named.is_moment:
        raise ValueError(f"ddof is {ddof}, but reducer {named.name!r} takes none: only the likes of var and std do")
    if named.formula.lost > 1 and statistic.ddof not in (0, 1):
        raise ValueError(f"ddof is {ddof}, but for reducer {named.name!r} it must be 0, or 1 to correct the bias")
    return named, statistic


class Terms(NamedTuple):
    """What a reducer is given: one array, or a pair that broadcasts."""

    operands: tuple[Operand, ...]
    whole: Operand
    """For the checks that any array gets: the first, with the shape and the dtype that they all come to."""
    source: DType
    statistic: Statistic


def terms_argument(name: str, value: Any, reducer: Reduction, statistic: Statistic) -> Terms:
    if reducer.arrays == 1:
        terms = operand(name, value, term_kinds(reducer))
        return Terms((terms,), terms, terms.dtype, statistic)
    if not isinstance(value, tuple) or len(value) != reducer.arrays:
        given = f"has {len(value)}" if isinstance(value, tuple) else f"is a {type(value).__name__}"
        raise TypeError(f"reducer {reducer.name!r} needs {name} to be a tuple of two arrays, but it {given}")
    first, second = (operand(f"{name}[{place}]", each) for place, each in enumerate(value))
    shape = broadcast([first.shape, second.shape])
    if shape is None:
        raise ValueError(f"the arrays of {name} have shapes {first.shape} and {second.shape}, which do not broadcast")
    whole = first._replace(name=name, shape=shape, dtype=dtypes.promote(first.dtype, second.dtype))
    if first.dtype == second.dtype or not any(dtypes.outgrows_floats(each.dtype) for each in (first, second)):
        return Terms((first, second), whole, whole.dtype, statistic)
    # Promoting such integers would round them.
    source, other = (each.dtype if each.dtype.itemsize == 8 else dtypes.FLOAT64 for each in (first, second))
    return Terms((first, second), whole, source, statistic._replace(second=other))


def statistic_dtype(reducer: Reduction, statistic: Statistic, terms: Operand, wanted: Any, min_count: Any) -> DType:
    """The result's dtype, given the caller's `dtype=`."""
    is_whole, is_quantile = dtypes.kind(terms.dtype) in "bui", reducer.combine == "quantile"
    if wanted is None and is_quantile and statistic.reads_one_term:
        dtype = terms.dtype
    elif wanted is not None and is_whole and (reducer.divides or is_quantile):
        dtype = dtype_argument(
            wanted, "uif" + "b" * (is_quantile and terms.dtype == dtypes.BOOL) + "c" * reducer.takes_complex
        )
    else:
        dtype = reduced_dtype(reducer, terms.dtype, wanted, terms.name)
    check_holds_nan(dtype, min_count)
    return dtype


def check_holds_nan(dtype: DType, min_count: Any) -> None:
    if min_count is not None and not dtypes.is_float(dtype):
        raise TypeError(f"min_count gives NaN for too few terms, so it needs a floating result, not one of {dtype}")
