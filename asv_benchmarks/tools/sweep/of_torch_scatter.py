"""Calls of torch_scatter."""

from typing import Any

import numpy as np
import torch

from adjoint_kernels.dropin import torch_scatter
from asv_benchmarks.tools.sweep.draw import MOST_VALUES, Call, Draw


def reduction(draw: Draw, name: str) -> Call:
    shape = draw.shape(draw.one(1, 2, 2, 2, 3))
    dim = draw.one(0, 0, draw.randrange(len(shape)))
    rows = shape[dim]
    slots = draw.size(1, min(4 * rows, MOST_VALUES * rows / np.prod(shape)))
    needs_floats = name.endswith(("std", "softmax", "logsumexp"))
    dtype = draw.one("float32", "float32", "float64", *["int64"] * (not needs_floats))
    reduced = (*shape[:dim], slots, *shape[dim + 1 :])
    src = torch.from_numpy(draw.array(reduced if name.startswith("gather") else shape, dtype))
    index: Any = (draw.arrays.random(rows) ** draw.one(1, 1, 8) * slots).astype(np.int64)
    options: dict[str, Any] = {}
    if name.startswith("scatter"):
        index = draw.arrays.integers(0, slots, shape) if draw.chance(0.15) else index
        options = {"dim": dim, "dim_size": draw.one(None, slots)}
    else:
        index = np.searchsorted(np.sort(index), np.arange(slots + 1)) if name.endswith("csr") else np.sort(index)
        index = index[(None,) * dim]
        index = np.broadcast_to(index, (*shape[:dim], index.shape[-1])).copy() if name == "gather_coo" else index
    if not needs_floats and draw.chance(0.2):
        options["out"] = torch.zeros(shape if name.startswith("gather") else reduced, dtype=src.dtype)
    return Call(name, (src, torch.from_numpy(index)), options)


RECIPES = dict.fromkeys((name for name in torch_scatter.RUNS_HERE if "add" not in name), reduction)
