"""`patch("torch")`, against PyTorch unpatched."""

import functools
import json
import math
import random
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import support
import torch
import torch.nn.functional as F
from support import EXAMPLES
from support.torch_calls import assert_same_outcome, outcome
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import adjoint_kernels as K
from adjoint_kernels.patching.tables import routes_of
from adjoint_kernels.patching.tables.torch import products
from adjoint_kernels.patching.tables.torch.common import FLOATS


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def calls_taken(calls, always=True, tolerance=1e-4):
    """By route, once each call has been found to give what it gives unpatched."""
    wanted = [outcome(*call) for call in calls]
    with K.patch("torch", always=always) as patched:
        for call, want in zip(calls, wanted, strict=True):
            assert_same_outcome(outcome(*call), want, tolerance)
    return {name.removeprefix("torch."): count for name, (count, _) in patched.report(raw=True).items() if count}


def compare(calls, *taken, **options):
    """Just those routes must have had a call taken."""
    assert set(calls_taken(calls, **options)) == set(taken)


def values(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def in_any_order(draw, x):
    """Dense in the usual order, with channels last or with any other; or with gaps."""
    axes = list(range(x.ndim))
    order = draw.choice([axes, axes, [0, *axes[2:], 1][: x.ndim], draw.sample(axes, x.ndim), None])
    laid = x.new_empty(*x.shape, 2)[..., 0] if order is None else torch.empty_permuted(x.shape, order, dtype=x.dtype)
    return laid.detach().copy_(x.detach()).requires_grad_(x.requires_grad)


def test_a_sample_of_pytorchs_own_cases():
    command = [sys.executable, "-m", "support.op_infos", "25"]
    done = subprocess.run(command, cwd=Path(support.__file__).parents[1], capture_output=True, text=True, check=True)
    assert not done.stderr
    assert sum(taken > 0 for taken, _ in json.loads(done.stdout).values()) > 0.8 * len(routes_of("torch"))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16])
