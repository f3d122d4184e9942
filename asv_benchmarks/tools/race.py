"""Race the installed peers on the same work, and check every result against ours.

The table and the chart go to build/peers. A race of every workload against every peer also updates the docs.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

from adjoint_kernels import use_backend
from asv_benchmarks import draws
from asv_benchmarks.tools import peers, report
from asv_benchmarks.tools.report import OURS, Standing
from asv_benchmarks.work import Job, Work, as_tuple
from asv_benchmarks.workloads import FAMILIES, WORKLOADS

ROUNDS = 3
TURN_SECONDS = 0.05
PAUSE_SECONDS = 0.06  # idle threads spin for a while, and would slow the next contender down
SHORTEST_SAMPLE_SECONDS = 1e-4
OUT_OF_THE_RUNNING = 2.5  # a peer this many times slower than the best one gets no further turn
TOLERANCE = 1e-3  # of the largest value; some peers keep one float32 running sum over millions of terms
# We reuse freed blocks. So that no peer pays for fresh pages either, glibc is told to keep all that it has had.
FAIR_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40), "MALLOC_ARENA_MAX": "1"}


class DisagreementError(Exception):
    pass


def check(entry: peers.Entry, ours: Any, exact: bool) -> None:
    theirs = as_tuple(entry.as_ours(entry.run()))
    their_shapes, our_shapes = ([tuple(np.shape(part)) for part in parts] for parts in (theirs, as_tuple(ours)))
    if their_shapes != our_shapes:
        raise DisagreementError(f"{entry.name} gives shapes {their_shapes}, and we give {our_shapes}")
    for got, want in zip(map(np.asarray, theirs), as_tuple(ours), strict=True):
        allowed = 0 if exact else TOLERANCE * np.nanmax(np.abs(want))
        if not np.allclose(got, want, rtol=0, atol=allowed, equal_nan=True):
            error = np.abs(np.nan_to_num(got) - np.nan_to_num(want)).max()
            raise DisagreementError(f"{entry.name} differs from us by {error:.3g}, where {allowed:.3g} is allowed")


def checked_contenders(work: Work) -> dict[str, Callable[[], Any]]:
    job = Job(work)
    contenders, ours = {OURS: job.run}, job.run()
    for entry in peers.entries(job):
        check(entry, ours, work.exact)
        contenders[entry.name] = entry.run
    return contenders


def turn(run: Callable[[], Any]) -> float:
    """The median time of a call, after one to wake the threads and fill the caches."""
    time.sleep(PAUSE_SECONDS)
    timer = timeit.Timer(run)
    first = timer.timeit(1)
    if first > 2 * TURN_SECONDS:  # too long for waking to matter
        return first
    calls = 1 + int(SHORTEST_SAMPLE_SECONDS / timer.timeit(1)) if first < 100 * SHORTEST_SAMPLE_SECONDS else 1
    samples: list[float] = []
    while len(samples) < 2 or sum(samples) < TURN_SECONDS:
        samples.append(timer.timeit(calls))
    return statistics.median(samples) / calls


def race(work: Work) -> Standing:
    contenders = checked_contenders(work)
    turns = {name: [turn(run)] for name, run in contenders.items()}
    cutoff = OUT_OF_THE_RUNNING * min((times[0] for name, times in turns.items() if name != OURS), default=0)
    finalists = [name for name, times in turns.items() if name == OURS or times[0] < cutoff]
    for name in finalists * (ROUNDS - 1):
        turns[name].append(turn(contenders[name]))
    return Standing({name: statistics.median(times) for name, times in turns.items()})


def run_once(workloads: dict[str, Work]) -> dict[str, Standing]:
    """A workload whose check fails, or that no installed peer can do, is reported and left out."""
    standings = {}
    for number, (name, work) in enumerate(workloads.items(), 1):
        print(f"{number:3}/{len(workloads)} {name:34}", end=" ", flush=True)
        try:
            with use_backend("cpu"):
                standing = race(work)
        except DisagreementError as error:
            print(f"WRONG: {error}", flush=True)
            continue
        print(standing if standing.peers else "no installed peer does this", flush=True)
        if standing.peers:
            standings[name] = standing
    return standings


def median_of_runs(workloads: dict[str, Work], count: int) -> dict[str, Standing]:
    """Each run has a process of its own, since a peer's time varies more between processes than within one."""
    runs = []
    os.environ.update(FAIR_ALLOCATOR)
    for number in range(1, count + 1):
        print(f"Run {number} of {count}", flush=True)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            runs.append(process.submit(run_once, workloads).result())
    finished = [name for name in workloads if all(name in run for run in runs)]
    return {name: Standing.median([run[name] for run in runs]) for name in finished}


def named(word: str, workloads: dict[str, Work]) -> list[str]:
    word = word.lower().rstrip("/")
    names = [name for name in workloads if (name.startswith(f"{word}/") if word in FAMILIES else word in name)]
    if not names:
        sys.exit(f"{word!r} is in no workload's name; the families are {', '.join(FAMILIES)}")
    return names


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench-peers ARGS=", description=__doc__)
    parser.add_argument("only", nargs="*", help="a family, or a part of a workload's name")
    parser.add_argument("--runs", type=int, default=1, help="take the median of this many runs")
    parser.add_argument("--draw", type=int, metavar="COUNT", help="race so many random workloads of each family")
    parser.add_argument("--seed", type=int, default=0, help="for --draw")
    options = parser.parse_args()
    for name in ("runs", "draw"):
        if (count := getattr(options, name)) is not None and count < 1:
            parser.error(f"--{name} must be at least 1, not {count}")
    every = draws.drawn(options.draw, options.seed) if options.draw else WORKLOADS
    workloads = {name: every[name] for word in options.only for name in named(word, every)} or every
    missing = [peers.LIBRARIES[library] for library in peers.LIBRARIES if library not in peers.installed()]
    if missing:
        print(f"Not installed, so not racing: {', '.join(missing)}")
    conditions = report.conditions(options.runs, options.seed if options.draw else None)
    standings = median_of_runs(workloads, options.runs)
    if standings:
        report.write(standings, workloads, conditions, to_docs=len(standings) == len(every) and not missing)
    if failed := [name for name in workloads if name not in standings]:
        sys.exit(f"No result for {', '.join(failed)}")


if __name__ == "__main__":
    main()
