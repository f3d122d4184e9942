"""The manual's pages on indexing show what the code does, and the example learns."""

import doctest
import re
import runpy
from pathlib import Path

import pytest
from support import threads

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("page", ["indexing.md", "notation.md"])
def test_the_examples_in_a_page_work(page):
    failed, attempted = doctest.testfile(str(ROOT / "docs" / page), module_relative=False)
    assert attempted and not failed


def test_word_vectors_learn(capsys):
    with threads(1):
        runpy.run_path(str(ROOT / "examples" / "train_embeddings.py"))["main"](epochs=1)
    untrained, trained = map(int, re.findall(r"(\d+)%", capsys.readouterr().out))
    assert untrained < 20 and trained > 30
