"""Weights laid out once for `fully_connected`, and their pickle."""

import math
import weakref
import zlib
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from adjoint_kernels.arguments import Operand, dtype_argument, operand
from adjoint_kernels.arrays.kinds import NUMPY, Resident, kind_of, resident_kind
from adjoint_kernels.dtypes import DType
from adjoint_kernels.primitives import PANEL
from adjoint_kernels.primitives.geometry import Array, Layout, Spec
from adjoint_kernels.pyx.runtime import standard_arithmetic

PICKLE_VERSION = 2  # version 1 has no checksum
_CACHE_LINE = 64
# A lone panel of so few outputs, and rows this long, lies along k in memory. Dot products then skip its padding.
_FEW_OUTPUTS, _LONG_ROW = 12, 64

_derived: dict[int, dict[object, Array]] = {}  # by the id of NumPy panels, which are immutable


class PackedWeights:
    """What `pack_weights` returns: an immutable `(n, k)` matrix, stored the same way on every CPU and device.

    >>> packed = pack_weights([[1.0, 2.0]], dtype="float16")
    >>> packed, packed.unpack()
    (PackedWeights(shape=(1, 2), dtype=float16), array([[1., 2.]], dtype=float16))
    """

    __slots__ = ("_call_parts",)
    _call_parts: tuple[Array, int]  # the panels, and n

    def __init__(self, panels: Array, n: int) -> None:
        if isinstance(panels, np.ndarray):
            panels.flags.writeable = False
            _derived.setdefault(id(panels), {})
            weakref.finalize(panels, _derived.pop, id(panels), None)
        object.__setattr__(self, "_call_parts", (panels, n))

    @property
    def shape(self) -> tuple[int, int]:
        panels, n = self._call_parts
        return n, panels.shape[1]

    @property
    def dtype(self) -> DType:
        dtype: DType = self._call_parts[0].dtype
        return dtype

    @property
    def nbytes(self) -> int:
        return int(self._call_parts[0].nbytes)

    def unpack(self) -> Array:
        """The stored values, as a new `(n, k)` array."""
        return columns(*self._call_parts).T.copy()

    def __repr__(self) -> str:
        return f"PackedWeights(shape={self.shape}, dtype={self.dtype})"

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("packed weights are immutable")

    def __copy__(self) -> "PackedWeights":
        return self

    def __deepcopy__(self, memo: object) -> "PackedWeights":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        panels = self._call_parts[0]
        data = resident_kind(panels).to_host(panels).view(f"u{self.dtype.itemsize}")
        raw = data.astype(data.dtype.newbyteorder("<"), copy=False).tobytes()
        state = {"version": PICKLE_VERSION, "shape": self.shape, "dtype": self.dtype.name, "data": raw}
        return restore, ({**state, "checksum": _checksum(*self.shape, self.dtype.name, raw)},)


def pack_weights(weights: Array, *, dtype: Any = None) -> PackedWeights:
    """An immutable copy of `(n, k)` weights, in the order in which `fully_connected` reads them.

    With it, a row's result has the same bits in any batch. It can be pickled, and loaded on another CPU.
    `dtype` may be "float16" or "bfloat16", to store it at half the size; the arithmetic stays float32.

    >>> fully_connected([1.0, 2.0], pack_weights([[3.0, 4.0], [5.0, 6.0]]))
    array([11., 17.])
    """
    given = matrix_operand(weights.unpack() if isinstance(weights, PackedWeights) else weights)
    stored = given.dtype if dtype is None else dtype_argument(dtype, "f")
    matrix = kind_of(given.array).resident(given.array, "weights")
    kind, (n, k) = resident_kind(matrix), given.shape
    with standard_arithmetic(), kind.located([matrix]):
        panels, whole = _empty_panels(kind, n, k, stored, matrix), n // PANEL
        panels[:whole] = matrix[: whole * PANEL].reshape(whole, PANEL, k).swapaxes(1, 2)
        panels[whole:] = 0
        panels[whole:, :, : n % PANEL] = matrix[whole * PANEL :].T
        if stored != given.dtype and kind.xp.isinf(panels).sum() > kind.xp.isinf(matrix).sum():
            raise ValueError(f"weights has values that are too large for dtype {stored}")
    return PackedWeights(panels, n)


