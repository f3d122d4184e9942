"""The arguments that lay series out, and the steps along them that gradient rules are written in."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import Operand, flag, one_axis
from adjoint_kernels.arrays.kinds import constant, dtype_of, namespace, only
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dtypes import DType
from adjoint_kernels.ops.indexing.lookups import single_index
from adjoint_kernels.ops.indexing.rules import read
from adjoint_kernels.primitives.geometry import Array, Rows, Shape
from adjoint_kernels.primitives.scans import OnSeries, Recurrence, Scan, Series
from adjoint_kernels.reducers import REDUCERS


def series_arguments(shape: Shape, axis: Any, reverse: Any, by: Any) -> tuple[Series, tuple[Operand, ...]]:
    """The series of an `x` of that shape, and the operand that holds their labels, if there is one."""
    if not shape:
        raise ValueError("x has rank 0, but must have an axis to run along")
    if axis is None and len(shape) > 1:
        raise ValueError(f"x has shape {shape}, so axis must say which of its axes to run along")
    series = Series(shape, one_axis(0 if axis is None else axis, len(shape)), flag("reverse", reverse))
    if by is None:
        return series, ()
    index = single_index("by", by, "raise")
    (labels,) = index.parts
    if labels.shape != (series.steps,):
        raise ValueError(
            f"by has shape {labels.shape}, but must have one label for each of the {series.steps} positions "
            f"along axis {series.axis} of x"
        )
    return series._replace(label_dtype=labels.dtype, drops=index.mode == "drop"), (labels,)


class Along(NamedTuple):
    """Some series with their labels. Each method takes arrays of any kind, which broadcast to the series' shape."""

    series: Series
    labels: Sequence[Array]

    @staticmethod
    def of(primitive: OnSeries, operands: Sequence[Array]) -> "Along":
        return Along(primitive.series, () if primitive.series.label_dtype is None else operands[-1:])

    def backwards(self) -> "Along":
        return Along(self.series.backwards(), self.labels)

    def scan(self, reducer: str, terms: Array, dtype: DType) -> Array:
        source = dtype if REDUCERS[reducer].selects else dtype_of(terms)
        return apply(Scan(self.series, reducer, source, dtype), terms, *self.labels)

    def counts(self, x: Array, skips_nan: bool, dtype: DType) -> Array:
        """How many terms there have been. It broadcasts against `x`."""
        if skips_nan:
            return self.scan("sum", x == x, dtype)
        line = Along(self.series._replace(shape=self.series.line_shape), self.labels)
        return line.scan("sum", constant(np.ones((), dtypes.BOOL), x), dtype)

    def recurrence(self, x: Array, decay: Array | float, dtype: DType, form: Any = "entering") -> Array:
        if type(decay) is float:
            return apply(Recurrence(self.series, (dtype_of(x),), dtype, decay), x, *self.labels)
        return apply(Recurrence(self.series, (dtype_of(x), dtype_of(decay)), dtype, None, form), x, decay, *self.labels)

    def transposed_recurrence(self, x: Array, decay: Array | float, dtype: DType, form: Any = "entering") -> Array:
        return self.backwards().recurrence(x, decay, dtype, "leaving" if form == "entering" else "entering")

    def previous(self, values: Array, first: float = 0) -> Array:
        """What each position's series had one step before, or `first`. `values` must have the series' shape."""
        xp, (shape, axis, reverse, label_dtype, _) = namespace(values), self.series
        if label_dtype is not None:
            places = self._previous_places()
            found = read(Rows(shape, (axis,), (shape[axis],), (dtypes.INT64,), "drop"), values, places)
            return xp.where(((places >= 0) & (places < shape[axis])).reshape(self.series.line_shape), found, first)
        before = (slice(None),) * axis
        head = xp.full_like(values[(*before, slice(1))], first)
        parts = [values[(*before, slice(1, None))], head] if reverse else [head, values[(*before, slice(-1))]]
        return xp.concatenate(parts, axis=axis)

    def _previous_places(self) -> Array:
        """It is a group's latest odd step if this one is even, and the reverse. The first step's is out of range."""
        steps, like = self.series.steps, self.labels[0]
        line = Along(self.series._replace(shape=(steps,), axis=0, drops=False), self.labels)
        latest, none = ("min", steps) if self.series.reverse else ("max", -1)
        xp, places = namespace(like), constant(np.arange(steps), like)
        is_odd = line.counts(like, False, dtypes.INT64) % 2 == 1
        odd, even = (line.scan(latest, xp.where(mask, places, none), dtypes.INT64) for mask in (is_odd, ~is_odd))
        return xp.where(is_odd, even, odd)

    def kept(self, values: Array) -> Array:
        """With 0 at the positions that are dropped."""
        return only((self.labels[0] >= 0).reshape(self.series.line_shape), values) if self.series.drops else values
