"""What the figures were measured on."""

import os
import platform
import re
from pathlib import Path

from adjoint_kernels.backends import cpu

ROOT = Path(__file__).resolve().parents[2]


def processor() -> str:
    info = Path("/proc/cpuinfo")
    named = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    return named[1].strip() if named else platform.processor() or platform.machine()


def instruction_set() -> str:
    return cpu.load().isa


def memory() -> str:
    return f"{os.sysconf('SC_PAGE_SIZE') * os.sysconf('SC_PHYS_PAGES') / 2**30:.0f} GiB"
