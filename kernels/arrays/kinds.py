"""The kinds of array that ops take, and the few things that differ between them."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from adjoint_kernels.dtypes import DType
from adjoint_kernels.lazy import import_module
from adjoint_kernels.primitives.geometry import Array, Layout, Shape, Spec, repeats
from adjoint_kernels.pyx import runtime

# The top-level package of an array's class -> the module whose KIND handles it. Imported on first sight.
_MODULES = {
    "cupy": "adjoint_kernels.arrays.cupy_kind",
    "dask": "adjoint_kernels.adapters.dask",
    "jax": "adjoint_kernels.adapters.jax",
    "jaxlib": "adjoint_kernels.adapters.jax",
    "torch": "adjoint_kernels.adapters.torch",
}

PublicCall: TypeAlias = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]  # an op, and its arguments

_ANYWHERE = contextlib.nullcontext()


class Kind:
    """One library's arrays."""

    name: str
    xp: Any
    """NumPy's functions for these arrays, for the elementwise parts of gradient rules."""
    classes: tuple[type, ...]
    """Those of its arrays, as against the library's other objects."""
    differentiable = True
    takes_out = True
    has_views = True
    """Whether a transpose costs no copy."""

    def spec(self, array: Array) -> Spec:
        return Spec(array.shape, array.dtype)

    def dtype(self, array: Array) -> DType:
        """Unlike `spec`, it leaves a compiler's symbolic sizes free."""
        return self.spec(array).dtype

    def located(self, arrays: Sequence[Array]) -> contextlib.AbstractContextManager[object]:
        """A context in which `xp` works where the arrays are. Raises if that is not one place."""
        return _ANYWHERE

    def cast(self, array: Array, dtype: DType) -> Array:
        return array if array.dtype == dtype else array.astype(dtype)

    def constant(self, values: Any, like: Array) -> Array:
        """A NumPy array as one of this kind, beside `like`."""
        return self.xp.asarray(values)

    def only(self, mask: Array, array: Array) -> Array:
        return self.xp.where(mask, array, self.xp.zeros_like(array))

    def detached(self, array: Array) -> Array:
        """Its values, through which no gradient passes."""
        return array

    def may_overlap(self, a: Array, b: Array) -> bool:
        return True

    def resident(self, array: Array, name: str) -> Array:
        """The values of the argument `name` now, as an array of a `Resident` kind. Raises if a gradient is lost."""
        return np.asarray(array)

    def owned(self, array: Array, others: Iterable[Array]) -> Array:
        """`array`, copied if writing to it would fail or would change one of `others`."""
        return array

    def shortcut(self, operation: Any) -> Callable[[list[Array]], Any] | None:
        """What to try before `call`, if there is no `out`. Given the operands, it may return NotImplemented."""
        return None

    def call(self, call: PublicCall, operation: Any, operands: Sequence[Array], out: Any) -> Any:
        """Run a public call, which has been checked and found to be this operation."""
        return self.apply(operation, operands, out)

    def apply(self, operation: Any, operands: Sequence[Array], out: Any) -> Any:
        """Run an operation, for a kind that is not `Resident`. Some operands may be NumPy arrays."""
        raise NotImplementedError

    def on_views(
        self, function: Callable[..., Any], arrays: tuple[Any, ...], out: Any, options: tuple[Any, ...]
    ) -> Any:
        """`function(*arrays, out, *options)` on NumPy's views of them, or NotImplemented if they will not do."""
        return NotImplemented


class Resident(Kind):
    """Arrays that kernels read and write directly, in the memory of `device`."""

    device: str

    def cast(self, array: Array, dtype: DType) -> Array:
        return array if array.dtype == dtype else self.copy(array, dtype)

    def copy(self, array: Array, dtype: DType) -> Array:
        """In its own memory order. A broadcast array stays one, so only its distinct values are copied."""
        if not repeats(array.shape, array.strides):
            return array.astype(dtype)
        distinct = array[tuple(slice(None if stride else 1) for stride in array.strides)]
        return self.xp.broadcast_to(distinct.astype(dtype), array.shape)

    def layout(self, array: Array) -> Layout | None:
        """None if a kernel cannot read it as it is."""
        raise NotImplementedError

    def empty(self, layout: Layout, like: Array) -> Array:
        raise NotImplementedError

    def address(self, array: Array) -> int:
        raise NotImplementedError

    def writable(self, array: Array) -> bool:
        return True

    def resident(self, array: Array, name: str) -> Array:
        return array

    def may_overlap(self, a: Array, b: Array) -> bool:
        return bool(self.xp.may_share_memory(a, b))

    def from_host(self, array: Array) -> Array:
        return self.xp.asarray(array)

    def to_host(self, array: Array) -> Array:
        return array

    def owned(self, array: Array, others: Iterable[Array]) -> Array:
        array = self.xp.asarray(array)  # arithmetic at rank 0 gives a scalar
        if repeats(array.shape, array.strides):
            return array.copy(order="C")
        for other in others:
            if self.may_overlap(array, other):
                return array.copy(order="K")
        return array if self.writable(array) else array.copy(order="K")


