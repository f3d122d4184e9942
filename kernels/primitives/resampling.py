"""The primitives of resampling, and of distances. The rules at the top of this package hold for them too."""

import math
import operator
from typing import Literal, NamedTuple, TypeAlias

from adjoint_kernels.dtypes import BOOL, DType, Scalar
from adjoint_kernels.primitives.borders import Border
from adjoint_kernels.primitives.geometry import Shape, Spec

Beyond: TypeAlias = Literal["extend", "drop", "cycle", "fold"]

POLE = math.sqrt(3) - 2  # a value's effect on a cubic spline's coefficients shrinks by this with each step

# For each order, the weight of each tap: a polynomial of the position's fraction, with the highest power first.
_WEIGHTS = {
    0: ((1.0,),),
    1: ((-1.0, 1.0), (1.0, 0.0)),
    3: (
        (-1 / 6, 3 / 6, -3 / 6, 1 / 6),
        (3 / 6, -6 / 6, 0.0, 4 / 6),
        (-3 / 6, 3 / 6, 3 / 6, 1 / 6),
        (1 / 6, 0.0, 0.0, 0.0),
    ),
}
ORDERS = tuple(_WEIGHTS)


class Spline(NamedTuple):
    """How an array has values between its elements, and beyond them, where `border` extends it without end.

    At order 0, position `p` reads place `floor(p + 0.5)`. At order 1 it reads two places from `floor(p)` on, and at
    order 3 four from `floor(p) - 1` on, with `weights`. A term of weight 0 is not read. Axes multiply their weights.
    An integer result is the nearest integer, with ties to even, and saturates. An empty axis has a constant border.
    """

    order: int
    border: Border
    prefilter: bool = False
    """The extended array is first replaced by the coefficients of the cubic B-spline through it."""
    beyond: Beyond = "extend"
    """What first becomes of a position outside `[0, size - 1]`. It stays; or has no value; or moves by a multiple of
    `size - 1`; or is mirrored as the border is, so that at order 0 its ties are too. All but the first are SciPy's."""
    missing: Scalar | None = None
    """The result where a position is NaN, is infinite under a periodic border, or is dropped. None is NaN."""
    precise: bool = False
    """Arithmetic is in float64 whatever the dtypes, and an integer result's ties go away from zero."""

    def weights(self, derivative: int = 0) -> tuple[tuple[float, ...], ...]:
        """The polynomials, or their derivatives, with as many coefficients as there are taps."""
        polynomials = _WEIGHTS[self.order]
        for _ in range(derivative):
            polynomials = tuple((0.0, *map(operator.mul, each, range(self.order, 0, -1))) for each in polynomials)
        return polynomials

    def linear(self) -> "Spline":
        """Without the constants, so that the result is linear in the array."""
        return self._replace(border=Border(self.border.mode), missing=0)


class Sampling(NamedTuple):
    """A `grid` of points along one to three `axes` of an array of shape `table`. Its other axes are batches.

    The operand that gives them has a row for each of `axes`. It has the shape `(len(axes), *grid)`; or if it
    `is_matrix`, `(len(axes), len(grid) + 1)`, and the points are `matrix @ (*index, 1)`, in float64.
    """

    table: Shape
    axes: Shape
    grid: Shape
    spline: Spline
    points_dtype: DType
    is_matrix: bool = False
    slopes: Shape = ()
    """The rows of the points along which the spline is differentiated, from the right. There are none at order 0."""

    @property
    def points(self) -> Spec:
        return Spec((len(self.axes), *((len(self.grid) + 1,) if self.is_matrix else self.grid)), self.points_dtype)

    @property
    def grid_axes(self) -> Shape:
        """Where the grid lies among the axes of `shape`. Unless that is at `axes`, those are consecutive."""
        if self.is_matrix and len(self.grid) == len(self.axes):
            return self.axes
        return tuple(range(min(self.axes), min(self.axes) + len(self.grid)))

    @property
    def batch_axes(self) -> dict[int, int]:
        """From each other axis of the table to that of `shape`."""
        others = [axis for axis in range(len(self.table)) if axis not in self.axes]
        places = [axis for axis in range(len(others) + len(self.grid)) if axis not in self.grid_axes]
        return dict(zip(others, places, strict=True))

    @property
    def shape(self) -> Shape:
        """That of one value for each point and batch."""
        sizes = {place: self.table[axis] for axis, place in self.batch_axes.items()}
        sizes |= zip(self.grid_axes, self.grid, strict=True)
        return tuple(sizes[axis] for axis in range(len(sizes)))

    def linear(self) -> "Sampling":
        return self._replace(spline=self.spline.linear())

    def along(self, row: int) -> "Sampling":
        """Its derivative for that row of the points."""
        return self._replace(spline=self.spline._replace(missing=0), slopes=tuple(sorted((*self.slopes, row))))


