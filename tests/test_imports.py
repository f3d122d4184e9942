"""Imports run one way, counting those inside functions."""

import ast
import graphlib
from pathlib import Path

ROOT = Path(__file__).parents[1]
FILES = {
    ".".join((package, *path.relative_to(ROOT / folder).with_suffix("").parts)).removesuffix(".__init__"): path
    for folder, package in (("kernels", "adjoint_kernels"), ("backends", "adjoint_kernels.backends"))
    for path in (ROOT / folder).rglob("*.py")
}


def imported(module):
    """The modules of this library that it names, and the packages that those bring in."""
    nodes = [node for node in ast.walk(ast.parse(FILES[module].read_text("utf-8"))) if isinstance(node, ast.ImportFrom)]
    names = {f"{node.module}.{alias.name}" for node in nodes for alias in node.names}
    named = {other for other in FILES if any(f"{name}.".startswith(f"{other}.") for name in names)}
    return {other for other in named if not f"{module}.".startswith(f"{other}.")}


def test_there_is_no_cycle():
    order = list(graphlib.TopologicalSorter({module: imported(module) for module in FILES}).static_order())
    assert order.index("adjoint_kernels.primitives") < order.index("adjoint_kernels.ops.windows.reductions")


def test_backends_see_the_core_as_a_plugin_does():
    inside = {module for module in FILES if module.startswith("adjoint_kernels.backends")}
    assert set().union(*map(imported, inside)) - inside == {"adjoint_kernels.plugin", "adjoint_kernels.lazy"}
