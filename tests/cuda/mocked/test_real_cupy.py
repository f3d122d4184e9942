"""The Python side with the real CuPy: its arrays, allocators, streams and launches."""

import types

import cupy
import gpu_check
import numpy as np
import public_calls
import pytest
from simulator.mock_runtime import capturing, log

import adjoint_kernels as K

ROWS, INDEX = np.arange(120, dtype=np.float32).reshape(30, 4), np.arange(30) % 3
SUMS = ROWS.reshape(10, 3, 4).sum(0)


def test_a_call_runs_on_the_current_stream():
    with cupy.cuda.Stream() as stream:
        sums = K.segment_sum(cupy.asarray(ROWS), cupy.asarray(INDEX), 3)
        np.testing.assert_array_equal(sums.get(), SUMS, strict=True)
    assert type(sums) is cupy.ndarray and {own for _, own in log} == {stream.ptr}


def test_numpy_arrays_go_there_and_back():
    with K.use_backend("cuda"):
        np.testing.assert_array_equal(K.segment_sum(ROWS, INDEX, 3), SUMS)
        with pytest.raises(IndexError, match=r"index\[2\] is 2"):
            K.segment_sum(ROWS, INDEX, 2)


def test_a_graph_owns_its_scratch_memory_and_refuses_a_check():
    rows, index = cupy.asarray(ROWS), cupy.asarray(INDEX)
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        K.segment_sum(rows, index, 3, mode="drop")
        events = [event for event, _ in log]
        allocations = events.count("mallocAsync")
        assert allocations and events[-allocations:] == ["freeAsync"] * allocations
        with pytest.raises(K.BackendError, match="a CUDA graph cannot capture it"):
            K.segment_sum(rows, index, 3)
    assert len(log) == len(events)


def test_a_captured_call_is_replayed_on_new_values(monkeypatch):
    calls = [entry for entry in public_calls.EVERY if entry[1][0] in (K.segment_sum, K.edge_dot)]
    monkeypatch.setattr(public_calls, "EVERY", calls)
    assert gpu_check.graphs() and any(kernel.startswith("row_dots") for kernel, _ in log)


@pytest.fixture
def torch(monkeypatch):
    """Its tensors are the CPU's, which the mock's device memory is too. Its current stream is number 7."""
    torch = pytest.importorskip("torch")
    stream = types.SimpleNamespace(__cuda_stream__=lambda: (0, 7))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: stream)
    return torch


@pytest.fixture
def on_gpu(torch):
    class OnGpu(torch.Tensor):
        is_cuda, device = True, torch.device("cuda", 0)

    return lambda values: torch.as_tensor(values).as_subclass(OnGpu)


def test_tensors_use_pytorchs_stream_and_memory_and_leave_cupys_stream_alone(on_gpu):
    from adjoint_kernels.adapters.torch import views
    from adjoint_kernels.op import bind

    operation = bind(K.segment_sum, (ROWS, INDEX, 3), {"mode": "drop"})[0].operation
    out, chosen, pool = on_gpu(np.zeros_like(SUMS)), cupy.cuda.Stream(), cupy.get_default_memory_pool()
    held = pool.total_bytes()
    chosen.use()
    try:
        views.run_into(operation, [on_gpu(INDEX), on_gpu(ROWS)], [out])
        assert cupy.cuda.get_current_stream() is chosen
    finally:
        cupy.cuda.Stream.null.use()
    assert out.tolist() == SUMS.tolist() and pool.total_bytes() == held
    assert {stream for _, stream in log} == {7}
    capturing[7] = []
    views.run_into(operation, [on_gpu(INDEX), on_gpu(ROWS)], [out])
    assert capturing[7] and ("mallocAsync", 7) not in log


def test_an_empty_view_of_a_tensor(torch, on_gpu):
    from adjoint_kernels.adapters.torch import views

    assert views.to_cupy(on_gpu(torch.empty(0, 5)[:, 2:])).shape == (0, 3)


def test_weights_packed_from_a_tensor_go_to_each_device_once(torch, on_gpu):
    from adjoint_kernels.arrays.kinds import constant

    packed, elsewhere = K.pack_weights(on_gpu(ROWS)), torch.empty(1, device="meta")
    assert K.fully_connected(torch.ones(4), packed).tolist() == ROWS.sum(1).tolist()
    with torch.inference_mode():
        first = constant(packed._call_parts[0], elsewhere)
    assert constant(packed._call_parts[0], elsewhere) is first and not first.is_inference()
    assert constant(ROWS, elsewhere) is not constant(ROWS, elsewhere)


def test_inductor_keeps_the_ops_out_of_its_graphs(torch):
    from torch._inductor.utils import is_cudagraph_unsafe_fx_node

    K.sum(torch.ones(1))
    for name in ("apply", "call", "call_backward"):
        node = torch.fx.Graph().call_function(getattr(torch.ops.adjoint_kernels, name).default)
        assert is_cudagraph_unsafe_fx_node(node)
