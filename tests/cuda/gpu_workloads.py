"""What the race times. Indices use mode="drop", since no peer waits for the device to check them either."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import adjoint_kernels as K
from adjoint_kernels.dropin import ndimage


class Workload(NamedTuple):
    """Each function takes its library's namespace, and then the arrays. Ours takes just the arrays."""

    name: str
    target: str
    arrays: tuple
    ours: Callable
    peers: dict
    bytes_read: int | None = None


def _jax_window(reducer, window, strides, padding):
    def call(jax, x):
        init, combine = {"max": (-np.inf, jax.lax.max), "sum": (0.0, jax.lax.add)}[reducer]
        return jax.lax.reduce_window(x, init, combine, window, strides, padding)

    return call


def _filter(x, reducer, size):
    window, area, half = (1, size, size), size * size, size // 2
    peers = {"JAX": _jax_window(reducer, window, (1, 1, 1), "SAME")}
    if reducer == "max":
        peers["PyTorch"] = lambda torch, x: torch.max_pool2d(x, size, 1, half)
        peers["CuPy"] = lambda on, x: on.ndimage.maximum_filter(x, window, mode="nearest")
    else:
        peers["PyTorch"] = lambda torch, x: torch.nn.functional.avg_pool2d(x, size, 1, half, divisor_override=1)
        peers["CuPy"] = lambda on, x: on.ndimage.uniform_filter(x, window, mode="constant") * area
    ours = functools.partial(K.reduce_window, reducer=reducer, window=window, padding="same")
    return Workload(f"window {reducer} {size}x{size}", "stream", (x,), ours, peers)


def _ndimage(x):
    disk = np.hypot(*np.ogrid[-3:4, -3:4]) <= 3
    for name, label, argument in (
        ("gaussian_filter", "sigma 2", {"sigma": 2}),
        ("uniform_filter", "15x15", {"size": 15}),
        ("maximum_filter", "15x15", {"size": 15}),
        ("minimum_filter", "disk of 7", {"footprint": disk}),
        *(("median_filter", f"{side}x{side}", {"size": side}) for side in (3, 5, 9)),
        ("correlate", "7x7", {"weights": disk.astype(np.float32)}),
    ):
        ((keyword, value),) = argument.items()
        arrays = (x, value) if keyword == "weights" else (x,)

        def call(library, x, given=value, name=name, keyword=keyword):
            return getattr(library, name)(x, **{keyword: given})

        def by_cupy(on, x, given=value, call=call):
            return call(on.ndimage, x, on.xp.asarray(given) if isinstance(given, np.ndarray) else given)

        yield Workload(f"{name} {label}", "filter", arrays, functools.partial(call, ndimage), {"CuPy": by_cupy})


def _graphs(x, source, target):
    nodes = len(x)
    peers = {
        "PyTorch": lambda torch, x, source, target: torch.zeros_like(x).index_add_(0, target, x[source]),
        "JAX": lambda jax, x, source, target: jax.ops.segment_sum(x[source], target, nodes),
    }
    arrays, read, kept = (x, source, target), x[0].nbytes * len(source), []

    def packed(x, source, target):
        """The first call, which is not timed, packs the index."""
        kept[:] = kept or [K.pack_index(target, nodes)]
        return K.aggregate(x, source, kept[0], nodes, mode="drop")

    yield Workload("aggregate", "", arrays, functools.partial(K.aggregate, size=nodes, mode="drop"), peers, read)
    yield Workload("aggregate, packed", "", arrays, packed, peers, read)
    peers = dict.fromkeys(("PyTorch", "CuPy", "JAX"), lambda library, x, source, target: (x[source] * x[target]).sum(1))
    yield Workload("edge dots", "", arrays, lambda x, *ends: K.edge_dot(x, x, *ends, mode="drop"), peers, 2 * read)
    softmax = functools.partial(K.segment_softmax, size=nodes, mode="drop")
    yield Workload("segment softmax", "", (x[source, :8], target), softmax, {})


