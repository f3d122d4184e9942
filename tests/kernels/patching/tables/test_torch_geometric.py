"""Patched layers and functions against the same ones unpatched."""

import copy
import functools
import inspect
import io
import math
import pickle
import re
import zipfile
from unittest import mock

import numpy as np
import pytest
import torch
from support import EXAMPLES
from support.patched import one, rarely
from torch_geometric import EdgeIndex, nn, utils

import adjoint_kernels as K

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Sparse", "ignore:Converting a tensor")

NODES, TARGETS, EDGES, WIDTH = 30, 21, 160, 6
FLOWS = "source_to_target", "target_to_source"
PROPAGATE, SCATTER, SOFTMAX = (f"torch_geometric.{name}" for name in ("propagate", "scatter", "softmax"))


@pytest.fixture(autouse=True)
def seeded_in_float64():
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def scatter(*args):
    """Whichever is in force when it is called."""
    return utils.scatter(*args)


def softmax(*args):
    return utils.softmax(*args)


def features(*shape, dtype=torch.float64):
    """Few distinct values, 0 among them, so that extremes tie."""
    return torch.randint(-2, 3, shape).to(dtype).requires_grad_()


def edges(sources=NODES, targets=NODES):
    """With loops and repeats. The last nodes are isolated."""
    return torch.stack([torch.randint(sources - 3, (EDGES,)), torch.randint(targets - 3, (EDGES,))])


def outcome(function, leaves):
    """The result, its gradients and the next random number."""
    torch.manual_seed(1)
    result = function()
    gradients = torch.autograd.grad(result, leaves, torch.randn_like(result), allow_unused=True) if leaves else ()
    return result, gradients, torch.rand(1)


def compared(function, *leaves):
    """Returns the calls taken, by name, with those of `aggregate`."""
    expected = outcome(function, leaves)
    spy = mock.patch.object(K, "aggregate", wraps=K.aggregate)
    with K.patch("torch_geometric", always=True) as patch, spy as aggregate:
        found = outcome(function, leaves)
    torch.testing.assert_close(found, expected, equal_nan=True)
    assert (type(found[0]), found[0].stride()) == (type(expected[0]), expected[0].stride())
    counts = patch.report(raw=True)
    return {name: counts.get(name, (0,))[0] for name in (PROPAGATE, SCATTER, SOFTMAX)} | {"fused": aggregate.call_count}


def layer_compared(layer, *args):
    tensors = [each for arg in args for each in (arg if isinstance(arg, tuple) else (arg,)) if torch.is_tensor(each)]
    layer = layer.to(tensors[0].dtype)
    return compared(lambda: layer(*args), *(each for each in tensors if each.requires_grad), *layer.parameters())


def sized(layer, *args, **kwargs):
    return functools.partial(layer, WIDTH, 4, *args, **kwargs)


WEIGHTED = [
    sized(nn.GCNConv),
    sized(nn.GCNConv, normalize=False, aggr="mean"),
    sized(nn.GraphConv),
    sized(nn.ChebConv, 3),
    sized(nn.SGConv, 2),
    sized(nn.SSGConv, 0.1),
    sized(nn.TAGConv),
    sized(nn.MixHopConv),
    functools.partial(nn.APPNP, 2, 0.1, dropout=0.3),
    functools.partial(nn.GatedGraphConv, WIDTH, 2),
    nn.LGConv,
    nn.WLConvContinuous,
]
BIPARTITE = [
    sized(nn.SAGEConv),
    sized(nn.GraphConv),
    sized(nn.MFConv),
    sized(nn.SignedConv, True),
    sized(nn.GATConv, heads=3, dropout=0.3),
    sized(nn.GATv2Conv, heads=2, concat=False, dropout=0.3),
    sized(nn.TransformerConv, heads=2, dropout=0.3),
    lambda **kwargs: nn.GINConv(torch.nn.Linear(WIDTH, 4), train_eps=True, **kwargs),
    nn.SimpleConv,
]
OTHERS = [sized(nn.GATConv), sized(nn.ClusterGCNConv), sized(nn.SuperGATConv, heads=2), nn.AGNNConv]


