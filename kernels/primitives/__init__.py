"""The primitives: all that a backend ever computes.

Each is a frozen description of one array function. `operands` and `results` list the arrays that
its kernel takes and fills, in order. These rules hold for all of them:

- Terms have dtype `source` and results have `dtype`. Half types accumulate in at least float32 and
  round once, and a float32 sum stays within 1e-4 of the sum of its terms' magnitudes. Integers wrap.
- A result depends on its own terms only, and has the same bits on every run.
- max and min propagate NaN. The first extreme in row-major order wins, or the first NaN.
- No kernel sees a complex dtype: such arrays arrive as pairs of floats along an extra last axis.
"""

import math
from typing import Literal, NamedTuple, TypeAlias

from adjoint_kernels.dtypes import FLOAT32, FLOAT64, DType, Scalar, real
from adjoint_kernels.primitives.ages import Ages as Ages
from adjoint_kernels.primitives.borders import Border
from adjoint_kernels.primitives.correlation import Correlate as Correlate
from adjoint_kernels.primitives.correlation import WindowDots as WindowDots
from adjoint_kernels.primitives.floods import Flood as Flood
from adjoint_kernels.primitives.geometry import (
    Array,
    Bags,
    Lookup,
    Returns,
    Shape,
    Sliding,
    Spec,
    WindowAxis,
    returned,
    unpacked_bits,
    whole_windows,
)
from adjoint_kernels.primitives.graphs import EdgeDots, EdgeReduce, SegmentSoftmax
from adjoint_kernels.primitives.heights import Heights as Heights
from adjoint_kernels.primitives.ranges import GroupOrder as GroupOrder
from adjoint_kernels.primitives.ranges import RangeReduce as RangeReduce
from adjoint_kernels.primitives.ranges import Trailing as Trailing
from adjoint_kernels.primitives.resampling import Resampling
from adjoint_kernels.primitives.scans import OnSeries
from adjoint_kernels.primitives.statistics import Statistic
from adjoint_kernels.reducers import REDUCERS

PANEL = 16  # outputs per panel of packed weights


class WindowReduce(NamedTuple):
    """`result[o] = reducer(init, x[t] for each tap t of window o)`, with one entry of `axes` per axis of `x`.

    `reducer` is sum, prod, mean, logsumexp, max, min, first, last, count, quantile or a statistic of moments, such as
    var. One of a pair, such as cov, takes a second operand like `x`. For floats the reducer may be the nan form
    of one, which passes over NaN (in `init` too, but for nansum). A window with no term gives `dtypes.identity`.
    It may also be rank, if only one axis has a window above 1: that of the last term among those that are not NaN,
    from 1, where equal terms share the mean of their ranks.
    A mean divides by the product, over the axes, of the tap counts of `counted`, by default `axes`.
    For the maxima and minima `dtype` is `source`, or bool, which reads each term as `term != 0`.
    Positions are row-major within the `indexed` axes of `x`; all other axes are untouched. `init` has position -1.
    With a `footprint` or a `border`, every axis is `Sliding` and there is no `counted`.
    """

    axes: tuple[WindowAxis, ...]
    reducer: str
    source: DType
    dtype: DType
    init: Scalar | None = None
    counted: tuple[WindowAxis, ...] | None = None
    returns: Returns = "values"
    indexed: Shape = ()
    footprint: str = ""
    """If only some of a window's places are taps, the bits of `mask`."""
    border: Border | None = None
    statistic: Statistic = Statistic()
    heights: Heights | None = None
    """Only for the maxima and minima of a `footprint`. Each term is cast to their dtype (float32, float64, int64 or
    uint64), and has its tap's height added. The winner is rounded to `dtype`, and an integer saturates."""
    precise: bool = False
    """Floats are summed in float64, whatever `dtype` is."""

    @property
    def mask(self) -> Array:
        """The footprint as an array of bool, with an axis for each of `axes`."""
        return unpacked_bits(self.footprint, tuple(getattr(axis, "window", 1) for axis in self.axes))

    @property
    def touched(self) -> Shape:
        return tuple([place for place, axis in enumerate(self.axes) if not axis.untouched])

    @property
    def most_taps(self) -> int:
        """No window has more terms."""
        if self.footprint:
            return int(self.mask.sum())
        return math.prod([getattr(axis, "window", 1) if self.border else axis.most_taps for axis in self.axes])

    @property
    def constant_count(self) -> int | None:
        """The number of terms, NaN included, if the geometry gives every window the same."""
        axes = self.counted or self.axes
        if self.border or all(isinstance(axis, Sliding) and axis.full for axis in axes):
            return self.most_taps if self.footprint else math.prod([getattr(axis, "window", 1) for axis in axes])
        return None

    @property
    def operands(self) -> tuple[Spec, ...]:
        return self.statistic.terms(self.reducer, tuple([axis.size for axis in self.axes]), self.source)

    @property
    def results(self) -> tuple[Spec, ...]:
        return returned((*self.statistic.q_axis, *[axis.outputs for axis in self.axes]), self.dtype, self.returns)

    def on_pairs(self) -> "WindowReduce":
        pair = Sliding(2, 2)
        counted = self.counted and (*self.counted, pair)
        return self._replace(axes=(*self.axes, pair), counted=counted, source=real(self.source), dtype=real(self.dtype))


