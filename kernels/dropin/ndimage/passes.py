"""A linear filter as passes along the axes. An integer result is truncated and wrapped after each, as SciPy's is."""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.kinds import Resident, cast, dtype_of, kind_of, namespace, together
from adjoint_kernels.dropin.ndimage.arguments import bordered, padding_of
from adjoint_kernels.dropin.ndimage.output import Output, converted
from adjoint_kernels.dtypes import FLOAT64, DType
from adjoint_kernels.ops.windows.correlation import correlate_as_filter
from adjoint_kernels.ops.windows.reductions import reduce_window
from adjoint_kernels.primitives.geometry import Array

_NUDGE = 2**-44  # so that a sum which should be whole is not truncated to the integer below
_EXACT_IN_FLOAT32 = 2**24
_MOST_WEIGHTS = 25  # of a uniform filter; beyond, a moving mean is faster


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


def halos_of(passes: Iterable[Pass]) -> dict[int, int]:
    return {each.axis: max(each.padding) for each in passes}


def filtered(result: Output, passes: Sequence[Pass], cval: Any) -> Array:
    """The result of the passes, in its place."""
    run = functools.partial(in_passes, passes=passes, dtype=result.dtype, cval=cval)
    if result.array is None:
        return result.filled(run(result.x))
    is_one_call = dtypes.is_float(result.dtype) and dtypes.is_float(dtype_of(result.x)) and _fuse(passes, cval)
    if is_one_call and not _are_wide_means(passes) and result.direct is not None:
        return result.filled(run(result.x, out=result.direct))
    return result.filtered(run, halos_of(passes))


def in_passes(x: Array, passes: Sequence[Pass], dtype: DType, cval: Any, out: Array | None = None) -> Array:
    """They take one call, unless what lies between them matters: rounding to integers, or a border of its own."""
    if dtypes.kind(dtype) in "fc" and _fuse(passes, cval):
        groups = [sorted(passes, key=lambda each: not each.differentiates)]  # so that no offset is ever rounded
    else:
        groups = [[each] for each in passes]
    for group in groups:
        window = {"padding": [each.padding for each in group], "axis": [each.axis for each in group]}
        is_uniform = isinstance(group[0].weights, int)
        if _are_wide_means(group) or (is_uniform and (dtype == dtypes.BOOL or dtype.char in "lLqQ")):
            x = _means(x, tuple(each.size for each in group), dtype, group[0].mode, cval, window)
        else:
            weights = tuple(_equal_weights(each.size) if is_uniform else each.weights for each in group)
            x = weighted(x, weights if weights[1:] else weights[0], dtype, group[0].mode, cval, window, out=out)
    return converted(x, dtype)


def _fuse(passes: Sequence[Pass], cval: Any) -> bool:
    modes = {str(each.mode).lower() for each in passes}
    return len(modes) == 1 and not (len(passes) > 1 and cval and "constant" in modes.pop())


def _are_wide_means(passes: Sequence[Pass]) -> bool:
    return any(isinstance(each.weights, int) and each.weights > _MOST_WEIGHTS for each in passes)


@functools.cache
def _equal_weights(size: int) -> Array:
    return np.full(size, 1 / size)


def _means(x: Array, sizes: tuple[int, ...], dtype: DType, mode: Any, cval: Any, window: dict[str, Any]) -> Array:
    x, border = bordered(x, mode, cval)
    xp, wide = namespace(x), dtypes.promote(dtype_of(x), FLOAT64)
    means = reduce_window(x, "mean", sizes, dtype=wide, **window, **border)
    if dtype_of(x) == FLOAT64:  # it has no digits to spare, so rounding may have left the range of the terms
        terms, rounded = kind_of(x).detached(x), kind_of(x).detached(means)
        low, high = (reduce_window(terms, bound, sizes, **window, **border) for bound in ("min", "max"))
        if xp is np:
            np.clip(means, low, high, out=means)
        else:
            bounded = xp.clip(rounded, low, high)
            means = xp.where(bounded == rounded, means, bounded + xp.nan_to_num(means - rounded))
    return converted(xp.trunc(means) if dtype == dtypes.BOOL else means, dtype)


def weighted(
    x: Array,
    weights: Any,
    dtype: DType,
    mode: Any,
    cval: Any,
    window: dict[str, Any],
    skips_zeros: bool = False,
    out: Array | None = None,
) -> Array:
    """Only a floating result may have several arrays of weights, or an `out`."""
    x, border = bordered(x, mode, cval)
    source, is_rounded = dtype_of(x), dtypes.kind(dtype) in "biu"
    has_room = is_rounded and dtype.itemsize <= 4  # a larger integer could be nudged past its neighbours
    if is_rounded:
        weights = _for_truncating(cast(weights, FLOAT64), source, has_room)
    options = {"precise": not has_room, "skips_zeros": skips_zeros, **window, **border}
    if dtypes.is_float(dtype) or (dtype.kind in "iu" and not dtypes.is_float(source)):
        return _correlated(x, weights, dtype=dtype, out=out, **options)
    sums = _correlated(x, weights, **options)
    return converted(namespace(x).trunc(sums) if is_rounded else sums, dtype)


def _for_truncating(weights: Array, source: DType, has_room: bool) -> Array:
    has_fractions, is_known = (weights % 1 != 0).any(), type(weights) is np.ndarray and source.kind in "biu"
    if is_known and not has_fractions and abs(weights).sum() * 256.0**source.itemsize <= _EXACT_IN_FLOAT32:
        return weights.astype(dtypes.FLOAT32)  # which is twice as fast
    return weights + weights * _NUDGE * has_fractions if has_room else weights


def _correlated(x: Array, weights: Any, **options: Any) -> Array:
    """Weights that were worked out on the host go to the device of a CuPy array. Other kinds take them as they are."""
    if type(x) is not np.ndarray and isinstance(kind_of(x), Resident):
        weights = tuple(together((x, *weights))[1:]) if isinstance(weights, tuple) else together((x, weights))[1]
    return correlate_as_filter(x, weights, **options)


def total(parts: Iterable[Array], otherwise: Array) -> Array:
    first = next(rest := iter(parts), otherwise)
    return functools.reduce(operator.iadd if type(first) is np.ndarray else operator.add, rest, first)
