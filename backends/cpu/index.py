"""Plans gathers, scatters and bags: chooses the axis that the inner loops run along, and the algorithm."""

import functools
import math
import sys
from types import ModuleType

import numpy as np

from adjoint_kernels.backends.cpu.index_problem import ABSENT, Axis, Folded, Problem, View, fold, matrix, ramp
from adjoint_kernels.backends.cpu.planning import dtype_code
from adjoint_kernels.plugin import BagReduce, BagScatter, Gather, Plan, Scatter, Task, check_indices, dtypes
from adjoint_kernels.pyx import runtime

# In the order of Mode and Reducer in pyx/index/problem.hpp.
_MODES = ("raise", "wrap", "clip", "drop", "skip")
_REDUCERS = ("sum", "prod", "mean", "logsumexp", "max", "min", "replace")

_ALGORITHMS = {
    "check": "nothing to compute but a check of the index",
    "gather": "gather",
    "accumulation": "scatter in order, into wide accumulators",
    "tables": "scatter in order, into a table for each stretch of the updates",
    "sorted_scatter": "sort by destination and reduce each group, or update a few slots directly",
    "bag_reduction": "reduce each bag in registers",
}

_WIDE_BYTES = 32  # a row this long is worth fetching out of order
_TILE = 1024  # as in pyx/index/tiles.hpp
_TABLE_BYTES = 13 << 20  # two tables of this size still gain from a last-level cache
_LANE_CELLS = 1 << 18  # in a block of columns, beyond which each update misses the cache
_SPARSE = 8  # with more slots than this for each update, sorting the updates beats visiting the slots


def plan(task: Task, module: ModuleType) -> Plan:
    primitive = task.primitive
    if isinstance(primitive, Gather):
        kernel, problem = "gather", _gather(task, primitive)
    elif isinstance(primitive, Scatter):
        kernel, problem = _scatter(task, primitive)
    else:
        assert isinstance(primitive, BagReduce | BagScatter)
        kernel, problem = _bags(task, primitive)
    if task.results[0].size == 0:
        kernel = "check"
    driver = runtime.Driver(getattr(module, kernel)(problem), functools.partial(check_indices, primitive))
    if problem.ramp:
        return Plan(_ALGORITHMS[kernel], lambda *arrays: driver(*arrays, ramp(problem.ramp)))
    return Plan(_ALGORITHMS[kernel], driver)


def _innermost(folded: Folded, looked_up: int) -> Axis | None:
    """The axis of the planes to make the columns, unless the inner loop is better run along the positions."""
    if not folded.planes or folded.planes[-1].extent == 0:
        return None
    axis = folded.planes[-1]
    if folded.position_count < 8 and folded.slot_count <= 16:
        return axis
    # Where what is looked up is broadcast, the last result's layout decides.
    for place, own in ((looked_up, folded.positions), (-1, folded.slots)):
        strides = [abs(each.strides[place]) for each in own if each.extent > 1 and each.strides[place]]
        if strides and axis.strides[place]:
            return axis if abs(axis.strides[place]) < min(strides) else None
    return axis


def _gather(task: Task, gather: Gather) -> Problem:
    result = len(task.operands)
    folded = fold(gather.lookup, task.operands + task.results, tuple(range(1, result)), result)
    # Positions may be visited in any order, so follow the result's memory.
    folded = folded._replace(positions=tuple(sorted(folded.positions, key=lambda axis: -axis.strides[result])))
    if columns := _innermost(folded, result):
        folded = folded.with_columns(columns)
    views = folded.view(0, folded.slots), folded.view(result, folded.positions)
    return folded.problem(_MODES.index(gather.lookup.mode), task.protected, *views)


def _scatter(task: Task, scatter: Scatter) -> tuple[str, Problem]:
    updates, has_target = len(task.operands) - 1, scatter.fill is None
    folded = fold(scatter.lookup, task.operands + task.results, tuple(range(has_target, updates)), updates)
    columns = _innermost(folded, updates)
    if columns and _is_better_flat(scatter, folded, columns):
        folded, columns = folded.flattened(columns), None
    elif not columns and len(folded.planes) == 1 and folded.planes[0].extent <= _TILE // 16:
        # Transposing the updates tile by tile beats a pass over the index for each plane.
        columns = folded.planes[0] if _scatter_kernel(scatter, folded, folded.planes[0]) == "tables" else None
    kernel = _scatter_kernel(scatter, folded, columns)
    if kernel == "sorted_scatter":  # planes that share an index go outermost, and share its sort too
        folded = folded._replace(planes=tuple(sorted(folded.planes, key=folded.varies)))
        shared = [axis for axis in folded.planes if not folded.varies(axis)]
        columns = columns if columns in shared else min(shared, key=lambda axis: abs(axis.strides[-1]), default=None)
    if columns:
        folded = folded.with_columns(columns)

    nothing = _filled(0, scatter.dtype)
    result = nothing if scatter.returns == "positions" else folded.view(updates + 1, folded.slots)
    mode, seeded = _MODES.index(scatter.lookup.mode), has_target and scatter.include_self
    problem = folded.problem(mode, task.protected, folded.view(updates, folded.positions), result)._replace(
        winners=ABSENT if scatter.returns == "values" else folded.view(len(folded.arrays) - 1, folded.slots),
        background=folded.view(0, folded.slots) if scatter.fill is None else _filled(scatter.fill, scatter.dtype),
        reducer=_REDUCERS.index(scatter.reducer),
        seeded=seeded,
        neutral=seeded or scatter.reducer == "replace" or _fills_with_identity(scatter),
        in_place=task.in_place,
    )
    return kernel, problem


