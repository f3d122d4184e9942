"""From a task to a program of launches, and from a program to the device."""

import functools
from collections.abc import Callable
from typing import Any

from adjoint_kernels.backends.cuda import (
    blas,
    device,
    distances,
    filters,
    graphs,
    index,
    product,
    ranges,
    resampling,
    scans,
    window,
)
from adjoint_kernels.backends.cuda.program import VECTOR_BYTES, Program
from adjoint_kernels.backends.cuda.reducers import has_kernels
from adjoint_kernels.plugin import (
    REDUCERS,
    Array,
    AxisReduce,
    BagDots,
    BagReduce,
    BagScatter,
    Correlate,
    Deposit,
    Distances,
    EdgeDots,
    EdgeReduce,
    ExponentialMean,
    Gather,
    GroupOrder,
    Indirect,
    Matmul,
    Plan,
    RangeReduce,
    Recurrence,
    Resize,
    Sample,
    SampleSlopes,
    Scan,
    Scatter,
    SegmentSoftmax,
    Shape,
    Task,
    Trailing,
    WindowDots,
    WindowReduce,
    check_indices,
    plan_each_quantile,
)

# Each adds its launches to the program.
_PLANNERS: dict[type, Callable[[Program, Any], None]] = {
    WindowReduce: window.window_reduce,
    AxisReduce: window.axis_reduce,
    Correlate: filters.correlate,
    WindowDots: filters.window_dots,
    Gather: index.gather,
    Scatter: index.scatter,
    BagReduce: index.bag_reduce,
    BagScatter: index.bag_scatter,
    BagDots: index.bag_dots,
    EdgeReduce: graphs.edge_reduce,
    EdgeDots: graphs.edge_dots,
    SegmentSoftmax: graphs.segment_softmax,
    Matmul: product.matmul,
    Scan: scans.scan,
    Recurrence: scans.recurrence,
    ExponentialMean: scans.exponential_mean,
    GroupOrder: ranges.group_order,
    Trailing: ranges.trailing,
    RangeReduce: ranges.range_reduce,
    Sample: resampling.sample,
    Deposit: resampling.deposit,
    SampleSlopes: resampling.sample_slopes,
    Resize: resampling.resize,
    Distances: distances.distances,
}


class CudaBackend:
    name, device = "cuda", "cuda"

    def plan(self, task: Task) -> Plan | None:
        reducer = getattr(task.primitive, "reducer", None)
        is_stepwise = isinstance(task.primitive, Correlate) and task.primitive.stepwise
        if type(task.primitive) not in _PLANNERS or is_stepwise or (reducer and not has_kernels(REDUCERS[reducer])):
            return None
        if isinstance(task.primitive, RangeReduce):  # which takes several q at once
            return self._plan(task)
        return plan_each_quantile(task, self._plan)

    def _plan(self, task: Task) -> Plan:
        @functools.cache
        def prepared(misaligned: Shape) -> tuple[str, device.Queue, device.Queue]:
            """Layouts say nothing of addresses, so arrays that cannot take vector loads get another program."""
            program = Program(task, misaligned, blas.is_installed)
            _PLANNERS[type(task.primitive)](program, task.primitive)
            return (
                program.algorithm,
                device.Queue(program.checks),
                device.Queue(program.launches, program.scratch_bytes),
            )

        def run(*arrays: Array) -> None:
            addresses = [array.data.ptr for array in arrays]
            _, checks, work = prepared(tuple(place for place, at in enumerate(addresses) if at % VECTOR_BYTES))
            with arrays[-1].device:
                if checks.steps and device.finds_fault(checks, addresses):
                    assert isinstance(task.primitive, Indirect)
                    check_indices(task.primitive, [x.get() if x.dtype.kind in "ui" else x for x in arrays])
                work.run(addresses)

        return Plan(prepared(())[0], run)
