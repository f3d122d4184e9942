"""The built-in backends pass the conformance suite, and the suite fails backends that break the contracts."""

import doctest
import typing

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from adjoint_kernels import registry
from adjoint_kernels.backends.reference import ReferenceBackend
from adjoint_kernels.plugin import Gather, Matmul, Plan, Primitive, Sliding
from adjoint_kernels.testing import Case, check_backend, check_case, select_cases
from adjoint_kernels.testing.__main__ import main
from adjoint_kernels.testing.memory import in_order


@pytest.mark.parametrize("primitive", [primitive.__name__ for primitive in typing.get_args(Primitive)])
def test_cpu_backend_conforms(cpu, primitive):
    report = check_backend(registry.requested(), only=primitive)
    assert report, str(report)
    assert not report.not_supplied


def test_products_that_underflow_may_each_be_rounded(cpu):
    x, weights = np.full((1, 64), 3 * 2.0**-149, "float32"), np.full((1, 64), 0.5, "float32")
    product = Matmul((1,), 64, 1, (x.dtype, x.dtype), x.dtype, 64)
    case = Case("underflow", product, (x, weights), (in_order((0, 1)),) * 2)
    assert check_case(registry.requested(), case).status == "passed"


def test_reference_backend_gives_the_known_results():
    assert check_backend("reference", only="known")  # in the other cases it would be compared with itself


class Flawed:
    """Runs `flaw(right, task, *arrays)`, where `right` is the reference backend's kernel."""

    name, device = "flawed", "cpu"

    def __init__(self, flaw):
        self.flaw = flaw

    def plan(self, task):
        right = ReferenceBackend().plan(task).run
        return Plan(self.flaw.__name__, lambda *arrays: self.flaw(right, task, *arrays))


def beyond(array):
    """The element after the last one in memory."""
    last = array[(*[slice(-1, None)] * array.ndim, ...)]
    return as_strided(last, (2,), (array.itemsize,))[1:]


def writes_past_the_end(right, task, *arrays):
    right(*arrays)
    beyond(arrays[-1])[...] = 0


def writes_before_the_start(right, task, *arrays):
    right(*arrays)
    as_strided(arrays[-1], (2,), (-arrays[-1].itemsize,))[1] = 0


def reads_past_the_end(right, task, x, result):
    right(x, result)
    result += 0 * beyond(x)[0]


def uses_an_operand_as_scratch(right, task, x, result):
    right(x, result)
    x[...] = 0


def takes_the_result_for_zeros(right, task, x, result):
    before = result.copy()
    right(x, result)
    result += before


def ignores_strides(right, task, x, result):
    right(x.ravel("K").reshape(x.shape), result)


def drops_nan(right, task, x, *results):
    right(np.where(x == x, x, -np.inf), *results)


def adds_in_a_plain_loop(right, task, x, result):
    result[...] = x.cumsum(task.primitive.axes[0]).take(-1, task.primitive.axes[0])


def rounds_twice(right, task, x, result):
    right(x.astype(result.dtype), result)


def ignores_bad_indices(right, task, table, *rest):
    right(table, *map(np.zeros_like, rest[:-1]), rest[-1])


def words_its_own_error(right, task, *arrays):
    raise IndexError("bad index")


def writes_before_checking(right, task, *arrays):
    arrays[-1][...] = 0
    right(*arrays)


def depends_on_the_address(right, task, *arrays):
    right(*arrays)
    if arrays[0].ctypes.data % 16:
        np.nextafter(arrays[-1], 0, out=arrays[-1], where=np.isfinite(arrays[-1]))


def depends_on_the_batch(right, task, *arrays):
    right(*arrays)
    if task.primitive.rows:
        np.nextafter(arrays[-1], 0, out=arrays[-1], where=np.isfinite(arrays[-1]))


def crashes(right, task, *arrays):
    raise ZeroDivisionError("oops")


