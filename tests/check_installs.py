"""`make test-installs`: each way to install, in a new environment outside the checkout. It downloads and compiles."""

import os
import re
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PYTHON = os.environ.get("INSTALL_PYTHON", sys.executable)
BASELINE_ONLY = {"KERNELS_BUILD_ISAS": "baseline", "KERNELS_ISA": "baseline"}  # a third of the time to compile

MAIN_OPS = """
import numpy as np
assert K.explain(K.sum, [1.0]).backend == "cpu"
x = np.arange(16, dtype="float32").reshape(1, 1, 4, 4)
assert K.reduce_window(x[0, 0, 0], "sum", 2).tolist() == [1, 3, 5]
(values, indices), pullback = K.vjp(K.max_pool_with_indices, x, 2)
assert values.ravel().tolist() == indices.ravel().tolist() == [5, 7, 13, 15]
assert np.flatnonzero(pullback(np.ones_like(values))[0]).tolist() == [5, 7, 13, 15]
assert K.scatter_add(np.zeros(3), [2, 0, 2], [1.0, 2.0, 3.0]).tolist() == [2, 0, 4]
assert K.fully_connected(x[0, 0, 0], x[0, 0]).tolist() == [14, 38, 62, 86]
assert K.sum(x) == 120
"""


class Environment:
    def __init__(self, folder, **variables):
        self.folder, self.python = folder, folder / "venv/bin/python"
        self.variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
        subprocess.run([PYTHON, "-m", "venv", folder / "venv"], check=True)

    def run(self, *arguments):
        command = [self.python, *arguments]
        done = subprocess.run(command, cwd=self.folder, env=self.variables, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stdout + done.stderr)
        return done.stdout

    def pip(self, *arguments):
        self.run("-m", "pip", "--quiet", *arguments)

    def check_main_ops(self, name):
        self.run("-c", f"import {name} as K{MAIN_OPS}")

    def check_both_names(self):
        self.check_main_ops("adjoint_kernels")
        self.check_main_ops("kernels")
        assert "backend cpu" in self.run("-m", "adjoint_kernels")

    def files(self, pattern):
        site = next(self.folder.glob("venv/lib/python3.*/site-packages"))
        found = (path for path in site.glob(pattern) if path.is_file() and path.suffix != ".pyc")
        return {path.relative_to(site): path.read_bytes() for path in found}


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """An sdist of the last commit, and a wheel built from that sdist."""
    builder = Environment(tmp_path_factory.mktemp("dist"))
    subprocess.run(["git", "clone", "--quiet", ROOT, builder.folder / "clone"], check=True)
    builder.pip("install", "build")
    builder.run("-m", "build", "--outdir", ".", "clone")
    return builder.folder


@pytest.fixture
def sdist(dist):
    return next(dist.glob("*.tar.gz"))


@pytest.fixture
def wheel(dist):
    return next(dist.glob("*.whl"))


def tracked(*paths):
    return subprocess.check_output(["git", "ls-tree", "-r", "--name-only", "HEAD", *paths], cwd=ROOT, text=True).split()


def test_the_sdist_holds_every_source_and_nothing_generated(sdist):
    with tarfile.open(sdist) as archive:
        names = {member.name.partition("/")[2] for member in archive if member.isfile()}
    assert set(tracked("kernels", "backends", "pyx", "cuda", "LICENSE")) <= names
    assert {name for name in names if ".egg-info/" not in name} <= {*tracked(), "PKG-INFO", "setup.cfg"}


def test_the_wheel_holds_the_package_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    compiled = {name for name in names if re.fullmatch(r"adjoint_kernels/pyx/[\w/]+\.cpython-[\w-]+\.so", name)}
    shipped = (
        name for name in tracked("kernels", "backends", "pyx", "cuda") if not re.search(r"\.(p.x|px.|.pp)$", name)
    )
    assert names - compiled == {
        "adjoint_kernels.pth",
        *(f"adjoint_kernels/{n.removeprefix('kernels/')}" for n in shipped),
    }


def test_wheel(tmp_path, wheel):
    environment = Environment(tmp_path)
    environment.pip("install", wheel)
    environment.check_both_names()
    assert "Requires: numpy\n" in environment.run("-m", "pip", "show", "adjoint-kernels")
    environment.run("-m", "adjoint_kernels.testing", "cpu")  # cibuildwheel's test


def test_sdist(tmp_path, sdist):
    environment = Environment(tmp_path, **BASELINE_ONLY)
    environment.pip("install", "--no-cache-dir", sdist)  # or pip would keep the narrowed wheel
    environment.check_both_names()


def test_git_url(tmp_path):
    environment = Environment(tmp_path, **BASELINE_ONLY)
    environment.pip("install", f"git+{ROOT.as_uri()}")
    environment.check_both_names()


def test_editable(tmp_path):
    environment = Environment(tmp_path, **BASELINE_ONLY)
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path / "clone"], check=True)
    environment.pip("install", "--editable", "clone")
    environment.check_both_names()
    (tmp_path / "clone/kernels/version.py").write_text('__version__ = "edited"')
    assert environment.run("-c", "import kernels; print(kernels.__version__)") == "edited\n"
    environment.folder /= "clone"  # where `kernels` is also the name of a source folder
    environment.check_both_names()


@pytest.mark.parametrize("first", ["ours", "theirs"])
def test_hugging_faces_kernels_and_ours_leave_each_other_alone(tmp_path, wheel, first):
    environment = Environment(tmp_path)
    sources = {"ours": wheel, "theirs": "kernels"}
    folders = {"ours": "adjoint_kernels/**/*", "theirs": "kernels/**/*"}
    environment.pip("install", sources.pop(first))
    alone = environment.files(folders[first])
    environment.pip("install", *sources.values())
    environment.run("-c", "from kernels import get_kernel")
    environment.check_main_ops("adjoint_kernels")
    if first == "ours":
        environment.pip("uninstall", "--yes", "kernels")
        environment.check_both_names()
    else:
        environment.pip("uninstall", "--yes", "adjoint-kernels")
        environment.run("-c", "from kernels import get_kernel")
        assert not environment.files("adjoint_kernels*") | environment.files(folders["ours"])
    assert alone and environment.files(folders[first]) == alone


@pytest.mark.parametrize("variables", [{"CXX": "no-such-compiler"}, {"KERNELS_BUILD_FLAGS": "-std=c++11"}])
def test_an_unfit_compiler_is_named_as_the_cause(tmp_path, sdist, variables):
    with pytest.raises(RuntimeError, match=r"needs a C\+\+20 compiler"):
        Environment(tmp_path, **variables).pip("install", "--no-cache-dir", sdist)
