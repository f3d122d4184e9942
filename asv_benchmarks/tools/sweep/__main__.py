"""Time random calls of the drop-ins beside the originals, and list those that lose.

A call is lost if it is under 0.9x and the gap is more than the cost of a call. Then the command fails.
"""

import argparse
import collections
import importlib
import importlib.util
import statistics
import sys
import timeit
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from asv_benchmarks.tools.sweep.draw import Call, Draw

LOSS = 0.9  # above this ratio, noise could explain the gap
TURN_SECONDS = 1e-3
RETRIES = 3  # of a call that seems lost


class Dropin(NamedTuple):
    original: str
    call_seconds: float
    """What checking and translating the arguments may take beyond the original's own checks."""


DROPINS = {
    "ndimage": Dropin("scipy.ndimage", 20e-6),
    "bottleneck": Dropin("bottleneck", 5e-6),
    "torch_scatter": Dropin("torch_scatter", 20e-6),
}


def seconds(run: Callable[[], Any]) -> float:
    """The shortest of a millisecond's calls."""
    timer, end = timeit.Timer(run), timeit.default_timer() + TURN_SECONDS
    least = timer.timeit(1)
    while timeit.default_timer() < end:
        least = min(least, timer.timeit(1))
    return least


class Timing(NamedTuple):
    call: Call
    ours: float
    theirs: float
    is_lost: bool

    @property
    def speed_up(self) -> float:
        return self.theirs / self.ours


def timed(call: Call, name: str) -> Timing:
    """The first call, which plans, is not counted."""
    original, call_seconds = DROPINS[name]
    runs = [call.of(importlib.import_module(module)) for module in (f"adjoint_kernels.dropin.{name}", original)]
    runs[0]()
    ours = theirs = float("inf")
    for _ in range(1 + RETRIES):
        ours, theirs = min(ours, seconds(runs[0])), min(theirs, seconds(runs[1]))
        if theirs >= LOSS * ours or ours - theirs <= call_seconds:
            return Timing(call, ours, theirs, False)
    return Timing(call, ours, theirs, True)


def sweep(name: str, words: list[str], seed: int, numbers: range) -> int:
    """Returns how many calls were lost."""
    recipes = importlib.import_module(f"asv_benchmarks.tools.sweep.of_{name}").RECIPES
    functions = [each for each in recipes if not words or any(word in each for word in words)]
    by_function = collections.defaultdict(list)
    for number in numbers:
        function = functions[number % len(functions)]
        timing = timed(recipes[function](Draw(f"{seed} {function} {number // len(functions)}"), function), name)
        by_function[function].append(timing)
        if timing.is_lost or len(numbers) == 1:
            times = f"{timing.ours * 1e6:.0f} µs against {timing.theirs * 1e6:.0f}"
            print(f"{number:5} {timing.speed_up:5.2f}x {times}: {timing.call}", flush=True)
    timings = [timing for each in by_function.values() for timing in each]
    mean, lost = statistics.geometric_mean(t.speed_up for t in timings), sum(t.is_lost for t in timings)
    print(f"{name}: {len(timings)} calls, a geometric mean of {mean:.2f}x, {lost} lost")
    return lost


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dropins", nargs="*", default=list(DROPINS), help=f"of {', '.join(DROPINS)} (default: all)")
    parser.add_argument("--functions", nargs="+", default=[], help="only those whose names have one of these words")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=1000, help="calls of each drop-in")
    parser.add_argument("--only", type=int, help="repeat the call of this number")
    options = parser.parse_args()
    if unknown := set(options.dropins) - set(DROPINS):
        parser.error(f"there is no drop-in {min(unknown)!r}")
    warnings.simplefilter("ignore")
    numbers, lost = range(options.count) if options.only is None else range(options.only, options.only + 1), 0
    for name in options.dropins:
        if importlib.util.find_spec(DROPINS[name].original.partition(".")[0]):
            lost += sweep(name, options.functions, options.seed, numbers)
        else:
            print(f"{name}: left out, since {DROPINS[name].original} is not installed")
    return int(lost > 0)


if __name__ == "__main__":
    sys.exit(main())
