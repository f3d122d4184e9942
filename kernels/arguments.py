"""Turn what users pass into clean values, or raise an error that names the argument."""

import math
import operator
import reprlib
from collections.abc import Collection, Sequence
from typing import Any, Literal, NamedTuple, SupportsIndex, TypeAlias

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.conversion import MOST_AXES, of_any_dtype, to_numpy, unlabelled
from adjoint_kernels.arrays.kinds import NUMPY, Resident, constant, dtype_of, kind_of, resident_kind
from adjoint_kernels.dtypes import DType, Scalar
from adjoint_kernels.lazy import import_module
from adjoint_kernels.primitives.geometry import Array, Shape
from adjoint_kernels.pyx.runtime import standard_arithmetic
from adjoint_kernels.reducers import REDUCERS, Family, Reduction, offered_by

PerAxis: TypeAlias = SupportsIndex | Sequence[SupportsIndex]

LARGEST = 2**63 - 1
_LISTS = (list, tuple, range)
_LITERALS = (int, float, complex, np.generic, *_LISTS)
_KEY_KINDS = "OSUTMm"  # objects, strings and dates, which may name groups
_KIND_NAMES = {"b": "bool", "u": "integer", "i": "integer", "f": "floating", "c": "complex"}
_DTYPE_REMEDIES = {
    **dict.fromkeys("gG", " (64 bits at most)"),
    **dict.fromkeys("Mm", '; for counts of its unit, pass .astype("int64")'),
    "O": "; convert it to numbers first, as with .astype(float)",
}


class Symbolic(int):
    """A size that a compiler holds as a symbol, with its value in the call that is being traced."""


class Operand(NamedTuple):
    """An array argument. Data has a gradient, an index has none, and a constant has None in its place."""

    name: str
    array: Array
    shape: Shape
    dtype: DType
    role: Literal["data", "index", "constant"] = "data"
    literal: bool = False
    """Made here from Python numbers, so it may move to wherever the other operands live."""
    grouped: bool = False
    """One of a tuple of arrays that make up one argument, whose gradients come as a tuple too."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def beside(self, like: Array) -> Array:
        """Its array, as a constant of the kind of `like` if it may become one."""
        joins = self.literal or (type(self.array) is np.ndarray and not isinstance(kind_of(like), Resident))
        return constant(self.array, like) if joins else self.array


def operand(name: str, value: Any, kinds: str = "buif", weak: DType | None = None) -> Operand:
    """An array whose dtype is of one of `kinds`. Python's numbers take the dtype `weak` if they cast to it."""
    value = unlabelled(value)
    kind, literal = kind_of(value), isinstance(value, _LITERALS)
    if kind is NUMPY and type(value) is not np.ndarray:
        value = _to_numpy(name, value, weak)
    shape, dtype = kind.spec(value)
    _check_kind(f"{name} has dtype", dtype, kinds)
    return Operand(name, value, shape, dtype, literal=literal)


def array_argument(name: str, value: Any, kinds: str = "buif") -> Array:
    """As `operand` checks it, for a function that is written in public ops."""
    value = unlabelled(value)
    if (kind := kind_of(value)) is NUMPY:
        return operand(name, value, kinds).array
    _check_kind(f"{name} has dtype", kind.dtype(value), kinds)
    return value


def on_host(name: str, value: Any) -> Array:
    """The values of an array that decides what is computed, as a mask does."""
    array = operand(name, value).array
    held = kind_of(array).resident(array, name)
    return np.asarray(resident_kind(held).to_host(held))


def index_operand(name: str, value: Any) -> Operand:
    """An array of integers. An empty list is one."""
    values, literal = unlabelled(value), isinstance(value, _LITERALS)
    if kind_of(values) is NUMPY:
        values = of_any_dtype(name, values)
    if isinstance(value, _LISTS) and not values.size:
        values = values.astype(np.int64)
    dtype = dtype_of(values)
    if dtype.kind in _KEY_KINDS:
        given = f"one of dtype {value.dtype}" if hasattr(value, "dtype") else reprlib.repr(value)
        raise TypeError(
            f"{name} must be an array of numbers, integers of at most 64 bits, not {given}; for strings, "
            "categories or other keys, pass their codes: np.unique(keys, return_inverse=True)[1] in NumPy, "
            'keys.factorize()[0] in pandas, or keys.rank("dense") - 1 in Polars'
        )
    return operand(name, values, "ui")._replace(role="index", literal=literal)


def _to_numpy(name: str, value: Any, weak: DType | None) -> Array:
    if weak is not None and _is_weakly(value, weak):
        try:
            with standard_arithmetic():
                return np.asarray(float(value) if dtypes.is_float(weak) else value, weak)
        except OverflowError:
            raise ValueError(f"{name} is {value}, which does not fit in {weak}") from None
    array = to_numpy(name, value)
    if weak is None or weak.kind not in "iu" or array.dtype.kind not in "iu" or not isinstance(value, _LISTS):
        return array
    narrow = array.astype(weak)
    if (wrapped := narrow != array).any():
        raise ValueError(f"{name} holds {array[wrapped][0]}, which does not fit in {weak}")
    return narrow


def _is_weakly(value: object, dtype: DType) -> bool:
    return dtypes.kind(dtype) in {bool: "buifc", int: "uifc", float: "fc", complex: "c"}.get(type(value), "")


def _check_kind(subject: str, dtype: DType, kinds: str) -> None:
    if dtypes.kind(dtype) not in kinds:
        *others, last = dict.fromkeys(_KIND_NAMES[kind] for kind in kinds)
        wanted = f"{', '.join(others)} or {last}" if others else last
        raise TypeError(f"{subject} {dtype}, but must be {wanted}{_DTYPE_REMEDIES.get(dtype.char, '')}")


