"""Run every asv benchmark once, and check the installed peers on a smaller copy of every workload. Reports no times."""

import importlib
import inspect
import itertools
import os
import pkgutil
from collections.abc import Iterator

import asv_benchmarks
from asv_benchmarks import draws
from asv_benchmarks.measures import Measured, Timed, UnavailableError
from asv_benchmarks.overhead import Import
from asv_benchmarks.tools import peers, race
from asv_benchmarks.workloads import WORKLOADS


def suites() -> Iterator[Timed]:
    for module in pkgutil.iter_modules(asv_benchmarks.__path__, "asv_benchmarks."):
        for name, member in inspect.getmembers(importlib.import_module(module.name), inspect.isclass):
            if issubclass(member, Timed) and not inspect.isabstract(member) and not name.startswith("_"):
                yield member()


def rehearse(suite: Timed) -> None:
    """Only the machine may be a reason to skip: a missing op, which asv forgives an old commit, is an error here."""
    benchmarks = [getattr(suite, name) for name in dir(suite) if name.startswith(("time_", "peakmem_", "track_"))]
    ran = skipped = 0
    for params in itertools.product(*suite.params):
        try:
            suite.setup(*params)
        except UnavailableError:
            skipped += len(benchmarks)
        else:
            for benchmark in benchmarks:
                benchmark(*params)
            ran += len(benchmarks)
        suite.teardown(*params)
    print(f"{type(suite).__name__}: {ran} ran, {skipped} need a backend or threads that are not here", flush=True)


def main() -> None:
    Measured.throughput_seconds = 0
    for suite in suites():
        rehearse(suite)
    exec(Import().timeraw_beyond_numpy()[0])
    os.environ["TORCH_COMPILE_DISABLE"] = "1"  # compiling the peers' layers would take minutes
    works = [*(work.scaled(1 / 8) for work in WORKLOADS.values()), *draws.drawn(2, seed=0).values()]
    checked = sum(len(race.checked_contenders(work)) - 1 for work in works)
    print(f"Peers: {checked} results agree with ours ({', '.join(peers.installed())})")


if __name__ == "__main__":
    main()
