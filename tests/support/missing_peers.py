"""With `pytest -p support.missing_peers`, the tests that need a library which is not installed are skipped.

A file of tests may still import it, since most of them can do without.
"""

import builtins
import importlib.util
import re
from pathlib import Path

import pytest

PEERS = """IPython PIL astropy asv_runner bottleneck dask dask_image distributed flatbuffers flox jax matplotlib
numbagg onnx pandas pint polars scipy skimage sklearn statsmodels torch torch_geometric xarray"""
MISSING = {name for name in PEERS.split() if not importlib.util.find_spec(name)}
TESTS = Path(__file__).parents[1]


class Missing:
    """Stands for a library, and for anything in it."""

    def __init__(self, library):
        self._library = library

    def __getattr__(self, name):
        if name == "__name__":
            return self._library
        if name.startswith(("_", "pytest")):  # pytest looks at all that a file holds
            raise AttributeError(name)
        return self

    def _skip(self, *args, **kwargs):
        pytest.skip(f"needs {self._library}", allow_module_level=True)

    __call__ = __iter__ = __mro_entries__ = __instancecheck__ = _skip


def import_or_stand_in(name, globals=None, locals=None, fromlist=(), level=0, plain=builtins.__import__):
    library = name.partition(".")[0]
    if library in MISSING and TESTS in Path((globals or {}).get("__file__") or "").parents:
        return Missing(library)
    return plain(name, globals, locals, fromlist, level)


builtins.__import__ = import_or_stand_in


def skipped_if_for_a_peer(report):
    """The import may have been the library's own, in an example of the manual, or in another process."""
    named = re.findall(r"No module named \\?'?(\w+)", f"{report.longrepr} {report.capstdout}") if report.failed else []
    for library in MISSING.intersection(named):
        report.outcome, report.longrepr = "skipped", (report.fspath, 0, f"needs {library}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return skipped_if_for_a_peer((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return skipped_if_for_a_peer((yield))
