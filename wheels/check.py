"""A quick check that each port still compiles. It needs no target's Python, and neither optimises nor links."""

import os
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from wheels.targets import TARGETS
from wheels.tools import ROOT, clang, compiler, run

_FLAGS = ["-std=c++20", "-O0", "-g0", "-Ipyx", "-w", "-c"]


def _commands() -> list[list[str]]:
    """Clang for every target, and GCC for Arm. The ordinary build has GCC for x86-64."""
    narrow, wide = ["-DVECTOR_BYTES=16"], ["-DVECTOR_BYTES=32", "-march=x86_64_v3"]
    widest = ["-DVECTOR_BYTES=64", "-march=x86_64_v4"]
    widths = {"linux-x64": wide, "linux-arm64": narrow, "windows-x64": widest, "macos-arm64": narrow}
    by_clang = [[*clang(TARGETS[name]), "-fno-sanitize=undefined", *flags] for name, flags in widths.items()]
    return [*by_clang, [*compiler(TARGETS["linux-arm64"]), *narrow]]


def _sources(family: str, folder: Path) -> list[Path]:
    """Its C++ files, and one that stands in for Cython's by including the same headers."""
    home = ROOT / "pyx" / family
    cython = "".join(path.read_text("utf-8") for path in sorted(home.glob("*.p[xy][ix]")))
    headers = dict.fromkeys(re.findall(r'cdef extern from "(.+\.hpp)"', cython))
    (stand_in := folder / f"{family}.cpp").write_text("".join(f'#include "{header}"\n' for header in headers))
    return [stand_in, *home.rglob("*.cpp")]


def check(families: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        sources = [source for family in ["runtime", *families] for source in _sources(family, Path(folder))]
        jobs = [[*command, *_FLAGS, str(source)] for command in _commands() for source in sources]
        list(pool.map(lambda job, number: run(*job, "-o", f"{folder}/{number}.o"), jobs, range(len(jobs))))