@pytest.mark.parametrize(
    ("flaw", "only", "problem"),
    [
        (writes_past_the_end, "AxisReduce int32", "wrote outside result 0"),
        (writes_before_the_start, "AxisReduce int32", "wrote outside result 0"),
        (reads_past_the_end, "AxisReduce float64 plain contiguous", "result 0 has nan"),
        (uses_an_operand_as_scratch, "AxisReduce int32", "wrote to operand 0"),
        (takes_the_result_for_zeros, "AxisReduce int32", "elements are wrong"),
        (ignores_strides, "AxisReduce fortran", "elements are wrong"),
        (drops_nan, "WindowReduce max float32 nan", "not nan"),
        (adds_in_a_plain_loop, "AxisReduce sum accuracy", "has 9998.557 at [0], not 10000.0"),
        (rounds_twice, "WindowReduce sum float32 float16", "elements are wrong"),
        (ignores_bad_indices, "Gather bad-index Along", "did not raise IndexError"),
        (words_its_own_error, "Gather bad-index", "raised IndexError('bad index'), not IndexError('index["),
        (writes_before_checking, "Scatter bad-index in-place", "wrote to a protected result"),
        (depends_on_the_address, "AxisReduce float64 plain", "other bits on a second run"),
        (depends_on_the_batch, "Matmul packed float64 plain", "other bits on a row alone"),
        (crashes, "Gather known", "raised ZeroDivisionError('oops')"),
    ],
)
def test_a_flaw_is_caught_and_named(flaw, only, problem):
    report = check_backend(Flawed(flaw), only=only)
    assert not report
    assert any(problem in outcome.problem for outcome in report.failed), str(report)


def back_to_front(axis):
    reach = (axis.outputs - 1) * axis.stride + (axis.window - 1) * axis.dilation
    return axis._replace(low=reach - (axis.size - 1) * axis.base_dilation - axis.low)


class LastTieWins(ReferenceBackend):
    """Right values, but the position of the last extreme: the reference, on windows turned back to front."""

    def plan(self, task):
        window = task.primitive
        is_plain = window.reducer in ("max", "min") and not (window.footprint or window.border)
        if not (is_plain and all(isinstance(axis, Sliding) for axis in window.axes)):
            return None
        turned = tuple(map(back_to_front, window.axes))
        right = super().plan(task._replace(primitive=window._replace(axes=turned))).run
        last = np.prod([window.axes[axis].size for axis in window.indexed], dtype=int) - 1

        def run(x, values, positions):
            right(*(np.flip(array) if array.ndim else array for array in (x, values, positions)))
            positions[...] = np.where(positions < 0, -1, last - positions)

        return Plan("backwards", run)


def test_a_wrong_tie_rule_fails_where_there_are_ties_and_only_there():
    assert check_backend(LastTieWins(), only="WindowReduce both float64 plain", skip="broadcast")
    for only in ("WindowReduce both ties", "WindowReduce both known"):
        report = check_backend(LastTieWins(), only=only)
        assert report.failed
        assert all(outcome.problem.startswith("result 1 has") for outcome in report.failed)


class OnlyGathers(ReferenceBackend):
    name = "gathers"

    def plan(self, task):
        return super().plan(task) if isinstance(task.primitive, Gather) else None


def test_a_partial_backend_is_credited_with_its_own_work_only():
    report, cases = check_backend(OnlyGathers(), only="known"), select_cases("known")
    assert report
    assert [outcome.case for outcome in report.passed] == [case for case in cases if type(case.primitive) is Gather]
    assert str(report).endswith(f"gathers: 4 passed, 0 failed, {len(cases) - 4} not supplied")


def test_a_backend_that_supplies_nothing_does_not_pass():
    assert not check_backend(OnlyGathers(), only="Matmul known")


def test_only_the_cases_meant_to_raise_do():
    assert [case for case in select_cases() if case.error] == select_cases("bad-index")


def test_words_select_cases_in_any_letter_case():
    names = [case.name.split() for case in select_cases("SCATTER max", skip="float32 Along")]
    assert names
    assert all({"Scatter", "max"} <= set(name) and not {"float32", "Along"} & set(name) for name in names)
    assert [case.name.split()[0] for case in select_cases("17")] == ["17"]


def test_examples_in_the_docstrings():
    for function in (check_backend, select_cases):
        (example,) = doctest.DocTestFinder().find(function, globs=globals().copy())
        failed, attempted = doctest.DocTestRunner().run(example)
        assert attempted and not failed


def test_command_passes_a_sound_backend(capsys):
    assert main(["Reference", "--only", "gather", "known", "-v"]) == 0
    printed = capsys.readouterr().out
    assert printed.count(": passed\n") == 4
    assert printed.endswith("reference: 4 passed, 0 failed, 0 not supplied\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nonesuch"], "no backend has this name"),
        (["auto"], "must name one backend"),
        (["cpu", "--only", "gathr"], "no case has the word 'gathr'; the words are accuracy,"),
        (["cpu", "--only", "gather", "matmul"], "no case has all the words"),
        (["cpu", "--seed", "-1"], "seed must be at least 0"),
    ],
)
def test_command_names_what_is_wrong_with_its_arguments(capsys, arguments, message):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert message in capsys.readouterr().err
