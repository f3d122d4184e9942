"""`python -m adjoint_kernels`."""

import os
import subprocess
import sys

import pytest

import adjoint_kernels as K


def test_command_describes_the_installation():
    variables = {"KERNELS_BACKEND": "Reference", "KERNELS_ISA": "baseline", "KERNELS_NUM_THREADS": "3"}
    printed = subprocess.check_output([sys.executable, "-m", "adjoint_kernels"], env=os.environ | variables, text=True)
    lines = printed.splitlines()
    assert lines[:2] == [f"adjoint-kernels {K.__version__}", "backend cpu: usable"]
    assert lines[-3:] == ["selected backend: reference", "instruction set: baseline", "threads: 3"]


PROGRAM = """
import atexit, pickle, sys
class Mine: pass
atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Mine())))))
print(sys.argv, sys.path[0], __name__, __file__, __package__, sorted(globals()), "numpy" in sys.modules)
if "fail" in sys.argv:
    raise KeyError("lost")
sys.exit(len(sys.argv))
"""


def python(*words, folder=None):
    done = subprocess.run([sys.executable, *words], cwd=folder, capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize(
    "words",
    ["app/job.py --report -m x", "app/job.py fail", "-m app.job -h", "-mapp.job fail", "app", "-m absent", "absent.py"],
)
def test_a_program_runs_as_under_python(tmp_path, words):
    (tmp_path / "app").mkdir()
    for name in ("job.py", "__main__.py"):
        (tmp_path / "app" / name).write_text(PROGRAM)
    assert python("-m", "adjoint_kernels", *words.split(), folder=tmp_path) == python(*words.split(), folder=tmp_path)


@pytest.mark.parametrize(
    ("words", "reason"), [("--report", "no script"), ("-m", "-m needs"), ("--fast job.py", "unknown option --fast")]
)
def test_a_bad_command_is_refused(words, reason):
    status, _, errors = python("-m", "adjoint_kernels", *words.split())
    assert status == 2 and errors.startswith("usage:") and f"error: {reason}" in errors
