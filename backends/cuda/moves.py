"""Small steps that several planners share: gathers, copies, fills, conversions, `min_count` and the total of parts."""

import contextlib
import math
from collections.abc import Iterator, Sequence

import numpy as np

from adjoint_kernels.backends.cuda.arguments import Fields, Pointer
from adjoint_kernels.backends.cuda.catalogue import GATHERED_WORDS, THREADS, WARP
from adjoint_kernels.backends.cuda.program import VECTOR_BYTES, Program, count_of, cover, extents, walk
from adjoint_kernels.backends.cuda.reducers import STORED, Second
from adjoint_kernels.plugin import REDUCERS, Layout, Loop, Reduction, Shape, Spec, dtypes


def sharing(count: int) -> int:
    """The threads for a kernel that gives each a Share of the elements."""
    return cover(count, 4)


def move(
    program: Program,
    axes: Sequence[Loop],
    itemsize: int,
    table: Pointer | None,
    result: Pointer,
    indices: Fields | None = None,
    scale: int = 0,
    fill: int = 0,
) -> None:
    """Fill a dense result, in the widest words that the layout allows. `axes` go through the indices and the table."""
    if count_of(axes) == 0:
        return
    *outer, last = axes
    pack = 1
    if program.aligned(table, result) and last.strides == (0, 1):
        pack = math.gcd(VECTOR_BYTES // itemsize, last.size, scale, *(axis.strides[1] for axis in outer))
        axes = [Loop(size, (index, stride // pack)) for size, (index, stride) in outer]
        axes.append(Loop(last.size // pack, (0, 1)))
    program.launch(
        f"gather<{GATHERED_WORDS[pack * itemsize]}>",
        sharing(count_of(axes)),
        indices=indices or {"values": None, "dtype": None, "mode": "located", "limit": None},
        table=table,
        result=result,
        count=count_of(axes),
        scale=scale // pack,
        fill=fill,
        walk=walk(axes),
    )


def fill(program: Program, result: Pointer, count: int, value: dtypes.Scalar, dtype: dtypes.DType) -> None:
    with np.errstate(over="ignore"):
        pattern = int(np.full(8 // dtype.itemsize, value, dtype).view(np.int64)[0])
    move(program, [Loop(count, (0, 1))], dtype.itemsize, None, result, fill=pattern)


def clear(program: Program, values: Pointer | None, positions: Pointer | None) -> None:
    """Give the task's results what they hold where there is no term: 0, and the position -1."""
    result = program.task.results[0]
    if values:
        fill(program, values, result.size, 0, result.dtype)
    if positions:
        fill(program, positions, result.size, -1, dtypes.INT64)


@contextlib.contextmanager
def censoring(program: Program, reducer: str, results: Fields) -> Iterator[tuple[Reduction, Pointer]]:
    """`min_count` for a state that has no count. The body counts the terms, by this reducer and into this array."""
    size = program.task.results[0].size
    counts = program.scratch(size, 8)
    yield REDUCERS["nansum" if REDUCERS[reducer].skips_nan else "sum"], counts
    program.launch("censor", size, results=results, counts=counts, count=size)


def inscribe(program: Program, data: bytes) -> Pointer:
    """Scratch memory that holds these bytes."""
    words = np.frombuffer(data + bytes(-len(data) % 8), np.int64).tolist()
    result = program.scratch(len(words), 8)
    for start in range(0, len(words), THREADS):
        part = words[start : start + THREADS]
        program.launch("inscribe", len(part), result=result._replace(offset=8 * start), count=len(part), words=part)
    return result


def total(
    program: Program, parts: Pointer, count: int, size: int, dtype: dtypes.DType, final: Fields, is_wide: bool = False
) -> None:
    """Add up `count` arrays of `size` floats. `final` has the result and its dtype, and any bias or bounds.

    Many arrays take a warp for each sum, unless they are said to be wide. That changes the order of addition.
    """
    lanes = WARP if count > WARP and not is_wide else 1
    fields = {"bias": None, "bias_stride": 0, "columns": 1, "low": -math.inf, "high": math.inf, **final}
    fields["is_lone"] = count == 1
    program.launch(
        f"total<{STORED[dtype.name]}>", size * lanes, parts=parts, count=count, size=size, lanes=lanes, **fields
    )


def copy(program: Program, source: Pointer, layout: Layout, order: Shape, result: Pointer | None = None) -> Pointer:
    """A dense copy with the axes nested in `order`, by default in scratch memory."""
    result = result or program.scratch(layout.size, layout.dtype.itemsize)
    axes = extents(layout.shape, (0,) * len(order), layout.strides, order=order)
    move(program, axes, layout.dtype.itemsize, source, result)
    return result


def dense(program: Program, source: Pointer, layout: Layout, order: Shape) -> Pointer:
    return source if layout.is_dense(order) else copy(program, source, layout, order)


def terms_at(program: Program, place: int, arrays: int) -> tuple[Pointer, Layout, Second | None]:
    """An operand and its layout. With the next one if they are a pair, which are then made dense in one order."""
    layout = program.task.operands[place]
    if arrays == 1:
        return Pointer(place), layout, None
    order, other = layout.order, program.task.operands[place + 1]
    second = Second(dense(program, Pointer(place + 1), other, order), other.dtype)
    return dense(program, Pointer(place), layout, order), Layout.dense(Spec(layout.shape, layout.dtype), order), second


def convert(program: Program, source: Pointer, layout: Layout, dtype: dtypes.DType) -> tuple[Pointer, Layout]:
    """A copy as floats, in C order, with each row starting on a vector's boundary."""
    padded = Layout.dense(Spec((*layout.shape[:-1], *(cover(size, 4) * 4 for size in layout.shape[-1:])), dtype))
    result = program.scratch(padded.size, dtype.itemsize)
    if layout.size:
        program.launch(
            "convert",
            layout.size,
            source=source,
            result=result,
            source_dtype=layout.dtype.name,
            dtype=dtype.name,
            count=layout.size,
            walk=walk(extents(layout.shape, layout.strides, padded.strides)),
        )
    return result, padded._replace(shape=layout.shape)
