"""The platforms that have wheels. `setup.py` builds them all, and these records hold whatever differs."""

from typing import NamedTuple

GLIBC, GCC, MACOS = "2.28", "14", "11.0"  # the oldest glibc and macOS that NumPy's own wheels support
_MANYLINUX = f"manylinux_{GLIBC.replace('.', '_')}"


class Target(NamedTuple):
    name: str
    """As `sysconfig.get_platform` gives it."""
    tag: str
    subdir: str
    """conda-forge's name for it."""
    suffix: str
    """Of an extension module, where `abi` is such as 312 or 314t."""
    triple: str
    """Zig's name for it."""
    link_flags: str

    @property
    def system(self) -> str:
        return self.name.partition("-")[0]

    @property
    def machine(self) -> str:
        return self.name.rpartition("-")[2]


def _linux(machine: str, subdir: str) -> Target:
    """Old systems have an old libstdc++, so each module keeps to itself the parts that it needs of a new one."""
    return Target(
        f"linux-{machine}",
        f"{_MANYLINUX}_{machine}",
        subdir,
        f".cpython-{{abi}}-{machine}-linux-gnu.so",
        f"{machine}-linux-gnu.{GLIBC}",
        "-static-libstdc++ -Wl,--exclude-libs,ALL -Wl,--gc-sections",
    )


TARGETS = {
    "linux-x64": _linux("x86_64", "linux-64"),
    "linux-arm64": _linux("aarch64", "linux-aarch64"),
    "windows-x64": Target("win-amd64", "win_amd64", "win-64", ".cp{abi}-win_amd64.pyd", "x86_64-windows-gnu", ""),
    "macos-arm64": Target(
        f"macosx-{MACOS}-arm64",
        f"macosx_{MACOS.replace('.', '_')}_arm64",
        "osx-arm64",
        ".cpython-{abi}-darwin.so",
        f"aarch64-macos.{MACOS}",
        "-undefined dynamic_lookup -Wl,-dead_strip",
    ),
}
