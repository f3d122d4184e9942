"""A linear filter as passes along the axes. An integer result is truncated and wrapped after each, as SciPy's is."""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.kinds import Resident, cast, kind_of, namespace, together
from adjoint_kernels.dropin.ndimage.arguments import Filling, filling, padding_of
from adjoint_kernels.dropin.ndimage.filters import Filter, Image, Step, converted, in_turn
from adjoint_kernels.dtypes import BOOL, FLOAT64, DType
from adjoint_kernels.ops.windows.correlation import correlate_as_filter
from adjoint_kernels.ops.windows.reductions import mean_as_filter, reduce_window
from adjoint_kernels.primitives.geometry import Array

_NUDGE = 2**-44  # so that a sum which should be whole is not truncated to the integer below
_NUDGE_OF_MEANS = 2**-29  # of 16-bit integers: above the rounding of terms that cancel, and below any true fraction
_EXACT_IN_FLOAT32 = 2**24
# Of a uniform filter; beyond, a moving mean is faster. One of float64 takes longer, since it must be bounded too.
_MOST_WEIGHTS, _MOST_WEIGHTS_OF_FLOAT64 = 25, 75
_MOST_FUSED_MEANS = 2  # along more axes, a tile of wide windows is mostly halo
_FEW_PRODUCTS, _MOST_FOLDED = 2**19, 2**12  # so many take no longer than the calls of a moving mean


class Pass(NamedTuple):
    axis: int
    weights: Any
    """Or the size of a uniform window."""
    mode: Any
    origin: Any = 0
    differentiates: bool = False

    @property
    def size(self) -> int:
        return self.weights if isinstance(self.weights, int) else len(self.weights)

    @property
    def padding(self) -> tuple[int, int]:
        return padding_of(self.size, self.origin)


def in_passes(image: Image, passes: Sequence[Pass], cval: Any) -> Filter:
    """They take one call, unless what lies between them matters: rounding to integers, or a border of its own."""
    modes, (_, source, dtype, is_stepwise) = {str(each.mode).lower() for each in passes}, image
    groups = [[each] for each in passes]
    if len(modes) == 1 and not (cval and "constant" in modes.pop()):
        if is_stepwise and (dtype.kind == "f" or source.kind != "f"):  # `correlate` makes no integers of floats
            groups = [list(passes)]
        elif dtypes.kind(dtype) in "fc":
            groups = [sorted(passes, key=lambda each: not each.differentiates)]  # so that no offset is ever rounded
    filters = [_at_once(group, dtype if n else source, dtype, cval, is_stepwise) for n, group in enumerate(groups)]
    run = in_turn([each.run for each in filters])
    takes_out = len(filters) == 1 and filters[0].takes_out
    weights = sum(each.size for each in passes if not isinstance(each.weights, int))
    return Filter(run, {each.axis: max(each.padding) for each in passes}, takes_out, weights)


def _at_once(passes: Sequence[Pass], source: DType, dtype: DType, cval: Any, is_stepwise: bool = False) -> Filter:
    if not isinstance(passes[0].weights, int):
        weights, border = tuple(each.weights for each in passes), filling(source, passes[0].mode, cval)
        return weighted(weights if weights[1:] else weights[0], dtype, border, _window(passes), is_stepwise=is_stepwise)
    most = _MOST_WEIGHTS_OF_FLOAT64 if dtype == FLOAT64 else _MOST_WEIGHTS
    is_short = dtype.kind in "iu" and source.kind in "biu" and source.itemsize <= 2 and abs(cval) <= 2**16
    takes_weights, total = is_short or dtypes.kind(dtype) in "fc", 1 + _NUDGE_OF_MEANS * is_short

    @functools.cache
    def split(*are_cheap: bool) -> Filter:
        """Weights along the axes where they are cheap, and a moving mean along the others."""
        cheap = [each._replace(weights=np.full(each.size, total / each.size)) for each in compress(passes, are_cheap)]
        dear = list(compress(passes, map(operator.not_, are_cheap)))
        if not dear:
            return _at_once(cheap, source, dtype, cval)
        first = [_at_once(cheap, source, dtype, cval).run] if cheap else []
        means = _means(dear, dtype if cheap else source, dtype, cval)
        return Filter(in_turn([*first, means]), halos_of(_window(passes)))

    def is_cheap(each: Pass, x: Array) -> bool:
        taps = min(each.size, 2 * x.shape[each.axis] + 1)  # `correlate` folds a window onto a short axis
        return each.size <= _MOST_FOLDED and (taps <= most or taps * math.prod(x.shape) <= _FEW_PRODUCTS)

    if not takes_weights or all(each.size <= most for each in passes):
        return split(*[takes_weights] * len(passes))
    return Filter(lambda x: split(*[bool(is_cheap(each, x)) for each in passes]).run(x), halos_of(_window(passes)))


