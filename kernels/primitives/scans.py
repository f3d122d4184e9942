"""The primitives that run along series. The rules at the top of this package hold for them too."""

from typing import Literal, NamedTuple, TypeAlias

from adjoint_kernels.dtypes import DType, Scalar, identity, real
from adjoint_kernels.primitives.geometry import Returns, Shape, Spec, returned
from adjoint_kernels.primitives.statistics import Statistic


class Series(NamedTuple):
    """The lines along `axis` of an array of `shape`, each taken from its start, or with `reverse` from its end.

    With a `label_dtype`, the primitive's last operand gives each position along `axis` an integer, of any size. The
    positions that share one are then a series of their own. With `drops`, those whose label is negative are in no
    series, and give the primitive's `empty`, or the position -1.
    """

    shape: Shape
    axis: int
    reverse: bool = False
    label_dtype: DType | None = None
    drops: bool = False

    @property
    def steps(self) -> int:
        return self.shape[self.axis]

    @property
    def labels(self) -> tuple[Spec, ...]:
        return () if self.label_dtype is None else (Spec((self.steps,), self.label_dtype),)

    @property
    def line_shape(self) -> Shape:
        """That of one line, with axes of length 1 to broadcast it against the array."""
        return tuple(size if axis == self.axis else 1 for axis, size in enumerate(self.shape))

    def backwards(self) -> "Series":
        return Series(self.shape, self.axis, not self.reverse, self.label_dtype, self.drops)


class Scan(NamedTuple):
    """`result[i] = reducer(the terms of the series up to and including i)`. Operands: the terms, then any labels.

    `reducer` is any that `WindowReduce` takes and that has a state, and the dtypes are as they are there. For one that
    selects, `dtype` is `source`. Positions are along the axis, and a tie goes to the term that the series comes to
    first. A product is that of the plain loop, to rounding, wherever that is finite. `min_count` is only for values.
    """

    series: Series
    reducer: str
    source: DType
    dtype: DType
    returns: Returns = "values"
    statistic: Statistic = Statistic()

    @property
    def operands(self) -> tuple[Spec, ...]:
        return (*self.statistic.terms(self.reducer, self.series.shape, self.source), *self.series.labels)

    @property
    def results(self) -> tuple[Spec, ...]:
        return returned(self.series.shape, self.dtype, self.returns)

    @property
    def empty(self) -> Scalar:
        return float("nan") if self.statistic.min_count else identity(self.reducer, self.dtype)

    def on_pairs(self) -> "Scan":
        series = self.series._replace(shape=(*self.series.shape, 2))
        return self._replace(series=series, source=real(self.source), dtype=real(self.dtype))


class Recurrence(NamedTuple):
    """`y[i] = decay[i] * y[i - 1] + x[i]` along each series, from `y[0] = x[0]`. `dtype` is floating.

    Operands: the arrays whose dtypes are in `sources`, then any labels. The first is `x`. The second is the decay,
    unless that is the number `constant`. Wherever the plain loop stays finite, the result equals it to rounding.

    The `form` "leaving" has `decay[i - 1]` instead: run backwards, it is the transpose. The form "slopes" takes a
    third array `w`, and gives `w[i] * y[i - 1]`, which is 0 at the start. Neither has a `constant`.
    """

    series: Series
    sources: tuple[DType, ...]
    dtype: DType
    constant: float | None = None
    form: Literal["entering", "leaving", "slopes"] = "entering"

    @property
    def operands(self) -> tuple[Spec, ...]:
        return (*(Spec(self.series.shape, source) for source in self.sources), *self.series.labels)

    @property
    def results(self) -> tuple[Spec, ...]:
        return (Spec(self.series.shape, self.dtype),)

    @property
    def empty(self) -> Scalar:
        return 0


class ExponentialMean(NamedTuple):
    """The weighted mean of the terms so far that are not NaN. Operands: the terms, then any labels.

    Every step, even a NaN, multiplies the weight of the mean so far by `1 - alpha`, where `0 < alpha < 1`. With
    `adjust` a term has weight 1, which is added to the mean's. Otherwise it has weight `alpha`, and the new mean has
    weight 1. An infinity stays in all later means. With no terms, or fewer than `min_count`, the result is NaN.
    """

    series: Series
    alpha: float
    adjust: bool
    source: DType
    dtype: DType
    min_count: int = 0

    @property
    def operands(self) -> tuple[Spec, ...]:
        return (Spec(self.series.shape, self.source), *self.series.labels)

    @property
    def results(self) -> tuple[Spec, ...]:
        return (Spec(self.series.shape, self.dtype),)

    @property
    def empty(self) -> Scalar:
        return float("nan")


OnSeries: TypeAlias = Scan | Recurrence | ExponentialMean
