"""Sampling and resizing, with their transposes and their slopes."""

import itertools
import math

from adjoint_kernels.backends.cuda import moves, points, splines
from adjoint_kernels.backends.cuda.arguments import Fields
from adjoint_kernels.backends.cuda.catalogue import WARP
from adjoint_kernels.backends.cuda.lines import Placed, operands_of, result_of, scratch_array
from adjoint_kernels.backends.cuda.points import MOST_AXES, Boxes, Geometry
from adjoint_kernels.backends.cuda.program import BUSY_THREADS, Program, count_of, cover, power_of_two
from adjoint_kernels.backends.cuda.reducers import STORED
from adjoint_kernels.plugin import Deposit, Resize, Sample, SampleSlopes, Spec, Spline, Stretch, dtypes

_SUM_BITS = 62  # that a sum in fixed point can fill
_MOST_POINTS_FOR_A_WORD = 2**24  # up to here, one word keeps even a sum of all points within float32's bound
_LEAST_SHARE = 32 * WARP  # of the points, for a warp of `matrix_slopes`


def _described(geometry: Geometry, spline: Spline, boxes: Boxes) -> Fields:
    """The argument of any kernel that takes points."""
    typing = geometry.table.layout.dtype, geometry.values.layout.dtype
    table_dtype, values_dtype = splines.stored_as(spline, *typing)
    fields = geometry.fields(splines.spline_fields(spline, *typing), spline.border, boxes)
    return {**fields, "table_dtype": table_dtype.name, "values_dtype": values_dtype.name}


def _sample(program: Program, geometry: Geometry, spline: Spline) -> None:
    working = splines.working_dtype(spline, geometry.table.layout.dtype, geometry.values.layout.dtype)
    boxes = geometry.boxes(working.itemsize)
    program.launch(f"sample<{STORED[working.name]}>", geometry.threads(boxes), **_described(geometry, spline, boxes))


def _deposit(program: Program, geometry: Geometry, spline: Spline) -> None:
    """The table is dense, and gets the sums."""
    (result, layout), boxes, terms = geometry.table, geometry.boxes(8), count_of(geometry.grid)
    threads, sampling = geometry.threads(boxes), _described(geometry, spline, boxes)
    if not dtypes.is_float(layout.dtype):
        moves.fill(program, result, layout.size, 0, layout.dtype)
        sums = {"tops": None, "high": result, "low": None, "bits": 0}
        return program.launch("deposit", threads, sums=sums, sampling=sampling)

    words = 1 if layout.dtype.itemsize < 8 and terms <= _MOST_POINTS_FOR_A_WORD else 2
    length = words * layout.size + cover(layout.size, 2)
    high = program.scratch(length, 8)
    low, tops = (high._replace(offset=8 * layout.size * place) for place in (1, words))
    moves.fill(program, high, length, 0, dtypes.INT64)
    sums = {"tops": tops, "high": high, "low": low if words > 1 else None, "bits": _SUM_BITS - (terms - 1).bit_length()}
    program.launch("deposit", threads, sums={**sums, "high": None, "low": None}, sampling=sampling)
    program.launch("deposit", threads, sums=sums, sampling=sampling)
    program.launch("settle", layout.size, sums=sums, result=result, dtype=layout.dtype.name, count=layout.size)


def sample(program: Program, primitive: Sample) -> None:
    (sampling, source, dtype), (table, given) = primitive, operands_of(program)
    spline = sampling.spline
    if spline.prefilter and not (spline.order == 0 and source == dtype):
        table = splines.prefiltered(
            program, table, sampling.axes, spline.border, splines.working_dtype(spline, source, dtype)
        )
    _sample(program, points.at_points(program, sampling, table, given, result_of(program)), spline)


def deposit(program: Program, primitive: Deposit) -> None:
    (sampling, source, dtype), (values, given), result = primitive, operands_of(program), result_of(program)
    spline, working = sampling.spline, splines.working_dtype(sampling.spline, source, dtype)
    if values.layout.size == 0:
        return moves.clear(program, result.values, None)
    is_filtered = spline.prefilter and dtypes.is_float(dtype)
    sums = scratch_array(program, Spec(sampling.table, working), result.layout.order) if is_filtered else result
    _deposit(program, points.at_points(program, sampling, sums, given, values), spline)
    if is_filtered:
        splines.prefiltered(program, sums, sampling.axes, spline.border, working, result)


