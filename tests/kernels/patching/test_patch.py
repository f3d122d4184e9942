"""The mechanism, on a small library that is made for each test."""

import importlib
import inspect
import pickle
import sys
import textwrap
import threading
import types
import warnings

import pytest

import adjoint_kernels as K
from adjoint_kernels.patching import Patch
from adjoint_kernels.patching.routes import Condition, PassOn, Route
from adjoint_kernels.patching.seams import Attribute, original_of
from adjoint_kernels.patching.tables import LIBRARIES, Library

SOURCE = """
    import warnings

    __version__ = "2.3.1rc1"

    def total(values, start=0, *, scale=1):
        "Adds up."
        if start < 0:
            warnings.warn("negative", stacklevel=2)
        return "theirs", scale * sum(values, start)

    def twice(values):
        return total(values * 2)

    class Base:
        def size(self, unit="m"):
            return "theirs", unit

    class Table(Base):
        pass
"""
LONG = Condition("short", lambda call: len(call.values) > 2, is_for_speed=True)
FROM_ZERO = Condition("a start", lambda call: call.start == 0)


def total(call):
    if call.scale == 0:
        raise PassOn("no scale")
    if call.scale == -1:
        raise K.BackendError("it has no kernel")
    return "ours", call.scale * sum(call.values)


ROUTES = [
    Route("toy.total", Attribute("toy", "total"), "values, start, *, scale", [LONG, FROM_ZERO], total),
    Route("toy.twice", Attribute("toy", "twice"), "values", [LONG], lambda call: sys.modules["toy"].twice(call.values)),
    Route("toy.size", Attribute("toy", "Table.size"), "self, unit", [], lambda call: ("ours", call.unit)),
]


@pytest.fixture
def table(tmp_path, monkeypatch):
    (tmp_path / "toy.py").write_text(textwrap.dedent(SOURCE))
    monkeypatch.syspath_prepend(tmp_path)
    module = types.ModuleType("table")
    module.ROUTES = list(ROUTES)
    monkeypatch.setitem(sys.modules, "adjoint_kernels.patching.tables.toy", module)
    monkeypatch.setitem(LIBRARIES, "toy", Library("toy", (2, 1), (2, 3)))
    yield module.ROUTES
    K.patch("toy").undo()
    sys.modules.pop("toy", None)


@pytest.fixture
def toy(table):
    return importlib.import_module("toy")


def test_a_library_is_patched_when_it_is_imported(table):
    finders = list(sys.meta_path)
    with K.patch("TOY"):
        assert "toy" not in sys.modules
        import toy

        assert toy.total([1, 2, 3]) == ("ours", 6)
        assert type(toy.__loader__) is type(toy.__spec__.loader) is importlib.machinery.SourceFileLoader
    assert toy.total([1, 2, 3]) == ("theirs", 6)
    assert sys.meta_path == finders


def test_an_absent_library_stays_absent(table, monkeypatch):
    monkeypatch.setitem(LIBRARIES, "toy", Library("no_such_toy", (2, 1), (2, 3)))
    with K.patch("toy"), pytest.raises(ModuleNotFoundError):
        importlib.import_module("no_such_toy")


def test_a_function_that_was_imported_earlier_is_patched_and_looks_the_same(toy):
    earlier, signature, pickled, code = (
        toy.total,
        inspect.signature(toy.total),
        pickle.dumps(toy.total),
        toy.total.__code__,
    )
    with K.patch("toy"):
        assert earlier([1, 2, 3], scale=2) == ("ours", 12)
        assert original_of(earlier)([1, 2, 3]) == ("theirs", 6)
        assert (inspect.signature(toy.total), pickle.dumps(toy.total)) == (signature, pickled)
        assert toy.total.__doc__ == "Adds up." and "def total" in inspect.getsource(toy.total)
    assert (earlier.__code__, earlier.__kwdefaults__, vars(earlier)) == (code, {"scale": 1}, {})


def test_an_inherited_method_is_patched_in_its_class_alone(toy):
    with K.patch("toy"):
        assert (toy.Table().size(), toy.Base().size("s")) == (("ours", "m"), ("theirs", "s"))
    assert "size" not in vars(toy.Table)


