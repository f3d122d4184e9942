"""The simulator finds what it is there to find. Each fault is planted in a copy of the real source."""

import os
import shutil

import numpy as np
import pytest
from simulator import library, stand_in

import adjoint_kernels as K
from adjoint_kernels.backends.cuda.arguments import SOURCES, Argument

FOLD = "fold<Sum<float>, 1>"


@pytest.fixture
def plant(tmp_path, monkeypatch):
    def plant(right, wrong):
        source = shutil.copytree(SOURCES, tmp_path / "cuda") / "window.cu"
        assert source.read_text().count(right) == 1
        source.write_text(source.read_text().replace(right, wrong))
        monkeypatch.setattr(stand_in.Machine, "library", library.Library([FOLD], source.parent))

    return plant


def sums():
    """Twice, for both orders of the threads."""
    x = np.arange(1, 1001, dtype=np.float32)
    with K.use_backend("cuda"):
        assert K.explain(K.sum, x).algorithm == FOLD
        return [float(K.sum(x)), float(K.sum(x + 1))]


def report_of_death(capfd):
    if (child := os.fork()) == 0:
        try:
            sums()
        finally:
            os._exit(0)
    assert os.waitpid(child, 0)[1] != 0
    return capfd.readouterr().err


def test_a_missing_barrier(plant):
    assert sums() == [500_500, 501_500]
    plant("__syncthreads();", "")
    assert sums() != [500_500, 501_500]


def test_a_barrier_that_some_threads_skip(plant):
    plant("__syncthreads();", "if (lane < half) __syncthreads();")
    with pytest.raises(RuntimeError, match="did not all reach one barrier"):
        sums()


def test_a_shuffle_that_some_lanes_skip(plant):
    plant("if (busy) {", "if (lane % 2) __shfl_xor_sync(WHOLE_WARP, lane, 1);\n    if (busy) {")
    with pytest.raises(RuntimeError, match="did not all reach one call"):
        sums()


def test_a_read_of_one_element_too_many(plant, capfd):
    plant("lesser(tap, end - 1)", "lesser(tap, end)")  # the value is discarded, so every result is still right
    assert "AddressSanitizer: heap-buffer-overflow" in report_of_death(capfd)


def test_an_unaligned_vector_load(plant, capfd):
    plant("if (busy) {", "if (load_pack<4>(static_cast<const float*>(task.terms.values) + 1).at[0] && busy) {")
    assert "misaligned address" in report_of_death(capfd)


@pytest.mark.parametrize(
    "fields",
    [
        {"values": None, "extra": None},
        {"values": None, "extra": None, "dtype": 0, "size": 1},
        {"values": 4096, "extra": None, "dtype": 0},
        {"values": None, "extra": None, "dtype": 1.0},
    ],
)
def test_an_argument_that_does_not_fit_the_signature(fields):
    with pytest.raises(TypeError):
        Argument("Terms", fields)