def name_of(make):
    return getattr(make, "func", make).__name__


def signed(layer, edge_index):
    return [edge_index, edge_index[:, ::2]] if isinstance(layer, nn.SignedConv) else [edge_index]


@pytest.mark.parametrize("flow", FLOWS)
@pytest.mark.parametrize("make", WEIGHTED + BIPARTITE + OTHERS, ids=name_of)
def test_a_stock_layer_is_fused(make, flow):
    layer, edge_index = make(flow=flow), edges()
    if isinstance(layer, nn.SuperGATConv):  # it samples negative edges with Python's generator
        layer.eval()
    taken = layer_compared(layer, features(NODES, WIDTH), *signed(layer, edge_index))
    assert taken["fused"]


@pytest.mark.parametrize("make", WEIGHTED, ids=name_of)
def test_edge_weights_get_gradients(make):
    weights = torch.rand(EDGES, requires_grad=True)
    assert layer_compared(make(), features(NODES, WIDTH), edges(), weights)["fused"]


@pytest.mark.parametrize("make", BIPARTITE, ids=name_of)
def test_a_bipartite_graph(make):
    x, layer, edge_index = (features(NODES, WIDTH), features(TARGETS, WIDTH)), make(), edges(NODES, TARGETS)
    assert layer_compared(layer, x, *signed(layer, edge_index))["fused"]


def test_layers_with_further_arguments():
    x, edge_index, attributes = features(NODES, WIDTH), edges(), features(EDGES, 3)
    for layer, *args in [
        (nn.GCN2Conv(WIDTH, 0.1), x, x, edge_index),
        (nn.FAConv(WIDTH, dropout=0.3), x, x, edge_index),
        (nn.PDNConv(WIDTH, 4, 3, 5), x, edge_index, attributes),
        (nn.RGCNConv(WIDTH, 4, 3), x, edge_index, torch.randint(3, (EDGES,))),
        (nn.GATConv(WIDTH, 4, 2, edge_dim=3), x, edge_index, attributes),
        (nn.GATv2Conv(WIDTH, 4, 2, edge_dim=3), x, edge_index, attributes),
        (nn.GATConv(WIDTH, 4, 2), (x, None), edges(NODES, TARGETS), None, (NODES, TARGETS)),
        (nn.SAGEConv(WIDTH, 4), features(NODES, WIDTH, dtype=torch.float32), EdgeIndex(edge_index)),
        (nn.LabelPropagation(2, 0.5), x.detach(), edge_index),
    ]:
        assert layer_compared(layer, *args)["fused"], layer


def test_other_layers_scatter_here():
    x, edge_index, attributes = features(NODES, WIDTH), edges(), features(EDGES, WIDTH)
    for layer, *args in [
        (nn.EdgeConv(torch.nn.Linear(2 * WIDTH, 4)), x, edge_index),
        (nn.GINEConv(torch.nn.Linear(WIDTH, 4)), x, edge_index, attributes),
        (nn.GENConv(WIDTH, WIDTH, norm=None), x, edge_index),
        (nn.ARMAConv(WIDTH, 4, dropout=0.3), x, edge_index),
        (nn.ResGatedGraphConv(WIDTH, 4), x, edge_index),
        (nn.SAGEConv(WIDTH, 4, aggr=["mean", "max", "std"]), x, edge_index),
        (nn.GCNConv(WIDTH, 4), features(2, NODES, WIDTH), edge_index),
        (nn.TransformerConv(WIDTH, 4, 2, edge_dim=WIDTH), x, edge_index, attributes),
        (nn.GraphConv(WIDTH, 4), x, edge_index, torch.rand(EDGES).float()),  # weights of another dtype
    ]:
        taken = layer_compared(layer, *args)
        assert taken[SCATTER] and not taken["fused"], layer


