"""A filter's options become steps once, since on a small image that would take longer than the filtering."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from adjoint_kernels.arrays.kinds import cast, dtype_of
from adjoint_kernels.dtypes import DType
from adjoint_kernels.primitives.geometry import Array

Step: TypeAlias = Callable[..., Array]

_MOST_KEPT, _MOST_KEPT_VALUES = 256, 2**14  # filters, and the values of one's weights or footprint
_PLAIN = frozenset((int, float, complex, bool, str, type(None)))
_kept: dict[Any, "Filter"] = {}


class Image(NamedTuple):
    """All that a filter's steps may know of the arrays."""

    rank: int
    source: DType
    dtype: DType
    """Of the result."""
    is_stepwise: bool = False
    """Whether weighted sums must have SciPy's very bits, though those are less accurate."""


class Filter(NamedTuple):
    run: Step
    halos: Mapping[int, int]
    """How far along each axis a value of the result reads."""
    takes_out: bool = False
    """Whether `run` is one op, to which it passes an `out`."""
    weights: int = 0
    """How many it has worked out, and holds."""


def filter_for(build: Callable[..., Filter], image: Image, options: tuple[Any, ...]) -> Filter:
    """`build(image, *options)`, which is kept unless it is large, or an option is another library's array."""
    try:
        key = build, image, _spelled(options)
    except _UnspelledError:
        return build(image, *options)
    if (found := _kept.get(key)) is None:
        found = build(image, *(np.array(each) if type(each) is np.ndarray else each for each in options))
        if len(_kept) >= _MOST_KEPT:
            _kept.clear()
        if found.weights <= _MOST_KEPT_VALUES:
            _kept[key] = found
    return found


class _UnspelledError(Exception):
    pass


def _spelled(value: Any) -> Any:
    """With its types, so that 2.0 never passes for 2."""
    cls = type(value)
    if cls is tuple or cls is list:
        classes = tuple(map(type, value))
        return classes, tuple(value) if _PLAIN.issuperset(classes) else tuple(map(_spelled, value))
    if cls is np.ndarray and value.size <= _MOST_KEPT_VALUES and not value.dtype.hasobject:
        return value.dtype, value.shape, value.tobytes()
    if cls in _PLAIN or isinstance(value, np.number):
        return value
    raise _UnspelledError


def converted(x: Array, dtype: DType) -> Array:
    """As C converts: floats are truncated, and integers wrap."""
    if (x.dtype if type(x) is np.ndarray else dtype_of(x)) == dtype:
        return x
    with np.errstate(invalid="ignore", over="ignore"):
        return cast(x, dtype)


def in_turn(steps: Sequence[Step]) -> Step:
    def run(x: Array) -> Array:
        for step in steps:
            x = step(x)
        return x

    return steps[0] if len(steps) == 1 else run
