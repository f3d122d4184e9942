"""usage: python -m adjoint_kernels [--report] [--always] script.py [args]
       python -m adjoint_kernels [--report] [--always] -m module [args]

Run a program as `python` would, with other libraries' slow calls running here.
With no arguments, print the version, backends, instruction set and threads.

  --report  print to standard error, at exit, which calls were taken and which were passed on
  --always  take every supported call, however small
"""

import atexit
import itertools
import sys
from typing import NoReturn

from adjoint_kernels.patching import Patch, programs
from adjoint_kernels.patching.imports import when_imported


def describe() -> None:
    from adjoint_kernels import BackendError, __version__, available_backends, get_num_threads, registry
    from adjoint_kernels.backends import cpu

    print(f"adjoint-kernels {__version__}")
    for name, availability in available_backends().items():
        print(f"backend {name}: {availability}")
    try:
        requested = registry.requested()
        print(f"selected backend: {requested.name if requested else 'auto'}")
        print(f"instruction set: {cpu.load().isa}")
        print(f"threads: {get_num_threads()}")
    except (BackendError, ValueError) as error:
        sys.exit(str(error))


def run(words: list[str]) -> None:
    """Not by `argparse`, which would read the program's own options too."""
    options = list(itertools.takewhile(("--report", "--always").__contains__, words))
    program, *arguments = words[len(options) :] or _refuse("no script or module is named")
    is_module = program.startswith("-m")
    if program in ("-h", "--help"):
        print(__doc__, end="")
        return
    if program == "-m":
        program, *arguments = arguments or _refuse("-m needs the name of a module")
    elif is_module:
        program = program.removeprefix("-m")
    elif program.startswith("-"):
        _refuse(f"unknown option {program}")

    patched = Patch((), always="--always" in options, warns=True)
    if "--report" in options:
        atexit.register(lambda: print(patched.report(), file=sys.__stderr__))
    when_imported("torch", _keep_freed_tensors)
    programs.run(program, arguments, is_module)


def _keep_freed_tensors() -> None:
    """Each step of a model frees all its activations, and the next would spend up to half its time on page faults.

    `patch` does not do this, since it cannot be undone.
    """
    from adjoint_kernels.pyx import runtime

    _, pool_bytes = runtime.cache_limits()
    runtime.keep_freed_heap(4 * pool_bytes)


def _refuse(reason: str) -> NoReturn:
    print(f"{__doc__}\nerror: {reason}", file=sys.stderr)
    sys.exit(2)


if __name__ == "__main__":
    if sys.argv[1:]:
        run(sys.argv[1:])
    else:
        describe()
