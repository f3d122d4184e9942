"""What `make wheels`, `make test-wheels`, `make bench-wheels` and `make check-ports` run. See docs/platforms.md."""

import argparse
import re

from wheels.build import build
from wheels.check import check
from wheels.targets import TARGETS
from wheels.tools import Python
from wheels.trial import compare, test


def _version(text: str) -> str:
    if not re.fullmatch(r"3\.\d\dt?", text):
        raise argparse.ArgumentTypeError(f"it must be such as 3.12, or 3.14t for a free-threaded one, not {text!r}")
    return text


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m wheels", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    building, testing, timing = map(commands.add_parser, ("build", "test", "time"))
    for command in (building, testing, timing):
        command.add_argument("version", type=_version, help="of Python")
    building.add_argument("targets", nargs="+", choices=TARGETS)
    testing.add_argument("target", choices=TARGETS)
    testing.add_argument("options", nargs=argparse.REMAINDER, help="for pytest")
    commands.add_parser("check").add_argument("families", nargs="+")
    given = parser.parse_args()
    match given.command:
        case "build":
            for name in given.targets:
                print(build(Python(TARGETS[name], given.version)))
        case "test":
            test(Python(TARGETS[given.target], given.version), given.options)
        case "time":
            compare(given.version)
        case "check":
            check(given.families)


main()
