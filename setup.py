"""Build the extensions: the runtime once, and each kernel family once per instruction set.

Every instruction set gets extension modules of its own, so the linker can never hand a
function compiled for a new CPU to code that runs on an old one.

docs/platforms.md describes KERNELS_BUILD_ISAS, KERNELS_BUILD_FAMILIES and KERNELS_BUILD_FLAGS.
"""

import functools
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py
from setuptools.errors import CCompilerError, CompileError, PlatformError
from setuptools.modified import newer_group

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
# Such as linux-x86_64, win-amd64 or macosx-11.0-arm64. A cross build names it in _PYTHON_HOST_PLATFORM.
TARGET = sysconfig.get_platform().replace("universal2", platform.machine())
SHIPPED_ISAS = ["baseline", "avx2", "avx512"] if TARGET.endswith(("x86_64", "amd64")) else ["baseline"]
OLDEST_MACOS = "11.0"  # whose C++ library can wait on an atomic
# Contraction is off so that rounding never depends on which loop the compiler gave an element to.
FLAGS = ["-std=c++20", "-O2", "-g0", "-fwrapv", "-ffp-contract=off", "-fno-math-errno", "-fvisibility=hidden"]
# No vector crosses between builds, Cython writes spare helpers, and masks are joined by `&`.
SILENCED = ["-Wno-psabi", "-Wno-unused-function", "-Wno-bitwise-conditional-parentheses"]
# GCC collects its garbage only beyond 512 MB, which saves about a tenth of its time. Clang has no use for that.
FLAGS += ["--param=ggc-min-heapsize=524288", "-Wno-unused-command-line-argument"]
# A family's Cython module only converts records. Python's header repeats some macros of the precompiled ones.
GLUE_FLAGS = ["-O1", "-w"]
DIRECTIVES = "language_level=3,boundscheck=False,wraparound=False,cdivision=True,freethreading_compatible=True"
PRECOMPILED = Path("pyx/core/precompiled.hpp")
USER_FLAGS = shlex.split(os.environ.get("KERNELS_BUILD_FLAGS", ""))

# One use of each thing that an older or foreign compiler lacks. Zig's linker for macOS crashes without an export.
PROBE = """
#include <thread>
typedef float Pair __attribute__((vector_size(8)));
Pair swapped(Pair pair, auto) { return __builtin_shufflevector(pair, pair, 1, 0); }
[[gnu::visibility("default")]] Pair probe(Pair pair) { return swapped(pair, sizeof(std::thread)); }
"""
UNFIT_COMPILER = """adjoint-kernels needs a C++20 compiler: GCC 12 or later, or Clang 14 or later.
The compiler in use is missing, or failed a small test for the reason printed above.
On Debian or Ubuntu, run `apt-get install g++`; or `apt-get install clang` and set CXX=clang++.
On macOS, run `xcode-select --install`. On Windows, the build needs PyPI's `ziglang`, which holds Clang."""


def chosen(variable: str, known: list[str], default: list[str]) -> list[str]:
    names = os.environ.get(variable, "").lower().replace(",", " ").split()
    if unknown := [name for name in names if name not in known]:
        raise SystemExit(f"{variable} may name {', '.join(known)}, but not {unknown[0]!r}")
    return list(dict.fromkeys(names)) or default


def files(folder: Path, pattern: str) -> list[str]:
    return sorted(map(str, folder.rglob(pattern)))


