"""Time each family beside PyTorch, CuPy and JAX. Every peer's result is compared with ours first.

Indices use mode="drop", since no peer waits for the device to check them either.
"""

import functools
import importlib.util
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import adjoint_kernels as K


class Platform(NamedTuple):
    name: str
    xp: Any
    ndimage: Any
    to_host: Callable
    seconds: Callable
    """How long a function's work takes."""
    torch_device: str | None
    has_jax: bool
    shrink: int = 1
    """Divides the batch sizes, which are otherwise far beyond any cache."""
    calls: int = 10


def on_gpu():
    import cupy
    import cupyx.scipy.ndimage

    def seconds(work):
        start, stop = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        work()
        stop.record()
        stop.synchronize()
        return cupy.cuda.get_elapsed_time(start, stop) / 1e3

    torch, jax = (importlib.util.find_spec(name) and importlib.import_module(name) for name in ("torch", "jax"))
    name = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())["name"].decode()
    torch_device = "cuda" if torch and torch.cuda.is_available() else None
    has_jax = bool(jax) and jax.default_backend() == "gpu"
    return Platform(name, cupy, cupyx.scipy.ndimage, cupy.asnumpy, seconds, torch_device, has_jax)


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
    for m, k, n, target in ((1, 16384, 8192, "product"), (8, 2**21, 32, "product"), (4096, 4096, 1024, "")):
        yield _product(normal(m, k // shrink), normal(n, k // shrink), target)
    peers = dict.fromkeys(("PyTorch", "CuPy", "JAX"), lambda library, x: x.sum(0))
    yield Workload("sum over rows", "", (table,), functools.partial(K.sum, axis=0), peers)


def _library(on, peer):
    """Its namespace, and how to move an array in, to prepare a function, to wait, and to move an array out."""
    if peer == "CuPy":
        return on, on.xp.asarray, lambda f: f, lambda result: None, on.to_host
    if peer == "JAX" and on.has_jax:
        import jax

        return jax, jax.numpy.asarray, jax.jit, jax.block_until_ready, np.asarray  # it has a stream of its own
    if peer.startswith("PyTorch") and on.torch_device:
        import torch

        move = functools.partial(torch.as_tensor, device=on.torch_device)
        return torch, move, lambda f: f, lambda result: None, lambda result: result.cpu().numpy()
    return None


def _time(on, call, wait=lambda result: None):
    """The median of three batches. A call that takes over 20 ms is a batch by itself."""

    def batch(calls):
        for _ in range(calls):
            result = call()
        wait(result)

    calls = on.calls if on.seconds(lambda: batch(1)) < 0.02 else 1
    return statistics.median(on.seconds(lambda: batch(calls)) for _ in range(3)) / calls


def meets(target, ours, share, peers):
    """None where there is no target, or none of the peers that it names."""
    if target == "scatter" and "PyTorch" in peers:
        return 3 * ours <= peers["PyTorch deterministic"] and ours <= 1.5 * peers["PyTorch"]
    if target == "stream":
        return share >= 0.7 and all(ours < seconds for seconds in peers.values())
    return all(ours < peers[name] for name in ("PyTorch", "CuPy") if name in peers) if target == "product" else None


def run(on):
    """Print the table. Returns whether every peer agreed with us; a missed target is only reported."""
    source = on.xp.zeros(2**27 // on.shrink, np.float32)
    bandwidth, agreed = 2 * source.nbytes / _time(on, source.copy), True
    print(f"{on.name}: a copy moves {bandwidth / 1e9:.0f} GB/s. Times are in microseconds.")
    print(f"{'':36}{'ours':>9}{'of copy':>9}  target  peers")
    for name, target, arrays, ours, peers, bytes_read in workloads(on.shrink):
        call = functools.partial(ours, *map(on.xp.asarray, arrays))
        results = result if isinstance(result := call(), tuple) else (result,)
        seconds, want, times, notes = _time(on, call), on.to_host(results[0]), {}, []
        for peer, function in peers.items():
            if (library := _library(on, peer)) is None:
                continue
            namespace, move_in, prepare, wait, move_out = library
            call = functools.partial(prepare(functools.partial(function, namespace)), *map(move_in, arrays))
            # Peers may break a tie another way, which moves a few gradients.
            if np.mean(abs(move_out(call()) - want) > 1e-3 * abs(want).max()) > 1e-5:
                agreed, notes = False, [*notes, f"{peer} DISAGREES"]
            times[peer] = _time(on, call, wait)
        moved = (bytes_read or sum(array.nbytes for array in arrays)) + sum(each.nbytes for each in results)
        share = moved / seconds / bandwidth
        verdict = {True: "met", False: "missed", None: ""}[meets(target, seconds, share, times)]
        others = ", ".join([*(f"{peer} {time * 1e6:.0f}" for peer, time in times.items()), *notes])
        print(f"{name:36}{seconds * 1e6:9.0f}{share:9.0%}  {verdict:8}{others}")
    return agreed
