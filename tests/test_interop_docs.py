import doctest
from pathlib import Path


def test_the_examples_in_the_manual():
    failed, attempted = doctest.testfile(str(Path(__file__).parents[1] / "docs/interop.md"), module_relative=False)
    assert attempted and not failed
