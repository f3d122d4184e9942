"""Running asv, for `make dashboard` and `make bench-compare`."""

import argparse
import os
import platform
import re
import subprocess
import sys
from typing import NamedTuple

from asv_benchmarks.tools import machine

QUICK_PROFILE = r"^(families|overhead|programs)\."
SOME_FAILED = 2  # the status of an `asv run` that went through, though a build or a benchmark failed


def add_selection(parser: argparse.ArgumentParser) -> None:
    """Options that leave a regular expression for benchmark names in `bench`."""
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--bench", default=QUICK_PROFILE, metavar="REGEX", help="run these, and not the quick profile")
    choice.add_argument("--full", dest="bench", action="store_const", const="", help="run them all")


def git(*arguments: str, **variables: str) -> str:
    environment = {**os.environ, **variables}
    done = subprocess.run(["git", *arguments], cwd=machine.ROOT, env=environment, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"git {' '.join(arguments)} failed")
    return done.stdout.strip()


class Outcome(NamedTuple):
    status: int
    output: str


def asv(*arguments: str) -> Outcome:
    """Shows the output as it comes. Builds inherit this environment, and compile only what this machine runs."""
    environment = {**os.environ, "KERNELS_BUILD_ISAS": machine.instruction_set(), "KERNELS_BUILD_FAMILIES": ""}
    command, output = [sys.executable, "-u", "-m", "asv", *arguments], b""
    with subprocess.Popen(command, bufsize=0, cwd=machine.ROOT, env=environment, stdout=subprocess.PIPE) as process:
        while process.stdout and (piece := process.stdout.read(4096)):
            sys.stdout.buffer.write(piece)
            sys.stdout.flush()
            output += piece
    return Outcome(process.returncode, output.decode(errors="replace"))


def register_machine() -> str:
    """The name is the hardware's and not the host's, so that like CI runners share a graph and unlike ones do not."""
    name = re.sub(r"\W+", "-", f"{machine.processor()} x{os.cpu_count()} {machine.instruction_set()}")
    facts = {
        "machine": name,
        "os": platform.system(),
        "arch": platform.machine(),
        "cpu": machine.processor(),
        "num_cpu": os.cpu_count(),
        "ram": machine.memory(),
    }
    if status := asv("machine", *(f"--{fact}={value}" for fact, value in facts.items())).status:
        sys.exit(status)
    return name
