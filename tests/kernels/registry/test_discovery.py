"""Plugins, as their authors and users meet them: distributions on the path."""

import ast
import doctest
import os
import re
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from support import ROOT

import adjoint_kernels as K
from adjoint_kernels import plugin, registry
from adjoint_kernels.testing.__main__ import main as run_suite

SCATTERS = """
    from adjoint_kernels.backends.reference import ReferenceBackend
    from adjoint_kernels.plugin import Plan, Scatter

    class Toy:
        name, device, api_version = "toy", "cpu", 3
        calls = []

        def plan(self, task):
            if isinstance(task.primitive, Scatter):
                right = ReferenceBackend().plan(task).run
                return Plan("a toy scatter", lambda *arrays: self.calls.append(right(*arrays)))
"""


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder on the path, whose plugins are forgotten afterwards."""
    folder = tmp_path / "site"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    yield folder
    registry._load.cache_clear()
    for module in folder.glob("*.py"):
        sys.modules.pop(module.stem, None)


def install(site, source=SCATTERS, distribution="kernels_toy", name="toy"):
    info = site / f"{distribution}-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {distribution}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[adjoint_kernels.backends]\n{name} = {distribution}:Toy\n")
    (site / f"{distribution}.py").write_text(textwrap.dedent(source))


def assert_built_ins_work():
    for name in ("cpu", "reference"):
        assert K.available_backends()[name]
        with K.use_backend(name):
            assert K.explain(K.sum, [1, 2]).backend == name
            assert K.sum([1, 2]) == 3


def test_a_partial_plugin_serves_ops_and_gradients_and_the_built_in_does_the_rest(site):
    install(site)
    x = np.array([[[1.0, 9.0, 2.0]]])
    with K.use_backend("TOY"):
        calls = registry.requested().calls
        assert str(K.explain(K.segment_sum, [1, 2], [0, 0], 1)) == "segment_sum on toy: a toy scatter"
        assert K.explain(K.max_pool, x, (2,), 1).backend == "cpu"
        pooled, pullback = K.vjp(K.max_pool, x, (2,), 1)
        assert (pooled.tolist(), len(calls)) == ([[[9, 9]]], 0)
        assert (pullback(np.ones((1, 1, 2)))[0].tolist(), len(calls)) == ([[[0, 2, 0]]], 1)
        assert (K.segment_sum([1j, 2], [0, 0], 1).tolist(), len(calls)) == ([2 + 1j], 2)
    assert K.explain(K.segment_sum, [1, 2], [0, 0], 1).backend == "cpu"


def test_an_unknown_name_loads_no_other_backend(site):
    install(site)
    with pytest.raises(K.BackendError, match="available: cpu, reference; not tried: cuda, toy"), K.use_backend("toi"):
        pass
    assert "kernels_toy" not in sys.modules


def test_a_fault_while_running_reaches_the_caller_and_nothing_is_retried(site, capsys):
    install(site, SCATTERS.replace("self.calls.append(right(*arrays))", "right(*arrays) or 1 / 0"))
    target = np.zeros(1)
    with K.use_backend("toy"), pytest.raises(ZeroDivisionError):
        K.scatter_add(target, [0], [1.0], out=target)
    assert target == 1
    assert run_suite(["toy", "--only", "known"]) == 1
    assert "raised ZeroDivisionError" in capsys.readouterr().out


def test_a_plugin_is_imported_only_when_used(site):
    install(site, name="Toy")
    script = """if True:
        import sys, numpy
        before = set(sys.modules)
        import adjoint_kernels as K
        with K.use_backend("reference"):
            K.sum([1, 2])
        print([name for name in set(sys.modules) - before if "metadata" in name or "toy" in name or "testing" in name])
        print(K.explain(K.segment_sum, [1, 2], [0, 0], 1).backend)
    """
    environment = {**os.environ, "PYTHONPATH": str(site), "KERNELS_BACKEND": "tOy"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "[]\ntoy\n"


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import no_such_module", "kernels_toy failed to load: ModuleNotFoundError: No module named 'no_such_module'"),
        ("def (", "kernels_toy failed to load: SyntaxError"),
        ("raise SystemExit('no licence')", "kernels_toy failed to load: SystemExit: no licence"),
        ("", "has no attribute 'Toy'"),
        (SCATTERS.replace('"cpu", 3', '"cpu", 1'), "kernels_toy is built for API version 1, but this library's is 3"),
        (SCATTERS.replace("api_version", "version"), "has no api_version"),
        (SCATTERS.replace('"toy"', '"game"'), "registers it as 'toy', but it calls itself 'game'"),
        (SCATTERS.replace('"cpu"', '"tpu"'), "device must be 'cpu' or 'cuda', not 'tpu'"),
        (SCATTERS.replace("def plan", "def scheme"), "a method plan(task)"),
        (SCATTERS.replace("calls = []", "__hash__ = None"), "must be hashable"),
        (
            SCATTERS.replace("Plan, Scatter", "BackendError").replace(
                "calls = []", "def __init__(self): raise BackendError('no accelerator was found')"
            ),
            "no accelerator was found",
        ),
    ],
    ids=lambda value: value[-24:],
)
def test_a_broken_plugin_is_reported_and_harms_nothing(site, source, reason):
    install(site, source)
    availability = K.available_backends()["toy"]
    assert not availability
    assert reason in availability.reason
    with pytest.raises(K.BackendError, match=f"{re.escape(reason)}.*available: cpu"), K.use_backend("toy"):
        pass
    with K.use_backend("reference"):
        assert K.sum([1, 2]) == 3


def test_plugins_that_share_a_name_are_both_refused(site):
    install(site)
    install(site, distribution="kernels_copy", name="TOY")
    install(site, SCATTERS.replace('"toy"', '"other"'), "kernels_other", "other")
    assert K.available_backends()["other"]
    assert "kernels_copy and kernels_toy claim the same name" in K.available_backends()["toy"].reason
    with pytest.raises(K.BackendError, match="claim the same name"), K.use_backend("toy"):
        pass
    assert_built_ins_work()


@pytest.mark.parametrize("name", ["cpu", "Reference", "auto"])
def test_a_plugin_cannot_take_a_built_in_name(site, name):
    install(site, name=name)
    assert "cannot take the name" in K.available_backends()[f"{name.lower()} (from kernels_toy)"].reason
    assert "kernels_toy" not in sys.modules
    assert_built_ins_work()


def test_the_plugin_in_the_manual_installs_conforms_and_runs(site, tmp_path):
    page = (ROOT / "docs/plugins.md").read_text()
    blocks = dict(re.findall(r"^```(\w+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE))
    assert sum(blocks[language].count("\n") for language in ("toml", "python", "sh")) < 40
    project = tmp_path / "project"
    project.mkdir()
    (project / "pyproject.toml").write_text(blocks["toml"])
    (project / "kernels_wide.py").write_text(blocks["python"])
    offline = ["--no-index", "--no-build-isolation", "--no-deps", "--no-cache-dir"]
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *offline, "--target", site, project], check=True)
    assert run_suite(blocks["sh"].partition("python -m adjoint_kernels.testing")[2].split()) == 0
    failed, attempted = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(blocks["pycon"], {}, "", "", 0))
    assert attempted and not failed


def imports_of_the_library(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                names = (prefix + alias.name for alias in node.names)
                yield from ((path.name, name) for name in names if name.split(".")[0] in ("adjoint_kernels", "kernels"))


@pytest.mark.parametrize(
    ("folder", "own"),
    [
        ("backends", ("adjoint_kernels.backends.", "adjoint_kernels.pyx.", "adjoint_kernels.lazy.")),
        ("examples/plugin/src", ()),
    ],
)
def test_backends_reach_the_core_only_through_the_public_interface(folder, own):
    public = {"adjoint_kernels.plugin", *(f"adjoint_kernels.plugin.{name}" for name in plugin.__all__)}
    imports = list(imports_of_the_library(folder))
    assert imports
    assert [(file, name) for file, name in imports if name not in public and not name.startswith(own)] == []
