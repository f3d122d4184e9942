"""Time each family beside PyTorch, CuPy and JAX. Every peer's result is compared with ours first."""

import contextlib
import copy
import functools
import importlib.util
import json
import statistics
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gpu_workloads import by_cupy, workloads

from asv_benchmarks.tools.peers import Entry
from asv_benchmarks.work import as_tuple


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


@contextlib.contextmanager
def _torch_on(device, deterministic):
    import torch

    torch.use_deterministic_algorithms(deterministic)
    try:
        with torch.device(device):
            yield
    finally:
        torch.use_deterministic_algorithms(False)


def _peers(on, workload):
    """Each one's name, a context for its calls, a function that gives its entries, and how to move an array out."""
    job, on_host = workload.job, copy.copy(workload.job)
    on_host.operands = tuple(map(on.to_host, job.operands))
    if job.work.gradient:
        on_host.cotangent = on.to_host(job.cotangent)

    def shared(library):
        peer = importlib.import_module(f"asv_benchmarks.tools.peers.with_{library}")
        if library == "torch" and hasattr(job.work, "in_torch"):
            return [peer.entry("PyTorch", on_host, functools.partial(job.work.in_torch, peer.functional))]
        return peer.entries(job.work, on_host)

    if run := by_cupy(on, job.work, *job.operands):
        yield "CuPy", contextlib.nullcontext(), lambda: [Entry("CuPy", run)], on.to_host
    if on.torch_device:
        for name in ("PyTorch", "PyTorch deterministic")[: 1 + (workload.target == "scatter")]:
            context = _torch_on(on.torch_device, deterministic=name != "PyTorch")
            yield name, context, lambda: shared("torch"), lambda result: result.cpu().numpy()
    if on.has_jax:
        yield "JAX", contextlib.nullcontext(), lambda: shared("jax"), np.asarray  # its entries wait for their results


def timed(on, call):
    """The median of three batches. A call that takes over 20 ms is a batch by itself."""

    def batch(calls):
        for _ in range(calls):
            call()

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


def _differs(got, want):
    """A tie that is broken another way moves a few positions and gradients."""
    return np.mean(abs(got - want) > 1e-3 * abs(want).max()) > 1e-5


def _race(on, workload, bandwidth):
    """One row of the table, with each peer's fastest way. A peer that cannot run is only noted."""
    (name, target, job), times, disagree, broken = workload, {}, [], {}
    seconds, wanted = timed(on, workload.ours), list(map(on.to_host, as_tuple(workload.ours())))
    for peer, context, entries, move_out in _peers(on, workload):
        try:
            with context:
                for entry in entries():
                    found = map(move_out, as_tuple(entry.as_ours(entry.run())))
                    disagree += [entry.name] * any(map(_differs, found, wanted))
                    times[peer] = min(timed(on, entry.run), times.get(peer, np.inf))
        except Exception as error:
            broken[peer] = repr(error)
    share = job.bytes_moved() / seconds / bandwidth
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
        for workload in workloads(on.shrink, on.xp.asarray):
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
