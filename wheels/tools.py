"""A target's compiler and its Python, fetched from conda-forge and PyPI on first use."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from subprocess import PIPE, STDOUT
from typing import NamedTuple

from wheels.targets import GCC, GLIBC, Target

ROOT = Path(__file__).resolve().parents[1]
TOOLS = ROOT / "build/tools"


def _start(command: Sequence[object], variables: dict[str, str], errors: int) -> subprocess.Popen[bytes]:
    """Every stream is a pipe, which is the one kind that Python under Wine accepts."""
    words = list(map(str, command))
    if not shutil.which(words[0]):
        sys.exit(f"{words[0]} is not installed; docs/platforms.md lists what the wheels need")
    return subprocess.Popen(words, 0, stdin=PIPE, stdout=PIPE, stderr=errors, cwd=ROOT, env=os.environ | variables)


def run(*command: object, **variables: str) -> None:
    with _start(command, variables, STDOUT) as process:
        assert process.stdout
        while text := process.stdout.read(4096):
            sys.stdout.buffer.write(text)
            sys.stdout.flush()
    if process.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed")


def output_of(*command: object) -> str:
    with _start(command, {}, PIPE) as process:
        output, errors = process.communicate()
    if process.returncode:
        sys.exit(errors.decode(errors="replace"))
    return output.decode()


def _environment(name: str, subdir: str, *packages: str) -> Path:
    prefix = TOOLS / name
    if not (done := prefix / "complete").exists():
        options = ["--quiet", "--yes", "--override-channels", "--channel", "conda-forge", "--platform", subdir]
        run("micromamba", "create", *options, "--prefix", prefix, *packages)
        done.touch()
    return prefix


def gcc_folder(target: Target) -> Path:
    """It holds `bin/g++`, the libraries that go with that, and the oldest glibc in `sysroot`."""
    packages = f"gxx_impl_{target.subdir}={GCC}", f"sysroot_{target.subdir}={GLIBC}"
    prefix = _environment(f"gcc-{target.subdir}", "linux-64", *packages)
    for specs in prefix.glob("lib/gcc/*/*/specs"):
        specs.unlink()  # it would write this folder into each module's search path
    return prefix / f"{target.machine}-conda-linux-gnu"


def clang(target: Target) -> list[str]:
    return [sys.executable, "-m", "ziglang", "c++", "-target", target.triple]


def compiler(target: Target) -> list[str]:
    """GCC wherever there is one, since the kernels are tuned with it."""
    if target.system != "linux":
        return clang(target)
    folder = gcc_folder(target)
    return [str(folder.parent / f"bin/{folder.name}-g++")]


class Python(NamedTuple):
    target: Target
    version: str
    """Such as 3.12, or 3.14t for a free-threaded one."""

    @property
    def abi(self) -> str:
        return self.version.replace(".", "")

    @property
    def tag(self) -> str:
        return f"cp{self.abi.rstrip('t')}-cp{self.abi}-{self.target.tag}"

    @property
    def is_free_threaded(self) -> bool:
        return self.version.endswith("t")

    @property
    def prefix(self) -> Path:
        package = f"python-freethreading={self.version[:-1]}" if self.is_free_threaded else f"python={self.version}"
        packages = [package, *["libstdcxx"] * (self.target.system == "linux")]  # NumPy needs one for the old glibc
        return _environment(f"python-{self.version}-{self.target.subdir}", self.target.subdir, *packages)

    @property
    def executable(self) -> Path:
        return self.prefix / ("python.exe" if self.target.system == "win" else f"bin/python{self.version}")

    @property
    def headers(self) -> Path:
        return next(self.prefix.glob("include/**/Python.h")).parent

    @property
    def site_packages(self) -> Path:
        library = "Lib" if self.target.system == "win" else f"lib/python{self.version}"
        return self.prefix / library / "site-packages"

    def add(self, *packages: str) -> None:
        """Installs those that it lacks, by this machine's pip."""
        tags = [self.target.tag]
        if self.target.system == "linux":
            tags += [f"manylinux_2_{minor}_{self.target.machine}" for minor in range(17, int(GLIBC[2:]))]
        options = ["--quiet", "--no-compile", "--no-warn-conflicts", "--upgrade", "--only-binary=:all:"]
        options += [f"--python-version={self.version.rstrip('t')}", f"--abi=cp{self.abi}"]
        options += [f"--platform={tag}" for tag in tags]
        present = {path.name.partition("-")[0].lower() for path in self.site_packages.glob("*.dist-info")}
        if missing := [name for name in packages if re.split("[<>=]", name)[0].replace("-", "_") not in present]:
            run(sys.executable, "-m", "pip", "install", *options, "--target", self.site_packages, *missing)
