"""`python -m adjoint_kernels`."""

import os
import platform
import subprocess
import sys

import pytest
from support import ISAS

import adjoint_kernels as K


def test_command_describes_the_installation():
    variables = {"KERNELS_BACKEND": "Reference", "KERNELS_ISA": ISAS[0], "KERNELS_NUM_THREADS": "3"}
    printed = subprocess.check_output([sys.executable, "-m", "adjoint_kernels"], env=os.environ | variables, text=True)
    lines = printed.splitlines()
    assert lines[:2] == [f"adjoint-kernels {K.__version__}", "backend cpu: usable"]
    assert lines[-3:] == ["selected backend: reference", f"instruction set: {ISAS[0]}", "threads: 3"]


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


BLUR = """
import pickle, sys
import numpy as np
from scipy.ndimage import gaussian_filter
print("adjoint_kernels.ops" in sys.modules)
print(b"adjoint" in pickle.dumps((gaussian_filter, gaussian_filter(np.eye(9), 1))))
"""


@pytest.fixture
def blur(tmp_path):
    (tmp_path / "blur.py").write_text(BLUR)
    return str(tmp_path / "blur.py")


def test_the_report_is_printed_at_exit_and_the_ops_wait_for_a_call(blur):
    status, printed, report = python("-m", "adjoint_kernels", "--always", "--report", blur)
    assert (status, printed.split()) == (0, ["False", "False"])
    assert report.splitlines()[1].split()[:2] == ["scipy.ndimage.gaussian_filter", "1"]


def test_a_backend_that_cannot_be_used_is_not_hidden(blur, monkeypatch):
    monkeypatch.setenv("KERNELS_BACKEND", "absent")
    status, _, errors = python("-m", "adjoint_kernels", "--always", blur)
    assert status == 1 and "cannot use backend 'absent'" in errors.splitlines()[-1]


def test_an_unknown_version_is_named_in_one_line(tmp_path):
    (tmp_path / "bottleneck.py").write_text("__version__ = '9.0.1'")
    (tmp_path / "job.py").write_text("import bottleneck")
    status, _, errors = python("-m", "adjoint_kernels", "job.py", folder=tmp_path)
    assert (status, errors.count("\n")) == (0, 1) and "bottleneck is left alone: its version is 9.0.1" in errors


STEPS = """
import resource, torch
for step in range(3):
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    activations = [bytearray(4 << 20) for _ in range(25)]
    del activations
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is told")
def test_a_pytorch_program_reuses_the_pages_that_it_frees(tmp_path):
    (tmp_path / "torch.py").write_text("__version__ = '0.1'")
    (tmp_path / "job.py").write_text(STEPS)
    assert int(python("-m", "adjoint_kernels", "job.py", folder=tmp_path)[1]) < 25


def test_the_extension_of_ipython(tmp_path, monkeypatch):
    pytest.importorskip("IPython")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    call = "bn.move_max(np.ones(10**6), 3)"
    cell = [
        "import bottleneck as bn, numpy as np",
        "%load_ext adjoint_kernels",
        call,
        "%unload_ext adjoint_kernels",
        call,
    ]
    status, printed, _ = python("-m", "IPython", "-c", "\n".join([*cell, "%kernels_report"]))
    assert status == 0 and printed.splitlines()[-1].split()[:2] == ["bottleneck.move_max", "1"]
