"""Autocast, what autograd keeps and computes, and PyTorch's other modes."""

import pytest
import torch
from support.spies import Counting
from torch.nn import functional as F

import adjoint_kernels as K

INDEX = torch.tensor([2, 0, 2])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("compiles", [False, True])
def test_autocast_casts_as_for_pytorchs_own_ops(dtype, compiles):
    volume, weights = torch.randn(1, 2, 4, 4, 4, dtype=dtype), torch.randn(3, 4, dtype=dtype, requires_grad=True)

    def ours(x):
        pools = K.max_pool(x, 2), K.max_pool(x[0], 2), K.avg_pool(x, 2), K.adaptive_avg_pool(x, 2)
        unpooled = K.max_unpool(*K.max_pool_with_indices(x[0], 2), x[0].shape)
        return K.fully_connected(x, weights), *pools, K.adaptive_max_pool(x, 2), unpooled, K.sum(x, 1)

    def theirs(x):
        pools = F.max_pool3d(x, 2), F.max_pool2d(x[0], 2), F.avg_pool3d(x, 2), F.adaptive_avg_pool3d(x, 2)
        unpooled = F.max_unpool2d(*F.max_pool2d_with_indices(x[0], 2), 2)
        return F.linear(x, weights), *pools, F.adaptive_max_pool3d(x, 2), unpooled, x.sum(1)

    torch.compiler.reset()
    with torch.autocast("cpu"):
        got = (torch.compile(ours, backend="aot_eager", fullgraph=True) if compiles else ours)(volume)
        want = theirs(volume)
        assert K.fully_connected(volume, K.pack_weights(weights.detach())).dtype == want[0].dtype
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(*(torch.autograd.grad(each[0].sum(), weights) for each in (got, want)))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: K.sum(x, 0),
        lambda x: K.gather(x, INDEX),
        lambda x: K.reduce_window(x, "max", (2, 2)),
        lambda x: K.reduce_window(x, "mean", (2, 2)),
        lambda x: K.segment_reduce(x, INDEX, 3, "max", fill_value=0),
        lambda x: K.scatter_add(x, INDEX, x),
        lambda x: K.embedding_bag(x, INDEX[None]),
        lambda x: K.fully_connected(x, torch.ones(2, 3)),
        lambda x: K.define("O(i) +=! X(I(i), j)", "X", "I")(x, INDEX),
    ],
)
@pytest.mark.parametrize("create_graph", [False, True])
def test_an_input_that_no_gradient_reads_may_be_changed(call, create_graph):
    leaf = torch.randn(3, 3, requires_grad=True)
    want = torch.autograd.grad(call(leaf).sum(), leaf)
    result = call(x := leaf.clone())
    x.zero_()
    torch.testing.assert_close(torch.autograd.grad(result.sum(), leaf, create_graph=create_graph), want)


def test_an_input_that_a_gradient_reads_is_still_watched():
    x, weights = torch.ones(2, 3), torch.ones(2, 3, requires_grad=True)
    result = K.fully_connected(x, weights)
    x.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_only_the_wanted_gradients_of_a_large_call_are_computed():
    x, weights, bias = (torch.ones(shape, requires_grad=True) for shape in ((2, 300), (500, 300), (500,)))
    for wanted in (x, weights, bias):
        with K.use_backend(backend := Counting()):
            torch.autograd.grad(K.fully_connected(x, weights, bias).sum(), wanted)
        assert len(backend.runs) == 2


def test_a_gradient_never_shares_memory_unknown_to_autograd():
    target, updates, seed = torch.zeros(3, requires_grad=True), torch.ones(3, requires_grad=True), torch.ones(3)
    for _ in range(2):
        K.scatter_add(target, INDEX, updates).backward(seed)
    assert seed.tolist() == [1, 1, 1] and target.grad.tolist() == [2, 2, 2]


def test_out_respects_inference_mode():
    with torch.inference_mode():
        out = torch.zeros(())
        assert K.sum(torch.ones(3), out=out) == 3
    with pytest.raises(RuntimeError, match="inference tensor"):
        K.sum(torch.ones(4), out=out)
    assert out == 3


def test_negative_bit_views():
    leaf, out = torch.tensor([1.0, 3.0, 2.0], requires_grad=True), torch.zeros(2)
    result = K.reduce_window(leaf._neg_view(), "prod", 2)
    assert result.tolist() == [3, 6]
    assert torch.autograd.grad(result, leaf, torch.ones(2)._neg_view())[0].tolist() == [-3, -3, -3]
    K.reduce_window(leaf.detach()._neg_view(), "max", 2, out=out._neg_view())
    assert out.tolist() == [1, 2]


def test_symbolic_trace():
    def model(x, index):
        pooled, _ = K.max_pool_with_indices(x, 2)
        return K.segment_sum(pooled, index, x.shape[0])

    x = torch.randn(3, 2, 4, 4)
    assert torch.equal(torch.fx.symbolic_trace(model)(x, INDEX), model(x, INDEX))


def test_per_example_gradients_of_a_linear_layer_are_one_node():
    weights, batch = torch.randn(4, 3, dtype=torch.float64), torch.randn(5, 2, 3, dtype=torch.float64)

    def per_example(linear):
        return torch.vmap(torch.func.grad(lambda weights, x: linear(x, weights).sin().sum()), (None, 0))

    torch.testing.assert_close(per_example(K.fully_connected)(weights, batch), per_example(F.linear)(weights, batch))
    graph = torch.fx.experimental.proxy_tensor.make_fx(per_example(K.fully_connected))(weights, batch).graph
    assert sum("adjoint_kernels" in str(node.target) for node in graph.nodes) == 2
    pairs = batch.requires_grad_(), torch.randn(5, 4, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(torch.vmap(K.fully_connected), pairs, check_forward_ad=True)


def test_functionalize():
    x = torch.randn(1, 2, 4, 4)
    torch.testing.assert_close(torch.func.functionalize(K.max_pool)(x, 2), F.max_pool2d(x, 2))
