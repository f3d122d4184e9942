"""Cross-compiling: `setup.py` is told of the target by the variables that setuptools reads."""

import shlex
import shutil
import sys
from pathlib import Path

from wheels.audit import faults
from wheels.tools import ROOT, Python, compiler, run

DIST = ROOT / "dist"


def _variables(python: Python) -> dict[str, str]:
    target, cxx = python.target, shlex.join(compiler(python.target))
    python.add("numpy")
    preprocessor = [f"-I{python.headers}", f"-I{python.site_packages}/numpy/_core/include"]
    linker = ["-shared", "-s", *target.link_flags.split()]
    if target.system == "win":
        linker.append(str(python.prefix / f"libs/python{python.abi}.lib"))
        preprocessor += ["-DPy_GIL_DISABLED=1"] * python.is_free_threaded
    return {
        "_PYTHON_HOST_PLATFORM": target.name,
        "SETUPTOOLS_EXT_SUFFIX": target.suffix.format(abi=python.abi),
        "CXX": cxx,
        "CXXFLAGS": "-DNDEBUG",
        "CPPFLAGS": shlex.join(preprocessor),
        "LDCXXSHARED": f"{cxx} {shlex.join(linker)}",
    }


def build(python: Python) -> Path:
    """Objects are kept, so another version of Python compiles only Cython's files."""
    tag = python.target.tag
    objects, staging = ROOT / "build/wheels" / tag / "objects", ROOT / "build/wheels" / tag / "staging"
    shutil.rmtree(staging, ignore_errors=True)
    # A module for macOS is named by the path that it was linked to, so that path is relative.
    steps = ["build", "--build-base", staging.relative_to(ROOT), "--build-temp", objects]
    steps += ["bdist_wheel", "--plat-name", tag, "--dist-dir", staging]
    run(sys.executable, "-W", "ignore", "setup.py", "--quiet", *steps, **_variables(python))
    interpreter, abi, _ = python.tag.split("-")
    tags = ["--python-tag", interpreter, "--abi-tag", abi]
    run(sys.executable, "-m", "wheel", "tags", "--remove", *tags, *staging.glob("*.whl"))
    (wheel,) = staging.glob("*.whl")
    if found := list(faults(wheel, python)):
        sys.exit("\n".join([f"{wheel} is unfit:", *found]))
    DIST.mkdir(exist_ok=True)
    return wheel.replace(DIST / wheel.name)
