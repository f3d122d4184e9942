"""The names that programs' own tests import from `torch_scatter.testing`."""

from typing import Any

import torch

from adjoint_kernels.dropin.torch_scatter.reductions import SEGMENT_REDUCERS

reductions = list(SEGMENT_REDUCERS)
grad_dtypes = [torch.float32, torch.float64]
dtypes = [torch.float16, torch.bfloat16, *grad_dtypes, torch.int32, torch.int64]
devices = list(map(torch.device, ["cpu", "cuda:0"] if torch.cuda.is_available() else ["cpu"]))


def tensor(x: Any, dtype: torch.dtype, device: torch.device) -> Any:
    return x if x is None else torch.as_tensor(x).to(device, dtype, copy=True)
