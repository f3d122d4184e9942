"""Running a program as `python` itself would. `runpy.run_path` takes `__main__` away before the program has ended."""

import builtins
import os
import pkgutil
import runpy
import sys
from importlib.machinery import SourceFileLoader, SourcelessFileLoader
from types import ModuleType


def run(program: str, arguments: list[str], is_module: bool) -> None:
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    sys.argv[:] = ["-m" if is_module else program, *arguments]
    path = os.path.abspath(program) if sys.platform == "win32" else os.path.join(os.getcwd(), program)
    try:
        if is_module:
            runpy._run_module_as_main(program)  # type: ignore[attr-defined]
        elif pkgutil.get_importer(path):  # a folder or a zip file
            sys.path[: not sys.flags.safe_path] = [path]
            runpy._run_module_as_main("__main__", alter_argv=False)  # type: ignore[attr-defined]
        else:
            _run_script(path, main)
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(1)


def _run_script(path: str, main: ModuleType) -> None:
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        print(f"{sys.orig_argv[0]}: can't open file {path!r}: [Errno {error.errno}] {error.strerror}", file=sys.stderr)
        sys.exit(2)
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    is_compiled = path.endswith(".pyc")
    loader = (SourcelessFileLoader if is_compiled else SourceFileLoader)("__main__", path)
    vars(main).update(__file__=path, __cached__=None, __loader__=loader)
    code = loader.get_code("__main__") if is_compiled else compile(source, path, "exec", dont_inherit=True)
    exec(code, vars(main))  # type: ignore[arg-type]