class Gather(NamedTuple):
    """`result = table[lookup]`, or 0 where the index is dropped. Operands: the table, then the indices."""

    lookup: Lookup
    dtype: DType

    @property
    def operands(self) -> tuple[Spec, ...]:
        return (Spec(self.lookup.table, self.dtype), *self.lookup.indices)

    @property
    def results(self) -> tuple[Spec, ...]:
        return (Spec(self.lookup.shape, self.dtype),)

    def on_pairs(self) -> "Gather":
        return Gather(self.lookup.on_pairs(), real(self.dtype))


class Scatter(NamedTuple):
    """`result[slot] = reducer(the updates that the lookup sends to slot)`, taken in row-major order.

    Operands: the target if `fill` is None, the indices, the updates. A slot with no update gets `fill` or
    keeps the target's value, which otherwise is its first term if `include_self`. `fill` is never a term.
    `reducer` is sum, prod, mean, logsumexp, max, min or replace (the last update wins). With no target it may also
    be count, first, last, quantile or a statistic of moments, with a second array of updates for one of a pair; or for
    floats the `nan` form of any but prod, logsumexp, replace and count.
    A slot whose updates are all passed over gives `dtypes.identity`, and not `fill`.
    `source` differs from `dtype` only with no target, and never for a reducer that gives one of its terms.
    The `min_count` of `statistic` is always 0, and moments or a quantile between two terms are always floating.
    Positions (of those that give one term) are row-major within the index for `Rows`, and within the lookup's
    axes of the updates for `Along`. The target's own value has position -1.
    """

    lookup: Lookup
    reducer: str
    source: DType
    dtype: DType
    fill: Scalar | None = 0
    include_self: bool = False
    returns: Returns = "values"
    statistic: Statistic = Statistic()

    @property
    def operands(self) -> tuple[Spec, ...]:
        target = (Spec(self.lookup.table, self.dtype),) if self.fill is None else ()
        return (*target, *self.lookup.indices, *self.statistic.terms(self.reducer, self.lookup.shape, self.source))

    @property
    def results(self) -> tuple[Spec, ...]:
        return returned((*self.statistic.q_axis, *self.lookup.table), self.dtype, self.returns)

    def on_pairs(self) -> "Scatter":
        return self._replace(lookup=self.lookup.on_pairs(), source=real(self.source), dtype=real(self.dtype))


class BagReduce(NamedTuple):
    """`result[b] = reducer(weights[j] * table[index[j]] for each j of bag b that is not dropped)`, or 0 for none.

    Operands: the table, `bags.indices`, and the weights if `weighted`. `reducer` is sum, mean, max or min.
    Positions are row-major within the index.
    """

    bags: Bags
    reducer: str
    source: DType
    dtype: DType
    weighted: bool = False
    returns: Returns = "values"

    @property
    def operands(self) -> tuple[Spec, ...]:
        weights = (Spec(self.bags.index_shape, self.dtype),) if self.weighted else ()
        return (Spec((self.bags.size, self.bags.width), self.source), *self.bags.indices, *weights)

    @property
    def results(self) -> tuple[Spec, ...]:
        return returned((self.bags.bags, self.bags.width), self.dtype, self.returns)


class BagScatter(NamedTuple):
    """The transpose of a bag sum: `result[r] = sum(weights[j] * rows[bag of j] for each j with index[j] == r)`.

    Operands: one row per bag, `bags.indices`, and the weights if `weighted`.
    """

    bags: Bags
    source: DType
    dtype: DType
    weighted: bool = False

    @property
    def operands(self) -> tuple[Spec, ...]:
        weights = (Spec(self.bags.index_shape, self.source),) if self.weighted else ()
        return (Spec((self.bags.bags, self.bags.width), self.source), *self.bags.indices, *weights)

    @property
    def results(self) -> tuple[Spec, ...]:
        return (Spec((self.bags.size, self.bags.width), self.dtype),)


class BagDots(NamedTuple):
    """Gather and dot: `result[j] = sum(table[index[j], :] * rows[bag of j, :])`, or 0 where j is dropped or has no bag.

    Operands: the table, `bags.indices`, and one row per bag. `sources` holds the float dtypes of the first and the
    last. `dtype` is float32 or float64, and no narrower than they.
    """

    bags: Bags
    sources: tuple[DType, DType]
    dtype: DType

    @property
    def operands(self) -> tuple[Spec, ...]:
        bags = self.bags
        table, rows = Spec((bags.size, bags.width), self.sources[0]), Spec((bags.bags, bags.width), self.sources[1])
        return table, *bags.indices, rows

    @property
    def results(self) -> tuple[Spec, ...]:
        return (Spec(self.bags.index_shape, self.dtype),)


