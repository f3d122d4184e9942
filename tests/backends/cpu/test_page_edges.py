"""No kernel touches a byte beyond its arrays: here each lies against an unreadable page, so that would end the run."""

import dataclasses
import itertools
import typing

import pytest
from support import against_a_page, assert_same, sample

import adjoint_kernels as K
from adjoint_kernels.backends.cpu import CpuBackend
from adjoint_kernels.plugin import Plan, Primitive
from adjoint_kernels.testing import check_backend


@dataclasses.dataclass(frozen=True)
class AtPageEdges:
    """The cpu backend, with every operand and result moved against a page while its kernel runs."""

    isa: str
    edge: str
    name, device = "edges", "cpu"

    def plan(self, task):
        algorithm, kernel = CpuBackend(self.isa).plan(task)

        def run(*arrays):
            moved = [against_a_page(array, self.edge) for array in arrays]
            first_result = len(task.operands)
            if task.in_place:
                moved[first_result] = moved[0]
            kernel(*moved)
            for result, computed in zip(arrays[first_result:], moved[first_result:], strict=True):
                result[...] = computed

        return Plan(algorithm, run)


@pytest.fixture(params=["start", "end"])
def at_edges(request, cpu):
    return AtPageEdges(cpu, request.param)


def assert_unchanged_by(backend, op, *arguments, **options):
    want = op(*arguments, **options)
    with K.use_backend(backend):
        got = op(*arguments, **options)
    for mine, theirs in zip(*(part if isinstance(part, tuple) else (part,) for part in (got, want)), strict=True):
        assert_same(mine, theirs)


@pytest.mark.parametrize("primitive", [primitive.__name__ for primitive in typing.get_args(Primitive)])
def test_every_conformance_case(at_edges, primitive):
    report = check_backend(at_edges, only=primitive)
    assert report, str(report)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "uint8", "int16"])
def test_windows_along_lines_that_end_inside_a_vector(at_edges, rng, dtype):
    for width, window, stride in itertools.product((5, 35, 131), (2, 3, 5, 33), (1, 2, 3)):
        x = sample(rng, (6, width), dtype, ties=True)
        for reducer, padding in [("sum", "valid"), ("max", "same"), ("mean", "same"), ("argmax", "valid")]:
            assert_unchanged_by(at_edges, K.reduce_window, x, reducer, (min(window, 5), window), stride, padding)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "uint8"])
def test_pools_in_both_layouts(at_edges, rng, dtype):
    for width, (size, stride, padding), last in itertools.product(
        (3, 7, 33, 71), [(2, 2, 0), (3, 2, 1), (3, 1, 1), (3, 2, 0)], (False, True)
    ):
        x = sample(rng, (2, 3, 5, width), dtype, ties=True)
        for op in (K.max_pool, K.max_pool_with_indices, K.avg_pool):
            assert_unchanged_by(at_edges, op, x, size, stride, padding, channels_last=last)
        values, indices = K.max_pool_with_indices(x, size, stride, padding, channels_last=last)
        assert_unchanged_by(at_edges, K.max_pool_backward, values, indices, x.shape, channels_last=last)
        for op in (K.max_pool, K.avg_pool) if x.dtype.kind == "f" else ():
            assert_unchanged_by(at_edges, K.vjp(op, x, size, stride, padding, channels_last=last)[1], values)
