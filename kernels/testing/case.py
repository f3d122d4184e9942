"""One conformance case, and what its results must be."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from adjoint_kernels.arrays.indices import check_indices
from adjoint_kernels.backends.reference import ReferenceBackend
from adjoint_kernels.dispatch.launches import task_for
from adjoint_kernels.dtypes import FLOAT32, FLOAT64, DType, is_float
from adjoint_kernels.lazy import cached_property
from adjoint_kernels.ops.moments.samples import places_of_terms
from adjoint_kernels.primitives import (
    AxisReduce,
    AxisSlopes,
    BagDots,
    Correlate,
    Gather,
    Indirect,
    Lifted,
    Matmul,
    Primitive,
    RangeReduce,
    Scatter,
    WindowDots,
    WindowReduce,
)
from adjoint_kernels.primitives.geometry import Array, Layout
from adjoint_kernels.primitives.graphs import EdgeDots, SegmentSoftmax
from adjoint_kernels.primitives.resampling import Deposit, Distances, Resampling, Resize, SampleSlopes
from adjoint_kernels.primitives.scans import Recurrence
from adjoint_kernels.reducers import REDUCERS
from adjoint_kernels.testing.memory import Placement


class Wanted(NamedTuple):
    """Each element must equal `rounded`, or be within `allowed` of `exact`."""

    rounded: Array
    exact: Array = None
    allowed: Array = None

    def misses(self, got: Array) -> Array:
        with np.errstate(all="ignore"):
            wrong = (got != self.rounded) & ((got == got) | (self.rounded == self.rounded))
            if self.exact is None or not wrong.any():
                return wrong
            return wrong & ~(abs(got.astype(FLOAT64) - self.exact) <= self.allowed)


@dataclasses.dataclass(frozen=True, eq=False)
class Case:
    """A primitive with operands on the host. The words of `name` say what it covers."""

    name: str
    primitive: Primitive
    operands: tuple[Array, ...]
    placements: tuple[Placement, ...]
    protected: bool = False
    in_place: bool = False
    known: tuple[Any, ...] | None = None
    """The right results, where they are known without the reference backend."""

    @cached_property
    def error(self) -> Exception | None:
        """What must be raised, if an index is bad."""
        try:
            if isinstance(self.primitive, Indirect):
                check_indices(self.primitive, self.operands)
        except (IndexError, ValueError) as error:
            return error.with_traceback(None)
        return None

    @cached_property
    @np.errstate(all="ignore")
    def wanted(self) -> list[Wanted]:
        primitive, dtype = self.primitive, self.primitive.dtype
        if self.error is not None:
            return []
        if isinstance(primitive, Resampling):
            return [_resampled(primitive, self.operands)]
        if (
            not is_float(dtype)
            or REDUCERS[_reducer(primitive)].selects
            or REDUCERS[_reducer(primitive)].ranks
            or getattr(primitive, "returns", "values") != "values"
        ):
            results = self.known or _reference(primitive, self.operands)
            return [Wanted(np.asarray(x, spec.dtype)) for x, spec in zip(results, primitive.results, strict=True)]
        wide = _in_float64(primitive)
        operands = tuple(x.astype(spec.dtype) for x, spec in zip(self.operands, wide.operands, strict=True))
        exact = np.asarray((self.known or _reference(wide, operands))[0], FLOAT64)
        return [_near(exact, abs(exact) if self.known else _scale(wide, operands, exact), dtype)]


def _near(exact: Array, scale: Array, dtype: DType) -> Wanted:
    rounded = exact.astype(dtype)
    rounding = np.spacing(abs(rounded)).astype(FLOAT64) / (2 if dtype.itemsize == 2 else 1)
    # A product that underflows is rounded as coarsely as the smallest normal number is.
    scale = np.where(scale > 0, np.maximum(scale, np.finfo(FLOAT64 if dtype == FLOAT64 else FLOAT32).tiny), 0)
    allowed = rounding + (1e-11 if dtype == FLOAT64 else 1e-4) * scale
    return Wanted(rounded, exact, np.where(np.isfinite(allowed), allowed, 0))


def _resampled(primitive: Resampling, operands: tuple[Array, ...]) -> Wanted:
    """Where weights have both signs, error is measured against the largest values instead of an element's terms."""
    (rounded,), dtype, wide = _reference(primitive, operands), primitive.dtype, primitive._replace(dtype=FLOAT64)
    if isinstance(primitive, Distances):
        return _near(exact := _reference(wide, operands)[0], exact / 100, dtype)
    spline = primitive.spline if isinstance(primitive, Resize) else primitive.sampling.spline
    adds = isinstance(primitive, Deposit) or getattr(primitive, "transposed", False)
    if spline.order == 0 and not spline.prefilter and not (adds and is_float(dtype)):
        return Wanted(rounded)
    (exact,), terms = _reference(wide, operands), abs(operands[0].astype(FLOAT64))
    has_slopes = isinstance(primitive, SampleSlopes) or (
        not isinstance(primitive, Resize) and primitive.sampling.slopes
    )
    if spline.prefilter or has_slopes:
        scale = np.nanmax(abs(exact), initial=0) + terms.max(initial=abs(spline.border.value))
    else:
        scale = _reference(wide, (terms, *operands[1:]))[0]
    if is_float(dtype):
        return _near(exact, scale, dtype)
    return Wanted(rounded, exact, 0.5 + (1e-5 if dtype.itemsize == 1 else 1e-11) * scale)


