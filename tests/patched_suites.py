"""Runs other libraries' own tests under `patch(always=True)`, from their installed packages.

    python tests/patched_suites.py [--sample] [LIBRARY ...]

It fails if a test that passes unpatched does not pass patched, or if a patched function never had a call taken.
This file is also the plugin that pytest loads for those runs.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path
from typing import NamedTuple

import pytest

import adjoint_kernels as K
from adjoint_kernels.patching.tables import routes_of


class Suite(NamedTuple):
    modules: list[str]
    one_in: int
    """The sample has one test in so many, chosen by their names."""
    options: tuple[str, ...] = ()


XARRAY_MODULES = ("rolling", "coarsen", "groupby", "missing", "weighted", "duck_array_ops::test_argmin_max")
SUITES = {
    "scipy": Suite(["scipy.ndimage.tests"], 8, ("--noconftest", "-p", "scipy.conftest")),
    "bottleneck": Suite(["bottleneck.tests"], 6),
    "pandas": Suite(["pandas.tests.window"], 12, ("-m", "not single_cpu and not slow")),
    "xarray": Suite([f"xarray.tests.test_{name}" for name in XARRAY_MODULES], 24),
}


class Recorder:
    def __init__(self):
        self.task = json.loads(Path("task.json").read_text())
        self.passed, self.failed = 0, {}
        self.patch = K.patch(self.task["library"], always=True) if self.task["only"] is None else None

    def pytest_collection_modifyitems(self, items):
        only, one_in = self.task["only"], self.task["one_in"]
        items[:] = [item for item in items if (item.nodeid in only if only else is_sampled(item.nodeid, one_in))]

    def pytest_runtest_logreport(self, report):
        self.passed += report.passed and report.when == "call"
        if report.failed:
            self.failed[report.nodeid] = report.longreprtext

    def pytest_unconfigure(self):
        reports = [self.patch.report(), self.patch.report(raw=True)] if self.patch else ["", {}]
        Path("outcome.json").write_text(json.dumps([self.passed, self.failed, *reports]))


def is_sampled(name, one_in):
    return zlib.crc32(name.partition("::")[2].encode()) % one_in == 0


def pytest_configure(config):
    config.pluginmanager.register(Recorder())


def run(library, one_in, only=None):
    """Patched, or `only` those tests unpatched: how many passed, why each other failed, and the report, twice."""
    suite, here = SUITES[library], str(Path(__file__).parent)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, [here, os.environ.get("PYTHONPATH")]))}
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "-p", "patched_suites", *suite.options]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "task.json").write_text(json.dumps({"library": library, "one_in": one_in, "only": only}))
        command = [sys.executable, "-m", "pytest", *options, "--pyargs", *suite.modules]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            sys.exit(
                f"{library}'s tests ended with status {done.returncode}\n{done.stdout[-4000:]}{done.stderr[-4000:]}"
            )
        return json.loads(Path(folder, "outcome.json").read_text())


def check(library, is_sample):
    """Its faults, in words."""
    passed, failed, table, calls = run(library, SUITES[library].one_in if is_sample else 1)
    anyway = run(library, 1, only=list(failed))[1] if failed else {}
    print(
        f"{table}\n{library}: {passed} tests passed, and {len(failed)} failed, of which {len(anyway)} fail unpatched\n"
    )

    faults = [f"{name} fails only when patched\n{text}" for name, text in failed.items() if name not in anyway]
    routed = {route.name for route in routes_of(library)}
    idle = sorted(routed - {name for name, (taken, _) in calls.items() if taken})
    if idle and (not is_sample or len(idle) == len(routed)):
        faults.append(f"no call was taken of {', '.join(idle)}")
    return faults


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("libraries", nargs="*", metavar="LIBRARY", help=", ".join(SUITES))
    parser.add_argument("--sample", action="store_true", help="run a fixed share of the tests, as CI does")
    options = parser.parse_args()
    if unknown := set(options.libraries) - set(SUITES):
        parser.error(f"there is no suite for {unknown.pop()}")
    faults = [fault for library in options.libraries or SUITES for fault in check(library, options.sample)]
    sys.exit("\n\n".join(faults) or None)


if __name__ == "__main__":
    main()
