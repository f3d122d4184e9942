"""What can be known of a wheel without running it: its tags, what it needs, and what its modules link to."""

import functools
import re
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

import lief

from wheels.targets import GLIBC, MACOS
from wheels.tools import ROOT, Python

# What every system of that kind has.
_LINUX_LIBRARIES = r"(libc|libm|libdl|libpthread|libgcc_s|ld-linux-[\w-]+)\.so\.\d"
_WINDOWS_LIBRARIES = r"kernel32\.dll|ntdll\.dll|api-ms-win-crt-[\w-]+\.dll"
_MACOS_LIBRARIES = r"/usr/lib/libSystem\.B\.dylib"
_NEWEST_VERSIONS = {"GLIBC": GLIBC, "GCC": "7.0.0"}  # of the symbols that manylinux allows

lief.logging.disable()  # it remarks on a sound module


def faults(wheel: Path, python: Python) -> Iterator[str]:
    with zipfile.ZipFile(wheel) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    metadata = "\n".join(data.decode() for name, data in files.items() if name.endswith(("/METADATA", "/WHEEL")))
    if re.findall(r"(?m)^Tag: (.+)", metadata) != [python.tag] or not wheel.stem.endswith(python.tag):
        yield f"its tag is not {python.tag}"
    if (required := re.findall(r"(?m)^Requires-Dist: ([\w-]+)[^;\n]*$", metadata)) != ["numpy"]:
        yield f"it requires {', '.join(required)}"
    check = {"linux": _linux_faults, "win": _windows_faults, "macosx": _macos_faults}[python.target.system]
    for name, data in files.items():
        yield from (f"{name} holds the path {path}" for path in _paths_of_this_machine() if path.encode() in data)
        if name.endswith((".so", ".pyd")):
            yield from (f"{name} {fault}" for fault in check(data, f"PyInit_{Path(name).name.split('.')[0]}", python))


def _paths_of_this_machine() -> set[str]:
    return {f"{path}/" for path in (ROOT, sys.prefix, sys.base_prefix, Path.home())}


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]


def _unknown(libraries: list[str], known: str) -> Iterator[str]:
    return (f"needs {library}" for library in libraries if not re.fullmatch(known, library, re.IGNORECASE))


def _linux_faults(data: bytes, entry: str, python: Python) -> Iterator[str]:
    module = lief.ELF.parse(data)
    assert module
    if module.header.machine_type.name.lower() != python.target.machine:
        yield "is for another CPU"
    if entry not in {symbol.name for symbol in module.exported_symbols}:
        yield f"lacks {entry}"
    if module.has(lief.ELF.DynamicEntry.TAG.RPATH) or module.has(lief.ELF.DynamicEntry.TAG.RUNPATH):
        yield "has a search path"
    yield from _unknown(list(map(str, module.libraries)), _LINUX_LIBRARIES)
    for symbol in module.imported_symbols:
        if symbol.has_version and symbol.symbol_version.has_auxiliary_version:
            library, _, version = str(symbol.symbol_version.symbol_version_auxiliary.name).partition("_")
            if _numbers(version) > _numbers(_NEWEST_VERSIONS.get(library, "0")):
                yield f"needs {symbol.name!s} of {library} {version}"
        elif symbol.binding != lief.ELF.Symbol.BINDING.WEAK and symbol.name not in _exports(python.executable):
            yield f"needs {symbol.name!s}, which Python lacks"


def _windows_faults(data: bytes, entry: str, python: Python) -> Iterator[str]:
    module = lief.PE.parse(data)
    assert module
    if module.header.machine.name.lower() != python.target.machine:
        yield "is for another CPU"
    if entry not in {function.name for function in module.exported_functions}:
        yield f"lacks {entry}"
    yield from _unknown(list(map(str, module.libraries)), rf"{_WINDOWS_LIBRARIES}|python{python.abi}\.dll")


def _macos_faults(data: bytes, entry: str, python: Python) -> Iterator[str]:
    architectures = lief.MachO.parse(data)  # which owns the module
    (module,) = architectures
    if module.header.cpu_type.name.lower() != python.target.machine:
        yield "is for another CPU"
    if f"_{entry}" not in (own := {symbol.name for symbol in module.exported_symbols}):
        yield f"lacks {entry}"
    if module.has_rpath:
        yield "has a search path"
    if not module.has_code_signature:
        yield "is not signed, so Apple's CPUs would not load it"
    if list(module.build_version.minos[:2]) != _numbers(MACOS):
        yield f"is not for macOS {MACOS}"
    needed = [each.name for each in module.libraries if each.command != lief.MachO.LoadCommand.TYPE.ID_DYLIB]
    yield from _unknown(needed, _MACOS_LIBRARIES)
    # The linker leaves to the loader whatever it cannot find, and what another library may replace, such as `new`.
    provided = own | _exports(python.executable)
    for binding in module.bindings:
        if not binding.has_library and binding.symbol.name not in provided:
            yield f"needs {binding.symbol.name!s}, which Python lacks"


@functools.cache
def _exports(program: Path) -> set[str]:
    parsed = lief.parse(program)
    return {str(symbol.name) for symbol in parsed.exported_symbols}
