"""The public calls on PyTorch's tensors and JAX's arrays, on any device. Each stage returns whether all passed."""

import numpy as np
import public_calls
from public_calls import PLAIN, arrays_in, assert_close, mapped

import adjoint_kernels as K


def _compare(to_host, found, gradients, op, args, options):
    """The gradients are those of the floating arrays, with the result as the cotangent."""
    wanted = public_calls.wanted(op, args, options, gradients is not None)
    found = [*arrays_in(found), *(gradients or ())]
    for got, want in zip(found, wanted if gradients is None else wanted[:-1], strict=True):
        assert_close(to_host(got), want)


def _on_tensors(device, prepare, entries, runs=1):
    import torch

    def to_host(tensor):
        assert tensor.device.type == device
        return tensor.detach().cpu().numpy()

    def check(op, args, options, differentiable):
        def moved(array):
            return torch.tensor(array, device=device, requires_grad=differentiable and array.dtype.kind == "f")

        call = prepare(op)
        for _ in range(runs):
            given = mapped(moved, (args, options))
            found = call(*given[0], **given[1])
            values, leaves = arrays_in(found)[0], [each for each in arrays_in(given) if each.requires_grad]
            gradients = torch.autograd.grad(values, leaves, values.detach()) if differentiable else None
            _compare(to_host, found, gradients, op, args, options)

    return public_calls.all_pass(check, entries)


def _with_torch_alone(device):
    """Empty views, weights that were packed from a tensor, and on a GPU a graph that PyTorch captures."""
    import torch

    assert K.sum(torch.empty(0, 5, device=device)[:, 2:], 0).tolist() == [0, 0, 0]
    x, index = torch.ones(5000, 8, device=device), torch.arange(5000, device=device) % 50
    assert K.fully_connected(x, K.pack_weights(x[:3])).eq(8).all()
    if device == "cuda":
        K.segment_sum(x, index, 50, mode="drop")
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            sums = K.segment_sum(x, index, 50, mode="drop")
        x *= 2
        graph.replay()
        assert sums.eq(200).all()


def tensors(device):
    passed = _on_tensors(device, lambda op: op, public_calls.EVERY)
    _with_torch_alone(device)
    return passed


def _with_gradients():
    return [entry for entry in public_calls.EVERY if entry[2] is not PLAIN]


def compiled_tensors(device, **options):
    """One call of each op. Inductor replays its CUDA graphs from the third run on."""
    import torch

    def prepare(op):
        torch.compiler.reset()
        return torch.compile(lambda *args, **kwargs: op(*args, **kwargs), fullgraph=True, **options)

    return _on_tensors(device, prepare, list({entry[1][0]: entry for entry in _with_gradients()}.values()), runs=3)


def jax_arrays(platform):
    import jax

    def to_host(array):
        assert {device.platform for device in array.devices()} == {platform}
        return np.asarray(array)

    def check(op, args, options, differentiable):
        def call(*floats):
            given = iter(floats)
            moved = mapped(lambda x: next(given) if x.dtype.kind == "f" else jax.numpy.asarray(x), (args, options))
            found = arrays_in(op(*moved[0], **moved[1]))
            return found[0], found

        def with_gradients(*floats):
            values, pullback, found = jax.vjp(call, *floats, has_aux=True)
            return found, pullback(values)

        floats = [jax.numpy.asarray(x) for x in arrays_in((args, options)) if x.dtype.kind == "f"]
        _compare(to_host, call(*floats)[1], None, op, args, options)
        _compare(to_host, *jax.jit(with_gradients)(*floats), op, args, options)

    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)  # for the threads that run callbacks too
    try:
        with jax.default_device(jax.devices(platform)[0]):
            return public_calls.all_pass(check, _with_gradients())
    finally:
        jax.config.update("jax_enable_x64", before)