class _NumPy(Resident):
    name, device, xp, classes = "NumPy", "cpu", np, (np.ndarray,)

    def spec(self, array: Array) -> Spec:
        return Spec(array.shape, array.dtype if array.dtype.isnative else array.dtype.newbyteorder())

    def only(self, mask: Array, array: Array) -> Array:
        """By multiplying its bits, since `np.where` takes a branch for each element."""
        array = np.asarray(array)
        return np.asarray(array.view(f"u{array.itemsize}") * mask).view(array.dtype)

    def layout(self, array: Array) -> Layout | None:
        return self.layout_anywhere(array) if array.flags.aligned else None

    def layout_anywhere(self, array: Array) -> Layout | None:
        """Even if it starts at an address that is no multiple of its item size."""
        size = array.itemsize
        if not array.dtype.isnative or any(stride % size for stride in array.strides):
            return None
        return Layout(array.shape, array.dtype, tuple(stride // size for stride in array.strides))

    def empty(self, layout: Layout, like: Array) -> Array:
        return runtime.new_result(*layout)

    def address(self, array: Array) -> int:
        return int(array.__array_interface__["data"][0])

    def owned(self, array: Array, others: Iterable[Array]) -> Array:
        if type(array) is np.ndarray and array.base is None:  # as a kernel's result is
            for other in others:
                if other is array or other.base is array:
                    break
            else:
                return array
        return super().owned(array, others)

    def writable(self, array: Array) -> bool:
        return bool(array.flags.writeable)


NUMPY = _NumPy()


class Placeholder:
    """A traced array, for an op to check and describe its call with. The sizes may be `Symbolic`."""

    def __init__(self, shape: Shape, dtype: DType, source: Array) -> None:
        self.shape, self.ndim, self.dtype, self.source = shape, len(shape), dtype, source

    # Some tracers hold sizes as arrays too.
    def __index__(self) -> int:
        return operator.index(self.source)

    def __len__(self) -> int:
        return len(self.source)

    def __iter__(self) -> Iterator[Array]:
        yield from self.source


class _Placeholders(Kind):
    name, classes = "traced", (Placeholder,)

    def constant(self, values: Any, like: Array) -> Array:
        return values

    def resident(self, array: Array, name: str) -> Array:
        return kind_of(array.source).resident(array.source, name)


@functools.lru_cache(maxsize=256)
def kind_of_class(cls: type) -> Kind:
    if cls is Placeholder:
        return _Placeholders()
    for base in cls.__mro__:
        if module := _MODULES.get(base.__module__.partition(".")[0]):
            kind: Kind = import_module(module).KIND
            return kind if issubclass(cls, kind.classes) else NUMPY
    return NUMPY


def kind_of(value: object) -> Kind:
    """NUMPY for anything that belongs to no other kind."""
    cls: type = type(value)
    return NUMPY if cls is np.ndarray else kind_of_class(cls)


def resident_kind(array: Array) -> Resident:
    """For an array that is known to be NumPy's or CuPy's."""
    kind = kind_of(array)
    assert isinstance(kind, Resident)
    return kind


def resident_on(device: str) -> Resident:
    """The kind of array that a backend for `device` works on."""
    kind: Resident = NUMPY if device == "cpu" else import_module(_MODULES["cupy"]).KIND
    return kind


def common_kind(arrays: Sequence[Array], names: Sequence[str] = ()) -> Kind:
    kind = kind_of(arrays[0])
    for place, array in enumerate(arrays):
        if (other := kind_of(array)) is not kind:
            first, second = (names[0], names[place]) if names else ("one", "another")
            raise TypeError(
                f"{first} is a {kind.name} array and {second} is a {other.name} array, "
                "but operands must be of one kind and on one device"
            )
    return kind


def namespace(array: Array) -> Any:
    return kind_of(array).xp


def cast(array: Array, dtype: DType) -> Array:
    return kind_of(array).cast(array, dtype)


def constant(values: Any, like: Array) -> Array:
    return kind_of(like).constant(values, like)


def only(mask: Array, array: Array) -> Array:
    """`array` where `mask` holds and 0 elsewhere, even in the place of a NaN."""
    return kind_of(array).only(mask, array)


def together(arrays: Sequence[Array]) -> Sequence[Array]:
    """NumPy arrays among those of another kind become its constants."""
    like = leader(arrays)
    if type(like) is np.ndarray or np.ndarray not in map(type, arrays):
        return arrays
    return [constant(array, like) if type(array) is np.ndarray else array for array in arrays]


def leader(arrays: Sequence[Array]) -> Array:
    """The array that decides the kind of a call's results: the first that is not NumPy's, if there is one."""
    for array in arrays:
        if type(array) is not np.ndarray:
            return array
    return arrays[0]


def spec_of(array: Array) -> Spec:
    return kind_of(array).spec(array)


def dtype_of(array: Array) -> DType:
    return kind_of(array).dtype(array)
