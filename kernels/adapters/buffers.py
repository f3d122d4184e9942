"""Runs an operation on a compiler's own dense buffers, with all that can be decided beforehand decided."""

import math
from collections.abc import Callable, Sequence

from adjoint_kernels import registry
from adjoint_kernels.dispatch import apply, copy_into
from adjoint_kernels.dispatch.launches import Launch, prepare
from adjoint_kernels.ops.dense.layer import OfTransposes
from adjoint_kernels.primitives import Primitive
from adjoint_kernels.primitives.composites import Operation, as_tuple
from adjoint_kernels.primitives.geometry import Array, Layout, Shape, Spec
from adjoint_kernels.pyx import runtime
from adjoint_kernels.registry.protocol import Backend

Fill = Callable[..., object]

_HUGE_PAGES_FROM = 4 << 20  # bytes


def filler(operation: Operation, given: Sequence[Spec], wanted: Sequence[Spec], backend: Backend | None) -> Fill:
    """The function `fill(*operands, *results)`, of arrays in C order. A result's may be of a narrower dtype."""
    if isinstance(operation, OfTransposes):
        launch = _launch(operation.product, given, backend or registry.named("cpu"), operation.places)
    else:
        launch = _launch(operation, given, backend or registry.named("cpu"))
    fill = _by_apply(operation, len(given), backend) if launch is None else _by_launch(launch, given, wanted)
    results = enumerate(wanted, len(given))
    large = [place for place, (shape, dtype) in results if math.prod(shape) * dtype.itemsize >= _HUGE_PAGES_FROM]

    def fill_huge_pages(*arrays: Array) -> None:
        for place in large:  # they are fresh, and a fault for each small page would cost more than the kernel
            runtime.advise_huge_pages(arrays[place])
        fill(*arrays)

    return fill_huge_pages if large else fill


def _launch(operation: Operation, given: Sequence[Spec], backend: Backend, transposed: Shape = ()) -> Launch | None:
    """If one kernel call does it, on operands that need at most a cast to a wider integer."""
    if not isinstance(operation, Primitive) or backend.device != "cpu":
        return None
    pairs = list(zip(given, operation.operands, strict=True))
    if any(own.dtype != spec.dtype and not own.dtype.kind == spec.dtype.kind == "i" for own, spec in pairs):
        return None
    layouts = tuple(
        Layout.dense(spec, (1, 0))
        if place in transposed
        else Layout.dense(Spec(own.shape, spec.dtype)).broadcast_to(spec.shape)
        for place, (own, spec) in enumerate(pairs)
    )
    launch = prepare(operation, layouts, backend)
    return launch if all(result.is_dense() for result in launch.results) else None


def _by_apply(operation: Operation, count: int, backend: Backend | None) -> Fill:
    def fill(*arrays: Array) -> None:
        with registry.use_backend(backend or "auto"), runtime.standard_arithmetic():
            computed = as_tuple(apply(operation, *arrays[:count]))
            for destination, result in zip(arrays[count:], computed, strict=True):
                copy_into(destination, result)

    return fill


def _by_launch(launch: Launch, given: Sequence[Spec], wanted: Sequence[Spec]) -> Fill:
    run, count = launch.plan.run, len(given)
    cast = [(place, x.dtype) for place, x in enumerate(launch.operands) if x.dtype != given[place].dtype]
    spread = [
        (place, x.shape, x.strides)
        for place, x in enumerate(launch.operands)
        if x.shape != given[place].shape or not x.is_dense()
    ]
    narrowed = [(count + place, y) for place, y in enumerate(launch.results) if y.dtype != wanted[place].dtype]

    def fill(*buffers: Array) -> None:
        arrays = list(buffers)
        with runtime.standard_arithmetic():
            for place, dtype in cast:
                arrays[place] = arrays[place].astype(dtype)
            for place, shape, strides in spread:
                arrays[place] = runtime.broadcast_view(arrays[place], shape, strides)
            for place, layout in narrowed:
                arrays[place] = runtime.empty(*layout)
            run(*arrays)
            for place, _ in narrowed:
                buffers[place][...] = arrays[place]

    return fill if cast or spread or narrowed else run