def _fills_with_identity(scatter: Scatter) -> bool:
    return scatter.reducer != "replace" and scatter.fill == dtypes.identity(scatter.reducer, scatter.dtype)


def _is_better_flat(scatter: Scatter, folded: Folded, columns: Axis) -> bool:
    """Whether columns with an index of their own are too few to loop over, too tall for the cache, or too sparse."""
    slots, count, width = folded.slot_count, folded.position_count, columns.extent
    if not (folded.varies(columns) and slots and count) or scatter.returns != "values" or scatter.lookup.mode == "skip":
        return False
    sparse = slots > _SPARSE * count and slots * width > 512
    return sparse or (width < 8 and count >= _TILE) or slots * min(width, 16) > _LANE_CELLS


def _scatter_kernel(scatter: Scatter, folded: Folded, columns: Axis | None) -> str:
    """The kernels round differently, so the choice must not depend on whether the scatter is in place."""
    slots, count, width = folded.slot_count, folded.position_count, columns.extent if columns else 1
    planes = math.prod(axis.extent for axis in folded.planes if axis is not columns)
    if scatter.reducer == "logsumexp" or count == 0:
        return "sorted_scatter"
    if columns and not folded.varies(columns):
        item = (
            max(dtypes.working(scatter.dtype).itemsize, scatter.source.itemsize)
            if dtypes.is_float(scatter.dtype)
            else 8
        )
        table_bytes, allowed = slots * width * item, max(slots * width * scatter.dtype.itemsize, 16 * count, 1 << 20)
        fits = planes == 1 and 4 < width <= _TILE and table_bytes <= min(_TABLE_BYTES, allowed)
        # Sorting costs as much for a narrow row as for a wide one, and a table that needs no marks costs little.
        cheap = width * item <= 128 and scatter.reducer != "mean" and _fills_with_identity(scatter)
        density = 4 if not cheap else 1 if 2 * table_bytes <= _TABLE_BYTES else 2
        dense = count >= density * slots and count * width >= 4096
        if fits and dense and scatter.returns == "values" and scatter.reducer != "replace":
            return "tables"
        if width * item >= _WIDE_BYTES and planes * slots * width > 512:
            return "sorted_scatter"
    sparse = slots > _SPARSE * count and planes * slots * width > 512 and scatter.lookup.mode != "skip"
    return "sorted_scatter" if sparse else "accumulation"


def _bags(task: Task, primitive: BagReduce | BagScatter) -> tuple[str, Problem]:
    bags, arrays, count = primitive.bags, task.operands + task.results, len(task.operands)

    def table(place: int) -> View:
        (rows, _), dtype, (pitch, step) = arrays[place]
        return matrix(place, dtype, [(rows, pitch)], step)

    def flat(place: int) -> View:
        shape, dtype, strides = arrays[place]
        return matrix(place, dtype, list(zip(shape, strides, strict=True)))

    nothing, returns = _filled(0, primitive.dtype), getattr(primitive, "returns", "values")
    problem = Problem(
        *(arrays[1].size, bags.size, bags.width, (flat(1),), (bags.size,), _MODES.index(bags.mode), task.protected),
        source=table(0),
        result=nothing if returns == "positions" else table(count),
        winners=ABSENT if returns == "values" else table(len(arrays) - 1),
        background=nothing,
        weights=flat(count - 1) if primitive.weighted else ABSENT,
        offsets=ABSENT if bags.offsets_dtype is None else flat(2),
        bags=bags.bags,
    )
    if isinstance(primitive, BagReduce):
        return "bag_reduction", problem._replace(reducer=_REDUCERS.index(primitive.reducer))
    if bags.offsets_dtype is None:  # a bag's row, broadcast to each of its positions
        pitch, step = arrays[0].strides
        problem = problem._replace(
            source=matrix(0, primitive.source, [(bags.bags, pitch), (bags.index_shape[1], 0)], step)
        )
    return "sorted_scatter", problem


def _filled(value: dtypes.Scalar, dtype: dtypes.DType) -> View:
    bits = np.full((), value, dtype).tobytes().ljust(8, b"\0")
    return View(-1, dtype_code(dtype), constant=int.from_bytes(bits, sys.byteorder))
