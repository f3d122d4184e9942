"""Repeated binary dilation, at a cost that follows the elements which change."""

from typing import Any

import numpy as np

from adjoint_kernels.arguments import operand
from adjoint_kernels.arrays.kinds import NUMPY, resident_kind
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dispatch.launches import backend_for
from adjoint_kernels.dtypes import BOOL
from adjoint_kernels.op import Call, op
from adjoint_kernels.ops.windows.footprint import Footprint
from adjoint_kernels.ops.windows.sliding import sliding_axes
from adjoint_kernels.primitives import Flood, WindowReduce
from adjoint_kernels.primitives.borders import Border
from adjoint_kernels.primitives.composites import Wrapper
from adjoint_kernels.primitives.geometry import Array, Shape


@op
def flood(
    seeds: Array, allowed: Array, window: Footprint, padding: Any, axis: Shape, outside: bool, steps: int
) -> Call:
    """`Flood`, for the drop-ins. `axis` ascends, and `padding` keeps each axis as long as it is."""
    operands = operand("seeds", seeds, "b"), operand("allowed", allowed, "b")
    axes = sliding_axes(operands[0].shape, axis, window.shape, 1, padding, 1, 1)
    primitive = Flood(axes, "" if window.mask.all() else window.bits, outside, steps)
    is_on_cpu = type(seeds) is type(operands[1].array) is np.ndarray and backend_for(NUMPY).device == "cpu"
    return Call(primitive if is_on_cpu else Flooding(primitive), operands)


class Flooding(Wrapper[Flood]):
    """A GPU is best at whole passes over the array, so it takes one for each step."""

    algorithm = "a queue of the elements that change, or on a GPU a pass for each step"

    def run(self, seeds: Array, allowed: Array) -> Array:
        axes, footprint, outside, steps = self.inner
        if backend_for(resident_kind(seeds)).device == "cpu":
            return apply(self.inner, seeds, allowed)
        dilation = WindowReduce(axes, "max", BOOL, BOOL, footprint=footprint, border=Border("constant", outside))
        for _ in range(steps):
            before, seeds = seeds, seeds | (apply(dilation, seeds) & allowed)
            if not (seeds != before).any():
                break
        return seeds
