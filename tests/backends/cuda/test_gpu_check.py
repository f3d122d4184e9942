"""As much of `make gpu-check` as needs neither a GPU nor CuPy."""

import importlib
import json
import sys
import timeit

import jax
import numpy as np
import pytest
import scipy.ndimage
from support import TESTS


@pytest.fixture
def load(monkeypatch, tmp_path):
    monkeypatch.setenv("RESULTS", str(tmp_path))
    monkeypatch.syspath_prepend(TESTS / "cuda")
    return importlib.import_module


def test_every_peer_of_the_race_computes_what_we_do(load, capsys, tmp_path, request):
    request.addfinalizer(lambda: jax.config.update("jax_enable_x64", False))  # which its peer turns on
    race, seconds = load("gpu_race"), lambda work: timeit.timeit(work, number=1)
    host = race.Platform("host", np, scipy.ndimage, np.asarray, seconds, "cpu", True, shrink=1024, calls=1)
    assert race.run(host, tmp_path / "rows")
    rows = list(map(json.loads, (tmp_path / "rows").read_text().splitlines()))
    assert not any(row["broken"] for row in rows) and any("median_filter" in row["name"] for row in rows)
    table = capsys.readouterr().out
    assert all(word in table for word in ("PyTorch deterministic", "JAX", "axes/bias-gradient"))


def test_the_targets(load):
    meets, torch = load("gpu_race").meets, {"PyTorch": 2, "PyTorch deterministic": 9}
    assert [meets("scatter", ours, 0, torch) for ours in (3, 3.1)] == [True, False]
    assert [meets("stream", *ours, torch) for ours in ((1, 0.7), (1, 0.6), (2, 0.9))] == [True, False, False]
    assert [meets("product", 1, 0, torch), meets("scatter", 1, 0, {})] == [True, None]
    assert [meets("filter", ours, 0, {"CuPy": 3}) for ours in (1, 1.1)] == [True, False]


@pytest.mark.skipif(sys.platform == "win32", reason="the check is for Linux, and ends groups of processes")
def test_a_stage_that_fails_or_hangs_is_reported(load, capsys, tmp_path):
    attempt = load("gpu_check").attempt
    assert attempt("fine", ["echo", "words"], 60) and "words" in capsys.readouterr().out
    assert not attempt("broken", ["false"], 60)
    assert not attempt("stuck", ["sh", "-c", "sleep 60; true"], 0.1) and "out of time" in capsys.readouterr().out
    assert (tmp_path / "fine.txt").read_text() == "words\n"
    assert (tmp_path / "summary.txt").read_text().count("FAILED") == 2


def test_a_call_that_fails_does_not_stop_the_others(load, capsys):
    calls = load("public_calls")
    assert not calls.all_pass(lambda op, *_: op.__name__ != "reduce_window" or 1 / 0, calls.EVERY)
    assert "failed: reduce_window-queued-1" in capsys.readouterr().out


def test_the_stages_of_the_frameworks_pass_on_the_cpu(load, monkeypatch):
    calls, frameworks = load("public_calls"), load("gpu_frameworks")
    assert frameworks.tensors("cpu")
    monkeypatch.setattr(calls, "EVERY", calls.EVERY[::12])
    assert frameworks.compiled_tensors("cpu", backend="aot_eager") and frameworks.jax_arrays("cpu")


def test_the_cpu_is_timed_at_each_thread_count(load, capsys):
    load("cpu_threads").run((1, 2), shrink=2048)
    assert capsys.readouterr().out.splitlines()[-1].startswith("axes/bias-gradient")


@pytest.mark.parametrize("sanitizer", ["compute-sanitizer", None])
def test_the_stages_fit_the_time_and_go_on_after_a_failure(load, monkeypatch, tmp_path, sanitizer):
    pytest.importorskip("torch")
    check, commands = load("gpu_check"), []
    monkeypatch.setattr(check.shutil, "which", lambda name: sanitizer)
    monkeypatch.setattr(check, "attempt", lambda name, command, seconds: commands.append(command) or name != "cupy")
    assert not check.main() and max(check.DEADLINES.values()) <= 8 * 60 - 60
    assert [command[0] for command in commands].count(sys.executable) == 8 == len(commands) - 3 * bool(sanitizer)
    assert {command[-1] for command in commands} <= set(check.STAGES)
    assert ("not on PATH" in (tmp_path / "summary.txt").read_text()) == (sanitizer is None)