def _pools(x, last):
    def nchw(x):
        return x.permute(0, 3, 1, 2) if last else x

    def back(x):
        return x.permute(0, 2, 3, 1) if last else x

    def spatial(value, other):
        return (other, value, value, other) if last else (other, other, value, value)

    def torch_gradient(torch, x):
        leaf = x.detach().requires_grad_()
        result = torch.max_pool2d(nchw(leaf), 3, 2, 1)
        return torch.autograd.grad(result, leaf, result.detach())[0]

    def jax_gradient(jax, x):
        result, pullback = jax.vjp(functools.partial(jax_max, jax), x)
        return pullback(result)[0]

    def gradient(x):
        result, pullback = K.vjp(K.max_pool, x, 3, 2, 1, channels_last=last)
        return pullback(result)[0]

    layout, jax_max = (
        "NHWC" if last else "NCHW",
        _jax_window("max", spatial(3, 1), spatial(2, 1), spatial((1, 1), (0, 0))),
    )
    jax_sum = _jax_window("sum", spatial(2, 1), spatial(2, 1), "VALID")
    yield Workload(
        f"max pool 3x3/2 with indices {layout}",
        "stream",
        (x,),
        lambda x: K.max_pool_with_indices(x, 3, 2, 1, channels_last=last),
        {"PyTorch": lambda torch, x: back(torch.nn.functional.max_pool2d(nchw(x), 3, 2, 1, return_indices=True)[0])},
    )
    yield Workload(
        f"average pool 2x2 {layout}",
        "stream",
        (x,),
        lambda x: K.avg_pool(x, 2, channels_last=last),
        {
            "PyTorch": lambda torch, x: back(torch.nn.functional.avg_pool2d(nchw(x), 2)),
            "JAX": lambda jax, x: jax_sum(jax, x) / 4,
        },
    )
    peers = {"PyTorch": torch_gradient, "JAX": jax_gradient}
    yield Workload(f"max pool and its gradient {layout}", "stream", (x,), gradient, peers, 5 * x.nbytes // 2)


def _scatter(name, data, index, size):
    def by_torch(deterministic, torch, data, index):
        torch.use_deterministic_algorithms(deterministic)
        try:
            return data.new_zeros((size, *data.shape[1:])).index_add_(0, index, data)
        finally:
            torch.use_deterministic_algorithms(False)

    def by_cupy(on, data, index):
        result = on.xp.zeros((size, *data.shape[1:]), data.dtype)
        on.xp.add.at(result, index, data)
        return result

    peers = {
        "PyTorch": functools.partial(by_torch, False),
        "PyTorch deterministic": functools.partial(by_torch, True),
        "CuPy": by_cupy,
        "JAX": lambda jax, data, index: jax.ops.segment_sum(data, index, size),
    }
    return Workload(name, "scatter", (data, index), lambda *arrays: K.segment_sum(*arrays, size, mode="drop"), peers)


def _product(x, weights, target):
    peers = {
        "PyTorch": lambda torch, x, weights: x @ weights.T,
        "CuPy": lambda on, x, weights: x @ weights.T,
        "JAX": lambda jax, x, weights: jax.numpy.matmul(x, weights.T, precision="highest"),
    }
    return Workload(f"product {len(x)} x {x.shape[1]} x {len(weights)}", target, (x, weights), K.fully_connected, peers)


def workloads(shrink):
    rng = np.random.default_rng(0)

    def normal(*shape):
        return rng.standard_normal(shape, np.float32)

    images = normal(max(64 // shrink, 1), max(1024 // shrink, 32), 1024)
    yield from (_filter(images, *each) for each in (("max", 3), ("sum", 15)))
    yield from _ndimage(images[:16].reshape(-1, images.shape[-1]))
    yield Workload("moving variance of 1000", "", (images.ravel(),), lambda x: K.reduce_window(x, "var", 1000), {})
    for last in (False, True):
        channels = max(64 // shrink, 4)
        yield from _pools(normal(max(96 // shrink, 1), *((112, 112, channels) if last else (channels, 112, 112))), last)
    rows, table = 2**20 // shrink, normal(2**21 // shrink, 64)
    index = rng.integers(0, len(table), rows)
    peers = {
        "PyTorch": lambda torch, table, index: table.index_select(0, index),
        "CuPy": lambda on, table, index: table.take(index, 0),
        "JAX": lambda jax, table, index: table[index],
    }
    yield Workload("gather rows", "stream", (table, index), functools.partial(K.gather, mode="drop"), peers, 264 * rows)
    peers = {
        "PyTorch": lambda torch, table, index: torch.nn.functional.embedding_bag(index, table, mode="sum"),
        "JAX": lambda jax, table, index: table[index].sum(1),
    }
    bag = functools.partial(K.embedding_bag, mode="drop")
    yield Workload("embedding bag", "", (table, index.reshape(-1, 64)), bag, peers, 264 * rows)
    yield _scatter("scatter rows", table[:rows], index % (rows // 8), rows // 8)
    yield _scatter("scatter rows, hot ids", table[:rows], (rows ** rng.random(rows)).astype(np.int64) // 8, rows // 8)
    yield _scatter("scatter numbers", table.ravel()[: 8 * rows], rng.integers(0, rows, 8 * rows), rows)
    yield from _graphs(table[: rows // 8], index % (rows // 8), rng.integers(0, rows // 8, rows))
    for m, k, n, target in ((1, 16384, 8192, "product"), (8, 2**21, 32, "product"), (4096, 4096, 1024, "")):
        yield _product(normal(m, k // shrink), normal(n, k // shrink), target)
    peers = dict.fromkeys(("PyTorch", "CuPy", "JAX"), lambda library, x: x.sum(0))
    yield Workload("sum over rows", "", (table,), functools.partial(K.sum, axis=0), peers)
