"""Compare the working tree with the commit where it left main, and fail if time or peak memory got worse."""

import argparse
import re
import sys
from collections.abc import Callable
from functools import partial

from asv_benchmarks.tools import airspeed

COMPARISONS = 3
WORSE_ROW = re.compile(r"^\| [+!] .*\| (\S.*?) +\|$", re.MULTILINE)  # asv marks a rise with + and a failure with !


def working_tree() -> str:
    """HEAD, or a commit of the changes to it that is on no branch. The same changes give the same commit and build."""
    date = airspeed.git("log", "-1", "--format=%cI")
    changes = airspeed.git("stash", "create", GIT_AUTHOR_DATE=date, GIT_COMMITTER_DATE=date)
    return changes or airspeed.git("rev-parse", "HEAD")


def lasting_regressions(compare: Callable[[str], airspeed.Outcome], bench: str) -> list[str]:
    """Among a hundred benchmarks some look worse by chance, so those that do are compared again."""
    suspects: list[str] | None = None
    for _ in range(COMPARISONS):
        if suspects:
            print(f"Comparing again, to rule out noise: {', '.join(suspects)}", flush=True)
            bench = "|".join(f"^{re.escape(name)}$" for name in suspects)
        status, output = compare(f"--bench={bench}")
        worse = WORSE_ROW.findall(output)
        if status and not worse:
            sys.exit(status)
        suspects = [name for name in worse if suspects is None or name in suspects]
        if not suspects:
            break
    return suspects or []


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench-compare ARGS=", description=__doc__)
    parser.add_argument("--base", default="main", help="the branch or commit to compare with (main)")
    parser.add_argument("--factor", type=float, default=1.25, help="the ratio that counts as a change (1.25)")
    airspeed.add_selection(parser)
    options = parser.parse_args()
    if untracked := airspeed.git("ls-files", "--others", "--exclude-standard").splitlines():
        print(f"Left out until they are added to git: {', '.join(untracked)}")
    base = airspeed.git("merge-base", options.base, "HEAD")
    head = working_tree()
    if head == base:
        print(f'Nothing differs from {options.base}. To measure the last commit: ARGS="--base HEAD~1"')
        return
    print(f"Comparing with {base[:8]}. Each side is built first, which takes a few minutes", flush=True)
    compare = partial(
        airspeed.asv,
        "continuous",
        f"--machine={airspeed.register_machine()}",
        f"--factor={options.factor}",
        "--attribute=rounds=4",
        "--interleave-rounds",
        "--show-stderr",
        base,
        head,
    )
    # asv would take a rise in throughput for a regression.
    if worse := lasting_regressions(compare, f"^(?!.*track_throughput).*(?:{options.bench})"):
        sys.exit("\n  ".join([f"Worse in each of {COMPARISONS} comparisons:", *worse]))
    print("No regression.")


if __name__ == "__main__":
    main()
