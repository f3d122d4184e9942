"""Run whole programs by `python` and by `python -m adjoint_kernels`, in turns. Fails if their answers differ."""

import argparse
import statistics
import sys

from asv_benchmarks.programs import COMMAND, LIBRARIES, Run, run
from asv_benchmarks.tools.report import markdown


def median(runs: tuple[Run, ...]) -> Run:
    answers, work, process = zip(*runs, strict=True)
    return Run(answers[0], statistics.median(work), statistics.median(process))


def row(name: str, runs: int) -> list[str]:
    plain, patched = map(median, zip(*((run(name), run(name, *COMMAND)) for _ in range(runs)), strict=True))
    if patched.answer != plain.answer:
        sys.exit(f"{name}.py printed {patched.answer!r}, and not {plain.answer!r}")
    print(f"{name}.py: {plain.answer}", flush=True)
    work = f"{plain.work:.2f} s", f"{patched.work:.2f} s", f"{plain.work / patched.work:.1f}x"
    return [f"{name}.py", *work, f"{plain.process:.1f} s and {patched.process:.1f} s"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench-programs ARGS=", description=__doc__)
    parser.add_argument("programs", nargs="*", default=list(LIBRARIES), help=f"any of {', '.join(LIBRARIES)}")
    parser.add_argument("--runs", type=int, default=3, help="times are the median of so many (default: %(default)s)")
    given = parser.parse_args()
    if unknown := set(given.programs) - set(LIBRARIES):
        parser.error(f"there is no program {', '.join(sorted(unknown))}")
    header = ["Program", "`python`", "`python -m adjoint_kernels`", "Speed-up", "With imports and making data"]
    print(markdown(header, "lrrrr", [row(name, given.runs) for name in given.programs]))


if __name__ == "__main__":
    main()
