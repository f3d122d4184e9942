"""The handler of XLA's custom calls: what it knows of XLA, and how it shares a process with XLA's threads."""

import shutil
import subprocess

import jax
import pytest
from support import ROOT, TESTS, python


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a compiler")
def test_our_declarations_agree_with_jaxlibs_header():
    folders = [f"-I{ROOT / 'pyx'}", "-isystem", jax.ffi.include_dir()]
    command = ["c++", "-std=c++20", "-fsyntax-only", *folders, TESTS / "pyx/runtime/xla_layout.cpp"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_python_exits_while_jax_programs_run_and_its_exit_functions_can_call_them():
    code = """
    import atexit, jax
    x = jax.numpy.ones((64, 64))
    step = lambda _, x: K.reduce_window(x @ x, "max", (2, 2), padding="same") / 64
    loop = jax.jit(lambda x, steps: jax.lax.fori_loop(0, steps, step, x))
    atexit.register(lambda: (print(loop(x, 3).sum()), loop(x, 2000)))  # before the adapter's own, so it runs after
    loop(x, 2000)
    """
    assert python(code, timeout=60) == "4096.0"