def _window(passes: Sequence[Pass]) -> dict[str, Any]:
    return {"padding": [each.padding for each in passes], "axis": tuple(each.axis for each in passes)}


def halos_of(window: dict[str, Any]) -> dict[int, int]:
    return dict(zip(window["axis"], map(max, window["padding"]), strict=True))


def _can_nudge(dtype: DType) -> bool:
    """A larger integer could be nudged past its neighbours."""
    return dtypes.kind(dtype) in "biu" and dtype.itemsize <= 4


def _means(passes: Sequence[Pass], source: DType, dtype: DType, cval: Any) -> Step:
    if len(passes) > _MOST_FUSED_MEANS:
        return in_turn([_means(passes[:1], source, dtype, cval), _means(passes[1:], dtype, dtype, cval)])
    border = filling(source, passes[0].mode, cval)
    options = {"window": tuple(each.size for each in passes), **_window(passes), **border.options}
    wanted = dtype if dtypes.is_float(dtype) else dtypes.promote(border.dtype, FLOAT64)

    def run(x: Array) -> Array:
        x = converted(x, border.dtype)
        means = mean_as_filter(x, dtype=wanted, **options)
        if border.dtype == dtype == FLOAT64:  # it has no digits to spare, so rounding may have left the terms' range
            terms = kind_of(x).detached(x)
            means = _bounded(means, *(reduce_window(terms, bound, **options) for bound in ("min", "max")))
        return converted(namespace(x).trunc(means) if dtype == BOOL else means, dtype)

    return run


def _bounded(means: Array, low: Array, high: Array) -> Array:
    """With the gradient of the means."""
    if type(means) is np.ndarray:
        return np.minimum(np.maximum(means, low, out=means), high, out=means)
    xp, rounded = namespace(means), kind_of(means).detached(means)
    bounded = xp.clip(rounded, low, high)
    return xp.where(bounded == rounded, means, bounded + xp.nan_to_num(means - rounded))


def weighted(
    weights: Any,
    dtype: DType,
    border: Filling,
    window: dict[str, Any],
    skips_zeros: bool = False,
    is_stepwise: bool = False,
) -> Filter:
    """Only a floating or a stepwise result may have several arrays of weights."""
    is_truncated = dtypes.kind(dtype) in "biu"
    if is_truncated and not is_stepwise:
        weights = _for_truncating(cast(weights, FLOAT64), border.dtype, dtype)
    gives_dtype = dtypes.is_float(dtype) or (dtype.kind in "iu" and not dtypes.is_float(border.dtype))
    summing = {"precise": is_stepwise or not _can_nudge(dtype), "skips_zeros": skips_zeros, "stepwise": is_stepwise}
    options = {**summing, **window, **border.options}
    correlate: Step = functools.partial(correlate_as_filter, dtype=dtype if gives_dtype else None, **options)

    def run(x: Array, **out: Array) -> Array:
        sums = correlate(converted(x, border.dtype), weights if type(x) is np.ndarray else _beside(x, weights), **out)
        return sums if gives_dtype else converted(namespace(sums).trunc(sums) if is_truncated else sums, dtype)

    return Filter(run, halos_of(window), takes_out=gives_dtype and border.dtype == border.source)


def _for_truncating(weights: Array, source: DType, dtype: DType) -> Array:
    has_fractions, is_known = (weights % 1 != 0).any(), type(weights) is np.ndarray and source.kind in "biu"
    if is_known and not has_fractions and abs(weights).sum() * 256.0**source.itemsize <= _EXACT_IN_FLOAT32:
        return weights.astype(dtypes.FLOAT32)  # which is twice as fast
    return weights + weights * _NUDGE * has_fractions if _can_nudge(dtype) else weights


def _beside(x: Array, weights: Any) -> Any:
    """Weights that were worked out on the host, on the device of a CuPy array. Other kinds take them as they are."""
    if isinstance(weights, tuple):
        return tuple([_beside(x, each) for each in weights])
    return together((x, weights))[1] if isinstance(kind_of(x), Resident) else weights


def summed(filters: Sequence[Filter], dtype: DType, term: Step = lambda part: part) -> Filter:
    """The sum of a term of each one's result. With no filter, it is the image."""

    def run(x: Array) -> Array:
        parts: Iterable[Array] = (term(converted(each.run(x), dtype)) for each in filters)
        first = next(iter(parts), x)
        if type(first) is np.ndarray and filters:
            return functools.reduce(operator.iadd, parts, kind_of(first).owned(first, [x]))
        return functools.reduce(operator.add, parts, first)

    axes = {axis for each in filters for axis in each.halos}
    halos = {axis: max(each.halos.get(axis, 0) for each in filters) for axis in axes}
    return Filter(run, halos, weights=sum(each.weights for each in filters))
