"""The README and the manual show what the code does, and their links lead somewhere."""

import doctest
import inspect
import re
from functools import partial

import bottleneck
import jax
import numpy as np
import onnx.reference
import pandas as pd
import polars as pl
import pytest
import scipy.ndimage
import torch
from support import ROOT

import adjoint_kernels as K
from adjoint_kernels.primitives.composites import as_tuple

PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for pattern in ("*.md", "docs/*.md", "cuda/README.md", "examples/*/README.md")
    for path in sorted(ROOT.glob(pattern))
}
PUBLIC = {name: getattr(K, name) for name in K.__all__}


def blocks(page):
    """A page's Python blocks, but for the plugin's, which test_discovery.py installs and runs."""
    found = re.findall(r"^```python\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)
    return [] if page == "docs/plugins.md" else found


def parameters(function):
    return [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)])
def test_every_block_is_a_working_example_or_true_signatures(page):
    names = {}
    for block in blocks(page):
        if block.startswith(">>>"):
            session = doctest.DocTestParser().get_doctest(block, names, page, page, 0)
            assert not doctest.DocTestRunner().run(session, clear_globs=False).failed
            names = session.globs
        elif block.startswith("import cupy"):  # NumPy stands in, since there may be no GPU
            exec(block.replace("import cupy", "import numpy as cupy"), {})
        else:
            for signature in re.split(r"\n(?=\w)", block.strip()):
                name, shown = signature.partition("(")[0], {}
                exec(f"def {signature}: ...", shown)
                assert parameters(shown[name]) == parameters(PUBLIC[name])


def anchors(text):
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", PAGES[page], flags=re.DOTALL | re.MULTILINE)
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists()
        assert not anchor or anchor in anchors(target.read_text("utf-8"))


def test_the_readme_lists_every_page():
    assert [page for page in PAGES if page.startswith("docs/") and f"]({page})" not in PAGES["README.md"]] == []


def translations(page):
    """The rows of a page's "You have | Write" tables."""
    tables = re.findall(r"^\| You have \| Write \|\n.*\n((?:\|.*\n)+)", PAGES[page], re.MULTILINE)
    return [tuple(cell.strip(" `") for cell in row.split("|")[1:3]) for row in "".join(tables).splitlines()]


def assert_agree(theirs, ours):
    for want, got in zip(as_tuple(theirs), as_tuple(ours), strict=True):
        assert want.shape == got.shape
        np.testing.assert_allclose(got, want, atol=1e-5)


@pytest.mark.parametrize(("theirs", "ours"), translations("docs/windows.md") + translations("docs/statistics.md"))
def test_calls_from_jax_scipy_bottleneck_and_pandas(rng, theirs, ours):
    x = rng.standard_normal((9, 12), "float32")
    names = {**PUBLIC, "x": x, "np": np, "lax": jax.lax, "ndimage": scipy.ndimage, "bn": bottleneck}
    hours = np.cumsum(rng.integers(1, 60, 80)).astype("datetime64[h]").astype("datetime64[us]")
    columns = {"time": hours, "symbol_id": rng.integers(0, 3, 80), "price": rng.standard_normal(80)}
    names |= {
        **columns,
        "frame": pd.DataFrame(x),
        "table": pd.DataFrame(columns),
        "pl": pl,
        "pl_table": pl.DataFrame(columns),
    }
    for line in re.findall(r"^- `(\w+ = rolling_ranges.*)`", PAGES["docs/statistics.md"], re.MULTILINE):
        exec(line, names)
    assert_agree(eval(theirs, names), eval(ours, names))


def run_onnx(operator, x, **attributes):
    node = onnx.helper.make_node(operator, ["x"], ["y"], **attributes)
    return onnx.reference.ReferenceEvaluator(node).run(None, {"x": x.numpy()})[0]


@pytest.mark.parametrize(("theirs", "ours"), translations("docs/pooling.md") + translations("docs/resampling.md"))
def test_calls_from_pytorch_and_onnx(rng, theirs, ours):
    x = torch.from_numpy(rng.standard_normal((2, 3, 8, 10), "float32"))
    values, indices = torch.nn.functional.max_pool2d(x, 2, return_indices=True)
    names = {**PUBLIC, "x": x, "values": values, "indices": indices, "F": torch.nn.functional}
    for operator in ("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"):
        names[operator] = partial(run_onnx, operator)
    assert_agree(eval(theirs, names), eval(ours, names))