def _reducer(primitive: Primitive) -> str:
    return "replace" if isinstance(primitive, Gather) else getattr(primitive, "reducer", "sum")


def _in_float64(primitive: Any) -> Any:
    if isinstance(primitive, Matmul | BagDots | EdgeDots):
        return primitive._replace(sources=(FLOAT64, FLOAT64), dtype=FLOAT64)
    if isinstance(primitive, Recurrence):
        return primitive._replace(sources=(FLOAT64,) * len(primitive.sources), dtype=FLOAT64)
    if isinstance(primitive, WindowDots | AxisSlopes | Lifted):
        return primitive._replace(of=_in_float64(primitive.of))
    if isinstance(primitive, Correlate):
        primitive = primitive._replace(weights=tuple(each._replace(dtype=FLOAT64) for each in primitive.weights))
    if REDUCERS[_reducer(primitive)].is_moment and not is_float(primitive.source):  # float64 would round large ones
        return primitive._replace(dtype=FLOAT64)
    return primitive._replace(source=FLOAT64, dtype=FLOAT64)


def _scale(primitive: Primitive, operands: tuple[Array, ...], exact: Array) -> Any:
    """What an element's error is measured against: for a sum, the sum of its own terms' magnitudes."""
    if _reducer(primitive) in ("prod", "logsumexp"):
        return abs(exact) + (_reducer(primitive) == "logsumexp")
    if isinstance(primitive, AxisSlopes):
        return abs(exact).max(primitive.of.axes, keepdims=True, initial=0)
    if isinstance(primitive, SegmentSoftmax):
        return abs(exact) + (abs(operands[-1]).max(initial=0) if primitive.backward else 1 if primitive.log else 1e-30)
    if REDUCERS[_reducer(primitive)].is_moment:
        return _scale_of_moments(primitive, operands, exact) / 10
    if (
        isinstance(primitive, Scatter | WindowReduce | RangeReduce | AxisReduce)
        and REDUCERS[primitive.reducer].combine == "quantile"
    ):
        ends = (primitive._replace(statistic=primitive.statistic._replace(method=end)) for end in ("lower", "higher"))
        return sum(abs(_reference(end, operands)[0]) for end in ends)
    if isinstance(primitive, Matmul):
        primitive = primitive._replace(clamp=(-np.inf, np.inf))
    elif isinstance(primitive, Recurrence) and primitive.constant:
        primitive = primitive._replace(constant=abs(primitive.constant))
    elif isinstance(primitive, WindowReduce) and primitive.init is not None:
        primitive = primitive._replace(init=abs(primitive.init))
    return _reference(primitive, tuple(abs(x) if x.dtype == FLOAT64 else x for x in operands))[0]


def _scale_of_moments(primitive: Any, operands: tuple[Array, ...], exact: Array) -> Any:
    """A covariance is measured against the product of the deviations, and a ratio of moments against 1."""
    reducer = REDUCERS[primitive.reducer]
    if reducer.arrays == 1 or len(reducer.formula.powers) > 1:
        return abs(exact) + (len(reducer.formula.powers) > 1)
    scale, (first, second) = 1, places_of_terms(primitive)
    for terms in (operands[first], operands[second]):
        alone = primitive._replace(source=terms.dtype, statistic=primitive.statistic._replace(second=None))
        (variances,) = _reference(alone, (*operands[:first], terms, terms, *operands[second + 1 :]))
        scale = scale * np.sqrt(np.nan_to_num(variances, posinf=0))
    return abs(exact) + scale


def _reference(primitive: Primitive, operands: tuple[Array, ...]) -> list[Array]:
    task = task_for(primitive, tuple(map(Layout.dense, primitive.operands)), False, False)
    results = [np.empty(*spec) for spec in primitive.results]
    ReferenceBackend().plan(task).run(*(np.asarray(x, order="C") for x in operands), *results)
    return results
