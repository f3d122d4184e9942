"""The peers: a module for each library, whose `entries(work, job)` yields its ways to do that work.

Beside the obvious call, a library enters every workaround known to beat it. Whatever can be done once (compiling,
converting arrays, packing weights where the work allows it) is done before the clock starts.
"""

import importlib
import importlib.metadata
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from asv_benchmarks.work import Job

# Each library under the name that its module here has, and that of its distribution.
LIBRARIES = {
    "numpy": "numpy",
    "scipy": "scipy",
    "bottleneck": "bottleneck",
    "numbagg": "numbagg",
    "pandas": "pandas",
    "talib": "TA-Lib",
    "cv2": "opencv-python-headless",
    "ipp": "ipp",
    "torch": "torch",
    "jax": "jax",
    "onnxruntime": "onnxruntime",
    "ai_edge_litert": "ai-edge-litert",
}


class Entry(NamedTuple):
    """`run` is timed. `as_ours` is not: it restates the result in our conventions, for the check."""

    name: str
    run: Callable[[], Any]
    as_ours: Callable[[Any], Any] = lambda result: result


Entries = Iterator[Entry]


def installed() -> list[str]:
    return [library for library, name in LIBRARIES.items() if any(importlib.metadata.distributions(name=name))]


def entries(job: Job) -> Entries:
    """Those of every library, on the CPU."""
    os.environ["JAX_PLATFORMS"] = "cpu"
    for library in installed():
        yield from importlib.import_module(f"{__name__}.with_{library}").entries(job.work, job)
