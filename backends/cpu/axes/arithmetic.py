"""The types in which a reducer that has a state reads, combines and totals its terms."""

from typing import Any, NamedTuple

from adjoint_kernels.backends.cpu.axes.job import Job
from adjoint_kernels.backends.cpu.copies import SOURCE
from adjoint_kernels.backends.cpu.planning import widest_dtype
from adjoint_kernels.plugin import Loop, dtypes

_UINT8 = dtypes.DType("uint8")
_WIDENED = (_UINT8, dtypes.INT32), (dtypes.INT32, dtypes.INT64)  # as they are loaded, by a plain sum
WORD = 4  # bytes, in the narrow lanes that sums run in
_VARIANCE_ORDER = 2


class Types(NamedTuple):
    """pyx/axes/plans.hpp describes each field."""

    source: Any
    term: Any
    running: Any
    total: Any
    result: Any


def _selecting_types(job: Job) -> tuple[dtypes.DType, dtypes.DType]:
    """The term's type, and the state's. A position shares its lanes with a value that is as wide."""
    source, is_logical = job.reduction.source, job.reduction.dtype == dtypes.BOOL
    lane = _UINT8 if is_logical else dtypes.working(source)
    widest = widest_dtype(lane)
    if not job.reducer.compares:
        return widest, widest
    if is_logical and source != dtypes.BOOL and (job.has_positions or source.itemsize > 1):
        return dtypes.BOOL, widest if job.has_positions else lane
    if job.has_positions:
        return lane, widest
    return source if is_logical or job.reducer.is_tuned else lane, lane


def _running_dtype(job: Job) -> dtypes.DType:
    """The narrowest that is right for a few hundred terms."""
    reducer, source, dtype = job.reducer, job.reduction.source, job.reduction.dtype
    if dtypes.is_float(source):
        is_narrow = source.itemsize <= WORD and (reducer.counts or (reducer.accumulates and dtype.itemsize <= WORD))
        return dtypes.FLOAT32 if is_narrow else dtypes.FLOAT64
    wraps = not (dtypes.is_float(dtype) or reducer.divides)
    if reducer.adds and (source.itemsize < WORD or (wraps and dtype.itemsize <= WORD)):
        return dtypes.INT32
    return dtypes.INT64 if wraps else dtypes.FLOAT64


def types_of(job: Job) -> Types:
    """A term narrower than the running state needs its loop in `taking_at_once`, in pyx/axes/accumulators.hpp."""
    reducer, source, dtype = job.reducer, job.reduction.source, job.reduction.dtype
    if job.searches:
        return Types(source, source, source, source, dtype)
    if reducer.selects:
        term, state = _selecting_types(job)
        return Types(source, term, state, state, dtype)
    term = running = _running_dtype(job)
    widens_integers = (source, running) in _WIDENED and job.target.compiled("axes").WIDENS_INTEGERS
    is_same_bits = running == dtypes.INT64 and source == dtypes.UINT64
    if is_same_bits or (reducer.is_tuned and (running == dtypes.FLOAT32 or widens_integers)):
        term = source
    elif dtypes.working(source) == dtypes.FLOAT32 and (reducer.divides or reducer.is_tuned or _is_variance(job)):
        term = dtypes.FLOAT32
    total = dtypes.FLOAT64 if dtypes.is_float(running) or dtypes.is_float(dtype) or reducer.divides else dtypes.INT64
    return Types(source, term, running, total, dtype)


def _is_variance(job: Job) -> bool:
    return job.reducer.order == _VARIANCE_ORDER and job.reducer.arrays == 1


def reads_in_place(job: Job, line: Loop) -> bool:
    """Whether the inner loops take the terms along that line as they lie. A search takes any stride."""
    return job.searches or (
        line.strides[SOURCE] == 1 and types_of(job).term == job.reduction.source and job.reducer.arrays == 1
    )


def subtracts(job: Job) -> bool:
    return job.reducer.is_moment and dtypes.outgrows_floats(job.reduction.source)
