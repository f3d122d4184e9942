"""JAX, compiled ahead of time, on arrays that it already holds."""

from collections.abc import Callable
from functools import partial, singledispatch
from typing import Any

import jax
import numpy as np
from jax import lax

from asv_benchmarks.scans import Discounted
from asv_benchmarks.tools.peers import Entries, Entry
from asv_benchmarks.work import (
    AxisSum,
    Bag,
    Filter,
    Gather,
    Job,
    Linear,
    Moving,
    Pool,
    ScatterMax,
    ScatterPoints,
    SegmentSum,
    Stencil,
    Work,
)

jax.config.update("jax_enable_x64", True)

LONGEST_WINDOW = 64  # XLA visits every tap, so beyond this it only makes the race long


def entry(job: Job, forward: Callable[..., Any], name: str = "JAX") -> Entry:
    """`forward` of the job's operands, and its pullback if the work has one."""

    def both_passes(cotangent: Any, *operands: Any) -> tuple[Any, ...]:
        result, pullback = jax.vjp(forward, *operands)
        return result, *(gradient for gradient in pullback(cotangent) if gradient.dtype != jax.dtypes.float0)

    function, arrays = (both_passes, (job.cotangent, *job.operands)) if job.work.gradient else (forward, job.operands)
    arguments = jax.device_put(arrays)
    executable = jax.jit(function).lower(*arguments).compile()
    if job.work.gradient:
        return Entry(name, lambda: jax.block_until_ready(executable(*arguments)))
    return Entry(name, lambda: executable(*arguments).block_until_ready())


def reduce_window(x: Any, reducer: str, *geometry: Any) -> Any:
    identity, combine = (-np.inf, lax.max) if reducer == "max" else (0.0, lax.add)
    return lax.reduce_window(x, identity, combine, *geometry)


def along(axis: int, size: int, rank: int) -> tuple[int, ...]:
    return tuple(size if other == axis else 1 for other in range(rank))


@singledispatch
def entries(work: Work, job: Job) -> Entries:
    yield from ()


@entries.register
def moving(work: Moving, job: Job) -> Entries:
    if work.length <= LONGEST_WINDOW and work.reducer != "std":
        yield entry(job, lambda x: reduce_window(x, work.reducer, along(0, work.length, x.ndim)))


@entries.register
def image_filter(work: Filter, job: Job) -> Entries:
    def centred(x: Any, window: tuple[int, ...]) -> Any:
        return reduce_window(x, work.reducer, window, (1,) * x.ndim, "SAME")

    def axis_by_axis(x: Any) -> Any:
        for axis, size in reversed(list(enumerate(work.window))):  # this order keeps the first of tied maxima
            x = centred(x, along(axis, size, x.ndim)) if size > 1 else x
        return x

    if work.dtype != "uint8":
        yield entry(job, axis_by_axis, "JAX axis by axis")
    if np.prod(work.window) <= LONGEST_WINDOW:
        yield entry(job, partial(centred, window=work.window))


@entries.register
def stencil(work: Stencil, job: Job) -> Entries:
    def window_sum(x: Any) -> Any:
        return reduce_window(x, "sum", *work.geometry().values())

    def transpose(cotangent: Any) -> Any:
        return jax.linear_transpose(window_sum, jax.ShapeDtypeStruct(work.shape, work.dtype))(cotangent)[0]

    yield entry(job, transpose if work.transposed else window_sum)


@entries.register
def pooling(work: Pool, job: Job) -> Entries:
    def per_axis(spatial: Any, other: Any) -> tuple[Any, ...]:
        return (other, *[spatial] * work.rank, other) if work.channels_last else (other, other, *[spatial] * work.rank)

    def pool(x: Any) -> Any:
        padding = per_axis((work.padding, work.padding), (0, 0))
        pooled = reduce_window(x, work.reducer, per_axis(work.size, 1), per_axis(work.stride, 1), padding)
        return pooled if work.reducer == "max" else pooled * work.size**-work.rank

    if not work.indices:
        yield entry(job, pool)


@entries.register
def segment_sum(work: SegmentSum, job: Job) -> Entries:
    yield entry(job, partial(jax.ops.segment_sum, num_segments=work.size))


@entries.register
def scatter_max(work: ScatterMax, job: Job) -> Entries:
    yield entry(job, lambda target, ids, updates: target.at[ids].max(updates))


@entries.register
def scatter_points(work: ScatterPoints, job: Job) -> Entries:
    yield entry(job, lambda target, updates, *coordinates: target.at[coordinates].add(updates))


@entries.register
def gather(work: Gather, job: Job) -> Entries:
    yield entry(job, lambda table, ids: table[ids])


@entries.register
def bag(work: Bag, job: Job) -> Entries:
    yield entry(job, lambda table, ids: table[ids].sum(axis=1))


@entries.register
def linear(work: Linear, job: Job) -> Entries:
    yield entry(job, lambda x, weights, bias: jax.numpy.matmul(x, weights.T, precision="highest") + bias)


@entries.register
def axis_sum(work: AxisSum, job: Job) -> Entries:
    yield entry(job, lambda x: getattr(x, work.reducer)(work.axes))


@entries.register
def discounted(work: Discounted, job: Job) -> Entries:
    def step(later: Any, own: tuple[Any, Any]) -> tuple[Any, Any]:
        value = own[0] + own[1] * later
        return value, value

    yield entry(job, lambda *both: jax.lax.scan(step, jax.numpy.zeros_like(both[0][0]), both, reverse=True)[1])
