"""Runs cases in a child process, with limits on memory and time: a crash or a hang is reported like any fault."""

import argparse
import faulthandler
import mmap
import os
import resource
import signal
import sys
import traceback
import warnings

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
from support import ISAS

from adjoint_kernels.backends.cpu import CpuBackend
from fuzz.checks import check
from fuzz.recipes import RECIPES

COUNTS = ("begun", "accepted", "refused", "faults")


def options():
    parser = argparse.ArgumentParser("fuzz", description="Check generated calls against the reference backend.")
    parser.add_argument("functions", nargs="*", help=f"any of {', '.join(RECIPES)} (default: all, in turn)")
    parser.add_argument("--cases", type=int, default=20_000, help="how many in all (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="each function's first seed")
    parser.add_argument("--isa", action="append", help="instruction sets to take in turn (default: all of the CPU's)")
    parser.add_argument("--elements", type=int, help="about how large operands are (default: mostly small)")
    parser.add_argument("--seconds", type=float, default=20, help="CPU time for one case (default: %(default)s)")
    parser.add_argument("--megabytes", type=int, default=2000, help="memory for one case (default: %(default)s)")
    parser.add_argument("--faults", type=int, default=20, help="stop after this many (default: %(default)s)")
    given = parser.parse_args()
    if unknown := set(given.functions) - set(RECIPES):
        parser.error(f"there is no recipe for {', '.join(sorted(unknown))}")
    given.functions, given.isa = given.functions or list(RECIPES), given.isa or ISAS
    return given


def case(given, number):
    """The function, the seed and the instruction set."""
    seed = given.seed + number // len(given.functions)
    return given.functions[number % len(given.functions)], seed, given.isa[seed % len(given.isa)]


def report(given, number, fault):
    name, seed, isa = case(given, number)
    elements = f" --elements {given.elements}" if given.elements else ""
    print(f"FAULT {name} --seed {seed} --isa {isa}{elements} --cases 1\n    {fault}", flush=True)


def limit_memory(megabytes):
    with open("/proc/self/statm") as sizes:
        limit = int(sizes.read().split()[0]) * mmap.PAGESIZE + (megabytes << 20)
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


def work(given, counts):
    backends = {isa: CpuBackend(isa) for isa in given.isa}
    warnings.simplefilter("error")
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    limit_memory(given.megabytes)
    while (number := int(counts["begun"])) < given.cases and counts["faults"] < given.faults:
        name, seed, isa = case(given, number)
        counts["begun"] += 1
        signal.setitimer(signal.ITIMER_PROF, given.seconds)
        try:
            counts[check(name, seed, backends[isa], given.elements, show=given.cases == 1)] += 1
        except MemoryError:  # in the checks' own copies, since they catch that of a call
            counts["refused"] += 1
        except Exception as error:
            counts["faults"] += 1
            where = traceback.extract_tb(error.__traceback__)[-1]
            brief = f"{os.path.basename(where.filename)}:{where.lineno}: {error!a:.400}"
            report(given, number, traceback.format_exc() if given.cases == 1 else brief)


def main():
    given = options()
    counts = np.frombuffer(mmap.mmap(-1, 8 * len(COUNTS)), [(name, int) for name in COUNTS]).reshape(())
    while counts["begun"] < given.cases and counts["faults"] < given.faults:
        if not (child := os.fork()):
            work(given, counts)
            sys.exit()
        if code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            counts["faults"] += 1
            fault = "it ran out of time" if code == -signal.SIGPROF else f"it ended the process with status {code}"
            report(given, int(counts["begun"]) - 1, fault)
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    print(", ".join(f"{counts[name]} {name}" for name in COUNTS), f"in {seconds:.0f} s of CPU time")
    return int(counts["faults"] > 0)


sys.exit(main())
