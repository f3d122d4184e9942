"""SciPy's zooms, shifts, turns and other changes of geometry, at orders 0, 1 and 3; and its distance transform."""

import functools
import math
import operator
import warnings
from typing import Any

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import shape_argument
from adjoint_kernels.arrays.kinds import NUMPY, cast, constant, dtype_of, kind_of, namespace, together
from adjoint_kernels.dropin.ndimage.arguments import each_axis, image
from adjoint_kernels.dropin.ndimage.output import Output, is_array
from adjoint_kernels.dropin.ndimage.splines import (
    check_order,
    coefficients,
    resampled,
    spline_at_points,
    stretched,
    warped,
)
from adjoint_kernels.dropin.originals import SCIPY, Unsupported
from adjoint_kernels.dropin.tracing import traceable
from adjoint_kernels.dtypes import BOOL, FLOAT64
from adjoint_kernels.ops.resampling.distances import distance_transform
from adjoint_kernels.ops.resampling.interpolation import MOST_AXES
from adjoint_kernels.primitives.geometry import Array, Shape

_SMALL = 2**16  # elements. Up to so many, planning for each new shift would take longer than the shift.


def _input(input: Any, order: Any) -> Array:
    check_order(order)
    x = image(input, takes_complex=True)
    if x.ndim == 0:
        raise RuntimeError("input has rank 0, but needs an axis")
    return x


@traceable
@SCIPY.or_original
def spline_filter(input: Any, order: int = 3, output: Any = np.float64, mode: str = "mirror") -> Array:
    """The coefficients of the cubic spline through `input`, for a later call with `prefilter=False`."""
    check_order(order, least=2)
    x = image(input, takes_complex=True)
    result = Output(output, x)
    if dtypes.kind(result.dtype) not in "fc":  # SciPy truncates after each axis
        raise Unsupported
    return resampled(coefficients, result, (), order, mode, 0, True)


