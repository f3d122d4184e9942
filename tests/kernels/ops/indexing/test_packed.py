"""A packed index goes wherever its index would, in every library, and is never sorted again."""

import copy
import pickle

import dask.array as da
import jax
import numpy as np
import pytest
import stored
import torch
from support import assert_close, assert_same
from support.index_loops import MODES, random_index

import adjoint_kernels as K
from adjoint_kernels.backends.cpu import CpuBackend
from adjoint_kernels.ops.indexing.packed import restore
from examples import train_graphs

SIZE, COUNT, OFFSETS = 30, 50, [0, 7, 7, 20]
CALLS = {
    "gather": lambda run, t, u, i, **o: run(K.gather, t, i, **o),
    "gather columns": lambda run, t, u, i, **o: run(K.gather, t.T, i, axis=1, **o),
    "gather_along_axis": lambda run, t, u, i, **o: run(K.gather_along_axis, t[:, 0], i, 0, **o),
    "scatter_add": lambda run, t, u, i, **o: run(K.scatter_add, t, i, u, **o),
    "scatter_reduce": lambda run, t, u, i, **o: run(K.scatter_reduce, t, i, u, "prod", **o),
    "scatter_along_axis": lambda run, t, u, i, **o: run(
        K.scatter_along_axis, t[:, 0], i, u[:, 0], None, "replace", **o
    ),
    "segment mean": lambda run, t, u, i, **o: run(K.segment_reduce, u, i, SIZE, "mean", **o),
    "segment max": lambda run, t, u, i, **o: run(K.segment_reduce, u, i, SIZE, "max", **o),
    "segment median": lambda run, t, u, i, **o: run(K.segment_reduce, u.T, i, SIZE, "median", axis=1, **o),
    "segment_softmax": lambda run, t, u, i, **o: run(K.segment_softmax, u, i, SIZE, **o),
    "aggregate": lambda run, t, u, i, **o: run(K.aggregate, t, i, i, SIZE, weights=u[:, 0], **o),
    "embedding_bag": lambda run, t, u, i, **o: run(
        K.embedding_bag, t, i, OFFSETS, reducer="mean", weights=u[:, 0], **o
    ),
    "embedding_bag_backward": lambda run, t, u, i, **o: K.embedding_bag_backward(
        t[:4], i, SIZE, OFFSETS, reducer="mean", **o
    ),
}


def both_ways(op, *args, **kwargs):
    result, pullback = K.vjp(op, *args, **kwargs)
    return result, *pullback(np.nan_to_num(result, posinf=0, neginf=0))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", CALLS)
def test_it_goes_wherever_its_index_would(backend, rng, name, mode):
    arrays, index = (
        (rng.standard_normal((SIZE, 3)), rng.standard_normal((COUNT, 3))),
        random_index(rng, COUNT, SIZE, mode),
    )
    got = CALLS[name](both_ways, *arrays, K.pack_index(index, SIZE, mode=mode), mode="clip")
    for mine, theirs in zip(got, CALLS[name](both_ways, *arrays, index, mode=mode), strict=True):
        assert_close(mine, theirs, 10)


class Watching(CpuBackend):
    def __init__(self, isa):
        super().__init__(isa)
        self.algorithms = []

    def plan(self, task):
        plan = super().plan(task)
        self.algorithms.append(plan.algorithm)
        return plan


@pytest.mark.parametrize(
    "name", ["gather", "scatter_add", "segment mean", "segment median", "segment_softmax", "aggregate", "embedding_bag"]
)
def test_no_call_or_gradient_sorts_it(cpu, rng, name):
    table, updates, watching = rng.standard_normal((SIZE, 900)), rng.standard_normal((COUNT, 900)), Watching(cpu)
    with K.use_backend(watching):
        CALLS[name](both_ways, table, updates, K.pack_index(rng.integers(0, SIZE, COUNT), SIZE))
    sorts = [each for each in watching.algorithms if "sort" in each or "partition" in each]
    assert sorts and all("packed index" in each for each in sorts)


def test_in_a_tuple_in_a_statement_and_beside_dask():
    table, packed = np.arange(6.0).reshape(3, 2), K.pack_index([2, 0, 2], 3)
    assert_same(K.gather(table, (packed, [0, 1, 3]), mode="wrap"), np.array([4.0, 1, 5]))
    assert_same(
        K.define("O(I(n), r) +=! X(n, r)", "I", "X")(packed, table, shape=(3, 2)), K.segment_sum(table, packed, 3)
    )
    assert_same(K.segment_sum(da.from_array(table, 2), packed, 3).compute(), K.segment_sum(table, packed, 3))


