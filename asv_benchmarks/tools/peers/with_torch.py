"""PyTorch, and oneDNN through it."""

import importlib.util
import math
from collections.abc import Callable
from functools import partial, singledispatch
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from asv_benchmarks.graphs import Layer
from asv_benchmarks.scans import Cumulative
from asv_benchmarks.tools.peers import Entries, Entry
from asv_benchmarks.work import (
    AxisSum,
    Bag,
    Blocks,
    Depthwise,
    Filter,
    Gather,
    Job,
    Linear,
    Pool,
    ScatterMax,
    ScatterPoints,
    SegmentSum,
    Stencil,
    Work,
    as_tuple,
)


def tensors(job: Job) -> list[Tensor]:
    """On PyTorch's default device."""
    return [torch.as_tensor(operand) for operand in job.operands]


def entry(name: str, job: Job, forward: Callable[..., Any]) -> Entry:
    """`forward` of the job's operands, and autograd's backward pass if the work has one."""
    operands = tensors(job)
    if not job.work.gradient:
        return Entry(name, partial(forward, *operands))
    leaves = [operand.requires_grad_() for operand in operands if operand.is_floating_point()]
    cotangent = torch.as_tensor(job.cotangent)

    def both_passes() -> tuple[Tensor, ...]:
        result = forward(*operands)
        return result.detach(), *torch.autograd.grad(result, leaves, cotangent)

    return Entry(name, both_passes)


def through_channels_last(pool: Callable[[Tensor], Any], x: Tensor) -> Any:
    """PyTorch vectorises its pools over channels only, which can be worth a transposition each way."""
    result = pool(x.contiguous(memory_format=torch.channels_last if x.ndim == 4 else torch.channels_last_3d))
    return tuple(part.contiguous() for part in result) if isinstance(result, tuple) else result.contiguous()


def on_channels_last(pool: Callable[[Tensor], Any], x: Tensor) -> Any:
    results = [part.movedim(1, -1) for part in as_tuple(pool(x.movedim(-1, 1)))]
    return results if len(results) > 1 else results[0]


