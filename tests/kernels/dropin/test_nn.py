import copy
import pickle

import pytest
import torch
from support.spies import Counting
from torch import nn

import adjoint_kernels as K
from adjoint_kernels.dropin.nn import accelerate

SHAPES = {1: (2, 8, 4100), 2: (2, 8, 65, 66), 3: (2, 8, 17, 16, 18)}
POOLS = {
    "MaxPool": [(2,), (3, 2, 1, 1, True, True), (2, 1, 0, 2)],
    "AvgPool": [(2,), (3, 2, 1, True, False), (3, 2, 1, True)],
    "AdaptiveMaxPool": [(5,), (1, True)],
    "AdaptiveAvgPool": [(5,)],
}


def assert_alike(plain, *given, runs_here=True):
    """The same results and gradients, with or without this library's kernels having run."""
    found, backend = [], Counting()
    for layer in (plain, accelerate(copy.deepcopy(plain))):
        with K.use_backend(backend):
            results = layer(*given)
        first = results[0] if isinstance(results, tuple) else results
        leaves = [x for x in (*given, *layer.parameters()) if isinstance(x, torch.Tensor) and x.requires_grad]
        found.append((results, [each.to_dense() for each in torch.autograd.grad(first.sin().sum(), leaves)]))
    torch.testing.assert_close(*found)
    assert bool(backend.runs) == runs_here


def values(*shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.manual_seed(0), requires_grad=True)


@pytest.mark.parametrize("rank", SHAPES)
@pytest.mark.parametrize(("name", "options"), [(name, each) for name, options in POOLS.items() for each in options])
def test_pools(rank, name, options):
    for shape in (SHAPES[rank], SHAPES[rank][1:]):
        assert_alike(getattr(nn, f"{name}{rank}d")(*options), values(*shape))


@pytest.mark.parametrize("rank", SHAPES)
def test_unpools(rank):
    for shape in ((2, 80, *SHAPES[rank][2:]), (80, *SHAPES[rank][2:])):
        pooled, indices = getattr(nn, f"MaxPool{rank}d")(2, return_indices=True)(values(*shape))
        for size in (None, shape[-rank:]):
            assert_alike(getattr(nn, f"MaxUnpool{rank}d")(2), pooled.detach().requires_grad_(), indices, size)


def test_linear_layers_and_tables():
    index, offsets = torch.randint(50, (600,), generator=torch.manual_seed(0)), torch.tensor([0, 0, 7, 300])
    assert_alike(nn.Linear(70, 90).double(), values(3, 20, 70))
    assert_alike(nn.Embedding(50, 64).double(), index.view(2, 300))
    assert_alike(nn.EmbeddingBag(50, 64, mode="sum").double(), index, offsets, values(600))
    assert_alike(nn.EmbeddingBag(50, 64, mode="mean").double(), index.view(6, 100))


@pytest.mark.parametrize("rank", SHAPES)
@pytest.mark.parametrize(
    "options",
    [
        {"padding": 1},
        {"stride": 2, "padding": 2, "dilation": 2, "bias": False, "padding_mode": "reflect"},
        {"padding": "same", "padding_mode": "circular"},
    ],
)
def test_depthwise_convolutions(rank, options):
    for shape in (SHAPES[rank], SHAPES[rank][1:]):
        assert_alike(getattr(nn, f"Conv{rank}d")(8, 8, 3, groups=8, **options).double(), values(*shape))


def test_what_is_not_supported_or_not_faster_is_left_to_pytorch():
    index = torch.arange(600) % 50
    assert_alike(nn.MaxPool2d(2), values(1, 2, 4, 4), runs_here=False)
    assert_alike(nn.Conv2d(8, 16, 3, groups=8).double(), values(*SHAPES[2]), runs_here=False)
    assert_alike(nn.AvgPool2d(2, divisor_override=3), values(*SHAPES[2]), runs_here=False)
    for options in ({"padding_idx": 0}, {"sparse": True}, {"scale_grad_by_freq": True}):
        assert_alike(nn.Embedding(50, 64, **options), index, runs_here=False)
    assert_alike(nn.EmbeddingBag(50, 64, include_last_offset=True), index, torch.tensor([0, 600]), runs_here=False)
    with pytest.raises(TypeError, match=r"must be a torch\.nn\.Module"):
        accelerate(len)


def test_a_model_still_trains_compiles_pickles_and_loads():
    torch.compiler.reset()
    plain = nn.Sequential(nn.Conv2d(8, 8, 1), nn.MaxPool2d(3, 2), nn.Flatten(), nn.Linear(8 * 32 * 32, 20)).double()
    model, x, seen = copy.deepcopy(plain), values(*SHAPES[2]), []
    hook, parameters = model[1].register_forward_hook(lambda *_: seen.append(1)), list(model.parameters())
    assert accelerate(model) is model and list(map(id, model.parameters())) == list(map(id, parameters))
    for each in (plain, model):
        each(x).square().mean().backward()
        torch.optim.SGD(each.parameters(), 0.01).step()
    torch.testing.assert_close(model.state_dict(), plain.state_dict())
    assert seen == [1]
    hook.remove()
    model.load_state_dict(plain.state_dict())
    for each in (pickle.loads(pickle.dumps(model)), torch.compile(model, backend="aot_eager", fullgraph=True)):
        torch.testing.assert_close(each(x), plain(x))
    with torch.autocast("cpu"):
        torch.testing.assert_close(model.float()(x.float()), plain.float()(x.float()), atol=0.05, rtol=0.05)
