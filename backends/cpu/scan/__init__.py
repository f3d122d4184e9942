"""Plans scans, recurrences and exponential means: which loops run, and on which arrays."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adjoint_kernels.backends.cpu.planning import REDUCER_MEMBERS, Target, dtype_member
from adjoint_kernels.backends.cpu.scan.walks import KERNELS, Work, job_for
from adjoint_kernels.plugin import REDUCERS, Array, ExponentialMean, OnSeries, Plan, Recurrence, Scan, Task, dtypes

__all__ = ["KERNELS", "plan"]

# About how many vector instructions a step takes, as a reducer's `cost` counts them.
_RECURRENCE_COST, _EXPONENTIAL_COST = 2, 6


def plan(task: Task, target: Target) -> Plan:
    primitive = task.primitive
    assert isinstance(primitive, OnSeries)
    compiled, inputs = target.compiled("scan"), range(len(task.operands) - len(primitive.series.labels))
    values = len(task.operands)
    if isinstance(primitive, Scan):
        work, min_count = _reducing(primitive, compiled, inputs, values), primitive.statistic.min_count
        skips_nan = REDUCERS[primitive.reducer].skips_nan
    elif isinstance(primitive, Recurrence):
        work, min_count, skips_nan = _recurring(primitive, compiled, inputs, values), 0, False
    else:
        work, min_count, skips_nan = _smoothing(primitive, compiled, values), primitive.min_count, True

    algorithm, run = target.choose(KERNELS, job_for(task, primitive.series, work, target))
    later: list[Callable[..., object]] = []
    if min_count:
        counting = Work(functools.partial(compiled.of_min_count, min_count), (values, *inputs[: 2 * skips_nan]), values)
        later.append(target.choose(KERNELS, job_for(task, primitive.series, counting, target)).run)
    if primitive.series.drops:
        later.append(functools.partial(_fill_dropped, primitive))
    return Plan(
        algorithm + ", then counted" * bool(min_count), functools.partial(_in_turn, [run, *later]) if later else run
    )


def _stored(*held: dtypes.DType) -> dtypes.DType:
    """The floating type that loses nothing of these arrays."""
    are_narrow = all(dtypes.working(dtype) == dtypes.FLOAT32 for dtype in held)
    return dtypes.FLOAT32 if are_narrow else dtypes.FLOAT64


def _reducing(scan: Scan, compiled: Any, inputs: Sequence[int], first_result: int) -> Work:
    reducer, stored, finds_positions = (
        REDUCERS[scan.reducer],
        _stored(scan.source, scan.dtype),
        scan.returns != "values",
    )
    is_whole = not (dtypes.is_float(scan.source) or dtypes.is_float(scan.dtype) or reducer.divides or reducer.counts)
    if is_whole:
        working = dtypes.UINT64 if reducer.compares and scan.source == dtypes.UINT64 else dtypes.INT64
    else:
        is_one_term = reducer.selects and len(reducer.state) == 1 and not finds_positions
        working = stored if is_one_term else dtypes.FLOAT64
    members = REDUCER_MEMBERS[scan.reducer], dtype_member(working), dtype_member(stored)
    return Work(
        functools.partial(compiled.of_reducer, *members, finds_positions, scan.statistic.ddof),
        inputs,
        None if scan.returns == "positions" else first_result,
        first_result + len(scan.results) - 1 if finds_positions else None,
        remainders=[
            place if dtypes.outgrows_floats(scan.operands[place].dtype) else None
            for place in inputs
            if reducer.is_moment
        ],
        cost=reducer.cost + 2 * finds_positions,
    )


def _recurring(recurrence: Recurrence, compiled: Any, inputs: Sequence[int], values: int) -> Work:
    constant, stored = recurrence.constant, dtype_member(_stored(*recurrence.sources, recurrence.dtype))
    kind = compiled.Decay[recurrence.form if constant is None else "constant"]
    arithmetic = functools.partial(compiled.of_recurrence, kind, stored, constant or 0)
    return Work(arithmetic, inputs, values, cost=_RECURRENCE_COST, regroups=abs(constant or 0) <= 1)


def _smoothing(mean: ExponentialMean, compiled: Any, values: int) -> Work:
    stored = dtype_member(_stored(mean.source, mean.dtype))
    arithmetic = functools.partial(compiled.of_exponential_mean, stored, mean.alpha, mean.adjust)
    return Work(arithmetic, (0,), values, cost=_EXPONENTIAL_COST)


def _in_turn(runs: Sequence[Callable[..., object]], *arrays: Array) -> None:
    for run in runs:
        run(*arrays)


def _fill_dropped(primitive: OnSeries, *arrays: Array) -> None:
    """The kernel has taken them for one more group."""
    count, returns = len(primitive.operands), getattr(primitive, "returns", "values")
    is_dropped = (arrays[count - 1] < 0).reshape(primitive.series.line_shape)
    for result, empty in zip(arrays[count:], [primitive.empty, -1][returns == "positions" :], strict=False):
        np.copyto(result, np.asarray(empty, result.dtype), where=is_dropped)