def extension(name: str, source: Path, flags: list[str]) -> Extension:
    """One Cython module, with the C++ files of the folder that has its name, and any that it lists."""
    listed = " ".join(re.findall(r"(?m)^# distutils: sources = (.+)", source.read_text("utf-8"))).split()
    macros = [("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"), ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION")]
    if TARGET.startswith("win"):
        macros.append(("MS_WIN64", ""))  # older Pythons define it only for Microsoft's compiler
    return Extension(
        f"{PACKAGE}.pyx.{name}",
        [str(source), *files(Path("pyx", source.stem), "*.cpp"), *listed],
        include_dirs=["pyx", numpy.get_include()],
        define_macros=macros,
        extra_compile_args=[*FLAGS, *SILENCED, *flags, *USER_FLAGS],
        extra_link_args=USER_FLAGS,
        language="c++",
    )


def extensions() -> list[Extension]:
    families = sorted({source.stem for source in Path("pyx").glob("*/*.pyx")} - set(RUNTIME))
    return [
        *(
            extension(f"{isa}.{family}", Path("pyx", family, f"{family}.pyx"), ISA_FLAGS[isa])
            for family in chosen("KERNELS_BUILD_FAMILIES", [*families, "none"], families)
            if family != "none"
            for isa in chosen("KERNELS_BUILD_ISAS", list(ISA_FLAGS), SHIPPED_ISAS)
        ),
        *(extension(name, Path("pyx/runtime", f"{name}.pyx"), []) for name in RUNTIME),
    ]


@functools.cache
def included(source: Path) -> frozenset[Path]:
    """A C++ file, and the files of `pyx/` that it includes, directly or not."""
    names = re.findall(r'(?m)^#include "(.+)"', source.read_text("utf-8"))
    headers = [Path("pyx", name) for name in names]
    return frozenset([source]).union(*map(included, filter(Path.exists, headers)))


def translation(source: str) -> Path:
    """The C++ file that is compiled for a source."""
    return Path("build/cython", source).with_suffix(".cpp") if source.endswith(".pyx") else Path(source)


def inputs(source: str) -> frozenset[Path]:
    """The files on which a source's object depends."""
    return included(translation(source))


def translate(source: str) -> None:
    target = translation(source)
    if newer_group([source, *files(Path(source).parent, "*.pxi"), *files(Path("pyx"), "*.pxd")], target):
        target.parent.mkdir(parents=True, exist_ok=True)
        options = ["--cplus", "-Ipyx", "-X", DIRECTIVES, "--module-name", f"{PACKAGE}.pyx.{Path(source).stem}"]
        if subprocess.run([sys.executable, "-m", "cython", *options, source, "-o", target]).returncode:
            target.unlink(missing_ok=True)
            raise CompileError(f"Cython could not translate {source}")


def clang_for_windows():
    """Microsoft's compiler has no vector types. Zig's Clang installs from PyPI, with the libraries that it needs."""
    from distutils.unixccompiler import UnixCCompiler  # the copy that setuptools provides

    clang = [sys.executable, "-m", "ziglang", "c++", "-target", "x86_64-windows-gnu"]
    compiler = UnixCCompiler()
    compiler.set_executables(
        compiler_cxx=clang, compiler_so_cxx=clang, linker_exe_cxx=clang, linker_so_cxx=[*clang, "-shared", "-s"]
    )
    compiler.add_include_dir(sysconfig.get_path("include"))
    library = f"python{sys.version_info.major}{sys.version_info.minor}"
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        compiler.define_macro("Py_GIL_DISABLED", "1")
        library += "t"
    compiler.add_link_object(str(Path(sys.base_prefix, "libs", f"{library}.lib")))
    return compiler


class BuildExt(build_ext):
    """Compiles file by file on every core, and only the files that a change reaches."""

    def run(self) -> None:
        if sys.platform == "darwin":  # Python's own flags may ask for two architectures, and for an older system
            os.environ.setdefault("ARCHFLAGS", f"-arch {TARGET.rpartition('-')[2]}")
            if TARGET.startswith("macosx-10."):
                os.environ.setdefault("MACOSX_DEPLOYMENT_TARGET", OLDEST_MACOS)
        super().run()

    def build_extensions(self) -> None:
        if sys.platform == "win32":
            self.compiler = clang_for_windows()
        self.check_compiler()
        with ThreadPoolExecutor(self.parallel or os.cpu_count()) as pool:
            list(pool.map(translate, {ext.sources[0] for ext in self.extensions}))
            jobs = {self.object_file(ext, source): (ext, source) for ext in self.extensions for source in ext.sources}
            stale = [job for name, job in jobs.items() if self.force or newer_group(inputs(job[1]), name)]
            headers = {self.precompiled(ext): ext for ext, _ in stale if self.precompiled(ext)}
            list(pool.map(self.precompile, headers, headers.values()))
            # Those that include the most come first, so that the cores end together on short ones.
            stale.sort(key=lambda job: -len(inputs(job[1])))
            list(pool.map(lambda job: self.compile_file(*job), stale))
            list(pool.map(self.link, self.extensions))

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

    def object_folder(self, ext: Extension, source: str) -> str:
        """Each instruction set has its own. Only Cython's files depend on the version of Python."""
        name = self.get_ext_filename(ext.name) if source.endswith(".pyx") else ext.name.rpartition(".")[0]
        return str(Path(self.build_temp, name))

    def object_file(self, ext: Extension, source: str) -> str:
        (name,) = self.compiler.object_filenames([str(translation(source))], output_dir=self.object_folder(ext, source))
        return name

    def is_zig(self) -> bool:
        return "ziglang" in self.compiler.compiler_cxx

    def precompiled(self, ext: Extension) -> Path | None:
        """The copy of the common headers for a family's instruction set, beside which their parsed form lies."""
        if ext.name.endswith(RUNTIME) or self.is_zig():
            return None
        return Path(self.build_temp, ext.name.rpartition(".")[0], PRECOMPILED.name)

    def precompile(self, header: Path, ext: Extension) -> None:
        header.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(PRECOMPILED, header)
        command = [*self.compiler.compiler_so_cxx, *ext.extra_compile_args, "-x", "c++-header"]
        self.spawn([*command, "-c", str(header), "-o", f"{header}.gch"])

    def compile_file(self, ext: Extension, source: str) -> None:
        folder, flags = self.object_folder(ext, source), ext.extra_compile_args
        if self.is_zig():  # which spells a CPU its own way, and would spend a register
            flags = [re.sub("x86-64-", "x86_64_", flag) for flag in flags] + ["-fomit-frame-pointer"]
        if source.endswith(".pyx") and not ext.name.endswith(RUNTIME):
            flags = [*flags, *GLUE_FLAGS, *USER_FLAGS]  # the user's have the last word, as in the parsed headers
        if header := self.precompiled(ext):
            flags = [*flags, "-include", str(header)]
        file = str(translation(source))
        self.compiler.compile([file], folder, ext.define_macros, ext.include_dirs, extra_postargs=flags)

    def link(self, ext: Extension) -> None:
        objects = [self.object_file(ext, source) for source in ext.sources]
        module = self.get_ext_fullpath(ext.name)
        self.compiler.link_shared_object(objects, module, extra_postargs=ext.extra_link_args, target_lang="c++")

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
