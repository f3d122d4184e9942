"""Choosing a backend."""

import asyncio
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.spies import Recording

import adjoint_kernels as K
from adjoint_kernels import registry
from adjoint_kernels.__main__ import describe

X = np.arange(6.0)


def current():
    return K.explain(K.sum, X).backend


@pytest.fixture
def set_variable(monkeypatch):
    """Sets KERNELS_BACKEND as if the process were new."""

    def set_to(value):
        monkeypatch.setenv("KERNELS_BACKEND", value)
        registry._from_environment.cache_clear()

    yield set_to
    registry._from_environment.cache_clear()


@pytest.mark.parametrize(
    ("value", "name"),
    [("reference", "reference"), ("REFERENCE", "reference"), (" Cpu\n", "cpu"), ("", None), ("AUTO", None)],
)
def test_variable_takes_any_letter_case(set_variable, value, name):
    set_variable(value)
    assert getattr(registry.requested(), "name", None) == name


def test_a_block_overrides_the_variable(set_variable):
    set_variable("reference")
    for name in ("cpu", "auto", ""):
        with K.use_backend(name):
            assert current() == "cpu"


def test_an_unknown_name_in_the_variable_fails_each_call_but_not_the_import():
    script = """if True:
        import adjoint_kernels as K
        for _ in range(2):
            try:
                K.sum([1, 2])
            except K.BackendError as error:
                print(error)
    """
    printed = subprocess.check_output([sys.executable, "-c", script], env={**os.environ, "KERNELS_BACKEND": "gpu"})
    assert printed.count(b"KERNELS_BACKEND: cannot use backend 'gpu': no backend has this name (available: cpu, ") == 2


def test_blocks_nest_and_are_undone_by_an_error():
    with K.use_backend("Reference"):
        with pytest.raises(ZeroDivisionError), K.use_backend("CPU"):
            assert current() == "cpu"
            raise ZeroDivisionError
        assert current() == "reference"
    assert current() == "cpu"


def test_a_warm_call_follows_the_block():
    first, second = Recording(), Recording()
    for backend in (first, second, first, "reference"):
        with K.use_backend(backend):
            assert K.sum(X) == 15
    assert [(len(backend.planned), len(backend.ran)) for backend in (first, second)] == [(1, 2), (1, 1)]


def test_a_block_is_local_to_its_thread():
    together = threading.Barrier(2, timeout=20)

    def seen_in(name):
        with K.use_backend(name):
            together.wait()
            seen = current()
            together.wait()
        return seen

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(seen_in, ["reference", "cpu"])) == ["reference", "cpu"]


def test_a_block_is_local_to_its_task():
    async def seen_in(name):
        with K.use_backend(name):
            await asyncio.sleep(0)
            return current()

    async def both():
        return await asyncio.gather(seen_in("reference"), seen_in("cpu"))

    assert asyncio.run(both()) == ["reference", "cpu"]


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("numpy", K.BackendError, r"'numpy': no backend has this name \(available: cpu, .*reference"),
        (None, TypeError, "must be a name, such as 'cpu'.* unlike None"),
        (b"cpu", TypeError, "must be a name"),
        (Recording, TypeError, "an instance, not the class Recording"),
    ],
)
def test_what_is_no_backend_is_refused(name, error, message):
    with pytest.raises(error, match=message):
        K.use_backend(name)


def test_available_backends_says_why_not(monkeypatch):
    assert all(K.available_backends()[name] for name in ("cpu", "reference"))
    monkeypatch.setenv("KERNELS_ISA", "mmx")
    registry._load.cache_clear()
    found = K.available_backends()
    assert found["reference"] and not found["cpu"]
    assert str(found["cpu"]) == "unusable: KERNELS_ISA must be one of baseline, avx2, avx512, not 'mmx'"


def test_command_fails_with_the_reason_for_a_bad_setting(set_variable, capsys):
    set_variable("gpu")
    with pytest.raises(SystemExit, match="KERNELS_BACKEND: cannot use backend 'gpu'"):
        describe()
    assert "backend reference: usable" in capsys.readouterr().out