def test_sorted_edges_in_deterministic_mode():
    layer = nn.GATConv(WIDTH, 4, 2, add_self_loops=False)
    layer.aggr_module._deterministic = True
    by_target, _ = EdgeIndex(edges(), sparse_size=(NODES, NODES)).sort_by("col")
    for adjacency in utils.to_torch_csr_tensor(edges(), size=NODES), by_target:
        assert layer_compared(layer, features(NODES, WIDTH), adjacency)[PROPAGATE]


@pytest.mark.parametrize("aggr", ["max", "min"])
def test_ties_share_the_gradient(aggr):
    layer, args = nn.GraphConv(WIDTH, 4, aggr=aggr), (features(NODES, WIDTH), edges(), features(EDGES))
    assert layer_compared(layer, *args)[SCATTER] and layer_compared(layer, *args[:2])[SCATTER]
    with torch.no_grad():
        assert compared(lambda: layer(*args))["fused"]


@pytest.mark.parametrize("odd", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("aggr", ["sum", "mean", "max", "min"])
def test_messages_that_are_not_finite(aggr, odd):
    x, layer, edge_index = torch.randn(WIDTH, NODES).T, nn.SimpleConv(aggr), edges()
    x[torch.rand(x.shape) < 0.1] = x[:, 0] = odd
    for weights in None, features(EDGES).detach():
        assert compared(functools.partial(layer, x, edge_index, weights))["fused"]


@pytest.mark.parametrize("odd", [None, math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("reduce", ["sum", "add", "mean", "max", "amin", "mul", "any"])
def test_scatter(reduce, odd):
    for shape, dim, size in ((40,), 0, None), ((40, 5), -2, 25), ((3, 40, 2), 1, 20):
        src, index = features(*shape), torch.randint(20, (40,))
        if odd is not None:
            src.detach()[torch.rand(shape) < 0.4] = odd
        for given in src, src.transpose(0, -1).contiguous().transpose(0, -1):
            taken = compared(functools.partial(scatter, given, index, dim, size, reduce), *[src] * given.is_leaf)
            assert taken[SCATTER] == (reduce not in ("mul", "any"))


@pytest.mark.parametrize("odd", [None, math.nan, math.inf, -math.inf])
def test_softmax(odd):
    for shape, dim, size in ((40,), 0, None), ((40, 5), -2, 25), ((3, 40, 2), 1, 20):
        src, index = features(*shape), torch.randint(20, (40,))
        if odd is not None:
            src.detach()[torch.rand(shape) < 0.4] = odd
        taken = compared(functools.partial(softmax, src, index, None, size, dim), src)
        assert taken[SOFTMAX] == (odd in (None, math.inf))


def draw_index(rng, size, count):
    """Now and then with one that is out of range."""
    index = torch.randint(size, (count,))
    index[:1] = rarely(rng, 0, -1, size)
    return index.sort().values if rng.random() < 0.2 else index


def draw_grouped(rng):
    """Values, their index, its axis and its size."""
    size, count = one(rng, 1, 5, 60), rarely(rng, one(rng, 1, 9, 200), 0)
    before, after = one(rng, (), (), (3,)), one(rng, (), (1,), (5,), (2, 17))
    src = features(*before, count, *after, dtype=one(rng, torch.float32, torch.float64)).detach()
    src[torch.rand(src.shape) < 0.2] = rarely(rng, one(rng, 0, 0.3), math.nan, math.inf, -math.inf)
    src = src.transpose(0, -1).contiguous().transpose(0, -1) if rng.random() < 0.2 else src
    dim, given = len(before) - one(rng, 0, src.ndim), one(rng, None, size, size + 3)
    return src.requires_grad_(rng.random() < 0.7), draw_index(rng, size, count), dim, given


def draw_scatter(rng):
    src, *others = draw_grouped(rng)
    reduce = rarely(rng, one(rng, "sum", "add", "mean", "max", "min", "amax", "amin"), "mul", "median")
    return functools.partial(scatter, src, *others, reduce), [src]


def draw_softmax(rng):
    src, index, dim, size = draw_grouped(rng)
    return functools.partial(softmax, src, index, None, size, dim), [src]


def draw_layer(rng):
    nodes, count, flow = one(rng, 1, 7, 60), rarely(rng, one(rng, 1, 9, 200), 0), one(rng, *FLOWS)
    x, weights = features(nodes, WIDTH), []
    edge_index = torch.stack([draw_index(rng, nodes, count) for _ in range(2)])
    if rng.random() < 0.4:
        layer = nn.SimpleConv(one(rng, "sum", "mean", "max", "min"), one(rng, None, "self_loop"), flow=flow)
    else:
        layer = one(rng, *WEIGHTED, *BIPARTITE, nn.AGNNConv)(flow=flow)
    if "edge_weight" in inspect.signature(layer.forward).parameters and rng.random() < 0.5:
        weights = [torch.rand(count).requires_grad_(rng.random() < 0.5)]
    args = x.requires_grad_(rng.random() < 0.7), *signed(layer, edge_index), *weights
    return functools.partial(layer, *args), [*args, *layer.parameters()]


def refusal(function):
    try:
        function()
    except Exception as error:
        return repr(error)


@pytest.mark.parametrize(("draw", "route"), [(draw_scatter, SCATTER), (draw_softmax, SOFTMAX), (draw_layer, PROPAGATE)])
def test_drawn_calls(draw, route):
    taken = 0
    for seed in range(EXAMPLES // 2):
        torch.manual_seed(seed)
        function, tensors = draw(np.random.default_rng(seed))
        if error := refusal(function):
            with K.patch("torch_geometric", always=True):
                assert refusal(function) == error, seed
        else:
            taken += bool(compared(function, *(each for each in tensors if each.requires_grad))[route])
    assert taken > 0.4 * (EXAMPLES // 2)


@pytest.mark.parametrize(
    "make", [sized(nn.GATConv, 2), sized(nn.TransformerConv), sized(nn.SAGEConv, "max")], ids=name_of
)
def test_second_and_batched_gradients(make):
    layer, x, edge_index = make(), features(NODES, WIDTH), edges()

    def gradient():
        return torch.autograd.grad(layer(x, edge_index).square().sum(), x, create_graph=True)[0]

    assert compared(gradient, x)[PROPAGATE]
    compared(lambda: torch.func.jacrev(lambda x: layer(x, edge_index).sum(0))(x))
    compared(lambda: torch.autograd.functional.jacobian(lambda x: layer(x, edge_index).sum(0), x, vectorize=True))


def test_a_program_may_write_to_inputs_and_results():
    x, scores, edge_index, layer = features(NODES, WIDTH), features(EDGES), edges(), nn.SimpleConv()

    def program():
        hidden = x * 2
        result = layer(hidden, edge_index, softmax(scores, edge_index[1]).mul_(2))
        return hidden.add_(result.relu_())

    assert compared(program, x, scores)["fused"]


def test_nothing_is_kept_between_calls():
    layer, x, edge_index = nn.SAGEConv(WIDTH, 4), torch.randn(NODES, WIDTH), edges()
    with K.patch("torch_geometric", always=True):
        layer(x, edge_index)
        edge_index.numpy()[:] = edges().numpy()
        found = layer(x, edge_index)
    torch.testing.assert_close(found, layer(x, edge_index))


class Squared(nn.SAGEConv):
    def message(self, x_j):
        return x_j**2


def test_a_program_that_looks_at_messages_is_given_tensors():
    def check(*seen):
        assert all(type(each) is torch.Tensor for each in seen)

    changes = [
        lambda layer: layer.register_message_forward_pre_hook(lambda _, args: check(args[0]["x_j"])),
        lambda layer: layer.register_message_forward_hook(lambda _, args, out: out**2),
        lambda layer: layer.aggr_module.register_forward_pre_hook(lambda _, args: check(*args)),
        lambda layer: setattr(layer, "message", functools.wraps(layer.message)(lambda x_j: x_j**2)),
        lambda layer: (setattr(layer, "explain", True), setattr(layer, "_edge_mask", torch.rand(EDGES))),
    ]
    layers = [nn.SAGEConv(WIDTH, 4) for _ in changes]
    for layer, change in zip(layers, changes, strict=True):
        change(layer)
    for layer in (*layers, Squared(WIDTH, 4)):
        taken = layer_compared(layer, features(NODES, WIDTH), edges())
        assert taken[SCATTER] and not taken[PROPAGATE]


def test_errors_are_the_originals():
    x, layer, index = torch.randn(NODES, WIDTH), nn.GraphConv(WIDTH, 4), torch.arange(NODES)
    for function, *args in [
        *((layer, x, torch.tensor(bad)) for bad in ([[0], [NODES]], [[NODES], [0]], [[-1], [0]], [[0], [-1]])),
        (layer, x, edges(), torch.rand(EDGES - 1)),
        (layer, x, edges(), None, (NODES + 1, NODES)),
        (layer, x, edges().float()),
        (scatter, x, index, 2),
        (scatter, x, index, 0, 3),
        (scatter, x, index, 0, True),
        (scatter, x, index, 0, 40.0),
        (scatter, x, index, 0, (40,)),
        (scatter, x, index - 1),
        (scatter, x, index[1:]),
        (scatter, x, index, 0, None, "median"),
        (softmax, x),
        (softmax, x, index, None, 3),
    ]:
        with pytest.raises(Exception) as expected:
            function(*args)
        with (
            K.patch("torch_geometric", always=True),
            pytest.raises(expected.type, match=re.escape(str(expected.value))),
        ):
            function(*args)


def test_small_calls_are_passed_on_and_large_ones_taken():
    layer = nn.GATConv(WIDTH, 8, 4)
    for count in 100, 60_000:
        x, edge_index = torch.randn(2000, WIDTH), torch.randint(2000, (2, count))
        with K.patch("torch_geometric") as patch:
            found = layer(x, edge_index)
        torch.testing.assert_close(found, layer(x, edge_index))
        assert [bool(patch.report(raw=True)[name][0]) for name in (PROPAGATE, SOFTMAX)] == [count > 100] * 2


def scripted(layer, args):
    torch.jit.save(torch.jit.script(layer), file := io.BytesIO())
    with zipfile.ZipFile(file) as archive:
        assert not any(b"adjoint_kernels" in archive.read(name) for name in archive.namelist())
    script = torch.jit.load(io.BytesIO(file.getvalue()))
    return script, script.code


def traced(layer, args):
    trace = torch.jit.trace(layer, args, check_trace=False)
    return trace, str([node.kind() for node in trace.inlined_graph.nodes()])


def exported(layer, args):
    program = torch.export.export(layer, args)
    return program.module(), program.graph_module.code


def compiled(layer, args):
    graphs = []
    function = torch.compile(layer, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    function(*args)
    return function, graphs[0].code


class Attending(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.AGNNConv(add_self_loops=False)

    def forward(self, x, edge_index):
        return self.layer(x, edge_index)


@pytest.mark.parametrize("capture", [scripted, traced, exported, compiled])
def test_a_captured_program_has_nothing_of_ours(capture):
    model, args = Attending(), (torch.randn(NODES, WIDTH), edges())
    with K.patch("torch_geometric", always=True) as patch:
        function, text = capture(model, args)
    assert not any(taken for taken, _ in patch.report(raw=True).values())
    assert "adjoint_kernels" not in text and "PythonOp" not in text
    args = torch.randn(NODES, WIDTH), edges()
    torch.testing.assert_close(function(*args), model(*args))


def test_pickles_and_copies_have_nothing_of_ours():
    layer, args = nn.GCNConv(WIDTH, 4, cached=True), (torch.randn(NODES, WIDTH), edges())
    with K.patch("torch_geometric", always=True):
        result = layer(*args)
        stored, twin = pickle.dumps((layer, result.detach(), utils.scatter, utils.softmax)), copy.deepcopy(layer)
    assert b"adjoint_kernels" not in stored
    torch.testing.assert_close([pickle.loads(stored)[0](*args), twin(*args)], [result, result])
    assert not hasattr(utils.scatter, "__prepare_scriptable__")
