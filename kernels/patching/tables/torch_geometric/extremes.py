"""The maxima or minima of segments, with PyTorch's gradient."""

from typing import Any

import torch
from torch import Tensor

import adjoint_kernels as K


class Extreme(torch.autograd.Function):
    """Terms that tie share the gradient evenly. As in `scatter_reduce_`, so does the 0 that a slot began with."""

    @staticmethod
    def forward(context: Any, src: Tensor, index: Tensor, size: int, reducer: str, axis: int) -> Any:
        extremes = K.segment_reduce(src, index, size, reducer, axis=axis, fill_value=0).contiguous()
        context.save_for_backward(src, index, extremes)
        context.axis = axis
        return extremes

    @staticmethod
    def backward(context: Any, cotangent: Tensor) -> Any:
        (src, index, extremes), axis = context.saved_tensors, context.axis
        wins = K.gather(extremes.detach(), index, axis=axis).eq_(src.detach())
        ties = K.segment_sum(wins, index, extremes.shape[axis], axis=axis) + (extremes == 0)
        return (cotangent / ties).index_select(axis, index).mul_(wins), None, None, None, None
