"""From window arguments to geometry, for windows and pools alike."""

from collections.abc import Sequence
from typing import Any, get_args

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import LARGEST, choice, entries, integer, is_sequence, per_axis, scalar
from adjoint_kernels.dtypes import DType
from adjoint_kernels.primitives.borders import Border, PadMode
from adjoint_kernels.primitives.geometry import Shape, Sliding

_NAMED_PADDINGS = ("valid", "same", "same_lower", "causal")


def span(count: int, dilation: int) -> int:
    """The room that `count` values take when they stand `dilation` apart."""
    return max((count - 1) * dilation + 1, 0)


def paddings(padding: Any, count: int, least: int = -LARGEST) -> list[str | tuple[int, int]]:
    """A name or a `(low, high)` pair for each of `count` axes."""
    if isinstance(padding, str):
        return [choice("padding", padding, _NAMED_PADDINGS)] * count
    if count == 1 and is_sequence(padding) and len(padding) == 2:
        raise ValueError(f"padding is {padding!r}, which means two axes; for the two ends of one, pass [{padding!r}]")
    pairs: list[str | tuple[int, int]] = []
    for entry in entries("padding", padding if is_sequence(padding) else integer("padding", padding, least), count):
        if is_sequence(entry) and len(entry) != 2:
            raise ValueError(f"each entry of padding must be an integer or a (low, high) pair, not {entry!r}")
        low, high = (integer("padding", side, least) for side in entries("padding", entry, 2))
        pairs.append((low, high))
    return pairs


def margins(padding: str | tuple[int, int], size: int, reach: int, stride: int) -> tuple[int, int]:
    """The low and high padding for a window that spans `reach`. As in JAX, "same" ignores base dilation."""
    if not isinstance(padding, str):
        return padding
    if padding == "causal":
        return reach - 1, 0
    total = 0 if padding == "valid" else max((-(-size // stride) - 1) * stride + reach - size, 0)
    return (total // 2, total - total // 2) if padding == "same" else (total - total // 2, total // 2)


def sliding(
    size: int, window: int, stride: int, padding: tuple[int, int], base_dilation: int, dilation: int, ceil: bool = False
) -> Sliding:
    """With `ceil`, a last window may overhang the padding, provided that it starts before the data ends."""
    (low, high), length, reach = padding, span(size, base_dilation), span(window, dilation)
    if length + (margin := abs(low) + abs(high)) > LARGEST or reach + margin > LARGEST:
        raise ValueError(
            f"a window that spans {reach}, on an axis of {length} with padding {padding}, overflows 64 bits"
        )
    room = low + length + high - reach
    outputs = room // stride + 1
    if ceil and room % stride and outputs * stride < low + length:
        outputs += 1
    if outputs <= 0:
        return Sliding(size, 0)
    # Steps that are never taken are set to 1, so that equal geometries are equal and nothing large is left in them.
    stride, base_dilation, dilation = (
        step if step == 1 or count > 1 else 1
        for step, count in ((stride, outputs), (base_dilation, size), (dilation, window))
    )
    return Sliding(size, outputs, window, stride, low, base_dilation, dilation)


def sliding_axes(
    shape: Shape, named: Shape, windows: Shape, strides: Any, padding: Any, base_dilation: Any, window_dilation: Any
) -> tuple[Sliding, ...]:
    """One entry for every axis, from arguments that are for the `named` ones."""
    count, axes = len(named), [Sliding(size, size) for size in shape]
    for place, size, stride, pad, base, dilation in zip(
        named,
        windows,
        per_axis("strides", strides, count),
        paddings(padding, count),
        per_axis("base_dilation", base_dilation, count),
        per_axis("window_dilation", window_dilation, count),
        strict=True,
    ):
        pair = margins(pad, shape[place], span(size, dilation), stride)
        axes[place] = sliding(shape[place], size, stride, pair, base, dilation)
    return tuple(axes)


def border_argument(
    pad_mode: Any, pad_value: Any, dtype: DType, axes: Sequence[Any], base_dilation: Any
) -> Border | None:
    """For terms of `dtype`. None where no window reaches the padding."""
    if pad_mode is None:
        _constant(pad_mode, pad_value, dtype)
        return None
    border = filled_border(pad_mode, pad_value, dtype)
    if any(step != 1 for step in (base_dilation if is_sequence(base_dilation) else (base_dilation,))):
        raise ValueError(f"pad_mode cannot fill the holes of base_dilation={base_dilation!r}; leave one of them out")
    if any(axis.outputs == 0 for axis in axes) or all(axis.untouched or axis.full for axis in axes):
        return None
    if border.copies and (empty := [place for place, axis in enumerate(axes) if axis.size == 0]):
        raise ValueError(f"pad_mode {border.mode!r} has nothing to copy, since axis {empty[0]} is empty")
    return border


def filled_border(pad_mode: Any, pad_value: Any, dtype: DType) -> Border:
    mode = choice("pad_mode", pad_mode, get_args(PadMode))
    return Border(mode, _constant(mode, pad_value, dtype))


def _constant(mode: str | None, pad_value: Any, dtype: DType) -> dtypes.Scalar:
    value = _pad_value(pad_value, dtype)
    if value != 0 and mode != "constant":
        raise ValueError(f"pad_value is {pad_value}, which needs pad_mode='constant', not {mode!r}")
    return value or 0  # a plain 0 suits the parts of complex terms too


def _pad_value(value: Any, dtype: DType) -> dtypes.Scalar:
    """A whole number pads integers, and 0 or 1 pads bool, however it is written."""
    if type(value) is int and value == 0:
        return 0
    if dtypes.kind(dtype) in "bui" and not is_sequence(value):
        number: Any = value if isinstance(value, int) else scalar("pad_value", value, dtypes.FLOAT64)
        if dtype == dtypes.BOOL and number in (0, 1):
            return bool(number)
        value = int(value) if number % 1 == 0 else value
    return scalar("pad_value", value, dtype)
