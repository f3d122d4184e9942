"""Bottleneck: `import adjoint_kernels.dropin.bottleneck as bn`. Any name that is not in `RUNS_HERE` goes to Bottleneck.

>>> move_mean([1.0, 2.0, float("nan"), 6.0], window=2, min_count=1)
array([1. , 1.5, 2. , 6. ])
>>> nanmedian([1.0, 2.0, float("nan"), 6.0])
2.0
"""

from adjoint_kernels.dropin.bottleneck.moving import (
    move_argmax,
    move_argmin,
    move_max,
    move_mean,
    move_median,
    move_min,
    move_rank,
    move_std,
    move_sum,
    move_var,
    push,
)
from adjoint_kernels.dropin.bottleneck.reductions import (
    allnan,
    anynan,
    median,
    nanargmax,
    nanargmin,
    nanmax,
    nanmean,
    nanmedian,
    nanmin,
    nanstd,
    nansum,
    nanvar,
    ss,
)
from adjoint_kernels.dropin.originals import BOTTLENECK

__all__ = [
    "allnan",
    "anynan",
    "median",
    "move_argmax",
    "move_argmin",
    "move_max",
    "move_mean",
    "move_median",
    "move_min",
    "move_rank",
    "move_std",
    "move_sum",
    "move_var",
    "nanargmax",
    "nanargmin",
    "nanmax",
    "nanmean",
    "nanmedian",
    "nanmin",
    "nanstd",
    "nansum",
    "nanvar",
    "push",
    "ss",
]
RUNS_HERE = tuple(__all__)
__all__ += BOTTLENECK.others(RUNS_HERE)
__getattr__ = BOTTLENECK.attribute
