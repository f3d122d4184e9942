"""`accelerate`. Its routes are the patch's, and are tested with that."""

import copy
import functools
import io
import pickle

import numpy as np
import pytest
import torch
from support import EXAMPLES, TESTS
from support.patched import one, rarely
from support.spies import Counting, Recording
from support.torch_calls import assert_same_outcome, outcome
from torch import nn
from torch.ao import quantization
from torch.utils.flop_counter import FlopCounterMode

import adjoint_kernels as K
from adjoint_kernels.dropin import nn as dropin_nn
from adjoint_kernels.dropin.nn import accelerate
from adjoint_kernels.patching.tables.torch import products

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning")


@pytest.fixture(autouse=True)
def _on_any_cpu(monkeypatch):
    monkeypatch.setattr(products, "_HAS_SLOW_BLAS", True)
    torch.manual_seed(0)


@pytest.fixture
def plain():
    return nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.AvgPool1d(2), nn.Linear(256, 2))


@pytest.fixture
def x():
    return torch.randn(2, 130, 256)


def kernels_run(call):
    with K.use_backend(backend := Recording()):
        call()
    return len(backend.ran)


def test_only_the_model_and_its_gradients_run_here(plain, x):
    model = accelerate(copy.deepcopy(plain))
    before, loss, after = plain(x).sum(), model(x).sum(), plain(x).sum()
    assert [kernels_run(lambda each=each: each(x)) for each in (model, model[0], plain)] == [2, 1, 0]
    assert [kernels_run(each.backward) for each in (before, loss, after)] == [0, 2, 0]
    for ours, theirs in zip(model.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(2 * ours.grad, theirs.grad, rtol=1e-4, atol=1e-3)


def draw_model(rng):
    """With its input, which now and then does not fit it."""
    channels, side = one(rng, 1, 3, 16), one(rng, 5, 12, 20)
    taps, stride, padding = one(rng, 2, 3), one(rng, 1, 2), one(rng, 0, 1)
    layers = [
        nn.Conv2d(channels, channels, taps, stride, padding, groups=channels, bias=one(rng, True, False)),
        nn.MaxPool2d(taps, stride, padding, ceil_mode=one(rng, True, False)),
        nn.AvgPool2d(taps, stride, padding, count_include_pad=one(rng, True, False)),
        one(rng, nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d)(one(rng, 3, 4)),
        nn.LeakyReLU(inplace=True),
    ]
    model = nn.Sequential(*(layers[place] for place in [rng.integers(4), *rng.integers(5, size=rng.integers(3))]))
    if rng.random() < 0.5:
        model.extend([nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(4 * channels, one(rng, 1, 7))])
    x = torch.randn(one(rng, 1, 4), rarely(rng, channels, channels + 1), side, side + 1, dtype=torch.float64)
    x = x.contiguous(memory_format=one(rng, torch.contiguous_format, torch.channels_last))
    return model.double(), x.requires_grad_()


def test_drawn_models(monkeypatch):
    monkeypatch.setattr(dropin_nn._Scope, "always", True)  # small calls too
    taken, backend = 0, Counting()
    for seed in range(EXAMPLES // 2):
        plain, x = draw_model(np.random.default_rng(seed))
        model, weights = accelerate(copy.deepcopy(plain)), dict(plain.named_parameters())
        with K.use_backend(backend):
            want = outcome(torch.func.functional_call, plain, weights, x)
            assert not backend.runs
            assert_same_outcome(outcome(torch.func.functional_call, model, weights, x), want, 1e-10)
        taken += bool(backend.runs)
        backend.runs.clear()
    assert taken > 0.5 * (EXAMPLES // 2)


def test_it_outlasts_an_error_and_a_patch(plain, x):
    model = accelerate(copy.deepcopy(plain))
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        model(x[..., 1:])
    with K.patch("torch") as patched:
        model(x)
    assert patched.report(raw=True)["torch.addmm"] == (1, 1)
    assert [kernels_run(lambda each=each: each(x)) for each in (model, plain)] == [2, 0]
    with pytest.raises(TypeError, match=r"must be a torch\.nn\.Module"):
        accelerate(len)


def test_no_class_parameter_or_hook_changes(plain):
    def parts():
        return [type(each) for each in plain.modules()], list(map(id, plain.parameters())), list(plain.state_dict())

    before = parts()
    assert accelerate(plain) is plain and parts() == before
    assert not any(each._forward_hooks or each._forward_pre_hooks for each in plain.modules())


@pytest.mark.parametrize("copied", [copy.copy, copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_a_copy_is_accelerated_and_reads_its_own_weights(plain, x, copied):
    layer = copied(accelerate(plain[0]))
    layer._parameters = {"weight": nn.Parameter(torch.zeros(512, 256)), "bias": None}
    assert kernels_run(lambda: layer(x)) == 1 and not layer(x).any() and plain[0](x).any()


def test_a_model_that_release_0_2_0_pickled():
    model = pickle.loads((TESTS / "data" / "0.2.0" / "accelerated_model.pickle").read_bytes())
    assert list(map(type, model)) == [nn.Conv2d, nn.MaxPool2d, nn.Flatten, nn.Linear]
    assert model(torch.ones(1, 2, 4, 4)).tolist() == [[118, 427, 736]]
    assert kernels_run(lambda: model[1](torch.ones(8, 8, 64, 64))) == 1


def test_quantization_and_fusing(plain, x):
    model = accelerate(copy.deepcopy(plain))
    want, got = (quantization.quantize_dynamic(each, {nn.Linear}) for each in (plain, model))
    assert type(got[0]) is type(want[0]) is not nn.Linear
    torch.testing.assert_close(got(x), want(x), atol=0.02, rtol=0)
    torch.testing.assert_close(quantization.fuse_modules(model, [["0", "1"]])(x), plain(x))


def test_tracers_and_compilers(plain, x):
    model = accelerate(copy.deepcopy(plain))
    torch.compiler.reset()
    programs = [
        torch.jit.trace(model, x),
        torch.jit.script(model),
        torch.fx.symbolic_trace(model),
        torch.export.export(model, (x,)).module(),
        torch.compile(model, backend="aot_eager", fullgraph=True),
    ]
    torch.testing.assert_close([program(x) for program in programs], [plain(x)] * len(programs))
    assert "adjoint" not in str(programs[0].inlined_graph.nodes()) + programs[3].code
    torch.onnx.export(model, (x,), file := io.BytesIO(), dynamo=False)
    assert b"MatMul" in file.getvalue()


def test_counting_operations_and_vectorised_jacobians(plain, x):
    found = []
    for each in (plain, accelerate(copy.deepcopy(plain))):
        with FlopCounterMode(display=False) as counter:
            each(x)
        jacobian = torch.autograd.functional.jacobian(lambda x, each=each: each(x).sum((0, 1)), x, vectorize=True)
        found.append((counter.get_total_flops(), jacobian))
    torch.testing.assert_close(*found)


def test_an_unknown_version_of_pytorch_is_left_alone(monkeypatch, plain, x):
    monkeypatch.setattr(torch, "__version__", "9.0.1")
    monkeypatch.setattr(dropin_nn, "_install", functools.cache(dropin_nn._install.__wrapped__))
    want = plain(x)
    with pytest.warns(UserWarning, match="leaves PyTorch alone: its version is 9.0.1") as caught:
        torch.testing.assert_close(accelerate(plain)(x), want)
    assert [warning.filename for warning in caught] == [__file__]
