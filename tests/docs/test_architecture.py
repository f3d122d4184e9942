"""Imports run one way, counting those inside functions."""

import ast
import graphlib
import re

from support import ROOT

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


def test_each_layer_imports_only_from_those_above_it():
    table = (ROOT / "docs/architecture.md").read_text("utf-8").partition("| Layer |")[2].partition("\n\n")[0]
    layers = {name: rank for rank, row in enumerate(table.splitlines()[2:]) for name in re.findall(r"`(\w+)/?`", row)}
    core = {module: module.split(".")[1] for module in FILES if "." in module}
    core = {module: part for module, part in core.items() if part not in ("backends", "alias", "__main__")}
    assert set(core.values()) == set(layers)
    upward = {(a, b) for a in core for b in imported(a) & core.keys() if layers[core[b]] > layers[core[a]]}
    # The compiler must see this one import in the code that it traces.
    assert upward == {("adjoint_kernels.op", f"adjoint_kernels.adapters{part}") for part in ("", ".torch_compile")}


def test_backends_see_the_core_as_a_plugin_does():
    inside = {module for module in FILES if module.startswith("adjoint_kernels.backends")}
    assert set().union(*map(imported, inside)) - inside == {"adjoint_kernels.plugin", "adjoint_kernels.lazy"}
