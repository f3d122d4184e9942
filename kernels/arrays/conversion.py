"""Turn whatever `np.asarray` takes into a plain NumPy array, unless that would lose some of its meaning."""

import functools
import reprlib
from collections import UserList, deque
from typing import Any, NoReturn

import numpy as np

from adjoint_kernels.arrays.kinds import NUMPY, kind_of
from adjoint_kernels.primitives.geometry import Array

MOST_AXES = 64  # NumPy's limit
_NESTS = (list, tuple, deque, UserList)
_PLAIN = (int, float, complex, range, np.generic)

# Only for the message: a method that a refused value may have, what such a value is, and what to pass instead.
_REMEDIES = (
    ("filled", "a masked array", "filled(value)"),
    ("to_value", "a quantity with units", "to_value(unit)"),
    ("m_as", "a quantity with units", "m_as(unit)"),
    ("toarray", "a sparse array", "toarray()"),
    ("todense", "a sparse array", "todense()"),
)


@functools.lru_cache(maxsize=256)
def means_more(cls: type) -> bool:
    """Whether a class changes what NumPy computes from its instances, as those with a mask or units must.

    A mere container, such as a DataFrame, may wrap the results of ufuncs, but leaves NumPy's other functions alone.
    """
    if not issubclass(cls, np.ndarray):
        return hasattr(cls, "__array_function__") and not issubclass(cls, np.generic)
    hooks = ("__array_function__", "__array_ufunc__", "__add__")
    return any(getattr(cls, hook) is not getattr(np.ndarray, hook) for hook in hooks)


@functools.lru_cache(maxsize=256)
def _is_labelled(cls: type) -> bool:
    return hasattr(cls, "data") and any(base.__module__.partition(".")[0] == "xarray" for base in cls.__mro__)


def unlabelled(value: Any) -> Any:
    """The array inside an xarray array, which may be of any kind; any other value as it is."""
    cls: type = type(value)
    return value.data if _is_labelled(cls) else value


def check_class(name: str, value: Any) -> None:
    cls: type = type(value)
    if means_more(cls):
        _refuse(name, value)


def to_numpy(name: str, value: Any) -> Array:
    """As `of_any_dtype`, but it also raises for what NumPy could only turn into objects."""
    array = of_any_dtype(name, value)
    if array.dtype == object and not isinstance(value, np.ndarray):
        if hasattr(value, "shape"):
            _refuse(name, value)
        raise TypeError(f"{name} must be an array of numbers of at most 64 bits, not {reprlib.repr(value)}")
    return array


def of_any_dtype(name: str, value: Any) -> Array:
    """Raises for a class that means more than its values, at any depth of nested lists."""
    if isinstance(value, _NESTS):
        value = value if _is_plain_nest(value) else _converted_nest(name, value, MOST_AXES)
    else:
        check_class(name, value)
    try:
        array = np.asanyarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not an array: {error}") from None
    except RuntimeError:
        _refuse(name, value)
    check_class(name, array)  # an object may turn into such an array, as a variable in a netCDF file does
    return np.asarray(array)


def _is_plain_nest(values: Any) -> bool:
    """A level at a time, which keeps the loops over the numbers out of Python."""
    for _ in range(MOST_AXES):
        classes = set(map(type, values)) - {np.ndarray}
        if not all(issubclass(cls, _NESTS + _PLAIN) for cls in classes):
            return False
        if not any(issubclass(cls, _NESTS) for cls in classes):
            break
        values = [item for value in values if isinstance(value, _NESTS) for item in value]
    return True


def _converted_nest(name: str, value: Any, depth: int) -> Any:
    if isinstance(value, _NESTS):
        return [_converted_nest(name, item, depth - 1) for item in value] if depth else value
    value = unlabelled(value)
    if (kind := kind_of(value)) is not NUMPY:
        return kind.resident(value, name)
    return to_numpy(name, value) if hasattr(value, "shape") or hasattr(value, "__array__") else value


def _refuse(name: str, value: Any) -> NoReturn:
    cls: type = type(value)
    library = cls.__module__.partition(".")[0]
    for method, what, remedy in _REMEDIES:
        if hasattr(cls, method):
            raise TypeError(
                f"{name} is {what} ({library}'s {cls.__name__}), which means more than its values; "
                f"pass a plain array, such as its .{remedy}"
            )
    subject = f"{name} has the class {cls.__name__} of {library}"
    if hasattr(cls, "__dask_graph__"):
        raise TypeError(f"{subject}, a lazy array that no op takes; make it with dask.array, whose arrays stay lazy")
    if means_more(cls):
        raise TypeError(f"{subject}, which may mean more than its values; if it does not, pass np.asarray of it")
    held = getattr(value, "dtypes", getattr(value, "dtype", "object"))
    shown = ", ".join(dict.fromkeys(map(str, held))) if hasattr(value, "columns") else held
    raise TypeError(
        f"{subject} and dtype {shown}, which NumPy can only hold as objects; "
        "convert it to numbers first, as with .to_numpy(float, na_value=np.nan)"
    )
