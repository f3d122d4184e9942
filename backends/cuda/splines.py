"""A spline as the kernels take it, and its prefilter."""

import math
from collections.abc import Sequence

import numpy as np

from adjoint_kernels.backends.cuda.arguments import Fields, bits
from adjoint_kernels.backends.cuda.catalogue import THREADS
from adjoint_kernels.backends.cuda.lines import Lines, Placed, Strips, scratch_array
from adjoint_kernels.backends.cuda.program import Program
from adjoint_kernels.backends.cuda.reducers import number
from adjoint_kernels.plugin import POLE, Border, Spec, Spline, dtypes

# These are as cuda/prefilter.cu has them. Over its reach, a value's effect falls below the dtype's rounding.
_RUN, _MOST_LINES = 7, 64
_REACHES = {dtypes.FLOAT32: 16, dtypes.FLOAT64: 32}


def working_dtype(spline: Spline, source: dtypes.DType, dtype: dtypes.DType) -> dtypes.DType:
    """float32 if it holds the terms, and its errors do not show in the result."""
    holds = source.itemsize <= (4 if dtypes.is_float(source) else 2)
    suffices = dtype.itemsize <= (4 if dtypes.is_float(dtype) else 1)
    return dtypes.FLOAT32 if holds and suffices and not spline.precise else dtypes.FLOAT64


def only_moves(spline: Spline, source: dtypes.DType, dtype: dtypes.DType) -> bool:
    return spline.order == 0 and not spline.prefilter and source == dtype


def stored_as(spline: Spline, source: dtypes.DType, dtype: dtypes.DType) -> tuple[dtypes.DType, dtypes.DType]:
    """Integers of 64 bits are moved as the doubles that have their bits."""
    are_bits = only_moves(spline, source, dtype) and dtypes.outgrows_floats(dtype)
    return (dtypes.FLOAT64, dtypes.FLOAT64) if are_bits else (source, dtype)


def spline_fields(spline: Spline, source: dtypes.DType, dtype: dtypes.DType) -> Fields:
    is_moved = only_moves(spline, source, dtype)

    def word(value: dtypes.Scalar) -> int:
        with np.errstate(all="ignore"):
            value = np.asarray(value).astype(dtype if is_moved else dtypes.FLOAT64).item()
        return number(value, dtype) if is_moved and dtypes.outgrows_floats(dtype) else bits(float(value.real))

    nothing = math.nan if dtypes.is_float(dtype) else 0
    return {
        "order": spline.order,
        "extension": f"pad_{spline.border.mode}",
        "beyond": f"beyond_{spline.beyond}",
        "ripples": spline.prefilter and spline.order > 0 and not spline.border.period(1),
        "rounds_away": spline.precise and not is_moved and not dtypes.is_float(dtype),
        "constant": word(spline.border.value),
        "missing": word(nothing if spline.missing is None else spline.missing),
    }


def _transposing(border: Border, size: int) -> tuple[Border, float, float]:
    """The transpose of a prefilter is a prefilter, with both ends of a line scaled before and after it."""
    if border.mode == "edge":
        return Border("constant"), 1, 1 / (1 - POLE) if size > 1 else 1 / math.sqrt(3)
    return (border, 2, 0.5) if border.mode == "reflect" else (border, 1, 1)


def prefiltered(
    program: Program,
    x: Placed,
    axes: Sequence[int],
    border: Border,
    working: dtypes.DType,
    transposed_into: Placed | None = None,
) -> Placed:
    """The spline's coefficients, in scratch memory. Or the transpose of that, in a dense array."""
    spec, order = Spec(x.layout.shape, working), (transposed_into or x).layout.order
    if x.layout.size == 0:
        return x
    spare = [scratch_array(program, spec, order) for _ in range(min(len(axes) - bool(transposed_into), 2))]
    for turn, axis in enumerate(axes):
        result = transposed_into if transposed_into and turn == len(axes) - 1 else spare[turn % 2]
        lines = Lines([x.layout], axis, order)
        strips = Strips.of(lines, _RUN, _MOST_LINES)
        own, before, after = _transposing(border, lines.steps) if transposed_into else (border, 1, 1)
        program.launch(
            "prefilter",
            strips.blocks * THREADS,
            source=x.values,
            result=result.values,
            source_dtype=x.layout.dtype.name,
            dtype=result.layout.dtype.name,
            extension=f"pad_{own.mode}",
            reach=_REACHES[working],
            period=own.period(lines.steps) or 1,
            constant=own.value,
            before=before,
            after=after,
            strips=strips._asdict(),
            lines=lines.fields,
        )
        x = result
    return x
