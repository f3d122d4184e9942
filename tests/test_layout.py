"""The tests lie where the source does, and keep out of its way."""

import importlib.util
import re
from pathlib import Path

import pytest
from support import ROOT, TESTS

FILES = [path for path in TESTS.rglob("test_*.py") if path.relative_to(TESTS).parts[0] not in ("cuda", "fuzz")]


def test_each_folder_mirrors_one_of_the_source():
    assert [path for path in FILES if not (ROOT / path.parent.relative_to(TESTS)).is_dir()] == []


def test_no_test_imports_another():
    assert [path for path in FILES if re.search(r"(?m)^(from|import) (\.|tests?[._])", path.read_text("utf-8"))] == []


def test_only_the_helpers_are_packages():
    """A folder with no `__init__.py` gives way to any real package of its name, wherever that is on the path."""
    assert {path.parent.name for path in TESTS.rglob("__init__.py")} == {"fuzz", "support"}


@pytest.mark.parametrize("name", ["adjoint_kernels", "asv_benchmarks", "kernels"])
def test_no_folder_hides_a_package(name):
    assert not Path(importlib.util.find_spec(name).origin).is_relative_to(TESTS)
