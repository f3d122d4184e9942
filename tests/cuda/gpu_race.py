"""Time each family beside PyTorch, CuPy and JAX. Every peer's result is compared with ours first."""

import functools
import importlib.util
import json
import statistics
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gpu_workloads import workloads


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


def timed(on, call, wait=lambda result: None):
    """The median of three batches. A call that takes over 20 ms is a batch by itself."""

    def batch(calls):
        for _ in range(calls):
            result = call()
        wait(result)

    calls = on.calls if on.seconds(lambda: batch(1)) < 0.02 else 1
    return statistics.median(on.seconds(lambda: batch(calls)) for _ in range(3)) / calls


def meets(target, ours, share, peers):
    """None where there is no target, or none of the peers that it names."""
    if target == "scatter" and {"PyTorch", "PyTorch deterministic"} <= peers.keys():
        return 3 * ours <= peers["PyTorch deterministic"] and ours <= 1.5 * peers["PyTorch"]
    if target == "filter" and "CuPy" in peers:
        return 3 * ours <= peers["CuPy"]
    if target == "stream":
        return share >= 0.7 and all(ours < seconds for seconds in peers.values())
    return all(ours < peers[name] for name in ("PyTorch", "CuPy") if name in peers) if target == "product" else None


def _race(on, workload, bandwidth):
    """One row of the table. A peer that cannot run is only noted."""
    name, target, arrays, ours, peers, bytes_read = workload
    call = functools.partial(ours, *map(on.xp.asarray, arrays))
    results = result if isinstance(result := call(), tuple) else (result,)
    seconds, want, times, disagree, broken = timed(on, call), on.to_host(results[0]), {}, [], {}
    for peer, function in peers.items():
        if (library := _library(on, peer)) is None:
            continue
        namespace, move_in, prepare, wait, move_out = library
        try:
            call = functools.partial(prepare(functools.partial(function, namespace)), *map(move_in, arrays))
            got, times[peer] = move_out(call()), timed(on, call, wait)
        except Exception as error:
            broken[peer] = repr(error)
            continue
        if np.mean(abs(got - want) > 1e-3 * abs(want).max()) > 1e-5:  # a tie broken another way moves a few gradients
            disagree.append(peer)
    moved = (bytes_read or sum(array.nbytes for array in arrays)) + sum(each.nbytes for each in results)
    share = moved / seconds / bandwidth
    row = {"name": name, "seconds": seconds, "share": share, "met": meets(target, seconds, share, times)}
    return {**row, "peers": times, "disagree": disagree, "broken": broken}


def _line(row):
    notes = [f"{peer} {time * 1e6:.0f}" for peer, time in row["peers"].items()]
    notes += [f"{peer} DISAGREES" for peer in row["disagree"]]
    notes += [f"{peer} could not run: {error[:200]}" for peer, error in row["broken"].items()]
    verdict = {True: "met", False: "missed", None: ""}[row["met"]]
    return f"{row['name']:36}{row['seconds'] * 1e6:9.0f}{row['share']:9.0%}  {verdict:8}{', '.join(notes)}"


def run(on, path):
    """Print the table, and write its rows as JSON. Returns whether all of ours ran and every peer agreed."""
    source = on.xp.zeros(2**27 // on.shrink, np.float32)
    bandwidth, passed = 2 * source.nbytes / timed(on, source.copy), True
    print(f"{on.name}: a copy moves {bandwidth / 1e9:.0f} GB/s. Times are in microseconds.")
    print(f"{'':36}{'ours':>9}{'of copy':>9}  target  peers")
    with path.open("w", buffering=1) as rows:
        for workload in workloads(on.shrink):
            try:
                row = _race(on, workload, bandwidth)
            except Exception:
                passed = False
                print(f"{workload.name}: FAILED\n{traceback.format_exc()}")
                continue
            passed &= not row["disagree"]
            print(_line(row))
            print(json.dumps({"device": on.name, **row}), file=rows)
    return passed
