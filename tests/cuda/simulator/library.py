"""The kernels' own source, compiled for the host under AddressSanitizer and UndefinedBehaviorSanitizer."""

import ctypes
import hashlib
import os
import re
import subprocess
from pathlib import Path

from adjoint_kernels.backends.cuda import catalogue
from adjoint_kernels.backends.cuda.arguments import ENUMS, SOURCES, STRUCTS, WORDS

HERE = Path(__file__).parent
CACHE = HERE.parents[2] / "build" / "simulator"
_COMMON = ["g++", "-std=c++20", "-fPIC", "-fno-exceptions", "-U_FORTIFY_SOURCE", "-fcf-protection=none", f"-I{HERE}"]
_COMMON += ["-ffp-contract=off", "-fno-strict-aliasing"]
_CHECKED = [
    *("-Og", "-g1", "-fno-sanitize-recover=all"),
    "-fsanitize=address,alignment,bounds,signed-integer-overflow,integer-divide-by-zero,shift-exponent",
    *("-fno-sanitize-address-use-after-scope", "--param=asan-stack=0", "--param=asan-use-after-return=0"),
]
_VERDICTS = {1: "the block's threads did not all reach one barrier", 2: "the warp's lanes did not all reach one call"}


def kernel_of(text):
    """The kernel that a source is for. The simulator runs its general form in place of any variant."""
    return re.search(r"(?:\{ |\n)([^{\n]+)\(task\); \}$", text)[1]


def _layout_assertions():
    """The compiler confirms that each field is of the type, and at the offset, that the backend packs it for."""
    yield from (f"static_assert({name} == {value});" for name, value in ENUMS.items())
    yield "template <class T> constexpr bool pointer = false; template <class T> constexpr bool pointer<T*> = true;"
    for struct, fields in STRUCTS.items():
        at = 0
        for name, (kind, length, _) in fields.items():
            declared = f"decltype({struct}::{name})"
            typed = (
                f"pointer<{declared}>" if kind == "pointer" else f"same<{declared}, {kind}{[length] if length else ''}>"
            )
            yield f"static_assert({typed} && offsetof({struct}, {name}) == {8 * at});"
            at += WORDS[kind] * (length or 1)
        yield f"static_assert(sizeof({struct}) == {8 * at} && sizeof({struct}) <= 4096);"


def _translation_unit(kernels):
    # Internal linkage, or AddressSanitizer would put no red zones round the shared arrays of templates.
    lines = ['#include "device.hpp"', "namespace {", catalogue.source(kernels), *_layout_assertions(), "}"]
    for number, kernel in enumerate(kernels):
        struct = catalogue.KERNELS[kernel].struct
        lines.append(f'extern "C" void entry_{number}(const {struct}* task) {{ kernel_{number}(*task); }}')
        lines.append(f'extern "C" const int bytes_{number} = sizeof({struct});')
    return "\n".join(lines)


def _built(file, kernels, sources, checks):
    """One file's kernels, so that a change to it leaves the others' builds alone."""
    text = _translation_unit(kernels)
    digest = hashlib.sha256(repr((text, _COMMON, checks)).encode())
    for path in sorted([sources / file, *sources.glob("*.cuh"), *HERE.glob("*.?pp")]):
        digest.update(path.read_bytes())
    path = CACHE / f"{digest.hexdigest()[:16]}.so"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        scheduler, draft = path.with_suffix(".o"), path.with_suffix(".draft")
        clean = {"PATH": os.environ["PATH"]}  # the compiler itself needs no sanitizer
        subprocess.run([*_COMMON, "-O2", "-c", HERE / "scheduler.cpp", "-o", scheduler], check=True, env=clean)
        link = [*_COMMON, *checks, f"-I{sources}", "-shared", "-Wl,-Bsymbolic", scheduler, "-xc++", "-", "-o", draft]
        subprocess.run(link, input=text.encode(), check=True, env=clean)
        draft.rename(path)
    return ctypes.CDLL(str(path))


class Library:
    def __init__(self, kernels=tuple(catalogue.KERNELS), sources=SOURCES, sanitized=True):
        self._entries = {}
        for file in dict.fromkeys(catalogue.KERNELS[kernel].file for kernel in kernels):
            own = [kernel for kernel in kernels if catalogue.KERNELS[kernel].file == file]
            built = _built(file, own, sources, _CHECKED if sanitized else [])
            self._entries |= {kernel: (built, number) for number, kernel in enumerate(own)}

    def launch(self, kernel, blocks, argument, backwards):
        built, number = self._entries[kernel]
        assert argument.nbytes == ctypes.c_int.in_dll(built, f"bytes_{number}").value
        entry, packed = getattr(built, f"entry_{number}"), ctypes.c_void_p(argument.ctypes.data)
        if verdict := built.launch(entry, packed, ctypes.c_uint(blocks), ctypes.c_bool(backwards)):
            raise RuntimeError(f"{kernel}: {_VERDICTS[verdict]}")
