"""xarray's `weighted`. Weights by latitude do not vary with longitude, so that is summed before they are applied."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from xarray import dot

import adjoint_kernels as K
from adjoint_kernels.patching.routes import Arguments, Condition, Route
from adjoint_kernels.patching.seams import Attribute
from adjoint_kernels.patching.tables.arrays import FLOATS
from adjoint_kernels.patching.tables.sizes import worthwhile
from adjoint_kernels.patching.tables.xarray.arrays import is_eager, is_finite


def _reduced(call: Arguments) -> list[Hashable]:
    if call.dim is None or call.dim is ...:
        return list({**call.da.sizes, **call.weights.sizes})
    return [call.dim] if isinstance(call.dim, str) else list(call.dim)


def _unweighted(call: Arguments) -> list[Hashable]:
    return [dim for dim in _reduced(call) if dim in call.da.dims and dim not in call.weights.dims]


def _summed_first(call: Arguments) -> Any:
    reducer = "nansum" if call.skipna or call.skipna is None else "sum"
    dtype, first = np.result_type(call.da.dtype, call.weights.dtype), _unweighted(call)
    sums = call.da.reduce(lambda x, axis: K.reduce(x, reducer, axis, dtype=dtype), first, keep_attrs=True)
    return dot(sums, call.weights, dim=[dim for dim in _reduced(call) if dim not in first])


def _has_plain_arrays(call: Arguments) -> bool:
    x, weights = call.da.data, call.weights.data
    return is_eager(x) and is_eager(weights) and weights.dtype in FLOATS and (x.dtype in FLOATS or x.dtype.kind == "b")


ROUTES = [
    Route(
        "xarray.weighted",
        Attribute("xarray.computation.weighted", "Weighted._reduce"),
        "da, weights, dim, skipna",
        [
            worthwhile("da", 2),
            Condition("an array that is not of plain floats", _has_plain_arrays),
            Condition("weights that vary along all that is reduced", _unweighted),
            Condition("infinite values", lambda call: is_finite(call.da.data) and is_finite(call.weights.data)),
        ],
        _summed_first,
    )
]
