"""What any release has stored still opens."""

import json
import pickle

import jax
import numpy as np
import pytest
import stored
import torch
from support import assert_same

import adjoint_kernels as K
import adjoint_kernels.adapters.jax
import adjoint_kernels.adapters.torch


def wherever(name):
    """Run a test on the folder of each release that stored this file."""
    folders = sorted(path.parent for path in stored.DATA.glob(f"*/{name}"))
    assert folders
    return pytest.mark.parametrize("folder", folders, ids=lambda folder: folder.name)


def unpickled(folder, name):
    return pickle.loads((folder / f"{name}.pickle").read_bytes())


@wherever("packed_float32.pickle")
@pytest.mark.parametrize("dtype", stored.PACKED_DTYPES)
def test_packed_weights(folder, dtype):
    packed = unpickled(folder, f"packed_{dtype}")
    assert_same(packed.unpack(), stored.WEIGHTS.astype(dtype))
    assert_same(K.fully_connected(np.ones(3), packed), stored.WEIGHTS.sum(1))


@wherever("defined_op.pickle")
def test_a_defined_op(folder):
    assert unpickled(folder, "defined_op")([[1, 2], [10, 20]], [[1, 0, 1]], [1, 100]).tolist() == [4221]


@wherever("reducer.pickle")
def test_a_reducer(folder):
    result, pullback = K.vjp(K.reduce_window, [3.0, 4.0], unpickled(folder, "reducer"), 2)
    assert (result.tolist(), pullback([5.0])[0].tolist()) == ([5], [3, 4])


@wherever("quantile.pickle")
def test_a_quantile_and_a_footprint(folder):
    quantile, cross = unpickled(folder, "quantile"), unpickled(folder, "footprint")
    assert K.reduce_window([[0, 5, 0], [9, 7, 6], [0, 8, 0]], quantile, cross).tolist() == [[6]]


@wherever("several_quantiles.pickle")
def test_several_quantiles(folder):
    assert K.reduce_window([1, np.nan, 3], unpickled(folder, "several_quantiles"), 3).tolist() == [[1.5], [2.5]]


@wherever("footprint_with_heights.pickle")
def test_a_footprint_with_heights(folder):
    assert K.reduce_window([[9, 5], [7, 3]], "max", unpickled(folder, "footprint_with_heights")).tolist() == [[6]]


@wherever("ranges.pickle")
def test_ranges(folder):
    assert K.reduce_ranges([1, 2, 4, 8, 16], "sum", unpickled(folder, "ranges")).tolist() == [0, 0, 1, 5, 2]


@pytest.mark.parametrize("path", sorted(stored.DATA.glob("*/*.pt2")), ids=lambda path: "/".join(path.parts[-2:]))
def test_an_exported_torch_program(path):
    program, inputs = torch.export.load(path).module(), stored.inputs()
    torch.testing.assert_close(program(*inputs), stored.PROGRAMS[path.stem](*inputs), equal_nan=True)


@wherever("xla_calls.json")
@pytest.mark.parametrize("name", stored.XLA_CALLS)
def test_a_call_in_an_exported_jax_program(folder, name):
    table, index = stored.xla_inputs()
    operands = {"segments": (index, table), "kept weights": (table, np.float32([0.1, 0.9]))}.get(name, (table,))
    want = jax.numpy.asarray(stored.XLA_CALLS[name](table, index))
    text = json.loads((folder / "xla_calls.json").read_text())[name]
    assert_same(np.asarray(jax.ffi.ffi_call("adjoint_kernels", want)(*operands, call=text)), np.asarray(want))
