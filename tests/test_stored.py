"""What any release has stored still opens."""

import pickle

import numpy as np
import pytest
import stored
import torch
from support import assert_same

import adjoint_kernels as K
import adjoint_kernels.adapters.torch

pytestmark = pytest.mark.parametrize("folder", sorted(stored.DATA.glob("*/")), ids=lambda folder: folder.name)


def unpickled(folder, name):
    return pickle.loads((folder / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("dtype", stored.PACKED_DTYPES)
def test_packed_weights(folder, dtype):
    packed = unpickled(folder, f"packed_{dtype}")
    assert_same(packed.unpack(), stored.WEIGHTS.astype(dtype))
    assert_same(K.fully_connected(np.ones(3), packed), stored.WEIGHTS.sum(1))


def test_a_defined_op(folder):
    assert unpickled(folder, "defined_op")([[1, 2], [10, 20]], [[1, 0, 1]], [1, 100]).tolist() == [4221]


def test_a_reducer(folder):
    result, pullback = K.vjp(K.reduce_window, [3.0, 4.0], unpickled(folder, "reducer"), 2)
    assert (result.tolist(), pullback([5.0])[0].tolist()) == ([5], [3, 4])


def test_an_exported_torch_program(folder):
    program, inputs = torch.export.load(folder / "every_family.pt2").module(), stored.inputs()
    torch.testing.assert_close(program(*inputs), stored.EveryFamily()(*inputs), equal_nan=True)
