"""Window axes as the kernels take them."""

import math
from typing import NamedTuple

from adjoint_kernels.backends.cuda.arguments import Fields
from adjoint_kernels.plugin import Bins, Loop, Sliding, WindowAxis


class Dimension(NamedTuple):
    """An axis of a pass's input."""

    axis: WindowAxis
    stride: int
    weight: int = 0
    """What a step along it adds to a position."""
    counted: WindowAxis | None = None
    """For a mean, the axis whose taps it divides by."""

    @property
    def active(self) -> bool:
        return not self.axis.untouched or self.weight > 0 or not (self.counted is None or self.counted.untouched)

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
        return {**geometry, "outputs": self.axis.outputs, "stride": self.stride, "weight": self.weight}


def untouched(size: int) -> Sliding:
    return Sliding(size, size)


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
    return axis.outputs == 1 and axis.size > 0 and int(axis.spans().counts[0]) == axis.size


def merged(dimensions: list[Dimension]) -> list[Dimension]:
    """Neighbours that are both untouched, or both reduced whole, become one where their strides allow."""
    result: list[Dimension] = []
    for inner in dimensions:
        if not inner.active and inner.axis.size == 1:
            continue
        outer = result[-1] if result else None
        if outer and outer.loop.continues(inner.loop):
            size = outer.axis.size * inner.axis.size
            if not (outer.active or inner.active):
                result[-1] = Dimension(untouched(size), inner.stride)
                continue
            if _reads_all(outer) and _reads_all(inner):
                count = math.prod(int((each.counted or each.axis).spans().counts[0]) for each in (outer, inner))
                result[-1] = Dimension(whole(size), inner.stride, inner.weight, whole(count))
                continue
        result.append(inner)
    return result
