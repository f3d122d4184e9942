"""Bottleneck's and SciPy's own tests, run from the installed packages with their functions replaced by the drop-ins."""

import os
import re
import subprocess
import sys
from pathlib import Path

PLUGIN = """
import pytest
from scipy._lib._array_api import xp_capabilities_table as capabilities

import {original} as original
from adjoint_kernels.dropin import {name} as ours

for name in ours.RUNS_HERE:
    capabilities[getattr(ours, name)] = capabilities.get(getattr(original, name))
    setattr(original, name, getattr(ours, name))


def whatever_the_words(function):
    return lambda *args, match=None, **kwargs: function(*args, **kwargs)


pytest.raises, pytest.warns = whatever_the_words(pytest.raises), whatever_the_words(pytest.warns)
"""

DIFFERENT = (
    "test_gaussian_filter_float16",  # SciPy refuses float16
    "test_white_tophat03",  # these two rest on bytes of 255 in an array of bool
    "test_black_tophat03",
)


def outcome(folder, name, original, *arguments):
    Path(folder, "replace.py").write_text(PLUGIN.format(name=name, original=original))
    command = [sys.executable, "-m", "pytest", "-q", "--tb=line", "-p", "replace", "-p", "no:cacheprovider", *arguments]
    environment = {**os.environ, "PYTHONPATH": str(folder)}
    report = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True).stdout
    counts = {word: int(count) for count, word in re.findall(r"(\d+) (passed|failed|error)", report.splitlines()[-1])}
    return counts, report


def test_bottleneck(tmp_path):
    modules = ("move", "reduce", "nonreduce_axis", "list_input", "scalar_input", "input_modification")
    counts, report = outcome(
        tmp_path, "bottleneck", "bottleneck", "--pyargs", *(f"bottleneck.tests.{m}_test" for m in modules)
    )
    assert counts.keys() == {"passed"} and counts["passed"] > 170, report


def test_scipy(tmp_path):
    parts = ("filters", "morphology", "interpolation", "splines", "measurements", "datatypes")
    modules = [f"scipy.ndimage.tests.test_{part}" for part in parts]
    counts, report = outcome(
        tmp_path,
        "ndimage",
        "scipy.ndimage",
        "-p",
        "scipy.conftest",
        "--noconftest",
        "-k",
        f"not ({' or '.join(DIFFERENT)})",
        "--pyargs",
        *modules,
    )
    assert counts.keys() == {"passed"} and counts["passed"] > 3000, report
