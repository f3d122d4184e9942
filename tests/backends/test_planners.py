"""A planner reads the fields of a reducer's record and never its name, so that a new reducer needs no edit to one."""

import ast
from typing import get_args

import pytest
from support import ROOT

from adjoint_kernels.reducers import REDUCERS, Combine

NAMES = {*REDUCERS, *get_args(Combine)}
TABLE = ROOT / "backends/cuda/reducers.py"  # which gives each reducer its struct, as `with_reducer` does for the cpu
PLANNERS = [path for name in ("cpu", "cuda") for path in (ROOT / "backends" / name).rglob("*.py") if path != TABLE]


def named_reducers(source):
    """A name may be handed to a call or looked up, for a task of the planner's own. It may not be tested."""
    tree, allowed = ast.parse(source), set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") not in ("startswith", "endswith"):
            allowed.update(node.args, (keyword.value for keyword in node.keywords))
        elif isinstance(node, ast.Subscript) and getattr(node.value, "id", "") == "REDUCERS":
            allowed.add(node.slice)
        elif isinstance(node, ast.Dict) and not {getattr(key, "value", None) for key in node.keys if key} <= NAMES:
            allowed.update(node.keys)  # the fields of a kernel's argument
        elif isinstance(node, ast.IfExp) and node in allowed:
            allowed.update((node.body, node.orelse))
    for node in ast.walk(tree):
        is_name = isinstance(node, ast.Constant) and node.value in NAMES
        if (is_name or (isinstance(node, ast.Attribute) and node.attr == "combine")) and node not in allowed:
            yield node.lineno


def test_no_planner_names_a_reducer():
    found = [f"{path.relative_to(ROOT)}:{line}" for path in PLANNERS for line in named_reducers(path.read_text())]
    assert PLANNERS and found == []


@pytest.mark.parametrize(
    "source",
    ['name == "var"', 'name in ("sum", "mean")', '{"nanmax": 2}[name]', 'name.endswith("std")', "record.combine"],
)
def test_the_check_finds_a_name(source):
    assert list(named_reducers(source))