def check_cast(name: str, source: DType, target: DType) -> None:
    if not dtypes.casts(source, target):
        raise TypeError(f"{name} has dtype {source}, which does not cast same_kind to {target}")


def scalar(name: str, value: Any, dtype: DType) -> Scalar:
    """One number, cast `same_kind` to `dtype`."""
    given = operand(name, value, "buifc", weak=dtype)
    if given.shape:
        raise ValueError(f"{name} must be one number, not an array of shape {given.shape}")
    check_cast(name, given.dtype, dtype)
    held = kind_of(given.array).resident(given.array, name)
    with standard_arithmetic():
        number = np.asarray(held.item(), given.dtype).astype(dtype)
    plain: Scalar = (number or np.zeros_like(number)).item()  # -0.0 == 0.0, so they would share a cached plan
    return plain


def dtype_argument(value: Any, kinds: str = "buif", name: str = "dtype") -> DType:
    """Any spelling of a dtype, in native byte order."""
    if type(value) is type(np.dtype):  # a class such as np.dtypes.Float32DType, which np.dtype reads as object
        value = value.type
    if type(value).__module__ == "torch":
        value = str(value).removeprefix("torch.")
    if isinstance(value, str) and len(value) > 3:  # in codes such as "F" and "<U3", letter case has a meaning
        value = value.lower()
        if value == "bfloat16":
            try:
                import_module("ml_dtypes")
            except ImportError:
                raise TypeError(f"{name} is bfloat16, which needs the ml_dtypes package") from None
    try:
        dtype: DType = np.dtype(value)
    except (TypeError, ValueError, SyntaxError):
        raise TypeError(f"{name} must be a NumPy dtype, not {value!r}") from None
    _check_kind(f"{name} is", dtype, kinds)
    return dtype if dtype.isnative else dtype.newbyteorder()


def reducer_argument(value: Any, family: Family, others: str = "") -> Reduction:
    return REDUCERS[choice("reducer", value, offered_by(family), others)]


def term_kinds(reducer: Reduction) -> str:
    """The kinds of dtype that it reduces."""
    return "buifc" if reducer.takes_complex else "buif"


def reduced_dtype(reducer: Reduction, source: DType, wanted: Any = None, name: str = "x") -> DType:
    """The dtype of a reduction of the operand `name`, given the caller's `dtype=`."""
    usual = dtypes.for_result(reducer.name, source)
    if wanted is None:
        return usual
    if reducer.result in ("positions", "counts", "bool"):
        if (result := dtype_argument(wanted)) != usual:
            raise TypeError(f"reducer {reducer.name!r} always gives {usual}, so dtype cannot be {result}")
        return usual
    kinds = {"same": "buif", "widened": "uif", "floating": "f", "ranks": "f"}[reducer.result]
    result = dtype_argument(wanted, kinds + "c" * reducer.takes_complex)
    if reducer.selects or dtypes.kind(source) in "fc":  # integers are summed into any width, as in np.sum
        check_cast(name, source, result)
    return result


def is_sequence(value: object) -> bool:
    return isinstance(value, _LISTS) or getattr(value, "ndim", 0) > 0


def integer(name: str, value: Any, least: int = -LARGEST) -> int:
    try:
        number = value if isinstance(value, Symbolic) else operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if abs(number) > LARGEST:
        raise ValueError(f"{name} is {number}, which overflows 64 bits")
    if number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    return number


def entries(name: str, value: Any, count: int) -> tuple[Any, ...]:
    """One value for all `count` axes, or one for each."""
    if not is_sequence(value):
        return (value,) * count
    if len(value) != count:
        raise ValueError(f"{name} has length {len(value)}, but needs {count}, one entry for each axis: got {value!r}")
    return tuple(value)


def per_axis(name: str, value: Any, count: int, least: int = 1) -> Shape:
    if not is_sequence(value):
        return (integer(name, value, least),) * count
    return tuple(integer(name, entry, least) for entry in entries(name, value, count))


def shape_argument(name: str, value: Any) -> Shape:
    return per_axis(name, value, len(value) if is_sequence(value) else 1, least=0)


def one_axis(value: Any, rank: int, name: str = "axis") -> int:
    axis = int(integer(name, value))
    if not -rank <= axis < rank:
        raise np.exceptions.AxisError(f"{name} {axis} is out of range for an array of rank {rank}")
    return axis % rank


def axes_argument(value: Any, rank: int, name: str = "axis") -> Shape:
    """Distinct axes, in the order given. None is all of them."""
    if value is None:
        return tuple(range(rank))
    axes = tuple(one_axis(entry, rank, name) for entry in (value if is_sequence(value) else [value]))
    if len(set(axes)) < len(axes):
        raise ValueError(f"{name} names an axis twice: {value!r}")
    return axes


def choice(name: str, value: Any, options: Collection[str], others: str = "") -> Any:
    """One of `options`, in any letter case. `others` tells of what else the caller takes."""
    if not isinstance(value, str) or value.lower() not in options:
        error = ValueError if isinstance(value, str) else TypeError
        raise error(f"{name} must be one of {', '.join(map(repr, options))}{others}, not {value!r}")
    return value.lower()


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, int | np.integer | np.bool) or isinstance(value, np.timedelta64) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def check_size(name: str, shape: Shape, dtype: DType) -> None:
    if len(shape) > (most := MOST_AXES - (dtype.kind == "c")):  # kernels see complex numbers along one more axis
        raise ValueError(f"{name} would have {len(shape)} axes, but an array of {dtype} can have at most {most}")
    if math.prod(n for n in shape if n != 0) * dtype.itemsize > LARGEST:
        raise ValueError(f"{name} would have shape {shape}, whose size in bytes overflows 64 bits")
