"""A `Quantile` of several q gives what each of them gives, along a new first axis."""

import pickle

import dask.array as da
import jax
import numpy as np
import pytest
import torch
from support import assert_gradients, assert_same

import adjoint_kernels as K

QS = (0.9, 0, 0.5, 0.33, 1, 0.5)
LABELS = np.random.default_rng(0).integers(0, 5, 40)


def in_windows(x, reducer, **options):
    return K.reduce_window(x, reducer, 6, padding="causal", axis=0, **options)


def in_segments(x, reducer, **options):
    return K.segment_reduce(x, LABELS, 6, reducer, **options)


def values(*shape, dtype="float64", gaps=0.0):
    rng = np.random.default_rng(1)
    x = rng.normal(100, 30, shape)
    x[rng.random(shape) < gaps] = np.nan
    return x.astype(dtype)


def assert_each(reduced, *options):
    each = [reduced(K.Quantile(q, *options)) for q in QS]
    np.testing.assert_allclose(together := reduced(K.Quantile(QS, *options)), np.stack(each), rtol=1e-6)
    assert together.dtype == each[0].dtype


every_op = pytest.mark.parametrize("op", [in_windows, in_segments])


@pytest.mark.parametrize("method", ["linear", "nearest"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8", "int64"])
@pytest.mark.parametrize(
    ("shape", "window"), [((900,), (8,)), ((900,), (300,)), ((60, 37), (9, 1)), ((5, 200), (1, 20)), ((30, 40), (5, 5))]
)
def test_windows(backend, shape, window, dtype, method):
    x = values(*shape, dtype=dtype)
    assert_each(lambda reducer: K.reduce_window(x, reducer, window, padding="same"), method)
    assert_each(lambda reducer: K.reduce_window(x.T, reducer, window[::-1], padding=2, pad_mode="edge"), method)


@pytest.mark.parametrize("method", ["linear", "higher"])
@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize(("shape", "size"), [((500,), 200), ((500, 3), 7), ((30_000,), 3)])
def test_segments(backend, shape, size, dtype, method):
    x, index = values(*shape, dtype=dtype), np.random.default_rng(2).integers(0, size, shape[0])
    assert_each(lambda reducer: K.segment_reduce(x, index, size, reducer, fill_value=7), method)


@every_op
@pytest.mark.parametrize("skip_nan", [False, True])
def test_nan_and_min_count(backend, op, skip_nan):
    assert_each(lambda reducer: op(values(40, 3, gaps=0.1), reducer, min_count=6), "linear", skip_nan)


def test_as_numpy(backend):
    x = values(7, 30)
    found = K.reduce_window(x, K.Quantile(QS), 30, axis=1)
    np.testing.assert_allclose(found, np.quantile(x, QS, axis=1, keepdims=True), rtol=1e-14)
    assert K.reduce_window(2.0, K.Quantile([0.5]), ()).tolist() == [2]


@every_op
def test_out(op):
    x, reducer = values(40, 3), K.Quantile(QS)
    for order in "CF":
        out = np.empty_like(op(x, reducer), order=order)
        assert op(x, reducer, out=out) is out
        assert_same(out, op(x, reducer))


def test_any_sequence_is_held_as_a_tuple():
    forms = [K.Quantile(q) for q in ([0, 1], (0.0, 1.0), range(2), np.array([0, 1], "float32"), torch.tensor([0, 1]))]
    assert set(forms) == {pickle.loads(pickle.dumps(forms[0]))}
    assert forms[0].q == (0, 1)


@pytest.mark.parametrize(
    ("q", "error", "words"),
    [([], ValueError, "q is empty"), ([0.5, 50], ValueError, "not 50"), ([[0.5]], TypeError, "one real number")],
)
def test_bad_q(q, error, words):
    with pytest.raises(error, match=words):
        K.Quantile(q)


@every_op
@pytest.mark.parametrize("method", ["linear", "lower"])
def test_gradients(rng, op, method):
    x, reducer = values(40, 2), K.Quantile((0.2, 0.75), method)
    if op is in_windows:
        assert_gradients(rng, K.reduce_window, (x, reducer, 6), [0], axis=0)
    else:
        assert_gradients(rng, K.segment_reduce, (x, LABELS, 6, reducer), [0], min_count=7, fill_value=0)


@every_op
def test_other_kinds_of_array(op):
    x, reducer = values(40, 3, dtype="float32"), K.Quantile((0.2, 0.75))
    wanted = op(x, reducer)
    assert_same(op(da.from_array(x, (7, 2)), reducer).compute(), wanted)
    assert_same(np.asarray(jax.jit(jax.vmap(lambda line: op(line, reducer), 1, 2))(x)), wanted)

    class Module(torch.nn.Module):
        def forward(self, x):
            return op(x, reducer).nan_to_num()

    tensor = torch.tensor(x, requires_grad=True)
    gradient = jax.grad(lambda x: jax.numpy.nansum(op(x, reducer)))(x)
    compiled = torch.compile(Module(), backend="aot_eager", fullgraph=True)
    for module in (Module(), compiled, torch.export.export(Module(), (tensor,)).module()):
        assert_same((found := module(tensor)).detach().numpy(), np.nan_to_num(wanted))
        np.testing.assert_allclose(torch.autograd.grad(found.sum(), tensor)[0], gradient, rtol=1e-5)
