"""Making other libraries run their slow calls here."""

from typing import Any, Literal, Self, overload

from adjoint_kernels.patching.reports import Log
from adjoint_kernels.patching.switches import LibrarySwitch
from adjoint_kernels.patching.tables import LIBRARIES

_switches: dict[str, LibrarySwitch] = {}
_of_ipython: list["Patch"] = []


class Patch:
    """It is in force from when it is made. The end of its `with` block leaves any other patch in force."""

    def __init__(self, libraries: tuple[str, ...], always: bool, warns: bool = False) -> None:
        """If it `warns`, it says on standard error when it leaves a library alone."""
        wanted = [_known(library) for library in libraries] or _names()
        names = [name for name, library in LIBRARIES.items() if (library.serves or name) in wanted]
        self._log = Log(warns)
        self._switches = [_switches.setdefault(name, LibrarySwitch(name)) for name in names]
        for switch in self._switches:
            switch.hold({**switch.patches, self._log: bool(always)})

    def undo(self) -> None:
        """Restore every original of its libraries, however often they were patched."""
        for switch in self._switches:
            if self._log in switch.patches:
                switch.hold({})

    @overload
    def report(self, raw: Literal[False] = False) -> str: ...
    @overload
    def report(self, raw: Literal[True]) -> dict[str, tuple[int, int]]: ...
    def report(self, raw: bool = False) -> str | dict[str, tuple[int, int]]:
        """A table of the calls that were taken, and of those passed on and why; or `{name: (taken, passed_on)}`."""
        return self._log.counts() if raw else self._log.table()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for switch in self._switches:
            switch.hold({log: always for log, always in switch.patches.items() if log is not self._log})


def patch(*libraries: str, always: bool = False) -> Patch:
    """Make the named libraries, or all that can be, run their slow calls here, in the whole process.

    They give the same answers. None is imported: one that is imported later is patched then. A call that is not
    supported goes to the original, and so does one that would be slower here, unless `always` is set.

    >>> with patch() as patched:
    ...     print(patched.report())
    No patched function was called.
    """
    return Patch(libraries, always)


def _names() -> list[str]:
    return [name for name, library in LIBRARIES.items() if not library.serves]


def _known(library: Any) -> str:
    if not isinstance(library, str) or library.lower() not in _names():
        raise ValueError(f"a library to patch must be one of {', '.join(map(repr, _names()))}, not {library!r}")
    return library.lower()


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext adjoint_kernels` patches every library, and `%kernels_report` then prints the report."""
    patched = Patch((), always=False, warns=True)
    _of_ipython.append(patched)
    shell.register_magic_function(lambda line: print(patched.report()), magic_name="kernels_report")


def unload_ipython_extension(shell: Any) -> None:
    while _of_ipython:
        _of_ipython.pop().__exit__()
