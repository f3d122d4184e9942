"""Build the extensions: the runtime once, and each kernel family once per instruction set.

Every instruction set gets extension modules of its own, so the linker can never hand a
function compiled for a new CPU to code that runs on an old one.

docs/platforms.md describes KERNELS_BUILD_ISAS, KERNELS_BUILD_FAMILIES and KERNELS_BUILD_FLAGS.
"""

import copy
import os
import platform
import shlex
import tempfile
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py
from setuptools.errors import CCompilerError, PlatformError

PACKAGE = "adjoint_kernels"
FOLDERS = {PACKAGE: "kernels", f"{PACKAGE}.backends": "backends", f"{PACKAGE}.pyx": "pyx"}
CUDA = f"{PACKAGE}.cuda"  # data only: an __init__.py there would hide the `cuda` package that CuPy imports
RUNTIME = ("runtime", "calls", "crossing", "xla")  # the modules that serve every instruction set
ISA_FLAGS = {
    "baseline": ["-DVECTOR_BYTES=16"],
    "avx2": ["-DVECTOR_BYTES=32", "-march=x86-64-v3"],
    "avx512": ["-DVECTOR_BYTES=64", "-march=x86-64-v4", "-mprefer-vector-width=512"],
    # For tests only: the AVX-512 vector width and tile shapes, on a CPU that has just AVX2.
    "avx512_on_avx2": ["-DVECTOR_BYTES=64", "-march=x86-64-v3"],
}
SHIPPED_ISAS = ["baseline", "avx2", "avx512"] if platform.machine() == "x86_64" else ["baseline"]
# Contraction is off so that rounding never depends on which loop the compiler gave an element to.
FLAGS = ["-std=c++20", "-O2", "-g0", "-fwrapv", "-ffp-contract=off", "-fno-math-errno", "-fvisibility=hidden"]
SILENCED = ["-Wno-psabi", "-Wno-unused-function"]  # no vector crosses between builds, and Cython writes spare helpers
USER_FLAGS = shlex.split(os.environ.get("KERNELS_BUILD_FLAGS", ""))

# One use of each thing that an older or foreign compiler lacks.
PROBE = """
#include <sys/mman.h>
#include <thread>
typedef float Pair __attribute__((vector_size(8)));
Pair swapped(Pair pair, auto) { return __builtin_shufflevector(pair, pair, 1, 0); }
Pair probe(Pair pair) { return swapped(pair, sizeof(std::thread)); }
"""
UNFIT_COMPILER = """adjoint-kernels needs a C++20 compiler, on Linux: GCC 12 or later, or Clang 14 or later.
The compiler in use is missing, or failed a small test for the reason printed above.
On Debian or Ubuntu, run `apt-get install g++`; or `apt-get install clang` and set CXX=clang++."""


def chosen(variable: str, known: list[str], default: list[str]) -> list[str]:
    names = os.environ.get(variable, "").lower().replace(",", " ").split()
    if unknown := [name for name in names if name not in known]:
        raise SystemExit(f"{variable} may name {', '.join(known)}, but not {unknown[0]!r}")
    return list(dict.fromkeys(names)) or default


def files(folder: Path, pattern: str) -> list[str]:
    return sorted(map(str, folder.rglob(pattern)))


def extension(name: str, source: Path, flags: list[str], folder: Path) -> Extension:
    """One Cython module, with the C++ files of `folder`."""
    (translated,) = cythonize(
        Extension(f"{PACKAGE}.pyx.{source.stem}", [str(source)], language="c++"),
        build_dir="build/cython",
        include_path=["pyx"],
        compiler_directives={"language_level": 3, "boundscheck": False, "wraparound": False, "cdivision": True},
        quiet=True,
    )
    for header in files(Path("build/cython"), "*.hpp"):
        os.remove(header)  # Cython's copy, which `#pragma once` would take for another file
    return Extension(
        f"{PACKAGE}.pyx.{name}",
        translated.sources + files(folder, "*.cpp"),
        depends=files(Path("pyx/core"), "*.[ch]pp") + files(folder, "*.hpp") + files(folder, "*.pxi"),
        include_dirs=["pyx", numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"), ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION")],
        extra_compile_args=[*FLAGS, *SILENCED, *flags, *USER_FLAGS],
        extra_link_args=USER_FLAGS,
        language="c++",
    )


def extensions() -> list[Extension]:
    families = sorted({source.stem for source in Path("pyx").glob("*/*.pyx")} - set(RUNTIME))
    return [
        *(
            extension(f"{isa}.{family}", Path("pyx", family, f"{family}.pyx"), ISA_FLAGS[isa], Path("pyx", family))
            for family in chosen("KERNELS_BUILD_FAMILIES", [*families, "none"], families)
            if family != "none"
            for isa in chosen("KERNELS_BUILD_ISAS", list(ISA_FLAGS), SHIPPED_ISAS)
        ),
        *(extension(name, Path("pyx/runtime", f"{name}.pyx"), [], Path("pyx/runtime")) for name in RUNTIME),
    ]


class BuildExt(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or True

    def build_extensions(self) -> None:
        self.check_compiler()
        self.extensions.sort(key=lambda ext: -len(ext.sources))  # the longest first, so that the cores end together
        super().build_extensions()

    def check_compiler(self) -> None:
        """Fail at once and with one message, where the real sources would give pages of errors."""
        flags = [*FLAGS, *USER_FLAGS]
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "probe.cpp")
            source.write_text(PROBE)
            try:
                objects = self.compiler.compile([str(source)], folder, extra_postargs=flags)
                self.compiler.link_shared_object(objects, "probe.so", folder, extra_postargs=flags, target_lang="c++")
            except CCompilerError as error:
                raise PlatformError(f"{error}\n\n{UNFIT_COMPILER}") from error

    def build_extension(self, ext: Extension) -> None:
        # One source is compiled several ways, so each module needs its own folder of objects.
        builder = copy.copy(self)
        builder.build_temp = str(Path(self.build_temp, ext.name))
        build_ext.build_extension(builder, ext)

    def copy_extensions_to_source(self) -> None:
        for ext in self.extensions:
            Path(*ext.name.split(".")[1:-1]).mkdir(exist_ok=True)
        super().copy_extensions_to_source()


class BuildPy(build_py):
    """Put the `kernels` alias on sys.path after site-packages, where it yields to any package of that name."""

    def run(self) -> None:
        super().run()
        if self.editable_mode:
            root, alias = self.get_finalized_command("install").install_lib, Path("kernels/alias").resolve()
        else:
            root, alias = self.build_lib, Path(PACKAGE, "alias")
        Path(root, f"{PACKAGE}.pth").write_text(f"{alias}\n")


setup(
    package_dir={**FOLDERS, CUDA: "cuda"},
    packages=[
        ".".join([package, *marker.parent.relative_to(folder).parts])
        for package, folder in FOLDERS.items()
        for marker in sorted(Path(folder).rglob("__init__.py"))
    ]
    + [CUDA],
    package_data={"": ["py.typed", "*.pyi"], CUDA: ["*.cu", "*.cuh"]},
    include_package_data=False,
    ext_modules=extensions(),
    cmdclass={"build_ext": BuildExt, "build_py": BuildPy},
)