def box_convolution(channels: int, side: int, weight: float) -> Callable[[Tensor], Tensor]:
    """A centred window sum as a depthwise convolution, which oneDNN runs. It is its own transpose."""
    taps = torch.full((channels, 1, side, side), weight)
    return partial(functional.conv2d, weight=taps, padding=side // 2, groups=channels)


@singledispatch
def entries(work: Work, job: Job) -> Entries:
    yield from ()


@entries.register
def depthwise(work: Depthwise, job: Job) -> Entries:
    options = {"stride": work.stride, "padding": work.side // 2, "groups": work.shape[1]}
    yield entry("PyTorch", job, lambda x, weights: functional.conv2d(x, weights.transpose(0, 1), **options))


@entries.register
def image_filter(work: Filter, job: Job) -> Entries:
    if work.reducer == "max" and work.window[0] == 1:
        side = work.window[-1]
        pool = partial(functional.max_pool2d, kernel_size=side, stride=1, padding=side // 2)
        yield entry("PyTorch", job, pool)
        yield entry("PyTorch via channels-last", job, lambda x: through_channels_last(pool, x[None])[0])


@entries.register
def blocks(work: Blocks, job: Job) -> Entries:
    yield entry("PyTorch", job, lambda x: functional.avg_pool2d(x[None], work.side)[0])


@entries.register
def stencil(work: Stencil, job: Job) -> Entries:
    if work.stride == work.base_dilation == work.window_dilation == 1:
        yield entry("PyTorch conv2d", job, partial(on_channels_last, box_convolution(work.shape[-1], 3, 1.0)))


@entries.register
def pooling(work: Pool, job: Job) -> Entries:
    pool = partial(
        getattr(functional, f"{work.reducer}_pool{work.rank}d"),
        kernel_size=work.size,
        stride=work.stride,
        padding=work.padding,
        **({"return_indices": True} if work.indices else {}),
    )
    if work.channels_last:
        yield entry("PyTorch", job, partial(on_channels_last, pool))
        return
    yield entry("PyTorch", job, pool)
    yield entry("PyTorch via channels-last", job, partial(through_channels_last, pool))
    if work.gradient and (work.reducer, work.stride, work.padding) == ("avg", 1, work.size // 2):
        blur = box_convolution(work.shape[1], work.size, work.size**-2)
        (x,), cotangent = tensors(job), torch.as_tensor(job.cotangent)
        yield Entry("PyTorch conv2d", lambda: (blur(x), blur(cotangent)))


def for_each_column(ids: Tensor, rows: Tensor) -> Tensor:
    return ids if rows.ndim == 1 else ids[:, None].expand_as(rows)


@entries.register
def segment_sum(work: SegmentSum, job: Job) -> Entries:
    data, ids = tensors(job)
    zeros, expanded = partial(data.new_zeros, (work.size, *work.shape[1:])), for_each_column(ids, data)
    yield Entry("PyTorch index_add", lambda: zeros().index_add_(0, ids, data))
    yield Entry("PyTorch scatter_add", lambda: zeros().scatter_add_(0, expanded, data))
    if data.ndim == 2:
        backward = torch.ops.aten.embedding_dense_backward
        yield Entry("PyTorch embedding backward", lambda: backward(data, ids, work.size, -1, False))


@entries.register
def scatter_max(work: ScatterMax, job: Job) -> Entries:
    target, ids, updates = tensors(job)
    yield Entry("PyTorch", partial(target.scatter_reduce, 0, for_each_column(ids, updates), updates, "amax"))


@entries.register
def scatter_points(work: ScatterPoints, job: Job) -> Entries:
    target, updates, *coordinates = tensors(job)

    def by_flat_index() -> Tensor:
        cells = coordinates[-1].clone()
        for axis, coordinate in enumerate(coordinates[:-1]):
            cells.add_(coordinate, alpha=math.prod(work.grid[axis + 1 :]))
        return target.view(-1).scatter_add(0, cells, updates).view(work.grid)

    yield Entry("PyTorch index_put", lambda: target.index_put(coordinates, updates, accumulate=True))
    yield Entry("PyTorch scatter_add, flat index", by_flat_index)


@entries.register
def gather(work: Gather, job: Job) -> Entries:
    yield entry("PyTorch", job, lambda table, ids: table.index_select(0, ids))


@entries.register
def bag(work: Bag, job: Job) -> Entries:
    def forward(table: Tensor, ids: Tensor) -> Tensor:
        return functional.embedding_bag(ids, table, mode="sum")

    yield entry("PyTorch", job, forward)
    if work.gradient and importlib.util.find_spec("scipy"):
        from asv_benchmarks.tools.peers.with_scipy import SparseScatter

        operands, scatter = tensors(job), SparseScatter(job.operands[1], work.table[0], work.dtype)
        yield Entry("PyTorch, SciPy sparse back", lambda: (forward(*operands), scatter(job.cotangent)))


@entries.register
def graph_layer(work: Layer, job: Job) -> Entries:
    *floats, source, target = tensors(job)

    def at_targets(rows: Tensor, reducer: str) -> Tensor:
        slots = rows.new_zeros(work.nodes, *rows.shape[1:])
        if reducer == "sum":
            return slots.index_add_(0, target, rows)
        places = target.view(-1, *[1] * (rows.ndim - 1)).expand_as(rows)
        return slots.scatter_reduce_(0, places, rows, reducer, include_self=False)

    def softmax(scores: Tensor) -> Tensor:
        powers = (scores - at_targets(scores.detach(), "amax").index_select(0, target)).exp()
        return powers / at_targets(powers, "sum").index_select(0, target)

    layers: dict[str, Callable[..., Tensor]] = {
        "weighted sum": lambda x, weights: at_targets(x.index_select(0, source) * weights[..., None], "sum"),
        "mean": lambda x: at_targets(x.index_select(0, source), "mean"),
        "max": lambda x: at_targets(x.index_select(0, source), "amax"),
        "softmax": softmax,
        "scores": lambda a, b: (a.index_select(0, source) * b.index_select(0, target)).sum(-1),
    }
    if not (work.gradient and work.name == "max"):  # it shares a gradient among ties
        yield entry("PyTorch", job, lambda *operands: layers[work.name](*operands[:-2]))
    if work.name in ("softmax", "scores") and source.is_cpu:  # fusing spares them a copy of each edge's rows
        torch.compiler.reset()  # or it would stop compiling after a few shapes
        fused = torch.compile(layers[work.name], dynamic=False)
        yield entry("torch.compile", job, lambda *operands: fused(*operands[:-2]))
    if work.name in ("mean", "max") or (work.name == "weighted sum" and work.shape[1] == 1):
        yield from sparse_products(work, job, floats[1][:, 0] if floats[1:] else None)


def sparse_products(work: Layer, job: Job, weights: Tensor | None) -> Entries:
    """A compressed row for each target, which is also a bag of its sources. The weights are sorted with the edges."""
    *_, source, target = tensors(job)

    def compressed() -> Tensor:
        order, starts = target.argsort(), functional.pad(target.bincount(minlength=work.nodes).cumsum(0), (1, 0))
        values = torch.ones(len(order)) if weights is None else weights[order]
        return torch.sparse_csr_tensor(starts, source[order], values, (work.nodes,) * 2, check_invariants=False)

    matrix, mode = compressed(), work.name.removeprefix("weighted ")

    def product(x: Tensor, *_: Tensor) -> Tensor:
        rows = compressed() if work.raw_edges else matrix
        return torch.sparse.mm(rows, x.flatten(1), mode.replace("max", "amax")).view_as(x)

    def bags(x: Tensor, *_: Tensor) -> Tensor:
        rows = compressed() if work.raw_edges else matrix
        options = {"mode": mode, "per_sample_weights": None if weights is None else rows.values()}
        return functional.embedding_bag(rows.col_indices(), x.flatten(1), rows.crow_indices()[:-1], **options).view_as(
            x
        )

    if not (work.gradient and weights is not None):  # sorted weights get no gradient
        yield entry("PyTorch CSR", job, product)
        yield entry("PyTorch embedding_bag", job, bags)


@entries.register
def linear(work: Linear, job: Job) -> Entries:
    yield entry("PyTorch", job, functional.linear)
    if torch.backends.mkldnn.is_available() and torch.get_default_device().type == "cpu" and not work.gradient:
        onednn, (x, weights, bias) = torch.ops.mkldnn, tensors(job)
        if work.packed:
            weights = onednn._reorder_linear_weight(weights, len(x))
        yield Entry("oneDNN", partial(onednn._linear_pointwise, x, weights, bias, "none", [], ""))


@entries.register
def axis_sum(work: AxisSum, job: Job) -> Entries:
    yield entry("PyTorch", job, partial(getattr(torch, work.reducer), dim=work.axes))


@entries.register
def cumulative(work: Cumulative, job: Job) -> Entries:
    if work.reducer in ("sum", "max") and not work.groups:
        yield entry("PyTorch", job, lambda x: x.cumsum(0) if work.reducer == "sum" else x.cummax(0).values)
