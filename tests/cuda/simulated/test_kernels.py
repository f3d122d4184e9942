"""The kernels on the simulator, with the backend's own plans, grids and arguments."""

import mmap

import cupy
import numpy as np
import pytest
import tuned_cases
from simulator import stand_in

import adjoint_kernels as K
from adjoint_kernels import registry
from adjoint_kernels.backends.cuda import passes, segments
from adjoint_kernels.backends.cuda.catalogue import KERNELS
from adjoint_kernels.testing import Report, check_backend, check_case


def assert_pass(cases):
    report = Report("cuda", tuple(check_case(registry.named("cuda"), case) for case in cases))
    assert len(report.passed) == len(cases) > 0, report


def test_the_conformance_suite():
    report = check_backend("cuda")
    assert report and not report.not_supplied


def test_every_kernel_passes_cases_of_its_own():
    stand_in.machine.launched.clear()
    assert_pass([case for family in tuned_cases.FAMILIES for case in tuned_cases.cases_of(family)])
    assert set(KERNELS) - set(stand_in.machine.launched) == set()


def test_the_cuts_of_tasks_too_large_to_simulate(monkeypatch):
    """Threads that take several planes or long chunks, and sorting blocks that take several tiles."""
    monkeypatch.setattr(passes, "BUSY_THREADS", 16)
    monkeypatch.setattr(segments, "BUSY_THREADS", 16)
    monkeypatch.setattr(segments, "_MOST_SORT_BLOCKS", 2)
    for family in (tuned_cases.windows, tuned_cases.gradients, tuned_cases.scatters):
        assert_pass(tuned_cases.cases_of(family, seed=1)[::5])
    assert_pass([case for case in tuned_cases.cases_of(tuned_cases.scatters) if case.operands[0].size == 6500])


def test_offsets_beyond_32_bits():
    untouched_pages = np.frombuffer(mmap.mmap(-1, 3 * 2**31 + 4096, mmap.MAP_PRIVATE), np.float16)
    host = np.lib.stride_tricks.as_strided(untouched_pages, (4, 8), (2**31, 2))
    host[...] = values = np.arange(32, dtype=np.float16).reshape(4, 8) % 7
    index = np.array([3, 0, 3])
    for call in (
        lambda x, i: K.reduce_window(x, "argmax", (2, 3)),
        lambda x, i: K.sum(x, 0),
        lambda x, i: K.gather(x, i),
        lambda x, i: K.gather(x, (i, i)),
        lambda x, i: K.segment_sum(x[1:], i, 4),
        lambda x, i: K.embedding_bag(x, i[None]),
        lambda x, i: K.fully_connected(x, x),
        lambda x, i: K.fully_connected(x.T, x.T),
        lambda x, i: K.scatter_add(x, (i, i), 1, out=x),
    ):
        got = call(stand_in.wrapped(host, 0), cupy.asarray(index)).get()
        with K.use_backend("reference"):
            np.testing.assert_array_equal(got, call(values, index))


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
def test_a_packed_row_has_the_same_bits_from_every_kernel(dtype):
    rng = np.random.default_rng(0)
    x = cupy.asarray(rng.standard_normal((20, 1301)).astype(dtype))
    packed = K.pack_weights(cupy.asarray(rng.standard_normal((5, 1301)).astype(dtype)))
    batches = [x[:rows] for rows in (1, 3, 20)]
    assert len({K.explain(K.fully_connected, batch, packed).algorithm for batch in batches}) == 3
    assert len({K.fully_connected(batch, packed).get()[0].tobytes() for batch in batches}) == 1
