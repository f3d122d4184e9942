"""A module for each library, named after it, whose `ROUTES` say which of its calls run here.

One is imported when its library is, and must be quick to import: it leaves the ops until a call is taken.
"""

import importlib
import re
import sys
from collections.abc import Sequence
from typing import NamedTuple

from adjoint_kernels.patching.routes import Route


class Library(NamedTuple):
    module: str
    """The library is patched once this has been imported."""
    oldest: tuple[int, int]
    newest: tuple[int, int]
    """The minor versions that are known to work, with those between them."""
    serves: str = ""
    """The library that hands work to this one, and under whose name it is patched."""

    @property
    def versions(self) -> str:
        return "{}.{} to {}.{}".format(*self.oldest, *self.newest)

    def check_version(self) -> None:
        """Of a library that has been imported."""
        version = sys.modules[self.module.partition(".")[0]].__version__
        if not self.oldest <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= self.newest:
            raise LookupError(f"its version is {version}, and {self.versions} are known to work")


LIBRARIES: dict[str, Library] = {
    "scipy": Library("scipy.ndimage", (1, 16), (1, 18)),
    "bottleneck": Library("bottleneck", (1, 4), (1, 6)),
    "pandas": Library("pandas", (2, 3), (3, 1)),
    "xarray": Library("xarray", (2025, 12), (2026, 12)),
    "flox": Library("flox", (0, 10), (0, 11), serves="xarray"),
    "torch": Library("torch", (2, 13), (2, 16)),
    "torch_geometric": Library("torch_geometric", (2, 7), (2, 8)),
}


def routes_of(library: str) -> Sequence[Route]:
    routes: Sequence[Route] = importlib.import_module(f"{__name__}.{library}").ROUTES
    return routes


def describe() -> str:
    """Each library's versions and patched functions, for the manual. It imports them all."""
    import textwrap

    lines: list[str] = []
    for name, library in LIBRARIES.items():
        functions = sorted(
            {route.name.removeprefix(f"{library.serves or library.module}.") for route in routes_of(name)}
        )
        listed = textwrap.fill(" ".join(functions), 116, initial_indent="  ", subsequent_indent="  ")
        lines += f"{library.module}, {library.versions}:", listed
    return "\n".join(lines)
