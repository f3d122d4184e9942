"""SciPy's measurements of labelled regions.

Each measures all of `input` if there are no `labels`; the elements whose label is positive, if there is no `index`; or
else those whose label is `index`, or each entry of it.
"""

import math
from typing import Any

import numpy as np

from adjoint_kernels.arrays.kinds import constant, namespace
from adjoint_kernels.dropin.ndimage.regions import Regions, regions_of
from adjoint_kernels.dropin.originals import SCIPY
from adjoint_kernels.dropin.tracing import traceable
from adjoint_kernels.primitives.geometry import Array


def _measured(reducer: str, input: Any, labels: Any, index: Any, in_float64: bool = False) -> Array:
    regions = regions_of(input, labels, index)
    return regions.reduced(regions.x, reducer, in_float64)


@traceable
@SCIPY.or_original
def sum_labels(input: Any, labels: Any = None, index: Any = None) -> Array:
    """The sum of each region."""
    regions = regions_of(input, labels, index)
    return regions.reduced(regions.x, "sum", in_float64=not regions.is_single)


def sum(input: Any, labels: Any = None, index: Any = None) -> Array:
    """Another name for `sum_labels`."""
    return sum_labels(input, labels, index)


@traceable
@SCIPY.or_original
def mean(input: Any, labels: Any = None, index: Any = None) -> Array:
    """The mean of each region."""
    return _measured("mean", input, labels, index, in_float64=True)


@traceable
@SCIPY.or_original
def variance(input: Any, labels: Any = None, index: Any = None) -> Array:
    """The variance of each region, with its number of elements for the divisor."""
    return _measured("var", input, labels, index, in_float64=True)


@traceable
@SCIPY.or_original
def standard_deviation(input: Any, labels: Any = None, index: Any = None) -> Array:
    """The square root of each region's `variance`."""
    return _measured("std", input, labels, index, in_float64=True)


@traceable
@SCIPY.or_original
def median(input: Any, labels: Any = None, index: Any = None) -> Array:
    """The median of each region."""
    return _measured("median", input, labels, index)


def _least(regions: Regions, reducer: str) -> Array:
    """SciPy sorts the values of several regions, which puts NaN last. In a single region, NaN wins."""
    return regions.reduced(regions.x, reducer if regions.is_single else f"nan{reducer}")


@traceable
@SCIPY.or_original
def minimum(input: Any, labels: Any = None, index: Any = None) -> Array:
    """The least value of each region."""
    return _least(regions_of(input, labels, index), "min")


@traceable
@SCIPY.or_original
def maximum(input: Any, labels: Any = None, index: Any = None) -> Array:
    """The greatest value of each region."""
    return _measured("max", input, labels, index)


def _as_tuples(regions: Regions, points: Array) -> Any:
    """The only row for a single region, or else a list of them."""
    return tuple(points[0]) if regions.is_single else list(zip(*points.T, strict=True))


def _unravelled(regions: Regions, positions: Array) -> Any:
    shape, positions = regions.x.shape, positions * (positions > 0)  # a region without one gets the first
    steps = np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int64)
    steps, sizes = (constant(each, positions) for each in (steps, np.array(shape, np.int64)))
    return _as_tuples(regions, positions.reshape(-1, 1) // steps % sizes)


@traceable
@SCIPY.or_original
def minimum_position(input: Any, labels: Any = None, index: Any = None) -> Any:
    """The index of each region's least value: the first, if there are several."""
    regions = regions_of(input, labels, index)
    return _unravelled(regions, _least(regions, "argmin"))


@traceable
@SCIPY.or_original
def maximum_position(input: Any, labels: Any = None, index: Any = None) -> Any:
    """The index of each region's greatest value: the first, if there are several."""
    regions = regions_of(input, labels, index)
    return _unravelled(regions, regions.reduced(regions.x, "argmax"))


@traceable
@SCIPY.or_original
def extrema(input: Any, labels: Any = None, index: Any = None) -> tuple[Any, Any, Any, Any]:
    """The `minimum`, `maximum`, `minimum_position` and `maximum_position`."""
    regions = regions_of(input, labels, index)
    return (
        _least(regions, "min"),
        regions.reduced(regions.x, "max"),
        _unravelled(regions, _least(regions, "argmin")),
        _unravelled(regions, regions.reduced(regions.x, "argmax")),
    )


@traceable
@SCIPY.or_original
def center_of_mass(input: Any, labels: Any = None, index: Any = None) -> Any:
    """The mean index of each region, with `input` for the weights."""
    regions = regions_of(input, labels, index)
    total = regions.reduced(regions.x, "sum", in_float64=True)
    centres = [(regions.moments(axis) / total).reshape(-1) for axis in range(regions.x.ndim)]
    return _as_tuples(regions, namespace(centres[0]).stack(centres, 1))
