"""What most of SciPy's routes share."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy.ndimage import correlate1d

from adjoint_kernels.lazy import import_module
from adjoint_kernels.patching.routes import Arguments, Condition, Route
from adjoint_kernels.patching.seams import Attribute, original_of
from adjoint_kernels.patching.tables.arrays import in_c_order

Array: TypeAlias = Any

_MODES = frozenset(("reflect", "constant", "nearest", "mirror", "wrap", "grid-mirror", "grid-constant", "grid-wrap"))
_CONSTANT_MODES = frozenset(("constant", "grid-constant"))
_DTYPE_CODES = "?bBhHiIlLqQfd"
_DTYPES = frozenset(map(np.dtype, _DTYPE_CODES))
_LABELLING = "pandas", "xarray"
_EXACT_IN_FLOAT64 = 2**53


def route(home: str, name: str, parameters: str, conditions: Sequence[Condition], translation: Any = None) -> Route:
    """With no translation, it leads to the drop-in's function of that name."""

    def translate(call: Arguments) -> Any:
        found = translation(call) if translation else dropin(name, **vars(call))
        return found if has_output(call) else in_c_order(found)

    return Route(f"scipy.ndimage.{name}", Attribute(f"scipy.ndimage.{home}", name), parameters, conditions, translate)


def dropin(name: str, /, *args: Any, **kwargs: Any) -> Any:
    return _unwrapped(name)(*args, **kwargs)


@functools.cache
def _unwrapped(name: str) -> Any:
    """It raises where it would call SciPy, so that the report does not count that as taken."""
    return inspect.unwrap(getattr(import_module("adjoint_kernels.dropin.ndimage"), name))


def has_output(call: Arguments) -> bool:
    return isinstance(getattr(call, "output", None), np.ndarray)


def result_dtype(call: Arguments) -> Any:
    if call.output is None:
        return np.dtype(call.input.dtype.char)
    return np.dtype(call.output.dtype if has_output(call) else call.output)


def each(value: Any) -> Any:
    """An option may be given once, or for each axis."""
    return value if isinstance(value, tuple | list) or getattr(value, "ndim", False) else (value,)


def are_integers(*options: Any) -> bool:
    return all(
        isinstance(value, int | np.integer) for option in options if option is not None for value in each(option)
    )


def in_memory(value: Any) -> Array:
    """The array that SciPy would make of it, or None if that could take time or is of a dtype that it treats apart."""
    if type(value) is not np.ndarray:
        is_labelled = type(value).__module__.partition(".")[0] in _LABELLING and not getattr(value, "chunks", None)
        if not (is_labelled or isinstance(value, np.ndarray | list | tuple)):
            return None
        value = np.asarray(value)
    return value if value.dtype.char in _DTYPE_CODES and value.ndim and value.size else None


def magnitude(x: Array) -> Any:
    """No value is further from 0. It is NaN if one is. Only the dtype of short integers is looked at."""
    if x.dtype.itemsize <= 2:
        return 256**x.dtype.itemsize
    return np.maximum(-float(x.min()), float(x.max()))


def holds(dtype: np.dtype[Any], value: Any) -> bool:
    """Floats hold any number, to rounding."""
    if dtype.kind == "f":
        return bool(np.isinf(value) or abs(value) <= float(np.finfo(dtype).max))
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return bool(low <= value <= high and value == int(value) and abs(value) <= _EXACT_IN_FLOAT64)


@functools.cache
def rounds_alike(dtype: np.dtype[Any]) -> bool:
    """Whether SciPy was built to round each product, which only some compilers and CPUs do, and to wrap its results."""
    correlate, third = original_of(correlate1d), 1 / 3
    fused = correlate([3.0, -1.0], [third, 1.0], origin=-1)[0]
    wrapped = correlate(np.arange(-64.5, 0), [1.0], output=dtype)
    return bool(fused == 0 and np.array_equal(wrapped, np.arange(-64, 1).astype(dtype)))


def fills(call: Arguments) -> bool:
    return not _CONSTANT_MODES.isdisjoint(each(call.mode))


def _is_plain_input(call: Arguments) -> bool:
    call.input = in_memory(call.input)
    return call.input is not None


def _is_plain_output(call: Arguments) -> bool:
    """SciPy reads what it has already written, if the two overlap in part."""
    output = call.output
    if type(output) is np.ndarray:
        return output.dtype in _DTYPES and (output is call.input or not np.may_share_memory(output, call.input))
    return output is None or (isinstance(output, type | np.dtype) and np.dtype(output) in _DTYPES)


def _has_known_border(call: Arguments) -> bool:
    is_real = isinstance(call.cval, int | float | np.integer | np.floating | np.bool_)
    return is_real and _MODES.issuperset(each(call.mode))


def _fits_the_image(window: Sequence[int], call: Arguments) -> bool:
    axes = getattr(call, "axes", None)
    lengths = call.input.shape if axes is None else [call.input.shape[axis] for axis in each(axes)]
    return all(taps // 2 + max(map(abs, each(call.origin))) <= n for taps, n in zip(window, lengths, strict=True))


def within_image(window: Callable[[Arguments], Sequence[int]]) -> Condition:
    """SciPy's table of offsets goes wrong for a window that reaches beyond the image's first reflection."""
    return Condition("a window far wider than the image", lambda call: _fits_the_image(window(call), call))


def _has_plain_axes(call: Arguments) -> bool:
    if call.axes is None:
        return True
    axes = [axis % call.input.ndim for axis in each(call.axes)]
    return bool(axes) and are_integers(call.axes) and axes == sorted(axes)


PLAIN_INPUT = Condition("an unusual input", _is_plain_input)
"""It leaves `input` a NumPy array, for the conditions after it."""
PLAIN_OUTPUT = Condition("an unusual output", _is_plain_output)
KNOWN_BORDER = Condition("an unusual mode or cval", _has_known_border)
PLAIN_AXES = Condition("axes out of order", _has_plain_axes)
WHOLE_OPTIONS = Condition(
    "a size, origin or axis that is no integer",
    lambda call: are_integers(*map(vars(call).get, ("size", "origin", "axis"))),
)
EXACT_IN_FLOAT64 = Condition(
    "integers that SciPy rounds",
    lambda call: call.input.dtype.kind == "f" or call.input.itemsize < 8 or magnitude(call.input) <= _EXACT_IN_FLOAT64,
)
PLAIN_BOOLS = Condition(  # as Pillow's are not; SciPy reads them as numbers
    "bools that are neither 0 nor 1", lambda call: call.input.dtype.kind != "b" or call.input.view("u1").max() <= 1
)
FILTER = PLAIN_INPUT, PLAIN_BOOLS, PLAIN_OUTPUT, KNOWN_BORDER, WHOLE_OPTIONS
