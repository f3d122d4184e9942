"""Window axes as the kernels take them."""

import math
from typing import NamedTuple

from adjoint_kernels.backends.cuda.arguments import Fields
from adjoint_kernels.plugin import Bins, Border, Loop, Shape, Sliding, WindowAxis, merged_axes


class Padding(NamedTuple):
    """How `size` inputs lie along an axis that also has places for the padding, with `low` of those first."""

    size: int
    low: int = 0
    border: Border | None = None

    def fields(self, places: int) -> Fields:
        """For an axis with so many places."""
        size, low, border = self
        if border is None or border.mode in ("constant", "edge"):
            period, shift, mirror, cuts = max(places, 1), 0, 2 * places, border is None or not border.copies
        else:
            repeats_edge = border.mode == "symmetric"
            period = size if border.mode == "wrap" else max(2 * (size - 1 + repeats_edge), 1)
            mirror = 2 * period if border.mode == "wrap" else period - repeats_edge
            shift, low, cuts = -low % period, 0, False
        return {"period": period, "shift": shift, "mirror": mirror, "low": low, "size": size, "cuts": cuts}


class Dimension(NamedTuple):
    """An axis of a pass's input."""

    axis: WindowAxis
    stride: int
    weight: int = 0
    """What a step along it adds to a position."""
    counted: WindowAxis | None = None
    """For a mean, the axis whose taps it divides by."""
    padding: Padding | None = None
    """Set if the padding is filled. `axis` then runs along the padded places, all of which are terms."""

    @property
    def size(self) -> int:
        return self.padding.size if self.padding else self.axis.size

    @property
    def active(self) -> bool:
        is_counted = not (self.counted is None or self.counted.untouched)
        return not self.axis.untouched or self.weight > 0 or is_counted or self.padding is not None

    @property
    def border(self) -> Fields:
        return (self.padding or Padding(self.size)).fields(self.axis.size)

    @property
    def taps(self) -> int:
        return self.axis.most_taps

    @property
    def loop(self) -> Loop:
        return Loop(self.axis.size, (self.stride, self.weight))

    @property
    def overlap(self) -> float:
        """How many loads it takes for each element read or written, whichever are more."""
        return self.taps * self.axis.outputs / max(self.axis.size, self.axis.outputs)

    @property
    def fields(self) -> Fields:
        geometry = {"axis": axis_fields(self.axis), "counted": axis_fields(self.counted or self.axis)}
        return {
            **geometry,
            "outputs": self.axis.outputs,
            "stride": self.stride,
            "weight": self.weight,
            "border": self.border,
        }


def untouched(size: int) -> Sliding:
    return Sliding(size, size)


def position_weights(shape: Shape, indexed: Shape) -> list[int]:
    """What a step along each axis adds to a position within the `indexed` ones."""
    sizes = [size if axis in indexed else 1 for axis, size in enumerate(shape)]
    return [math.prod(sizes[axis + 1 :]) if size > 1 else 0 for axis, size in enumerate(sizes)]


def whole(size: int) -> Sliding:
    return Sliding(size, 1, max(size, 1))


def axis_fields(axis: WindowAxis) -> Fields:
    if isinstance(axis, Bins):
        common = math.gcd(axis.size, axis.outputs)
        pace, base, dilation = axis.size // common, axis.outputs // common, 1
        start, reach = 1 - base, pace + base - 2
    else:
        pace, base, dilation = axis.stride, axis.base_dilation, axis.dilation
        start, reach = -axis.low, axis.span - 1
    steps = {"base": base, "dilation": dilation, "step": dilation // math.gcd(base, dilation)}
    return {"pace": pace, "start": start, "reach": reach, "end": (axis.size - 1) * base, **steps}


def magnitude(axis: WindowAxis) -> int:
    """A bound on every number that a kernel derives from the axis."""
    fields = axis_fields(axis)
    sizes = (abs(fields[name]) for name in ("start", "reach", "base", "dilation"))
    return int(max(axis.outputs * fields["pace"], fields["end"]) + sum(sizes))


def _reads_all(dimension: Dimension) -> bool:
    axis = dimension.axis
    return not dimension.padding and axis.outputs == 1 and axis.size > 0 and int(axis.spans().counts[0]) == axis.size


def _joined(outer: Dimension, inner: Dimension, size: int) -> Dimension | None:
    if not (outer.active or inner.active):
        return Dimension(untouched(size), inner.stride)
    if _reads_all(outer) and _reads_all(inner):
        count = math.prod(int((each.counted or each.axis).spans().counts[0]) for each in (outer, inner))
        return Dimension(whole(size), inner.stride, inner.weight, whole(count))
    return None


def merged(dimensions: list[Dimension]) -> list[Dimension]:
    """Neighbours that are both untouched, or both reduced whole, become one where their strides allow."""
    return merged_axes([each for each in dimensions if each.active or each.axis.size != 1], _joined)