@traceable
@SCIPY.or_original
def map_coordinates(
    input: Any,
    coordinates: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Array:
    """`input` at fractional indices. `coordinates` has a row for each of its axes."""
    x, points = together([_input(input, order), image(coordinates, name="coordinates")])
    if points.ndim <= 1 or points.shape[0] != x.ndim:
        raise RuntimeError(
            f"coordinates has shape {tuple(points.shape)}, but must be ({x.ndim}, ...) of rank 2 or more"
        )
    result = Output(output, x, shape=tuple(points.shape[1:]))
    return resampled(spline_at_points, result, (points,), order, mode, cval, prefilter)


@traceable
@SCIPY.or_original
def affine_transform(
    input: Any,
    matrix: Any,
    offset: Any = 0.0,
    output_shape: Any = None,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Array:
    """`input` at `matrix @ index + offset`. The matrix may be just its diagonal, or may hold the offset too."""
    x, matrix = _input(input, order), image(matrix, name="matrix")
    if output_shape is None:
        shape = tuple((output if is_array(output) else x).shape)
    else:
        shape = shape_argument("output_shape", output_shape)
    if not shape:
        raise RuntimeError("the output has rank 0, but needs an axis")
    if matrix.ndim == 1 and kind_of(matrix) is NUMPY and len(matrix) == len(shape) == x.ndim:
        terms = zip(shape, map(float, matrix), map(float, each_axis("offset", offset, x.ndim)), strict=True)
        moves = tuple((n, start / scale, scale, 0) if scale else (n, 0, 0, start) for n, scale, start in terms)
        return resampled(stretched, Output(output, x, shape=shape), (moves,), order, mode, cval, prefilter)
    x, matrix = together([x, _with_offset(matrix, offset, x.ndim, len(shape))])
    geometry = matrix, tuple(range(x.ndim)), shape
    return resampled(warped, Output(output, x, shape=shape), geometry, order, mode, cval, prefilter)


def _with_offset(matrix: Array, offset: Any, rank: int, output_rank: int) -> Array:
    """The matrix that `warp` takes."""
    if matrix.ndim == 1:
        matrix = namespace(matrix).diag(matrix)
    if tuple(matrix.shape) == (rank + 1, rank + 1):
        if kind_of(matrix) is NUMPY and (last := matrix[rank].tolist()) != [0] * rank + [1]:
            raise ValueError(f"matrix is homogeneous, so its last row must be {[0] * rank + [1]}, not {last}")
        matrix = matrix[:rank]
    is_whole = tuple(matrix.shape) == (rank, rank + 1)  # SciPy takes it so even for a result of one more axis
    if tuple(matrix.shape) != (rank, output_rank + is_whole):
        raise RuntimeError(f"matrix has shape {tuple(matrix.shape)}, but leads from rank {output_rank} to rank {rank}")
    if is_whole:
        return matrix
    if kind_of(offset) is NUMPY:
        offset = np.array(each_axis("offset", offset, rank), FLOAT64)
    if tuple(offset.shape) != (rank,):
        raise RuntimeError(f"offset has shape {tuple(offset.shape)}, but needs one entry for each of {rank} axes")
    matrix, offset = together([matrix, offset])
    return namespace(matrix).concatenate([matrix, offset[:, None]], 1)


@traceable
@SCIPY.or_original
def shift(
    input: Any,
    shift: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Array:
    """`input` moved by `shift` along each axis."""
    x = _input(input, order)
    starts = [-float(each) for each in each_axis("shift", shift, x.ndim)]
    axes = tuple(axis for axis, start in enumerate(starts) if start or (order > 1 and not prefilter))
    if type(x) is np.ndarray and x.size <= _SMALL and 0 < len(axes) <= MOST_AXES:
        matrix = np.array([[*(axis == other for other in axes), starts[axis]] for axis in axes])
        geometry = matrix, axes, tuple(x.shape[axis] for axis in axes)
        return resampled(warped, Output(output, x), geometry, order, mode, cval, prefilter)
    moves = tuple((size, start, 1, 0) for size, start in zip(x.shape, starts, strict=True))
    return resampled(stretched, Output(output, x), (moves,), order, mode, cval, prefilter)


@traceable
@SCIPY.or_original
def zoom(
    input: Any,
    zoom: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
    *,
    grid_mode: bool = False,
) -> Array:
    """`input` with each axis `zoom` times as long. It keeps the end elements, or with `grid_mode` the extent."""
    x = _input(input, order)
    factors = each_axis("zoom", zoom, x.ndim)
    shape = tuple([round(size * factor) for size, factor in zip(x.shape, factors, strict=True)])
    if min(shape) < 0:
        raise ValueError(f"zoom is {zoom}, but may not be negative")
    result = Output(output, x, shape=shape)
    if prefilter and factors == [1] * x.ndim:
        return result.filled(x)
    if grid_mode and mode in ("constant", "wrap"):
        warnings.warn(
            f"It is recommended to use mode = grid-{mode} instead of {mode} when grid_mode is True.", stacklevel=4
        )
    half, less = (0.5, 0) if grid_mode else (0, 1)
    pairs = zip(x.shape, shape, strict=True)
    moves = tuple([(new, half, (old - less) / (new - less) if new != less else 1, -half) for old, new in pairs])
    return resampled(stretched, result, (moves,), order, mode, cval, prefilter)


@traceable
@SCIPY.or_original
def rotate(
    input: Any,
    angle: float,
    axes: Any = (1, 0),
    reshape: bool = True,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Array:
    """`input` turned by `angle` degrees in the plane of two `axes`. With `reshape`, the result holds all of it."""
    check_order(order)
    x, given = image(input, takes_complex=True), list(axes)
    plane = tuple(sorted({int(axis) % x.ndim for axis in given if axis in range(-x.ndim, x.ndim)}))
    if not len(plane) == len(given) == 2:
        raise ValueError(f"axes must be two different axes of an array of rank {x.ndim}, not {axes!r}")
    matrix, sides = _turn(float(angle), tuple(x.shape[axis] for axis in plane), bool(reshape))
    shape = tuple(sides[plane.index(axis)] if axis in plane else size for axis, size in enumerate(x.shape))
    x, matrix = together([x, matrix])
    return resampled(warped, Output(output, x, shape=shape), (matrix, plane, sides), order, mode, cval, prefilter)


def _cosine_and_sine(radians: float) -> tuple[float, float]:
    """Of at most an eighth of a turn, by their series. Their last bits decide ties, and differ between C libraries."""
    bits = 120
    angle, terms = int(radians * 2**bits), [2**bits]
    for power in range(1, 28):
        terms.append(terms[-1] * angle // power >> bits)
    return (sum(terms[::4]) - sum(terms[2::4])) / terms[0], (sum(terms[1::4]) - sum(terms[3::4])) / terms[0]


def _turn(degrees: float, sides: Shape, reshape: bool) -> tuple[Array, Shape]:
    """The matrix that keeps the centre, and the sides of the result. Right angles are exact."""
    within_a_turn = abs(degrees) % 360
    quarters = math.floor(within_a_turn / 90 + 0.5)
    cosine, sine = _cosine_and_sine(math.radians(within_a_turn - 90 * quarters))
    for _ in range(quarters % 4):
        cosine, sine = -sine, cosine
    sine *= math.copysign(1, degrees)
    linear, (height, width) = np.array([[cosine, sine], [-sine, cosine]]), sides
    if reshape:
        height, width = (int(abs(along * height) + abs(across * width) + 0.5) for along, across in linear.tolist())
    offset = (np.array(sides) - 1) / 2 - linear @ ((np.array([height, width]) - 1) / 2)
    return np.concatenate([linear, offset[:, None]], 1), (height, width)


@traceable
@SCIPY.or_original
def distance_transform_edt(
    input: Any,
    sampling: Any = None,
    return_distances: bool = True,
    return_indices: bool = False,
    distances: Any = None,
    indices: Any = None,
) -> Array:
    """The Euclidean distance from each element to the nearest zero. Given `distances`, it fills that instead."""
    if return_indices or indices is not None or not return_distances:
        raise Unsupported
    mask = image(input, takes_complex=True)
    mask = mask if dtype_of(mask) == BOOL else mask != 0
    mask = mask if mask.ndim else mask.reshape(1)
    spacing = tuple([float(step) for step in each_axis("sampling", 1 if sampling is None else sampling, mask.ndim)])
    if not all(0 < step < math.inf for step in spacing):
        raise Unsupported
    out = distances if is_array(distances) else None
    if out is not None and (out.shape != mask.shape or dtype_of(out) != FLOAT64):
        raise RuntimeError(f"distances is {out.dtype} of shape {out.shape}, but must be float64 of shape {mask.shape}")
    found = distance_transform(mask, spacing, out=out)
    if kind_of(found) is not NUMPY:
        found = namespace(found).where(found == math.inf, _from_outside(found, spacing), found)
    elif found.size and found.item(0) == math.inf:
        found[...] = _from_outside(found, spacing)
    if out is None:
        return found
    out[...] = found
    return None


def _from_outside(like: Array, spacing: tuple[float, ...]) -> Array:
    """If a mask has no zero, SciPy measures from the place before its first element, along the first axis."""
    places = np.ogrid[tuple(slice(axis == 0, size + (axis == 0)) for axis, size in enumerate(like.shape))]
    squares = (
        cast(constant((line * step) ** 2, like), dtype_of(like)) for line, step in zip(places, spacing, strict=True)
    )
    return namespace(like).sqrt(functools.reduce(operator.add, squares))
