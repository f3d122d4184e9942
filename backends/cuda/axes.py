"""Window axes, and passes over a few of them, as the kernels take them."""

import math
from typing import NamedTuple

from adjoint_kernels.backends.cuda.arguments import Fields
from adjoint_kernels.backends.cuda.program import cover
from adjoint_kernels.backends.cuda.reducers import Terms
from adjoint_kernels.plugin import Bins, Border, Loop, Shape, Sliding, WindowAxis, merged_axes


class Padding(NamedTuple):
    """How `size` inputs lie along an axis that also has places for the padding, with `low` of those first."""

    size: int
    low: int = 0
    border: Border | None = None

    def fields(self) -> Fields:
        size, low, border = self
        period = border.period(size) if border else 0
        if not (border and period):
            cuts = border is None or not border.copies
            return {"period": 1, "shift": 0, "mirror": 0, "low": low, "size": size, "repeats": False, "cuts": cuts}
        mirror = 2 * period if border.mode == "wrap" else period - (border.mode == "symmetric")
        phases = {"period": period, "shift": -low % period, "mirror": mirror}
        return {**phases, "low": 0, "size": size, "repeats": True, "cuts": False}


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
        return (self.padding or Padding(self.size)).fields()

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


class Pass(NamedTuple):
    """The input is `(planes, *windows, channels)`, and the result is dense in the same order."""

    terms: Terms
    planes: Loop
    windows: tuple[Dimension, ...]
    channels: Loop
    constant: Fields | None = None
    """What a constant border holds."""

    @property
    def bordered(self) -> bool:
        return any(window.padding for window in self.windows)

    @property
    def outputs(self) -> int:
        return self.planes.size * math.prod(window.axis.outputs for window in self.windows) * self.channels.size

    def pack(self, wanted: int) -> int:
        """`wanted` if that many channels can be loaded as one, given aligned arrays, and otherwise 1."""
        numbers = (self.channels.size, *self.planes.strides, *(window.stride for window in self.windows))
        return (
            wanted
            if self.channels.strides == (1,) and not self.bordered and math.gcd(wanted, *numbers) == wanted
            else 1
        )

    def fields(self, results: Fields) -> Fields:
        return {"terms": self.terms.fields, "rule": self.terms.rule, "results": results}

    def over_partials(self, terms: Terms, size: int, window: Dimension) -> "Pass":
        """A pass along the same axis of what this one leaves, which has `size` entries there."""
        channels = self.channels.size
        windows = (window._replace(stride=channels, weight=0, padding=None),)
        return Pass(terms, Loop(self.planes.size, (size * channels,)), windows, Loop(channels, (1,)))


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


def trimmed(axis: WindowAxis) -> Sliding:
    """The same windows, less the taps that lie in the padding for every output."""
    if isinstance(axis, Bins):
        bins = axis_fields(axis)
        axis = Sliding(axis.size, axis.outputs, bins["reach"] + 1, bins["pace"], -bins["start"], bins["base"])
    first = max(cover(axis.low - (axis.outputs - 1) * axis.stride, axis.dilation), 0)
    stop = min(((axis.size - 1) * axis.base_dilation + axis.low) // axis.dilation + 1, axis.window)
    return axis._replace(window=stop - first, low=axis.low - first * axis.dilation) if stop > first else axis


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
