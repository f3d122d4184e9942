"""The kernels' own source, compiled for the host: under sanitizers, or with its loads and stores counted."""

import ctypes
import functools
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
CHECKED = (
    *("-Og", "-g1", "-fno-sanitize-recover=all"),
    "-fsanitize=address,alignment,bounds,signed-integer-overflow,integer-divide-by-zero,shift-exponent",
    *("-fno-sanitize-address-use-after-scope", "--param=asan-stack=0", "--param=asan-use-after-return=0"),
)
COUNTED = ("-Og", "-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0", "-DENTRY=[[gnu::flatten]]")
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
    files = dict.fromkeys(catalogue.KERNELS[kernel].file for kernel in kernels)
    lines = ['#include "device.hpp"', "namespace {", *(f'#include "{file}"' for file in files)]
    lines += [*_layout_assertions(), "}"]
    for number, kernel in enumerate(kernels):
        struct = catalogue.KERNELS[kernel].struct
        lines.append(f'extern "C" ENTRY void entry_{number}(const {struct}* task) {{ {kernel}(*task); }}')
    return "\n".join(lines)


def _compiled(arguments, inputs, text=""):
    """The file that g++ makes, which is kept for as long as its inputs stay the same."""
    digest = hashlib.sha256(repr((text, _COMMON, arguments)).encode())
    for path in sorted([*inputs, HERE / "device.hpp"]):
        digest.update(path.read_bytes())
    path = CACHE / digest.hexdigest()[:16]
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        clean = {"PATH": os.environ["PATH"]}  # the compiler itself needs no sanitizer
        subprocess.run([*_COMMON, *arguments, "-o", draft], input=text.encode(), check=True, env=clean)
        draft.rename(path)
    return path


def _included(path):
    names = re.findall(r'#include "(.+)"', path.read_text())
    return {path}.union(*(_included(path.with_name(name)) for name in names))


def build(text, options, inputs=()):
    """A library of the entry points in `text`, with the scheduler that runs them."""
    helpers = [HERE / name for name in ("scheduler.cpp", "traffic.cpp")[: 1 + (COUNTED[1] in options)]]
    objects = [_compiled(("-O2", "-c", helper), [helper]) for helper in helpers]
    objects.append(_compiled((*options, "-c", "-xc++", "-"), inputs, text))
    runtimes = options if CHECKED[2] in options else ()
    return ctypes.CDLL(str(_compiled((*runtimes, "-shared", "-Wl,-Bsymbolic", *objects), [])))


def launch(built, entry, blocks, argument, backwards=False):
    packed = ctypes.c_void_p(argument.ctypes.data), argument.nbytes
    if verdict := built.launch(getattr(built, entry), *packed, ctypes.c_uint(blocks), ctypes.c_bool(backwards)):
        raise RuntimeError(_VERDICTS[verdict])


def bytes_moved(built):
    """By the launches since the last call, in a library that is COUNTED."""
    built.bytes_moved.restype = ctypes.c_uint64
    return built.bytes_moved()


class Library:
    """When a kernel is first launched, it is compiled with those of `kernels` that share its file."""

    def __init__(self, kernels=tuple(catalogue.KERNELS), sources=SOURCES, options=CHECKED):
        self._kernels, self._sources, self._options = kernels, sources, options
        self.find = functools.cache(self._find)

    def _find(self, kernel):
        file = catalogue.KERNELS[kernel].file
        together = [each for each in self._kernels if catalogue.KERNELS[each].file == file] or [kernel]
        inputs = _included(self._sources / file) | set(self._sources.glob("*arguments.cuh"))
        built = build(_translation_unit(together), (*self._options, f"-I{self._sources}"), inputs)
        return built, f"entry_{together.index(kernel)}"

    def launch(self, kernel, blocks, argument, backwards):
        assert argument.nbytes == 8 * WORDS[catalogue.KERNELS[kernel].struct]
        launch(*self.find(kernel), blocks, argument, backwards)
