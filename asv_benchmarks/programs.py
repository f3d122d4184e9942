"""The whole programs of examples/programs, which never mention the library, under `python -m adjoint_kernels`."""

import importlib.util
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from asv_benchmarks.measures import UnavailableError
from asv_benchmarks.work import public

FOLDER = Path(__file__).resolve().parents[1] / "examples/programs"
LIBRARIES = {
    "cells": "skimage",
    "sensors": "pandas",
    "rainfall": "xarray",
    "citations": "torch_geometric",
    "letters": "torch",
}
COMMAND = ("-m", "adjoint_kernels")


class Run(NamedTuple):
    answer: str
    work: float
    """The seconds that the program gives for its own work, without its imports and the making of its data."""
    process: float


def run(name: str, *launcher: str) -> Run:
    """Each program prints its answer, and then its time."""
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, *launcher, f"{name}.py"], cwd=FOLDER, text=True)
    answer, seconds = printed.splitlines()
    return Run(answer, float(seconds.removesuffix(" s")), time.perf_counter() - start)


class Programs:
    version, unit, timeout = "1", "seconds", 300
    param_names, params = ("program",), (list(LIBRARIES),)

    def setup(self, name: str) -> None:
        public("patch")
        if not importlib.util.find_spec(LIBRARIES[name]):
            raise UnavailableError(f"{LIBRARIES[name]} is not installed")

    def track_work(self, name: str) -> float:
        return min(run(name, *COMMAND).work for _ in range(2))