def test_products(dtype):
    draw, calls = random.Random(0), []
    for _ in range(EXAMPLES // 5):
        m, k, n = draw.choices([1, 2, 17, 40], k=3)
        a, b, bias = (in_any_order(draw, values(*shape, dtype=dtype)) for shape in ((3, m, k), (3, k, n), (m, n)))
        calls += [(torch.bmm, a, b), (torch.mm, a[0], b[0]), (F.linear, a, b[0].T, bias[0])]
        calls += [(torch.addmm, bias, a[0], b[0]), (torch.mm, a, b), (torch.bmm, a, b[:2]), (torch.mm, a[0], bias)]
    compare(calls, "mm", "addmm", "bmm", tolerance=max(1e-4, 4 * torch.finfo(dtype).eps))


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_pools_with_ties_nan_and_infinities(rank):
    draw, calls = random.Random(rank), []
    for _ in range(50):  # some later draws abort PyTorch's own gradient, unpatched
        x = torch.randn(*draw.choices([1, 3], k=draw.choice([1, 2, 2])), *draw.choices([1, 5, 8, 9], k=rank)).round()
        x = in_any_order(draw, x.masked_fill(x < 0.5, draw.choice([0, 0, 0, math.nan, -math.inf])).requires_grad_())
        taps, stride, size, dilation = (draw.choices(range(1, most), k=rank) for most in (4, 4, 7, 3))
        geometry, ceil_mode = (taps, stride, draw.choice([0, 0, 1])), draw.random() < 0.5
        calls += [
            (getattr(F, f"max_pool{rank}d_with_indices"), x, *geometry, dilation, ceil_mode),
            (getattr(F, f"avg_pool{rank}d"), x, *geometry, ceil_mode, draw.random() < 0.5),
            (getattr(F, f"adaptive_max_pool{rank}d_with_indices"), x, size),
            (getattr(F, f"adaptive_avg_pool{rank}d"), x, size),
        ]
    names = "max_pool{}d_with_indices", "avg_pool{}d", "avg_pool{}d_backward", "adaptive_max_pool{}d"
    compare(calls, *(name.format(max(rank, 2)) for name in (*names, "_adaptive_avg_pool{}d")))


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_depthwise_convolutions(rank):
    draw, calls = random.Random(rank), []
    for _ in range(EXAMPLES):
        taps, stride, dilation = (draw.choices(range(1, most), k=rank) for most in (5, 4, 3))
        x = in_any_order(draw, values(draw.choice([1, 2]), 3, *draw.choices([1, 7, 8, 12], k=rank)))
        weight, bias = in_any_order(draw, values(3, 1, *taps)), draw.choice([None, values(3), values(3), values(1)])
        calls.append((getattr(F, f"conv{rank}d"), x, weight, bias, stride, draw.choice([0, 1, 4]), dilation, 3))
    compare(calls, "convolution", "convolution_backward")


def test_gathers_and_scatters():
    draw, calls = random.Random(0), []

    def in_place(name):
        return lambda x, *args: getattr(x.clone(), name)(*args)

    def without_self(x, *args):
        return x.scatter_reduce(*args, include_self=False)

    for _ in range(EXAMPLES // 2):
        shape, axis = draw.choices([1, 3, 4], k=draw.choice([1, 2, 3])), draw.choice([0, -1])
        x = in_any_order(draw, values(*shape))
        line = torch.randint(draw.choice([0, 0, 0, -1]), shape[axis] + draw.choice([0, 0, 0, 1]), (6,))
        source = x.detach().index_select(axis, torch.zeros_like(line)).normal_().round()
        source = in_any_order(draw, source.masked_fill(source > 1, draw.choice([1, math.nan])).requires_grad_())
        expanded = line.view(-1, *[1] * (x.ndim - 1)).movedim(0, axis).expand(source.shape)
        index, reduce = draw.choice([expanded, torch.randint(shape[axis], source.shape)]), ["mean", "amax", "amin"]
        line, index = (line, index) if draw.random() < 0.8 else (line.int(), index.int())
        calls += [(torch.index_select, x, axis, line), (torch.gather, x, axis, index)]
        calls += [(f, x, axis, line, source) for f in (torch.index_add, in_place("index_add_"))]
        calls += [(f, x, axis, index, source) for f in (torch.scatter_add, in_place("scatter_add_"))]
        calls += [(f, x, axis, index, source, draw.choice(reduce)) for f in (without_self, in_place("scatter_reduce_"))]
    scatters = [name + end for name in ("index_add", "scatter_add", "scatter_reduce") for end in ("", "_")]
    compare(calls, "index_select", "gather", *scatters)


def test_a_target_that_is_also_the_source_is_refused_as_before():
    x, index = torch.ones(3, 2), torch.arange(3)
    compare([(lambda: x.index_add_(0, index, x),), (lambda: x[:1].expand(3, 2).index_add_(0, index, x + 1),)])


@pytest.mark.parametrize("sparse", [False, True])
def test_embeddings_and_bags(sparse):
    table, index, offsets, calls = values(9, 5), torch.randint(9, (30,)), torch.tensor([0, 0, 7, 20, 30]), []
    for by_frequency, padding in ((False, None), (False, 2), (not sparse, None)):
        calls.append((F.embedding, index.view(5, 6), table, padding, None, 2, by_frequency, sparse))
        for mode, weights in (("sum", None), ("sum", values(30)), ("mean", None), ("max", None)):
            for kind, has_last in ((torch.int64, False), (torch.int32, True)):
                options = None, 2, by_frequency, mode, sparse, weights, has_last, padding
                calls.append((F.embedding_bag, index.to(kind), table, offsets.to(kind), *options))
    dense = "embedding_dense_backward", "_embedding_bag_dense_backward"
    compare(calls, "index_select", *(["_embedding_bag_sparse_backward"] if sparse else dense))


def drawn_values(draw, *shape, dtype):
    """Now and then with NaN or an infinity."""
    x = torch.randn(shape, dtype=dtype)
    special = draw.choice([0, 0, 0, math.nan, math.inf, -math.inf])
    return in_any_order(draw, x.masked_fill(x > 1.5, special).requires_grad_())


def drawn_lookup(draw):
    """A flat index, a table, and the options that embeddings and bags share."""
    rows, count, dtype = draw.choice([1, 4, 50]), draw.choice([1, 6, 30, 300]), draw.choice(FLOATS)
    index = torch.randint(rows, (count,), dtype=draw.choice([torch.int64, torch.int32]))
    index[0] = rows if draw.random() < 0.05 else index[0]
    padding = draw.choice([0, -1]) if draw.random() < 0.2 else None
    options = {"padding_idx": padding, "scale_grad_by_freq": draw.random() < 0.1}
    return in_any_order(draw, index), drawn_values(draw, rows, draw.choice([1, 5, 16, 70]), dtype=dtype), options


def test_drawn_embeddings():
    draw, calls = random.Random(0), []
    for _ in range(EXAMPLES):
        index, table, options = drawn_lookup(draw)
        index = index.reshape(draw.choice([(-1,), (math.gcd(len(index), 3), -1), (-1, 1, 1)]))
        calls.append((functools.partial(F.embedding, **options), in_any_order(draw, index), table))
    assert calls_taken(calls)["embedding_dense_backward"] > 0.5 * EXAMPLES


@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_drawn_bags(layout):
    draw, calls = random.Random(0), []

    def bags(options, index, table, offsets, weights):
        return F.embedding_bag(index, table, offsets, sparse=layout == "sparse", per_sample_weights=weights, **options)

    for _ in range(EXAMPLES):
        index, table, options = drawn_lookup(draw)
        offsets = [0, *sorted(draw.choices(range(len(index) + 1), k=draw.choice([0, 2, 9])))]
        options |= {"mode": draw.choice(["sum", "sum", "mean", "mean", "max"])}
        if draw.random() < 0.3:
            offsets, options["include_last_offset"] = [*offsets, len(index)], True
        offsets = torch.tensor(offsets, dtype=index.dtype)
        if draw.random() < 0.25:
            index, offsets = index.reshape(math.gcd(len(index), 3), -1), None
        is_weighted = draw.random() < (0.5 if options["mode"] == "sum" else 0.05)
        weights = in_any_order(draw, values(*index.shape, dtype=table.dtype)) if is_weighted else None
        calls.append((bags, options, index, table, offsets, weights))
    assert calls_taken(calls)[f"_embedding_bag_{layout}_backward"] > 0.3 * EXAMPLES


@pytest.mark.parametrize(("scan", "route"), [(torch.cumsum, "cumsum"), (torch.logcumsumexp, "_logcumsumexp")])
def test_drawn_scans(scan, route):
    draw, calls = random.Random(0), []
    for _ in range(EXAMPLES):
        shape = draw.sample([draw.choice([0, 1, 9, 40, 40, 300]), 1, 3, 17], draw.choice([0, 1, 2, 2, 3, 3, 4]))
        x = drawn_values(draw, *shape, dtype=draw.choice(FLOATS))
        axis = draw.randrange(-x.ndim, x.ndim) if x.ndim and draw.random() < 0.95 else x.ndim
        dtype = {"dtype": draw.choice(FLOATS)} if scan is torch.cumsum and draw.random() < 0.2 else {}
        calls.append((functools.partial(scan, **dtype), x, axis))
    assert calls_taken(calls)[route] > 0.5 * EXAMPLES


def test_scans_with_nan_and_infinities():
    draw, calls = random.Random(0), []
    for special in (0, math.nan, math.inf, -math.inf):
        x = torch.randn(40, 3, 70)
        x = in_any_order(draw, x.masked_fill(x > 2, special))
        calls += [(f, x, axis) for f in (torch.cumsum, torch.logcumsumexp) for axis in (0, 1, -1, 3)]
    compare(calls, "cumsum", "_logcumsumexp")


@pytest.mark.parametrize("has_slow_blas", [False, True])
def test_only_calls_that_gain_are_taken(monkeypatch, has_slow_blas):
    monkeypatch.setattr(products, "_HAS_SLOW_BLAS", has_slow_blas)
    compare([(F.linear, values(4, 8), values(8, 8)), (F.max_pool2d, values(1, 2, 8, 8), 2)], always=False)
    compare([(F.max_pool2d, values(8, 8, 64, 64), 2)], "max_pool2d_with_indices", always=False)
    compare([(F.linear, values(129, 384), values(384, 384))], *["mm"] * has_slow_blas, always=False)


def test_it_is_silent_and_undone():
    before = torch._C._dispatch_dump("aten::mm")
    with warnings.catch_warnings(action="error"), K.patch("torch"):
        torch.ones(2, 2) @ torch.ones(2, 2)
    assert torch._C._dispatch_dump("aten::mm") == before


def test_subclasses_and_modes_see_each_call_once():
    seen = []

    class Noting(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            seen.append(function)
            return super().__torch_function__(function, types, args, kwargs)

    x = torch.ones(2, 3)
    noting = x.as_subclass(Noting)
    with K.patch("torch", always=True) as patched:
        assert type(torch.mm(noting, x.T)) is Noting and seen == [torch.mm]
        with torch.device("meta"), FlopCounterMode(display=False) as counter:
            assert torch.mm(x, x.T).tolist() == [[3, 3], [3, 3]]
    assert counter.get_total_flops() == 24 and patched.report(raw=True)["torch.mm"] == (2, 0)


def test_transforms_compilers_and_exports_see_only_pytorchs_ops():
    model, x, graphs = nn.Sequential(nn.Linear(6, 8), nn.MaxPool1d(2), nn.Tanh()), values(3, 6), []
    want, hessian = model(x), torch.func.hessian(lambda x: model(x).sum())
    curvature = hessian(x)
    torch.compiler.reset()
    with K.patch("torch", always=True) as patched:
        torch.testing.assert_close(hessian(x), curvature)
        compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
        exported = torch.export.export(model, (x,))
        skipped = torch.compiler.disable(lambda x: model[0].forward(x), recursive=False)
        torch.testing.assert_close([compiled(x), exported.module()(x)], [want, want])
        torch.testing.assert_close(torch.compile(lambda x: skipped(x), backend="aot_eager")(x), model[0](x))
    assert len(graphs) == 1 and "adjoint" not in graphs[0].code + exported.graph_module.code
    assert patched.report(raw=True)["torch.addmm"][1] == 0
