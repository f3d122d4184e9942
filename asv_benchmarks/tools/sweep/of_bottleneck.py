"""Calls of Bottleneck."""

from typing import Any

import numpy as np

from adjoint_kernels.dropin import bottleneck
from asv_benchmarks.tools.sweep.draw import Call, Draw

MOST_RANK_STEPS = 2e7  # Bottleneck's moving rank reads each window whole


def _series(draw: Draw) -> Any:
    x = draw.array(draw.shape(draw.one(1, 1, 2, 2, 3)), draw.one("float64", "float64", "float32", "int64", "int32"))
    if x.dtype.kind == "f":
        x[draw.arrays.random(x.shape) < draw.one(0, 0, 0.01, 0.5)] = np.nan
    return x


def moving(draw: Draw, name: str) -> Call:
    x = _series(draw)
    axis = draw.randrange(x.ndim)
    window = draw.size(1, min(x.shape[axis], MOST_RANK_STEPS / x.size) if name == "move_rank" else x.shape[axis])
    return Call(name, (x, window), {"min_count": draw.one(None, 1, draw.randint(1, window)), "axis": axis})


def reduction(draw: Draw, name: str) -> Call:
    x = _series(draw)
    axis = draw.one(None, *range(x.ndim), *range(x.ndim))
    if name.startswith("nanarg"):  # a slice of only NaN is an error
        np.moveaxis(x, axis or 0, 0)[0] = 0
    return Call(name, (x,), {"axis": axis})


def push(draw: Draw, name: str) -> Call:
    x = _series(draw)
    axis = draw.randrange(x.ndim)
    return Call(name, (x, draw.one(None, draw.size(1, x.shape[axis]))), {"axis": axis})


RECIPES = {name: moving if name.startswith("move_") else reduction for name in bottleneck.RUNS_HERE} | {"push": push}
