"""Grouped scans on PyTorch and JAX. The adapters' shared cases have those without groups."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax.test_util import check_grads

import adjoint_kernels as K

LABELS = np.array([7, -1, 7, 7, -1])
CALLS = {
    "prod": lambda x, decay, by: K.scan(x * decay, "prod", 0, by=by, reverse=True),
    "logsumexp": lambda x, decay, by: K.scan(x * decay, "logsumexp", 0, by=by),
    "cov": lambda x, decay, by: K.scan((x, decay), "cov", 0, by=by),
    "recurrence": lambda x, decay, by: K.recurrence(x, decay, 0, by=by),
    "exponential_mean": lambda x, decay, by: K.exponential_mean(x * decay, 0.4, 0, by=by),
}


@pytest.mark.parametrize("name", CALLS)
def test_pytorch_differentiates_twice(rng, name):
    leaves = [torch.tensor(each, requires_grad=True) for each in rng.standard_normal((2, 5, 2))]
    arguments = (*leaves, torch.tensor(LABELS))
    assert torch.autograd.gradcheck(CALLS[name], arguments, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(CALLS[name], arguments)


@pytest.mark.parametrize("name", CALLS)
def test_jax_differentiates_and_maps(rng, name):
    x, decay = rng.standard_normal((2, 5, 2))
    with jax.enable_x64():
        check_grads(lambda x, decay: CALLS[name](jnp.asarray(x), decay, LABELS), (x, decay), 1)
        found = jax.jit(jax.vmap(CALLS[name], (None, None, 0)))(x, decay, np.stack([LABELS, LABELS[::-1]]))
    np.testing.assert_allclose(found[1], CALLS[name](x, decay, LABELS[::-1]))


class Model(torch.nn.Module):
    def forward(self, x, decay, by):
        return sum(call(x, decay, by) for call in CALLS.values()) + K.scan(x, "mean", 0) + K.recurrence(x, 0.5, 0)


def test_one_program_serves_every_length():
    def inputs(length):
        return torch.randn(length, 3, requires_grad=True), torch.rand(length, 3), torch.arange(length) % 3

    dims = [{0: torch.export.Dim("length")}] * 3
    exported = torch.export.export(Model(), inputs(5), dynamic_shapes=dims).module()
    compiled = torch.compile(Model(), backend="aot_eager", fullgraph=True, dynamic=True)
    for length in (7, 20):
        given = inputs(length)
        with torch.compiler.set_stance("fail_on_recompile" if length == 20 else "default"):
            results = [run(*given) for run in (Model(), exported, compiled)]
        gradients = [torch.autograd.grad(result.sum(), given[0]) for result in results]
        torch.testing.assert_close([results[1:], gradients[1:]], [results[:1] * 2, gradients[:1] * 2])