def sample_slopes(program: Program, primitive: SampleSlopes) -> None:
    (sampling, sources, dtype), (table, given, values) = primitive, operands_of(program)
    spline, count, rows = sampling.spline, math.prod(sampling.grid), len(sampling.axes)
    if values.layout.size == 0:
        return moves.clear(program, program.result(), None)
    if spline.prefilter:
        table = splines.prefiltered(
            program, table, sampling.axes, spline.border, splines.working_dtype(spline, sources[0], dtype)
        )
    geometry = points.at_points(program, sampling, table, given, values)
    batches = count_of(geometry.batches)
    lanes = power_of_two(batches if geometry.is_interleaved else min(batches, BUSY_THREADS / count), 1, WARP)
    described = _described(geometry, spline, Boxes(lanes, lanes, [1] * len(geometry.grid)))
    slopes, stored = (
        (program.scratch(rows * count, 8), dtypes.FLOAT64) if sampling.is_matrix else (program.result(), dtype)
    )
    program.launch(
        "sample_slopes",
        count * lanes,
        result=slopes,
        dtype=stored.name,
        count=count,
        batches=batches,
        sampling=described,
    )
    if not sampling.is_matrix:
        return

    entries = math.prod(sampling.points.shape)
    share = max(cover(count * entries, BUSY_THREADS) * WARP, _LEAST_SHARE)
    warps = cover(count, share) * entries
    parts = program.scratch(warps, 8)
    grid = {"rows": rows, "columns": entries // rows, "rank": len(sampling.grid), "sizes": sampling.grid[::-1]}
    program.launch(
        "matrix_slopes", warps * WARP, slopes=slopes, parts=parts, count=count, share=share, warps=warps, **grid
    )
    moves.total(
        program, parts, warps // entries, entries, dtypes.FLOAT64, {"result": program.result(), "dtype": dtype.name}
    )


def _steps(resize: Resize) -> list[dict[int, Stretch]]:
    """The stretches that change anything, as many at a time as a kernel takes. There is at least one step."""
    pairs = zip(resize.axes, resize.stretches, strict=True)
    changing = [(axis, each) for axis, each in pairs if resize.spline.order > 1 or not each.is_identity]
    return [dict(itertools.islice(changing, n, n + MOST_AXES)) for n in range(0, len(changing) or 1, MOST_AXES)]


def resize(program: Program, primitive: Resize) -> None:
    _, axes, _, spline, source, dtype, transposed = primitive
    (x,), result, steps = operands_of(program), result_of(program), _steps(primitive)
    if transposed and x.layout.size == 0:
        return moves.clear(program, result.values, None)
    working = (
        source
        if splines.only_moves(spline, source, dtype) and not transposed
        else splines.working_dtype(spline, source, dtype)
    )
    if spline.prefilter and not transposed:
        x = splines.prefiltered(program, x, axes, spline.border, working)
    ends_filtered = spline.prefilter and transposed and bool(axes)
    for step in steps:
        sizes = {axis: each.size if transposed else each.outputs for axis, each in step.items()}
        spec = Spec(tuple(sizes.get(axis, size) for axis, size in enumerate(x.layout.shape)), working)
        y = result if step is steps[-1] and not ends_filtered else scratch_array(program, spec, result.layout.order)
        _resize_once(program, x, y, step, spline if step else spline._replace(order=0), transposed)
        x = y
    if ends_filtered:
        splines.prefiltered(program, x, axes, spline.border, working, result)


def _resize_once(
    program: Program, x: Placed, y: Placed, step: dict[int, Stretch], spline: Spline, transposed: bool
) -> None:
    if y.layout.size == 0:
        return
    if transposed and step:
        _deposit(program, points.stretched(y, x, step), spline)
    else:
        _sample(program, points.stretched(x, y, step), spline)
