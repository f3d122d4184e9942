"""From window arguments to geometry, for windows and pools alike."""

from typing import Any

from adjoint_kernels.arguments import LARGEST, choice, entries, integer, is_sequence
from adjoint_kernels.primitives.geometry import Sliding

_NAMED_PADDINGS = ("valid", "same", "same_lower")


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
