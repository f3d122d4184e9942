"""As much of `make gpu-check` as needs neither a GPU nor CuPy."""

import importlib
import sys
import timeit
from pathlib import Path

import numpy as np
import pytest
import scipy.ndimage


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).with_name("cuda"))
    return importlib.import_module


def test_every_peer_of_the_race_computes_what_we_do(load, capsys):
    race, seconds = load("gpu_race"), lambda work: timeit.timeit(work, number=1)
    assert race.run(race.Platform("host", np, scipy.ndimage, np.asarray, seconds, "cpu", True, shrink=1024, calls=1))
    table = capsys.readouterr().out
    assert all(word in table for word in ("PyTorch deterministic", "JAX", "sum over rows"))


def test_the_targets(load):
    meets, torch = load("gpu_race").meets, {"PyTorch": 2, "PyTorch deterministic": 9}
    assert [meets("scatter", ours, 0, torch) for ours in (3, 3.1)] == [True, False]
    assert [meets("stream", *ours, torch) for ours in ((1, 0.7), (1, 0.6), (2, 0.9))] == [True, False, False]
    assert [meets("product", 1, 0, torch), meets("scatter", 1, 0, {})] == [True, None]


def test_a_stage_that_fails_or_hangs_is_reported(load, capsys):
    attempt = load("gpu_check").attempt
    assert attempt("fine", ["echo", "words"], 60) and "words" in capsys.readouterr().out
    assert not attempt("broken", ["false"], 60)
    assert not attempt("stuck", ["sh", "-c", "sleep 60; true"], 0.1) and "out of time" in capsys.readouterr().out


@pytest.mark.parametrize("sanitizer", ["compute-sanitizer", None])
def test_the_stages_fit_the_time_and_need_the_sanitizer(load, monkeypatch, sanitizer):
    check, commands = load("gpu_check"), []
    monkeypatch.setattr(check.shutil, "which", lambda name: sanitizer)
    monkeypatch.setattr(check, "attempt", lambda name, command, seconds: commands.append(command) or True)
    assert check.main() == bool(sanitizer) and max(check.DEADLINES.values()) <= 8 * 60 - 60
    assert [command[0] for command in commands].count(sys.executable) == 3 == len(commands) - 3 * bool(sanitizer)
    assert {command[-1] for command in commands} <= set(check.STAGES)
