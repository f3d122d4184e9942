"""The default thread count, from the environment and the machine."""

import contextlib
import math
import os
import sys

from adjoint_kernels.pyx import runtime

MOST_THREADS = 1024
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # cgroup v2, then v1


def configure() -> None:
    """Take the default from the environment, unless a count has been set."""
    if not runtime.thread_setting():
        set_count(min(_from_environment() or _openmp_default(), MOST_THREADS))


def set_count(count: int) -> None:
    runtime.set_openmp_default(_openmp_default())
    runtime.set_threads(count)


def _from_environment() -> int:
    text = os.environ.get("KERNELS_NUM_THREADS", "").strip()
    if text and (not text.isdecimal() or int(text) < 1):
        raise ValueError(f"KERNELS_NUM_THREADS must be a positive integer, not {text!r}")
    return int(text or 0)


def _openmp_default() -> int:
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(outermost) if outermost.isdecimal() else 0, MOST_THREADS) or usable_cores()


def _read(path: str) -> str:
    with open(path, encoding="ascii") as file:
        return file.read()


def usable_cores(cgroups: str = "/sys/fs/cgroup") -> int:
    """The cores that this process may run on, or its container's quota if that is less."""
    cores = max(runtime.allowed_cores(), 1)
    for files in _QUOTA_FILES if sys.platform == "linux" else ():
        with contextlib.suppress(OSError):
            quota, period = " ".join(_read(f"{cgroups}/{name}") for name in files).split()
            if quota.isdecimal():
                return min(cores, math.ceil(int(quota) / int(period)))
    return cores
