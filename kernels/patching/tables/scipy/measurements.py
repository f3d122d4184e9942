"""Measurements of several labelled regions at once. SciPy's `sum` and `standard_deviation` are written in these."""

import functools
from typing import Any

import numpy as np

from adjoint_kernels.patching.routes import Arguments, Condition, PassOn, Route
from adjoint_kernels.patching.tables.arrays import is_finite
from adjoint_kernels.patching.tables.scipy.common import EXACT_IN_FLOAT64, PLAIN_INPUT, dropin, in_memory, route
from adjoint_kernels.patching.tables.sizes import worthwhile


def _has_plain_regions(call: Arguments) -> bool:
    """It leaves `labels` and `index` arrays, and adds `every`, which has each label up to the largest."""
    labels, index = in_memory(call.labels), in_memory(list(call.index) if isinstance(call.index, range) else call.index)
    if labels is None or index is None or index.ndim > 1:
        return False
    if labels.dtype.kind not in "iu" or index.dtype.kind not in "iu" or labels.min() < 0:
        return False
    if (largest := int(labels.max())) > min(call.input.size, np.iinfo(labels.dtype).max - 2):  # SciPy adds 2 to it
        return False
    call.labels, call.index, call.every = np.broadcast_to(labels, call.input.shape), index, np.arange(largest + 1)
    return bool(index.min() >= 0)


def _measured(name: str, call: Arguments) -> Any:
    with np.errstate(all="ignore"):
        found = dropin(name, call.input, call.labels, call.index)
    if name != "extrema" and not np.isfinite(found).all():  # SciPy warns of it, or has a value of its own
        raise PassOn("an empty region")
    return found


def _has_every_label(call: Arguments) -> bool:
    """SciPy divides by the size of each, asked for or not."""
    return bool(np.isfinite(dropin("mean", call.input, call.labels, call.every)).all())


def _single(extreme: str) -> Condition:
    """Which of several SciPy finds depends on how NumPy sorts."""

    def holds(call: Arguments) -> bool:
        is_extreme = call.input == dropin(extreme, call.input, call.labels, call.every)[call.labels]
        return bool((dropin("sum_labels", is_extreme, call.labels, call.index) == 1).all())

    return Condition(f"a region with no single {extreme}", holds)


def _route(name: str, ns_per_value: float, *conditions: Condition) -> Route:
    every = [worthwhile("input", ns_per_value), *_REGIONS, *conditions]
    return route("_measurements", name, "input, labels, index", every, functools.partial(_measured, name))


_REGIONS = (
    Condition("one region", lambda call: call.labels is not None and hasattr(call.index, "__len__")),
    PLAIN_INPUT,
    Condition("an unusual input", lambda call: call.input.dtype.isnative),
    Condition("unusual labels or index", _has_plain_regions),
    Condition("NaN or infinities", lambda call: is_finite(call.input)),
    EXACT_IN_FLOAT64,
)

ROUTES = [
    _route("sum_labels", 4),
    _route("mean", 4),
    _route("variance", 8, Condition("a label that nothing has", _has_every_label)),
    _route("center_of_mass", 16),
    _route("minimum", 20),
    _route("maximum", 20),
    _route("median", 60),
    _route("minimum_position", 20, _single("minimum")),
    _route("maximum_position", 20, _single("maximum")),
    _route("extrema", 20, _single("minimum"), _single("maximum")),
]