class Sample(NamedTuple):
    """`result[point] = spline(point)`. Operands: the table and the points."""

    sampling: Sampling
    source: DType
    dtype: DType

    @property
    def operands(self) -> tuple[Spec, ...]:
        return Spec(self.sampling.table, self.source), self.sampling.points

    @property
    def results(self) -> tuple[Spec, ...]:
        return (Spec(self.sampling.shape, self.dtype),)


class Deposit(NamedTuple):
    """The transpose of a `Sample` whose spline is linear. Operands: a value for each point, and the points.

    `dtype` is floating; or at order 0, it and `source` may be the same integer of 64 bits.
    """

    sampling: Sampling
    source: DType
    dtype: DType

    @property
    def operands(self) -> tuple[Spec, ...]:
        return Spec(self.sampling.shape, self.source), self.sampling.points

    @property
    def results(self) -> tuple[Spec, ...]:
        return (Spec(self.sampling.table, self.dtype),)


class SampleSlopes(NamedTuple):
    """The gradient of `sum(y * sample)` for the points or the matrix. `y` is not read where a slope is 0.

    Operands: the table, the points and `y`. `sources` holds the dtypes of the first and the last. The order is not 0.
    """

    sampling: Sampling
    sources: tuple[DType, DType]
    dtype: DType

    @property
    def operands(self) -> tuple[Spec, ...]:
        sampling = self.sampling
        return Spec(sampling.table, self.sources[0]), sampling.points, Spec(sampling.shape, self.sources[1])

    @property
    def results(self) -> tuple[Spec, ...]:
        return (Spec(self.sampling.points.shape, self.dtype),)


class Stretch(NamedTuple):
    """Output `i` of an axis lies at `(i + lead) * scale / divisor + shift`, worked out in float64 in that order."""

    size: int
    outputs: int
    lead: float = 0
    scale: float = 1
    divisor: float = 1
    shift: float = 0

    @property
    def is_identity(self) -> bool:
        return self.size == self.outputs and self.scale == self.divisor and self.lead == -self.shift


class Resize(NamedTuple):
    """The spline of an array of `shape` at each combination of the positions of `stretches`, one for each of `axes`.

    If it is `transposed`, it is the transpose of that, the spline is linear and the dtypes are floating.
    With a prefilter, order 0 gives the coefficients themselves, and the border folds them as it would values.
    """

    shape: Shape
    axes: Shape
    stretches: tuple[Stretch, ...]
    spline: Spline
    source: DType
    dtype: DType
    transposed: bool = False

    @property
    def resized(self) -> Shape:
        outputs = {axis: stretch.outputs for axis, stretch in zip(self.axes, self.stretches, strict=True)}
        return tuple(outputs.get(axis, size) for axis, size in enumerate(self.shape))

    @property
    def operands(self) -> tuple[Spec, ...]:
        return (Spec(self.resized if self.transposed else self.shape, self.source),)

    @property
    def results(self) -> tuple[Spec, ...]:
        return (Spec(self.shape if self.transposed else self.resized, self.dtype),)


class Distances(NamedTuple):
    """The Euclidean distance along `axes` from each element of a mask to the nearest that is False, or inf.

    Elements lie `spacing` apart, which is positive and finite for each of `axes`. `dtype` is floating.
    """

    shape: Shape
    axes: Shape
    spacing: tuple[float, ...]
    dtype: DType

    @property
    def unit(self) -> float:
        """A power of two near the least spacing. Distances in this unit can be squared without underflow."""
        return math.ldexp(0.5, math.frexp(min(self.spacing, default=1))[1])

    @property
    def operands(self) -> tuple[Spec, ...]:
        return (Spec(self.shape, BOOL),)

    @property
    def results(self) -> tuple[Spec, ...]:
        return (Spec(self.shape, self.dtype),)


AtPoints: TypeAlias = Sample | Deposit | SampleSlopes
Resampling: TypeAlias = AtPoints | Resize | Distances
