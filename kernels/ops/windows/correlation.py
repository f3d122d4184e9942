"""`correlate`, the weighted window sum, and its gradient rules."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import Operand, PerAxis, axes_argument, check_cast, dtype_argument, operand
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dispatch.gradients import Multilinear, by_linearity
from adjoint_kernels.dtypes import DType
from adjoint_kernels.op import Call, op
from adjoint_kernels.ops.windows.complex_parts import InParts, needs_parts
from adjoint_kernels.ops.windows.sliding import border_argument, sliding_axes
from adjoint_kernels.ops.windows.transposes import linear_part, transpose_of, weights_gradient
from adjoint_kernels.primitives import Correlate, WindowDots
from adjoint_kernels.primitives.composites import Wrapper
from adjoint_kernels.primitives.correlation import Weights
from adjoint_kernels.primitives.geometry import Array, Shape


@op
def correlate(
    x: Array,
    weights: Any,
    strides: PerAxis = 1,
    padding: Any = "valid",
    *,
    base_dilation: PerAxis = 1,
    window_dilation: PerAxis = 1,
    axis: PerAxis | None = None,
    dtype: Any = None,
    out: Array | None = None,
    pad_mode: str | None = None,
    pad_value: Any = 0,
) -> Call:
    """The sum of every window of `x`, with a weight for each tap. The weights are not flipped.

    `weights` has one axis for each of `axis`. Or it has the rank of `x`, and broadcasts along the other axes, as in a
    depthwise convolution. Or it is a tuple of 1-D arrays, one for each of `axis`, for a separable filter.
    The other arguments are those of `reduce_window`.

    >>> correlate([1.0, 2.0, 4.0, 8.0], [-1.0, 0.0, 1.0], padding="same", pad_mode="edge")
    array([1., 3., 6., 4.])
    """
    data = operand("x", x, "buifc")
    named = axes_argument(axis, data.ndim)
    arrays, places = _weights_argument(weights, data.shape, named)
    natural = dtypes.for_sum(dtypes.promote(data.dtype, *(array.dtype for array in arrays)))
    result = natural if dtype is None else _result_dtype(dtype, data, natural)
    described = tuple(Weights(own, array.shape, array.dtype) for array, own in zip(arrays, places, strict=True))
    taps = {place: n for each in described for place, n in zip(each.axes, each.shape, strict=True)}
    window = tuple(taps[place] for place in named)
    axes = sliding_axes(data.shape, named, window, strides, padding, base_dilation, window_dilation)
    border = border_argument(pad_mode, pad_value, data.dtype, axes, base_dilation)
    source = result if result.kind == "c" and data.dtype.kind != "c" else data.dtype
    correlation = Correlate(axes, described, source, result, border, result != natural and result.kind in "iu")
    return Call(InParts(correlation) if needs_parts(correlation) else correlation, (data, *arrays), out)


@op
def correlate_as_filter(
    x: Array,
    weights: Any,
    *,
    precise: bool,
    skips_zeros: bool,
    stepwise: bool = False,
    dtype: Any = None,
    **options: Any,
) -> Call:
    """`correlate` for the drop-ins, with those options of `Correlate`. An integer result is truncated, and wraps."""
    operation, operands, out = correlate.__wrapped__(x, weights, dtype=dtype, **options)  # type: ignore[attr-defined]
    correlation = getattr(operation, "inner", operation)
    correlation = correlation._replace(saturates=False, precise=precise, skips_zeros=skips_zeros, stepwise=stepwise)
    return Call(InParts(correlation) if needs_parts(correlation) else correlation, operands, out)


def _weights_argument(weights: Any, shape: Shape, named: Shape) -> tuple[list[Operand], list[Shape]]:
    """Each array of weights, and the axes of x that its own lie along."""
    if isinstance(weights, tuple) and not all(isinstance(entry, int | float | complex) for entry in weights):
        arrays = [operand(f"weights[{i}]", part, "buifc")._replace(grouped=True) for i, part in enumerate(weights)]
        if len(arrays) != len(named) or any(array.ndim != 1 for array in arrays):
            raise ValueError(
                f"weights is a tuple of arrays of shapes {[array.shape for array in arrays]}, "
                f"but a separable filter takes {len(named)} of rank 1: one for each of the axes {named}"
            )
        places: list[Shape] = [(place,) for place in named]
    else:
        arrays = [operand("weights", weights, "buifc")]
        own = arrays[0].shape
        if len(own) not in (len(named), len(shape)):
            ranks = " or ".join(map(str, sorted({len(named), len(shape)})))
            raise ValueError(f"weights has shape {own}, but must have rank {ranks} for the axes {named} of {shape}")
        places = [named if len(own) == len(named) else tuple(range(len(shape)))]
        for place, n in zip(places[0], own, strict=True):
            if place not in named and n not in (1, shape[place]):
                raise ValueError(f"weights has shape {own}, which does not broadcast to {shape} along axis {place}")
    for array, axes in zip(arrays, places, strict=True):
        if any(n == 0 and place in named for place, n in zip(axes, array.shape, strict=True)):
            raise ValueError(f"{array.name} has shape {array.shape}, but a window needs a tap")
    return arrays, places


def _result_dtype(wanted: Any, data: Operand, natural: DType) -> DType:
    result = dtype_argument(wanted, "uifc")
    if dtypes.kind(data.dtype) in "fc":
        check_cast("x", data.dtype, result)
    if natural.kind == "c":
        check_cast("weights", natural, result)
    return result


def _plain(correlation: Correlate) -> Correlate:
    """A weight of 0 has a derivative too, and a tangent for the weights has no reason to cancel."""
    return correlation._replace(precise=False, skips_zeros=False, stepwise=False)


class CorrelateDerivative(Multilinear[Correlate], of=Correlate):
    """It is linear in each array of weights, and in x but for a constant border."""

    def gradient(self, place: int, cotangent: Array) -> Array:
        forward, (x, *weights) = _plain(self.operation), self.given
        if place == 0:
            return apply(transpose_of(forward, forward.dtype, forward.source), cotangent, *weights)
        return weights_gradient(forward, x, weights, cotangent, place - 1)

    def tangent(self, tangents: Sequence[Array | None]) -> Array:
        wide = _plain(self.operation)._replace(dtype=dtypes.working(self.operation.dtype))
        return by_linearity([linear_part(wide), *[wide] * len(wide.weights)], self.given, tangents)


class KeptWeights(Wrapper[Correlate]):
    """For a framework that would round float64 weights to float32. `argument` has their bytes, and the operands that
    stand for them serve only the gradient."""

    algorithm = "with the weights that it holds"

    def run(self, x: Array, *rounded: Array) -> Array:
        pairs = zip(self.argument, self.inner.weights, strict=True)
        return apply(self.inner, x, *(np.frombuffer(data).reshape(each.shape) for data, each in pairs))


class KeptWeightsDerivative(CorrelateDerivative, of=KeptWeights):
    def __init__(self, operation: Any, operands: Sequence[Array], outputs: Sequence[Array] | None = None) -> None:
        super().__init__(operation.inner, operands, outputs)


class DotsDerivative(Multilinear[WindowDots], of=WindowDots):
    def gradient(self, place: int, cotangent: Array) -> Array:
        forward, (x, y) = self.operation.of, self.given
        if place == 0:
            return apply(transpose_of(forward, forward.dtype, forward.source), y, cotangent)
        return apply(forward, x, cotangent)

    def tangent(self, tangents: Sequence[Array | None]) -> Array:
        return by_linearity([WindowDots(linear_part(self.operation.of)), self.operation], self.given, tangents)
