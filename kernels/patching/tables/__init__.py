"""A module for each library, named after it, whose `ROUTES` say which of its calls run here.

One is imported when its library is, and must be quick to import: it leaves the ops until a call is taken.
"""

from typing import NamedTuple


class Library(NamedTuple):
    module: str
    """The library is patched once this has been imported."""
    oldest: tuple[int, int]
    newest: tuple[int, int]
    """The minor versions that are known to work, with those between them."""


LIBRARIES: dict[str, Library] = {
    "scipy": Library("scipy.ndimage", (1, 15), (1, 17)),
    "bottleneck": Library("bottleneck", (1, 4), (1, 6)),
}