class Matmul(NamedTuple):
    """`result[..., j] = clamp(bias[j] + sum(x[..., :] * weights[j, :]))`, for `x` of shape `(*rows, k)`.

    Operands: `x`, the weights, and the bias if `biased`. `sources` holds the float dtypes of `x` and the weights.
    k is cut into slices of `k_slice` values. Each is its own product, the first starts from the bias, and they
    are added in a fixed order. The clamp keeps NaN. Packed weights are `(ceil(n / PANEL), k, PANEL)`, with
    `weights[j, i]` at `[j // PANEL, i, j % PANEL]`; with them a row's bits do not depend on the other rows.
    """

    rows: Shape
    k: int
    n: int
    sources: tuple[DType, DType]
    dtype: DType
    k_slice: int
    biased: bool = False
    clamp: tuple[float, float] = (-math.inf, math.inf)
    packed: bool = False

    @property
    def operands(self) -> tuple[Spec, ...]:
        weights = (-(-self.n // PANEL), self.k, PANEL) if self.packed else (self.n, self.k)
        bias = (Spec((self.n,), self.dtype),) if self.biased else ()
        return (Spec((*self.rows, self.k), self.sources[0]), Spec(weights, self.sources[1]), *bias)

    @property
    def results(self) -> tuple[Spec, ...]:
        return (Spec((*self.rows, self.n), self.dtype),)


class AxisReduce(NamedTuple):
    """The reduction of an array of `shape` over `axes`, which ascend: `window`, with those axes left out of the result.

    It has that window's reducers, dtypes and operands. Positions are row-major within `axes`.
    A plain sum or mean has no `min_count`.
    """

    shape: Shape
    axes: Shape
    reducer: str
    source: DType
    dtype: DType
    keepdims: bool = False
    returns: Returns = "values"
    statistic: Statistic = Statistic()

    @property
    def terms(self) -> int:
        """Of each result, NaN included."""
        return math.prod([self.shape[axis] for axis in self.axes])

    @property
    def window(self) -> WindowReduce:
        """One window over the whole of each of `axes`."""
        axes = whole_windows(self.shape, self.axes)
        window = WindowReduce(axes, self.reducer, self.source, self.dtype, statistic=self.statistic)
        return window if self.returns == "values" else window._replace(returns=self.returns, indexed=self.axes)

    @property
    def operands(self) -> tuple[Spec, ...]:
        return (Spec(self.shape, self.source),) * REDUCERS[self.reducer].arrays

    @property
    def results(self) -> tuple[Spec, ...]:
        shape = (1 if a in self.axes else n for a, n in enumerate(self.shape) if self.keepdims or a not in self.axes)
        return returned((*self.statistic.q_axis, *shape), self.dtype, self.returns)

    def on_pairs(self) -> "AxisReduce":
        return self._replace(shape=(*self.shape, 2), source=real(self.source), dtype=real(self.dtype))


class AxisSlopes(NamedTuple):
    """The gradient of `of`. Operands: the terms, and the cotangent with the reduced axes kept.

    It is asked only of backends for the CPU, and only for a reduction that it `takes`.
    """

    of: AxisReduce

    @staticmethod
    def takes(reduction: AxisReduce) -> bool:
        is_plain = reduction.source == reduction.dtype in (FLOAT32, FLOAT64) and not reduction.statistic.min_count
        name = reduction.reducer.removeprefix("nan")
        if name == "quantile":  # one that is a single term needs only its position
            return is_plain and bool(reduction.statistic.q_axis or not reduction.statistic.reads_one_term)
        return is_plain and (reduction.reducer in ("nansum", "nanmean") or name in ("logsumexp", "var", "std"))

    @property
    def dtype(self) -> DType:
        return self.of.dtype

    @property
    def operands(self) -> tuple[Spec, ...]:
        return *self.of.operands, *self.of._replace(keepdims=True).results

    @property
    def results(self) -> tuple[Spec, ...]:
        return self.of.operands


class Lifted(NamedTuple):
    """`of`, taken of a function of each term: the sum of the squares, or the max or min of whether a term is NaN.

    The terms are float32, float64, int32 or int64, and a sum keeps their dtype. Only CPU backends are asked for it.
    """

    of: AxisReduce
    lift: Literal["square", "is_nan"]

    @property
    def dtype(self) -> DType:
        return self.of.dtype

    @property
    def operands(self) -> tuple[Spec, ...]:
        return self.of.operands

    @property
    def results(self) -> tuple[Spec, ...]:
        return self.of.results


OnBags: TypeAlias = BagReduce | BagScatter | BagDots
OnEdges: TypeAlias = EdgeReduce | EdgeDots
Indirect: TypeAlias = Gather | Scatter | OnBags | OnEdges | SegmentSoftmax
OnAxes: TypeAlias = AxisReduce | AxisSlopes | Lifted | Ages
OnRanges: TypeAlias = GroupOrder | Trailing | RangeReduce
Primitive: TypeAlias = (
    WindowReduce | Correlate | WindowDots | Flood | Indirect | OnRanges | Matmul | OnAxes | Resampling | OnSeries
)