def test_the_report_says_why_calls_were_passed_on(toy):
    with K.patch("toy") as patched:
        assert toy.total([1, 2, 3])[0] == "ours"
        assert {toy.total([1])[0], toy.total([1, 2, 3], 1)[0], toy.total([1, 2, 3], scale=0)[0]} == {"theirs"}
    toy.total([1, 2, 3])
    assert patched.report(raw=True) == {"toy.total": (1, 3)}
    assert patched.report().splitlines()[1].endswith("short (1); a start (1); no scale (1)")


def test_always_waives_only_the_conditions_of_speed(toy):
    with K.patch("toy", always=True):
        assert (toy.total([1])[0], toy.total([1], 1)[0]) == ("ours", "theirs")


def test_a_small_call_is_passed_on_whole_and_a_translation_can_call_its_original(toy):
    with K.patch("toy") as patched:
        assert (toy.twice([1, 2]), toy.twice([1, 2, 3])) == (("theirs", 6), ("ours", 12))
    assert patched.report(raw=True) == {"toy.total": (1, 0), "toy.twice": (1, 1)}


@pytest.mark.parametrize("arguments", [(), (3,), ("abc",), ([1, 2, 3], 0, 1)])
def test_errors_are_the_originals(toy, arguments):
    with pytest.raises(TypeError) as expected:
        toy.total(*arguments)
    with K.patch("toy"), pytest.raises(TypeError) as found:
        toy.total(*arguments)
    assert (str(found.value), found.value.__context__) == (str(expected.value), None)


def test_what_the_backend_lacks_is_passed_on(toy):
    with K.patch("toy") as patched:
        assert toy.total([1, 2, 3], scale=-1) == ("theirs", -6)
    assert patched.report().endswith("not in the backend (1)")


def test_a_warning_names_the_callers_line(toy):
    with K.patch("toy"), warnings.catch_warnings(record=True, action="always") as caught:
        toy.total([1, 2, 3], -1)
    assert [each.filename for each in caught] == [__file__]


def test_patches_nest_and_undo_ends_them_all(toy):
    outer = K.patch("toy")
    with K.patch("toy", always=True) as inner:
        assert toy.total([1])[0] == "ours"
    assert (toy.total([1])[0], toy.total([1, 2, 3])[0]) == ("theirs", "ours")
    assert (inner.report(raw=True), outer.report(raw=True)) == ({"toy.total": (1, 0)}, {"toy.total": (2, 1)})
    K.patch("toy").undo()
    assert toy.total([1, 2, 3])[0] == "theirs"
    with K.patch("toy"):
        outer.undo()
        assert toy.total([1, 2, 3])[0] == "ours"


def test_every_thread_is_patched(toy):
    with K.patch("toy") as patched:
        threads = [threading.Thread(target=lambda: [toy.total([1, 2, 3]) for _ in range(500)]) for _ in range(4)]
        for action in ("start", "join"):
            for thread in threads:
                getattr(thread, action)()
    assert patched.report(raw=True) == {"toy.total": (2000, 0)}


@pytest.mark.parametrize(
    ("version", "extra", "reason"),
    [
        ("2.4.0", [], "its version is 2.4.0, and 2.1 to 2.3 are known to work"),
        ("2.0", [], "its version is 2.0,"),
        ("2.1", [ROUTES[0]._replace(seam=Attribute("toy", "gone"))], "module 'toy' has no attribute 'gone'"),
        ("2.1", [ROUTES[0]._replace(seam=Attribute("toy", "Base.size"))], "toy.Base.size takes (self, unit), not"),
    ],
)
def test_an_unknown_version_is_left_alone(toy, table, capsys, version, extra, reason):
    toy.__version__ = version
    table += extra
    with K.patch("toy") as quiet, Patch(("toy",), always=False, warns=True), K.patch("toy"):
        assert toy.total([1, 2, 3])[0] == "theirs"
    assert f"toy is left alone: {reason}" in quiet.report()
    assert capsys.readouterr().err.splitlines() == [f"adjoint_kernels: {quiet.report().splitlines()[-1]}"]


@pytest.mark.parametrize("name", ["numpy", ["toy"], None])
def test_an_unknown_name_patches_nothing(toy, name):
    with pytest.raises(ValueError, match=r"must be one of .*'toy'"):
        K.patch("toy", name)
    assert toy.total([1, 2, 3])[0] == "theirs"
