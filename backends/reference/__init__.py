"""The reference backend: every primitive in plain NumPy, written to be read rather than to be fast."""

from collections.abc import Callable
from typing import Any

import numpy as np

from adjoint_kernels.backends.reference import axes, dense, index, ranges, resampling, scans, taps, window
from adjoint_kernels.plugin import (
    Ages,
    Array,
    AxisReduce,
    AxisSlopes,
    BagDots,
    BagReduce,
    BagScatter,
    Correlate,
    Deposit,
    Distances,
    EdgeDots,
    EdgeReduce,
    ExponentialMean,
    Flood,
    Gather,
    GroupOrder,
    Indirect,
    Lifted,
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
    Task,
    Trailing,
    WindowDots,
    WindowReduce,
    check_indices,
    plan_each_quantile,
)

# Each returns the values, or for max, min and replace the values and the positions.
_FUNCTIONS: dict[type, Callable[..., Any]] = {
    WindowReduce: window.window_reduce,
    Correlate: taps.correlate,
    WindowDots: taps.window_dots,
    Flood: taps.flooded,
    Gather: index.gather,
    Scatter: index.scatter,
    BagReduce: index.bag_reduce,
    BagScatter: index.bag_scatter,
    BagDots: index.bag_dots,
    EdgeReduce: index.edge_reduce,
    EdgeDots: index.edge_dots,
    SegmentSoftmax: index.segment_softmax,
    GroupOrder: ranges.group_order,
    Trailing: ranges.trailing,
    RangeReduce: ranges.range_reduce,
    Matmul: dense.matmul,
    Ages: axes.ages,
    Lifted: axes.lifted,
    AxisReduce: axes.axis_reduce,
    AxisSlopes: axes.axis_slopes,
    Sample: resampling.sample,
    Deposit: resampling.deposit,
    SampleSlopes: resampling.sample_slopes,
    Resize: resampling.resize,
    Distances: resampling.distances,
    Scan: scans.scan,
    Recurrence: scans.recurrence,
    ExponentialMean: scans.exponential_mean,
}


class ReferenceBackend:
    name, device = "reference", "cpu"

    def plan(self, task: Task) -> Plan:
        return plan_each_quantile(task, self._plan)

    def _plan(self, task: Task) -> Plan:
        primitive, count = task.primitive, len(task.operands)

        def run(*arrays: Array) -> None:
            if isinstance(primitive, Indirect):
                check_indices(primitive, arrays)
            with np.errstate(all="ignore"):
                found = _FUNCTIONS[type(primitive)](primitive, *arrays[:count])
                found = found if isinstance(found, tuple) else (found,)
                if getattr(primitive, "returns", "values") == "positions":
                    found = found[1:]
                for result, values in zip(arrays[count:], found, strict=False):
                    result[...] = values

        return Plan(dense.slicing(primitive) if isinstance(primitive, Matmul) else "plain NumPy", run)


def load() -> ReferenceBackend:
    return ReferenceBackend()