def test_it_is_a_copy_and_immutable():
    index = np.array([1, 0])
    packed = K.pack_index(index, 2)
    index[0] = packed.unpack()[0] = 0
    assert packed.unpack().tolist() == [1, 0]
    assert copy.deepcopy(packed) is K.pack_index(packed, 2) is packed
    with pytest.raises(AttributeError, match="immutable"):
        packed.size = 3


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: K.pack_index([0, 3], 3), IndexError, r"index\[1\] is 3, outside the valid range \[0, 3\)"),
        (lambda: K.pack_index([[0]], 3), ValueError, "must be flat"),
        (lambda: K.pack_index([0.5], 3), TypeError, "index has dtype float64"),
        (
            lambda: K.gather(np.ones(4), K.pack_index([0], 3)),
            ValueError,
            "index was packed for size 3, but is used here for size 4",
        ),
        (
            lambda: K.gather(np.ones((3, 3)), (K.pack_index([0], 3, mode="drop"), [0])),
            ValueError,
            'mode must be "drop" too',
        ),
        (
            lambda: K.define("O(n) = X(I(n))", "X", "I")([1], K.pack_index([0], 1, mode="drop")),
            ValueError,
            "cannot drop terms",
        ),
        (lambda: K.aggregate(da.ones(3), [0], [0], 1), TypeError, "do not take Dask arrays, nor do the graph ops"),
    ],
)
def test_misuse_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(("part", "values"), [(1, [0, 1, 9]), (1, [-1, 1, 2]), (2, [0, 5, 3]), (2, [1, 2, 3])])
def test_forged_groups_are_refused(cpu, part, values):
    parts = list(K.pack_index([1, 0, 1], 2)._call_parts)
    parts[part] = np.int32(values)
    forged, x = K.PackedIndex(*parts), np.ones((3, 2))
    for call in (
        K.segment_softmax,
        lambda *args: K.segment_reduce(*args, "median"),
        lambda x, *rest: K.aggregate(x, [0, 1, 2], *rest),
    ):
        with pytest.raises(IndexError):
            call(x, forged, 2)


def test_pickles():
    kept = pickle.loads((stored.DATA / "0.2.0" / "packed_index.pickle").read_bytes())
    fresh = pickle.loads(pickle.dumps(K.pack_index(torch.tensor(stored.EDGES), 4, mode="drop")))
    for packed in (kept, fresh):
        assert_same(K.segment_sum([1, 10, 100, 1000], packed, 4), np.array([10, 0, 0, 1001]))
    (state,) = fresh.__reduce__()[1]
    with pytest.raises(ValueError, match="has version 2, but must have 1"):
        restore(state | {"version": 2})
    for damage in ({"size": 5}, {"data": state["data"][::-1]}, {"length": None}):
        with pytest.raises(ValueError, match="damaged"):
            restore(state | damage)


def attention(x, source, target):
    scores = K.edge_dot(x, x, source, target)
    messages = K.aggregate(x, source, target, x.shape[0], weights=K.segment_softmax(scores, target, x.shape[0]))
    extras = K.aggregate(x, source, target, x.shape[0], "max") * K.aggregate(x, source, target, x.shape[0], "mean")
    return (messages**2 + extras).sum() + (
        K.segment_softmax(K.gather(x, source), target, x.shape[0], log=True) ** 2
    ).sum()


def example(rng, nodes=5, edges=12):
    x, ends = torch.tensor(rng.standard_normal((nodes, 2, 3)), requires_grad=True), rng.integers(0, nodes, (2, edges))
    return x, ends, torch.autograd.grad(attention(x, *ends), x)[0]


def test_pytorch_differentiates_twice(rng):
    x, ends, _ = example(rng, 3, 6)
    packed = [K.pack_index(torch.tensor(end), 3) for end in ends]
    assert torch.autograd.gradcheck(lambda x: attention(x, *packed), x, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(lambda x: attention(x, *packed), x, fast_mode=True)


@pytest.mark.parametrize("kind", [np.asarray, torch.tensor])
def test_one_compiled_program_serves_every_graph(rng, kind):
    torch._dynamo.reset()
    compiled = torch.compile(attention, backend="aot_eager", fullgraph=True, dynamic=True)
    for number, sizes in enumerate([(5, 12), (7, 20)]):
        x, ends, want = example(rng, *sizes)
        with torch._dynamo.config.patch(error_on_recompile=number > 0):
            loss = compiled(x, *(K.pack_index(kind(end), len(x)) for end in ends))
        torch.testing.assert_close(torch.autograd.grad(loss, x)[0], want)


def test_it_can_be_made_in_compiled_code_and_exported(rng):
    x, ends, _ = example(rng)

    class Model(torch.nn.Module):
        def forward(self, x, source, target):
            return attention(x, source, K.pack_index(target, 5))

    inputs = x, K.pack_index(torch.tensor(ends[0]), 5), torch.tensor(ends[1])
    for model in (
        torch.compile(Model(), backend="aot_eager", fullgraph=True),
        torch.export.export(Model(), inputs).module(),
    ):
        torch.testing.assert_close(model(*inputs), attention(x, *ends))


def test_jax_takes_it_as_a_constant_as_an_argument_and_from_traced_edges(rng):
    tensor, ends, want = example(rng)
    x, packed = tensor.detach().float().numpy(), [K.pack_index(end, 5) for end in ends]
    for got in (
        jax.jit(jax.grad(lambda x: attention(x, *packed)))(x),
        jax.jit(jax.grad(attention))(x, *packed),
        jax.jit(jax.grad(lambda x, ends: attention(x, *(K.pack_index(end, 5) for end in ends))))(x, ends),
        jax.vmap(jax.grad(lambda x: attention(x, *packed)))(np.stack([x, x]))[1],
    ):
        np.testing.assert_allclose(got, want, 1e-4, 1e-4)


def test_the_example_gives_the_same_losses_both_ways(capsys):
    train_graphs.main(nodes=400, edges=3000, steps=8, compiles=False)
    losses = [float(line.partition("loss")[2].split()[0]) for line in capsys.readouterr().out.splitlines()]
    assert losses[::2] == pytest.approx(losses[1::2], abs=2e-4) and max(losses) < 2
