"""Running a wheel on this machine: under Wine, under QEMU, or on the oldest glibc."""

import os
import shlex
import statistics
import sys
import tomllib
from collections.abc import Sequence

from wheels.build import DIST
from wheels.targets import TARGETS
from wheels.tools import ROOT, TOOLS, Python, gcc_folder, output_of, run

_PACKAGES = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["dependency-groups"]["wheel-tests"]
_ON_WINDOWS = ["colorama", "tzdata"]  # this machine's pip does not see that those need them there


def _under_wine(python: Python) -> list[str]:
    for module in python.prefix.glob("DLLs/_wmi*.pyd"):
        module.unlink()  # it crashes Wine 8, and Python does without it
    # Python's own C library comes first, since Wine's lacks functions that NumPy calls. A debugger would wait.
    return [
        "env",
        f"WINEPREFIX={TOOLS / 'wine'}",
        "WINEDEBUG=-all",
        "WINEDLLOVERRIDES=ucrtbase=n,b;winedbg.exe=d",
        "wine",
        str(python.executable),
    ]


def _on_oldest_glibc(python: Python) -> list[str]:
    """A script stands in for the interpreter, so that the processes which it starts run in the same way."""
    root, script = gcc_folder(python.target) / "sysroot", python.executable.with_name("python-on-oldest-glibc")
    (loader,) = root.glob("lib64/ld-linux-*")
    emulator = [] if python.target.machine == "x86_64" else [f"qemu-{python.target.machine}"]
    command = [
        *emulator,
        loader,
        "--library-path",
        f"{python.prefix}/lib:{root}/lib64:{root}/usr/lib64",
        python.executable,
    ]
    script.write_text(f'#!/bin/sh\nPYTHONEXECUTABLE="$0" exec {shlex.join(map(str, command))} "$@"\n')
    script.chmod(0o755)
    return [str(script)]


def interpreter(python: Python) -> list[str]:
    if python.target.system == "macosx":
        sys.exit("a wheel for macOS runs only on a Mac")
    return _under_wine(python) if python.target.system == "win" else _on_oldest_glibc(python)


def install(python: Python) -> list[str]:
    """By the target's own pip. Returns the command that starts its interpreter."""
    wheels = sorted(DIST.glob(f"*-{python.tag}.whl"), key=os.path.getmtime)
    if not wheels:
        sys.exit(f"dist/ has no wheel for {python.tag}; run `make wheels` first")
    command = interpreter(python)
    python.add("numpy", "pip")
    run(*command, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--force-reinstall", wheels[-1])
    return command


def _best_isa(python: Python) -> str:
    """By NumPy's own reading of the CPU."""
    code = "from numpy._core._multiarray_umath import __cpu_features__ as f; print(f['AVX2'] + f['AVX512_SKX'])"
    return ["baseline", "avx2", "avx512"][int(output_of(*interpreter(python), "-c", code))]


def test(python: Python, options: Sequence[str]) -> None:
    """`options` are pytest's."""
    command, best = install(python), _best_isa(python)
    print(described := output_of(*command, "-m", "adjoint_kernels"))
    if f"instruction set: {best}" not in described.splitlines():
        sys.exit(f"the wheel did not choose {best}")
    python.add(*_PACKAGES, *_ON_WINDOWS * (python.target.system == "win"))
    run(*command, "-m", "pytest", "-p", "support.missing_peers", *options)


def _times(python: Python) -> dict[str, float]:
    lines = output_of(*install(python), "-m", "wheels.timing").splitlines()
    return {name: float(seconds) for name, seconds in map(str.split, lines)}


def compare(version: str) -> None:
    """Wine does not emulate the CPU, so this shows what Windows' compiler and calling convention cost."""
    linux, windows = (_times(Python(TARGETS[name], version)) for name in ("linux-x64", "windows-x64"))
    speeds = {name: linux[name] / windows[name] for name in linux}
    for name in sorted(speeds, key=speeds.__getitem__):
        print(f"{name:40} Linux {linux[name] * 1e3:7.2f} ms, Windows {windows[name] * 1e3:7.2f} ms: {speeds[name]:.2f}")
    print(f"Windows has {statistics.geometric_mean(speeds.values()):.2f} of Linux's speed, by the geometric mean")