def matrix_operand(weights: Array) -> Operand:
    given = operand("weights", weights, "f")
    if given.ndim != 2:
        raise ValueError(f"weights must have shape (n, k), not {given.shape}")
    return given


def panels_operand(weights: PackedWeights) -> Operand:
    return operand("weights", weights._call_parts[0], "f")._replace(role="constant")


def columns(panels: Array, n: int) -> Array:
    """The transpose, `(k, n)`, of the matrix that the panels hold."""
    count, k, _ = panels.shape
    return panels.swapaxes(0, 1).reshape((k, count * PANEL))[:, :n]


def kept_with_panels(array: Array, key: object, make: Callable[[], Array]) -> Array:
    """`make()`, which runs once for each key if `array` is the panels of packed weights, and otherwise every time."""
    kept = _derived.get(id(array), {})
    if key not in kept:
        kept[key] = make()
    return kept[key]


def transposed_panels(panels: Array, n: int) -> Array | None:
    """The panels of the matrix's transpose, made once and kept as long as its own. None unless those are immutable."""
    if id(panels) not in _derived:
        return None
    return kept_with_panels(panels, "transposed", lambda: pack_weights(columns(panels, n))._call_parts[0])


def restore(state: Any) -> PackedWeights:
    """Load a pickle. Pickles hold this function's name and module, so it stays where it is."""
    version = state.get("version") if isinstance(state, dict) else None
    if version not in range(1, PICKLE_VERSION + 1):
        raise ValueError(f"this pickle of packed weights has version {version!r}, but must have 1 to {PICKLE_VERSION}")
    match state:
        case {"shape": (int(n), int(k)), "dtype": str(name), "data": bytes(data)} if n >= 0 and k >= 0:
            shape = (-(-n // PANEL), k, PANEL)
        case _:
            raise ValueError("this pickle of packed weights is damaged: it must hold a shape, a dtype and data")
    if (version != 1 or "checksum" in state) and state.get("checksum") != _checksum(n, k, name, data):
        raise ValueError("this pickle of packed weights is damaged: its checksum does not match its contents")
    dtype = dtype_argument(name, "f", "the dtype of pickled weights")
    if len(data) != (size := math.prod(shape) * dtype.itemsize):
        raise ValueError(f"this pickle of packed weights is damaged: it has {len(data)} bytes of data, not {size}")
    panels = _empty_panels(NUMPY, n, k, dtype, None)
    panels.view(f"u{dtype.itemsize}")[...] = np.frombuffer(data, f"<u{dtype.itemsize}").reshape(shape)
    return PackedWeights(panels, n)


def _checksum(n: int, k: int, dtype_name: str, data: bytes) -> int:
    return zlib.crc32(data, zlib.crc32(f"{n} {k} {dtype_name}".encode()))


def _empty_panels(kind: Resident, n: int, k: int, dtype: DType, like: Array) -> Array:
    """They start on a cache line, so that no vector load straddles two."""
    size = -(-n // PANEL) * k * PANEL
    flat = kind.empty(Layout.dense(Spec((size + _CACHE_LINE // dtype.itemsize,), dtype)), like)
    start = -kind.address(flat) % _CACHE_LINE // dtype.itemsize
    if kind is NUMPY and 0 < n <= _FEW_OUTPUTS and k >= _LONG_ROW:
        return flat[start : start + size].reshape((1, PANEL, k)).swapaxes(1, 2)
    return flat[start : start + size].reshape((-(-n // PANEL), k, PANEL))
