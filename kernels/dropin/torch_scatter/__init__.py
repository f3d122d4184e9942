"""All of torch_scatter 2.1, with no build that is tied to a version of PyTorch.

Write `from adjoint_kernels.dropin import torch_scatter`. It takes NumPy and JAX arrays too.
"""

import functools
from typing import Any

from adjoint_kernels.dropin.torch_scatter import utils as utils
from adjoint_kernels.dropin.torch_scatter.composite import (
    scatter_log_softmax,
    scatter_logsumexp,
    scatter_softmax,
    scatter_std,
)
from adjoint_kernels.dropin.torch_scatter.scatter import (
    scatter,
    scatter_add,
    scatter_max,
    scatter_mean,
    scatter_min,
    scatter_mul,
    scatter_sum,
)
from adjoint_kernels.dropin.torch_scatter.segment_coo import (
    gather_coo,
    segment_add_coo,
    segment_coo,
    segment_max_coo,
    segment_mean_coo,
    segment_min_coo,
    segment_sum_coo,
)
from adjoint_kernels.dropin.torch_scatter.segment_csr import (
    gather_csr,
    segment_add_csr,
    segment_csr,
    segment_max_csr,
    segment_mean_csr,
    segment_min_csr,
    segment_sum_csr,
)
from adjoint_kernels.lazy import import_module

__version__ = "2.1.2"  # of the interface
__all__ = [
    "gather_coo",
    "gather_csr",
    "scatter",
    "scatter_add",
    "scatter_log_softmax",
    "scatter_logsumexp",
    "scatter_max",
    "scatter_mean",
    "scatter_min",
    "scatter_mul",
    "scatter_softmax",
    "scatter_std",
    "scatter_sum",
    "segment_add_coo",
    "segment_add_csr",
    "segment_coo",
    "segment_csr",
    "segment_max_coo",
    "segment_max_csr",
    "segment_mean_coo",
    "segment_mean_csr",
    "segment_min_coo",
    "segment_min_csr",
    "segment_sum_coo",
    "segment_sum_csr",
]
RUNS_HERE = tuple(__all__)


def _scriptable(function: Any) -> Any:
    return import_module(f"{__name__}.scripted").scriptable(function)


for _function in map(globals().__getitem__, RUNS_HERE):  # torch.jit.script compiles what this gives, in its place
    _function.__prepare_scriptable__ = functools.partial(_scriptable, _function)
