"""Runs an operation on a compiler's own dense buffers, with all that can be decided beforehand decided."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adjoint_kernels import registry
from adjoint_kernels.dispatch import apply, copy_into
from adjoint_kernels.dispatch.launches import Launch, prepare
from adjoint_kernels.primitives import Primitive
from adjoint_kernels.primitives.composites import Operation, as_tuple
from adjoint_kernels.primitives.geometry import Array, Layout, Spec
from adjoint_kernels.pyx import runtime
from adjoint_kernels.registry.protocol import Backend

_HUGE_PAGES_FROM = 4 << 20  # bytes


def _launch(operation: Operation, given: Sequence[Spec], backend: Backend) -> Launch | None:
    """If one kernel call does it, on operands that need at most a cast to a wider integer."""
    if not isinstance(operation, Primitive) or backend.device != "cpu":
        return None
    pairs = list(zip(given, operation.operands, strict=True))
    if any(own.dtype != spec.dtype and not own.dtype.kind == spec.dtype.kind == "i" for own, spec in pairs):
        return None
    layouts = tuple(Layout.dense(Spec(own.shape, spec.dtype)).broadcast_to(spec.shape) for own, spec in pairs)
    launch = prepare(operation, layouts, backend)
    return launch if all(result.is_dense() for result in launch.results) else None


def filler(
    operation: Operation, given: Sequence[Spec], wanted: Sequence[Spec], backend: Backend | None
) -> Callable[..., None]:
    """The callback `fill(context, result buffers, *operand buffers)`. A result's buffer may be of a narrower dtype."""
    launch = _launch(operation, given, backend or registry.named("cpu"))
    large = [place for place, (shape, t) in enumerate(wanted) if math.prod(shape) * t.itemsize >= _HUGE_PAGES_FROM]

    def arrays_of(results: Sequence[Any]) -> list[Array]:
        out = list(map(np.asarray, results))
        for place in large:  # they are fresh, and a fault for each small page would cost more than the kernel
            runtime.advise_huge_pages(out[place])
        return out

    def fill_by_apply(_: Any, results: Sequence[Any], *buffers: Any) -> None:
        with registry.use_backend(backend or "auto"), runtime.standard_arithmetic():
            computed = as_tuple(apply(operation, *map(np.asarray, buffers)))
            for destination, result in zip(arrays_of(results), computed, strict=True):
                copy_into(destination, result)

    if launch is None:
        return fill_by_apply
    run, count = launch.plan.run, len(given)
    changed = [(place, x) for place, x in enumerate(launch.operands) if x[:2] != given[place]]
    narrowed = [(place, y) for place, y in enumerate(launch.results) if y.dtype != wanted[place].dtype]

    def fill(_: Any, results: Sequence[Any], *buffers: Any) -> None:
        arrays = [*map(np.asarray, buffers), *(out := arrays_of(results))]
        for place, (shape, dtype, strides) in changed:
            if arrays[place].dtype != dtype:
                arrays[place] = converted(arrays[place], runtime.empty(*Layout.dense(Spec(arrays[place].shape, dtype))))
            arrays[place] = runtime.broadcast_view(arrays[place], shape, strides)
        for place, layout in narrowed:
            arrays[count + place] = runtime.empty(*layout)
        run(*arrays)
        for place, _ in narrowed:
            with runtime.standard_arithmetic():
                converted(arrays[count + place], out[place])

    return fill


def converted(source: Array, destination: Array) -> Array:
    np.copyto(destination, source, "same_kind")
    return destination
